"""Checks an environment that has no lock: that its packages' requirements are met, and that they import."""

import re
from collections.abc import Mapping, Sequence

from packaging.requirements import Requirement

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Check, judged, listed, warning
from provisioner.envs import inventory
from provisioner.envs.inventory import Package
from provisioner.envs.requirements import declared
from provisioner.verify import imports
from provisioner.verify.observation import Observation
from provisioner.verify.probe_process import Interpreter


def check_dependencies(
    interpreter: Interpreter,
    seen: Observation,
    variables: Mapping[str, str],
    excuses: Sequence[str],
    catalog: Catalog,
) -> tuple[Check, Check]:
    """Checks that the packages import, and that their requirements are met.

    People overrule requirements on purpose, so an unmet one is only a warning unless its package fails to
    import. A package that was installed only for another one is judged by whether that one imports.
    """
    own = inventory.installed(interpreter.prefix)
    python = seen.stack.packages["python"]
    needs = {name: list(declared(package, python)) for name, package in own.items()}
    unmet = {
        name: said
        for name, requirements in needs.items()
        if (said := list(filter(None, (_unmet(each, seen.distributions) for each in requirements))))
    }
    findings = [
        warning(Cause.PYTHON_PACKAGE_DRIFT, f"{name} {own[name].version} needs {listed(said, 3)}.")
        for name, said in unmet.items()
    ]
    needed = {versions.canonical(each.name) for requirements in needs.values() for each in requirements}
    tried = [
        name
        for name, package in own.items()
        if not (catalog.framework_of(name) or name in catalog.library_of_wheel or _is_editable(package))
    ]
    required = [name for name in tried if name in unmet or name not in needed]
    optional = [name for name in tried if name not in required]
    imported, _ = imports.check_imports(interpreter, required, optional, variables, "", excuses)
    detail = imported.detail if imported.status == "pass" else "none has to be mended"
    met = f"{len(own) - len(unmet)} of {len(own)} packages have what they need"
    return judged("imports", imported.findings, detail), judged("requirements", findings, met)


def _unmet(requirement: Requirement, present: Mapping[str, Package]) -> str | None:
    wanted = f"{requirement.name}{requirement.specifier}"
    if (found := present.get(versions.canonical(requirement.name))) is None:
        return f"{wanted} (not installed)"
    fits = not requirement.specifier or requirement.specifier.contains(found.version, prereleases=True)
    return None if fits else f"{wanted} ({found.version} is installed)"


def _is_editable(package: Package) -> bool:
    """Such a package is a project's own code, which `doctor` never runs."""
    origin = package.record / "direct_url.json"
    return origin.is_file() and re.search(rb'"editable":\s*true', origin.read_bytes()) is not None
