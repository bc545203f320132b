"""Clues from a Python traceback: which package needed what from which other, and any known version bound."""

import re
from collections.abc import Iterator, Mapping

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.signatures import load_signatures
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.explain.clues import Clue
from provisioner.explain.tracebacks import Missing, Raised

_ISOLATED = re.compile(r"pip-build-env-|builds-v\d|build_meta\.py")
_OWN_MODULE = re.compile(r"\((?!.*-packages).*\.py\)")
_INTERFACE_ERRORS = ("AttributeError", "ImportError", "TypeError")


def traceback_clues(raised: Raised, installed: Mapping[str, str], catalog: Catalog) -> Iterator[Clue]:
    """`installed` has the versions that are known, by package."""
    missing, user = raised.missing, _package(raised.importer, catalog)
    used = _package(raised.imported, catalog)
    isolated = any(_ISOLATED.search(frame.file) for frame in raised.frames)
    who = "The package's build" if isolated else _titled(user, installed) or "The code"
    if python := catalog.packages.last_python(raised.message):
        reason = f"{who} uses a part of Python that was removed after {python}."
        later = f"a later release of {user if user and not isolated else 'that code'}"
        yield Clue(Cause.PYTHON_TOO_NEW, 90, reason, remedy=f"Use Python {python} or older, or {later}.")
    elif missing and missing.kind == "program":
        yield Clue(Cause.PROGRAM_MISSING, 70, f"{used or who} runs `{missing.name}`, which is not on PATH.")
    elif missing and missing.kind == "library":
        if raised.imported:
            yield Clue(Cause.LIBRARY_MISSING, 0, f"It is {raised.imported} that needs {missing.name}.")
    elif missing and (known := _removed(missing, who, user, installed, isolated=isolated)):
        yield known
    elif missing and missing.kind == "module" and missing.name == raised.imported:
        yield _absent(missing.name, who, catalog, isolated=isolated)
    elif used and missing and not _OWN_MODULE.search(raised.message):
        reason = f"{who} uses {_dotted(missing)}, which {_titled(used, installed)} does not have."
        yield _disagreement(reason, user, used, installed, catalog)
    elif used and user and raised.type in _INTERFACE_ERRORS:
        reason = f"{who} fails inside {_titled(used, installed)}."
        yield _disagreement(reason, user, used, installed, catalog)


def _removed(
    missing: Missing, who: str, user: str, installed: Mapping[str, str], *, isolated: bool
) -> Clue | None:
    name = _dotted(missing)
    for one in load_signatures().removals:
        too_early = one.package in installed and versions.older(installed[one.package], one.gone_in)
        if not too_early and any(f"{name}.".startswith(f"{gone}.") for gone in one.names):
            remedy = f"Go back: `pip install '{one.package}<{one.gone_in}'`"
            if isolated:
                remedy += ", and then install the package with `--no-build-isolation`"
            elif user in one.mended:
                remedy = f"Upgrade: `pip install '{user}>={one.mended[user]}'`. Or g{remedy[1:]}"
            reason = f"{who} uses {name}, which {one.package} {one.gone_in} removed."
            return Clue(Cause.PYTHON_PACKAGE_DRIFT, 92, reason, remedy=f"{remedy}.")
    return None


def _absent(module: str, who: str, catalog: Catalog, *, isolated: bool) -> Clue:
    """The clue for a missing module.

    It names a package to install only if the catalog knows one, because anyone may publish a package under a
    module's name.
    """
    table = catalog.packages
    package = table.providers.get(module) or table.build_modules.get(module) or versions.canonical(module)
    known = module in table.providers | table.build_modules or package in (
        *table.namesakes,
        *catalog.frameworks,
    )
    step = f"Run `pip install {package}`" if known else f"Install the package that has {module}"
    if isolated:
        reason = f"{who} imports {module}, which its isolated environment does not have."
        remedy = f"{step} first, and then install this one with `pip install --no-build-isolation`."
        return Clue(Cause.BUILD_ISOLATION, 88, reason, remedy=remedy)
    remedy = f"{step}." if known else f"{step}, or put its folder on PYTHONPATH if it is the project's own."
    return Clue(
        Cause.UNDECLARED_IMPORT, 50, f"{who} imports {module}, which is not installed.", remedy=remedy
    )


def _disagreement(reason: str, user: str, used: str, installed: Mapping[str, str], catalog: Catalog) -> Clue:
    def may_hold(requirement: str) -> bool:
        name, specifier = versions.split(requirement)
        return name not in installed or versions.admits(specifier, installed[name])

    bounds = [
        f"{' with '.join(one.when)} needs `{one.needs}`: {one.reason}."
        for one in catalog.corrections
        if (versions.split(one.when[-1])[0], versions.split(one.needs)[0]) == (user, used)
        if all(map(may_hold, one.when)) and not (used in installed and may_hold(one.needs))
    ]
    advice = f"Install the {used} that the code was written for, which is most often an earlier one."
    if user:
        advice = f"One is too new for the other: take {used} back, or {user} if that is the later of the two."
    return Clue(Cause.PYTHON_PACKAGE_DRIFT, 40, reason, remedy=" ".join([advice, *bounds]))


def _package(module: str | None, catalog: Catalog) -> str:
    name = (module or "").rpartition(".")[2]
    return (
        catalog.packages.misnamed.get(name)
        or catalog.packages.providers.get(name)
        or versions.canonical(name)
    )


def _titled(package: str, installed: Mapping[str, str]) -> str:
    return f"{package} {installed.get(package, '')}".strip()


def _dotted(missing: Missing) -> str:
    return f"{missing.module}.{missing.name}".lstrip(".")
