"""Finds the conda-forge package that holds a module, a library or a program.

Anyone may publish on PyPI under a module's name, whereas conda-forge reviews its packages. So a name is
looked for only there. A package counts if its files hold what is sought, and it existed at the project's
date, there or on PyPI.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.native import native
from provisioner.catalog.tables import matches
from provisioner.context import Context
from provisioner.core import sources, versions
from provisioner.core.causes import Cause
from provisioner.core.errors import SourceUnavailable
from provisioner.core.failures import Failure, Kind
from provisioner.core.findings import warning
from provisioner.install.addresses import conda_urls
from provisioner.resolve.conda_offers import Offers
from provisioner.resolve.wheel_pythons import wheels_of
from provisioner.stack.plan import Summary
from provisioner.tools import index
from provisioner.tools.conda import contents
from provisioner.tools.conda.mamba import NETWORK_REMEDY, CondaRecord

log = logging.getLogger(__name__)

MISSING = (Kind.MISSING_MODULE, Kind.MISSING_LIBRARY, Kind.MISSING_PROGRAM)
_MOST_NAMES = 20
"""Of the missing modules that are looked up together, and of the docs' system packages."""
_MOST_RELEASES = 5
"""Of one package, that are read in search of one version of a library."""
_LARGE = 50 << 20
_SITE = re.compile(r"(?:lib/python[\d.]+t?/)?site-packages/(.+)")
_DISTRIBUTION = re.compile(r"([\w.-]+?)-\d[^/]*\.(?:dist|egg)-info(?:/|$)")
_BUNDLED = re.compile(r"(?:^|/)lib[^/]*\.so(?:\.\d+)*$")


class Provider(Struct, frozen=True):
    name: str
    in_conda: bool
    """Whether `name` is conda-forge's, and not PyPI's."""
    bound: str = ""
    """In conda's syntax."""
    distribution: str = ""
    """The Python distribution that a conda package installs."""


def in_catalog(failure: Failure, catalog: Catalog) -> str | None:
    """The catalog's provider: a name on PyPI for a module, and else a name on conda-forge."""
    if failure.kind is Kind.MISSING_MODULE:
        return catalog.package_of(failure.name)
    table = catalog.starting.libraries if failure.kind is Kind.MISSING_LIBRARY else catalog.starting.programs
    # `ctypes.util.find_library` asks for no version.
    names = (failure.name, f"{failure.name}.0")
    return next((found for key, found in table.items() if any(fnmatchcase(n, key) for n in names)), None)


def resembles(name: str, module: str) -> bool:
    """Loosely, which is safe because the project or one of its packages names the package."""
    top = versions.canonical(module.partition(".")[0])
    ours, theirs = (
        re.sub(r"^(python-|py-?|dm-)|-(python|py|pytorch|torch|core|lib)$", "", each) for each in (name, top)
    )
    is_part = theirs.endswith(f"-{name}") or top.startswith(f"{name}-")
    is_scikit = top == re.sub("^scikit-", "sk", name)
    return is_part or is_scikit or top in (name, ours) or top.replace("-", "") == name.replace("-", "")


class Providers:
    """The look-ups for one plan. If a file list cannot be read, its package does not count."""

    def __init__(self, context: Context, offers: Offers, plan: Summary) -> None:
        self._context, self._catalog, self._offers, self._plan = context, context.catalog, offers, plan
        self._files: dict[CondaRecord, list[str]] = {}
        self._found: dict[tuple[Kind, str], tuple[Provider, ...]] = {}

    def of(self, failures: Sequence[Failure], named: Sequence[str]) -> dict[str, tuple[Provider, ...]]:
        """For each missing thing that the catalog does not know, its providers, the best first.

        `named` are the system packages that the project mentions, which may hold a library or a program.
        """
        unknown = [
            each
            for each in failures[:_MOST_NAMES]
            if not (each.in_project or each.last_python or in_catalog(each, self._catalog))
        ]
        named = self._safe(named)
        if new := [each for each in unknown if (each.kind, each.name) not in self._found]:
            with self._context.step(f"Looking for {', '.join(each.name for each in new)} on conda-forge"):
                spellings = [self._allowed(_spellings(each, named)) for each in new]
                self._offers.look_up([name for names in spellings for name in names])
                for each, names in zip(new, spellings, strict=True):
                    found = (tuple(self._from(name, each)) for name in names)
                    self._found[each.kind, each.name] = next(filter(None, found), ())
        return {each.name: self._found[each.kind, each.name] for each in unknown}

    def of_system_packages(self, named: Sequence[str], trusted: Iterable[str]) -> dict[str, str]:
        """The conda-forge packages that stand for these packages of Debian's, each with any bound.

        The files of the `trusted` ones, which an earlier lock has, are not read again.
        """
        table, trusted = self._catalog.starting, set(trusted)
        wanted = self._safe(named)
        known = {_stem(file): name for file, name in table.libraries.items()}
        known |= {name: name for name in table.programs.values()}
        self._offers.look_up(
            self._allowed(
                name
                for stem in (stem for each in wanted for stem in _debian_stems(each))
                for name in (*_native(stem), known.get(stem, ""))
            )
        )

        def counterparts(stem: str) -> Iterator[str]:
            own = re.compile(
                rf"bin/{re.escape(stem)}|lib/lib{re.escape(stem)}[\d.-]*\.so[\d.]*", re.IGNORECASE
            )
            for name in self._allowed([known[stem]] if stem in known else _native(stem)):
                newest = max(self._builds(name, dated=stem not in known), key=_order, default=None)
                if not newest or newest.is_python or newest.size > _LARGE:
                    continue
                if stem in known or name in trusted or any(map(own.fullmatch, self._read(newest))):
                    yield name

        found = {}
        for each in wanted:
            if name := next((name for stem in _debian_stems(each) for name in counterparts(stem)), None):
                found[name] = "" if each.startswith("lib") else self._offers.major_of_the_time(name)
        return found

    def _from(self, name: str, failure: Failure) -> Iterator[Provider]:
        holds = _test_for(failure)
        # conda-forge often takes up a package years after PyPI, which may then have one of the date.
        releases = self._releases(name, dated=failure.kind is not Kind.MISSING_MODULE)
        if failure.kind is Kind.MISSING_LIBRARY:
            # The number in a library's name changes over time. A pin is needed only if it has moved on.
            newest = max(releases, key=_order, default=None)
            tried = dict.fromkeys([newest, *releases][:_MOST_RELEASES]) if newest else {}
            if found := next((each for each in tried if each and holds(self._read(each))), None):
                yield Provider(name, True, "" if found is newest else f"=={found.version}")
        elif releases and holds(self._read(releases[0])):
            if releases[0].is_python:
                yield from self._of_python(releases[0], failure)
            elif self._builds(name):
                bounds = dict.fromkeys((self._offers.major_of_the_time(name), ""))
                yield from (Provider(name, True, bound) for bound in bounds)

    def _of_python(self, record: CondaRecord, failure: Failure) -> Iterator[Provider]:
        """The package's own metadata tells its name on PyPI."""
        named = (_DISTRIBUTION.match(path) for path in _in_site(self._read(record)))
        distribution = next((versions.canonical(found[1]) for found in named if found), "")
        if distribution in self._catalog.packages.extensions or self._catalog.framework_of(distribution):
            return
        is_timely = bool(self._builds(record.name))
        is_usable = is_timely and self._offers.fitting(record.name)
        conda = [Provider(record.name, True, "", distribution)] if is_usable else []
        wheel, releases = self._on_pypi(distribution, record)
        has_release = record.version in releases if is_timely else bool(releases)
        is_same = bool(wheel) and (failure.kind is Kind.MISSING_PROGRAM or _holds_module(wheel, failure.name))
        pypi = [Provider(distribution, False)] if is_same or (has_release and not wheel) else []
        is_whole = is_same and (any(map(_BUNDLED.search, wheel)) or not self._needs_native(record))
        yield from (*pypi, *conda) if is_whole else (*conda, *pypi)

    def _on_pypi(self, name: str, record: CondaRecord) -> tuple[list[str], set[str]]:
        """The files in the newest release's wheel for this plan, and PyPI's releases up to the date."""
        if not name or matches(record.name, self._catalog.conda.not_from_pypi):
            return [], set()
        try:
            files = {
                file.filename: file
                for file in index.files(self._context.uv.private.place_of(name), name)
                if not file.yanked and _runs_on(file, self._plan.python)
                if not file.upload_time or file.upload_time.date() <= self._plan.as_of
            }
            found = (re.search(r"-(\d+(?:\.\d+)*(?:\.post\d+)?)(?:-|\.tar|\.zip)", file) for file in files)
            releases = {each[1] for each in found if each}
            wheels = wheels_of(files, max(releases, key=versions.parsed), self._plan) if releases else []
            return index.members(files[wheels[0]]) if wheels else [], releases
        except SourceUnavailable as failure:
            log.info("%s", failure)
            return [], set()

    def _needs_native(self, record: CondaRecord) -> bool:
        """Whether conda's build depends on a library or program that few machines have, such as an MPI."""
        others = sorted(name for name in record.needs if name != "python" and not name.startswith("_"))
        if record.subdir != "noarch":  # Compiled code also depends on the compilers' own libraries.
            others = [name for name in others if not self._catalog.conda.is_system(name)]
        self._offers.look_up(others)
        return not all(map(self._offers.could_come_from_pypi, others))

    def _safe(self, named: Sequence[str]) -> list[str]:
        """Of Debian's packages, those that an environment may bring for itself."""
        return [name for name in named if not matches(name, native().not_from_apt)][:_MOST_NAMES]

    def _allowed(self, names: Iterable[str]) -> list[str]:
        """CUDA is for the plan to choose. The pattern keeps an error's text from being read as an option."""
        return [
            name
            for name in dict.fromkeys(names)
            if re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,63}", name) and not self._catalog.conda.is_cuda(name)
        ]

    def _builds(self, name: str, *, dated: bool = True) -> list[CondaRecord]:
        """conda-forge's builds of a package. With `dated`, none if it had none at the project's date."""
        records = self._offers.records(name)
        locked = self._offers.locked(records)
        own = [r for r, each in zip(records, locked, strict=True) if each.source == sources.CONDA_FORGE]
        return own if not dated or any(map(self._offers.is_timely, own)) else []

    def _releases(self, name: str, *, dated: bool) -> list[CondaRecord]:
        """One build of each release: that of the project's time, then the others from the newest down."""
        builds = self._builds(name, dated=dated)
        readable = [r for r in builds if r.fn.endswith(".conda") or r.size <= _LARGE]
        fitting = set(self._offers.fitting(name))
        ordered = sorted([r for r in readable if r in fitting] or readable, key=_order)
        by_release = {versions.first(r.version, 2): r for r in ordered}
        timely = [r for r in ordered if self._offers.is_timely(r)][-1:] or ordered[:1]
        return list(dict.fromkeys([*timely, *reversed(by_release.values())]))

    def _read(self, record: CondaRecord) -> list[str]:
        if record not in self._files:
            (url,) = conda_urls(self._context, self._offers.locked([record]), ())
            try:
                self._files[record] = contents.files_of(url.rpartition("#")[0])
            except SourceUnavailable as failure:
                self._files[record] = []
                self._context.tell(warning(Cause.SOURCE_UNAVAILABLE, str(failure), NETWORK_REMEDY))
        return self._files[record]


def _runs_on(file: index.IndexFile, python: str) -> bool:
    try:
        return versions.admits(file.requires_python or "", f"{python}.99")
    except ValueError:  # Old tools wrote bounds that are not valid.
        return True


def _order(record: CondaRecord) -> tuple[tuple[int, ...], int]:
    return versions.numbers(record.version), record.timestamp


def _spellings(failure: Failure, named: Sequence[str]) -> list[str]:
    name = failure.name.lower()
    if failure.kind is not Kind.MISSING_MODULE:
        own = [name, *_native(name)] if failure.kind is Kind.MISSING_PROGRAM else _native(_stem(name))
        stated = (stem for each in named for stem in _debian_stems(each))
        return [*own, *(spelling for stem in stated for spelling in _native(stem)[:2])]
    parts = name.split(".")
    stems = dict.fromkeys(".".join(parts[:count]) for count in (3, 2, 1))
    plain = [each for stem in stems for each in (stem, *(re.sub(r"[._]", mark, stem) for mark in "-_."))]
    top = parts[0].replace("_", "-")
    affixed = (f"python-{top}", f"{top}-python", f"py{top}", f"py-{top}", f"{top}-py")
    scikit = re.sub("^sk(?=[a-z])", "scikit-", top)
    # The plain name may be an empty package that only brings one of these.
    wrapped = (f"{top}-base", f"{top}-core")
    # A package may hold further modules whose names begin with its own.
    return [*plain, *affixed, scikit, *wrapped, top.partition("-")[0]]


def _native(stem: str) -> list[str]:
    return [stem, f"lib{stem}", f"xorg-lib{stem}", stem.replace("_", "-")]


def _stem(library: str) -> str:
    """`glib` for libglib-2.0.so.0."""
    return re.sub(r"^lib|(-[\d.]+)?\.so.*", "", library.lower())


def _debian_stems(package: str) -> list[str]:
    """`sndfile1` and `sndfile` for libsndfile1-dev, since a digit may be part of the name, as in libx11-6."""
    plain = re.sub(r"(-(dev|bin|utils|tools|mesa|glx|\d[\d.]*)|t64)+$", "", package)
    if not plain.startswith("lib"):
        return [plain]
    return [stem for stem in dict.fromkeys((plain[3:], plain[3:].rstrip("0123456789."))) if stem]


def _test_for(failure: Failure) -> Callable[[Sequence[str]], bool]:
    """Whether a conda package's files hold what is missing."""
    name = failure.name
    if failure.kind is Kind.MISSING_MODULE:
        return lambda files: _holds_module(_in_site(files), name)
    if failure.kind is Kind.MISSING_PROGRAM:
        return lambda files: f"bin/{name}" in files
    return lambda files: any(f"{file}.".startswith(f"lib/{name}.") for file in files)


def _in_site(files: Iterable[str]) -> list[str]:
    return [found[1] for found in map(_SITE.fullmatch, files) if found]


def _holds_module(files: Sequence[str], module: str) -> bool:
    """`files` are relative to site-packages. Many distributions share a namespace package, so it proves
    nothing, and the module's next part is looked for.
    """
    path, *inner = module.split(".")
    while inner and not {f"{path}.py", f"{path}/__init__.py"}.intersection(files):
        path += f"/{inner.pop(0)}"
    pattern = re.compile(rf"{re.escape(path)}(/.+|\.[\w-]+)?\.(py|so)")
    return any(map(pattern.fullmatch, files))
