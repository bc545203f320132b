"""Lists a framework's builds, by combining its table in the catalog with its published releases."""

import datetime
import re
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.published import Release, Wheels
from provisioner.catalog.tables import FrameworkTable, Series
from provisioner.catalog.toolkits import METAPACKAGE
from provisioner.core import versions
from provisioner.core.sources import CONDA_FORGE

Releases = Callable[[str], dict[str, Release]]

_DEFAULT_ARCH = "x86_64"


class Build(Struct, frozen=True, eq=False):
    """One installable variant of one release of a framework's core package, such as torch 2.1.0+cu118."""

    framework: str
    package: str
    version: str
    date: datetime.date
    series: Series
    order: int
    cuda: str | None
    cudnn: str | None
    code: str
    pythons: tuple[str, ...]
    glibc: str
    requires: tuple[str, ...]
    advises: tuple[str, ...]
    yanked: bool
    derived: bool

    @property
    def full_version(self) -> str:
        return f"{self.version}+{self.series.local}" if self.series.local else self.version

    @property
    def is_conda(self) -> bool:
        return self.series.source == CONDA_FORGE

    @property
    def label(self) -> str:
        cuda = self.cuda and versions.first(self.cuda, 1 if self.series.supply == "wheels" else 2)
        variant = f" for CUDA {cuda}" if cuda and not self.series.local else ""
        return f"{self.package} {self.full_version}{variant}"

    @property
    def toolkits(self) -> str:
        """The CUDA releases whose libraries it runs with."""
        if self.cuda is None:
            return ""
        return f"{self.series.toolkits or f'>={self.cuda}'},<{versions.major(self.cuda) + 1}"


class Pairing(Struct, frozen=True):
    """A release of a companion package, and the releases of the core that it accepts."""

    package: str
    release: Release
    lowest: str
    highest: str
    released_with: str = ""
    """For a companion with variants, the release of the core that it was built beside."""
    local: str = ""
    """If its wheel on PyPI accepts only one variant of the core, that variant, such as "cu118"."""

    def accepts(self, version: str) -> bool:
        lowest, ours, highest = map(versions.parsed, (self.lowest, version, self.highest or version))
        return lowest <= ours <= highest

    def fits(self, build: Build, builds: Sequence[Build]) -> bool:
        """Whether it accepts `build`, and has a wheel for the same CUDA. `builds` are all of the core's.

        torchvision 0.29.2 accepts torch 2.14. But it was released with torch 2.15, which has no cu126
        variant, so it has none either.
        """
        if not self.accepts(build.version) or (self.local and not build.series.local):
            return False
        if self.released_with in ("", build.version):
            return True

        def variants(version: str) -> set[str | None]:
            alike = (b for b in builds if b.version == version and b.series.local == build.series.local)
            return {b.cuda for b in alike}

        # Without a local version these are PyPI's wheels, whose CUDA changes from release to release.
        return variants(self.released_with) == variants(build.version)

    def is_later(self, build: Build) -> bool:
        """Whether it was released with a later release of the core."""
        return versions.parsed(self.released_with or "0") > versions.parsed(build.version)


def expand(name: str, table: FrameworkTable, arch: str, releases: Releases) -> tuple[Build, ...]:
    builds = []
    for order, series in enumerate(table.builds):
        on_pypi = series.source == "pypi"
        # PyPI's own file lists say where its builds exist. Other sources are known only from the table.
        if arch not in (series.arches or ((arch,) if on_pypi else (_DEFAULT_ARCH,))):
            continue
        package = series.package or table.core
        for release in _with_withdrawn(table, releases(package), on_pypi):
            if not versions.admits(series.versions, release.version):
                continue
            plugins = [releases(plugin).get(release.version) for plugin in series.plugins]
            parts = [release, *filter(None, plugins)]
            if not all(plugins) or any(arch not in part.wheels for part in parts):
                continue
            cuda, cudnn = _built_with(series, release)
            if series.supply == "pinned" and cuda is None:
                continue
            wheels = [part.wheels[arch] for part in parts]
            pythons = (p for p in wheels[0].pythons if all(p in (w.pythons or (p,)) for w in wheels))
            own = [r for r in release.requires if on_pypi or not r.startswith(("nvidia-", METAPACKAGE))]
            builds.append(
                Build(
                    framework=name,
                    package=package,
                    version=release.version,
                    date=release.date,
                    series=series,
                    order=order,
                    cuda=cuda,
                    cudnn=cudnn,
                    code=_code(table, release.version, cuda, arch) if cuda else "",
                    pythons=tuple(pythons),
                    glibc=max((w.glibc for w in wheels), key=versions.numbers),
                    requires=tuple(own),
                    advises=tuple(line for part in parts[bool(series.plugins) :] for line in part.advises),
                    yanked=any(part.yanked for part in parts),
                    derived=release.derived,
                )
            )
    return tuple(builds)


def pairings(table: FrameworkTable, package: str, releases: Releases) -> tuple[Pairing, ...]:
    companion, found = table.companions[package], []
    for release in releases(package).values():
        on_core = (spec for name, spec in map(versions.split, release.requires) if name == table.core)
        if stated := next(on_core, ""):
            low = re.search(r"[=>]=([\d.]+)(?:\+(\w+))?", stated)
            high = re.search(r"[=<]=([\d.]+)", stated)
            lowest, local = (low[1], low[2] or "") if low else ("0", "")
            highest = high[1] if high else companion.unstated_highest.get(release.version, "")
            found.append(Pairing(package, release, lowest, highest, local=local))
        elif lowest := row_for(companion.lowest_core, release.version):
            highest = row_for(companion.highest_core, release.version)
            found.append(Pairing(package, release, lowest, release.version if highest == "same" else highest))
    for old in table.withdrawn:
        for version in (version for version, core in companion.unlisted.items() if core == old.version):
            found.append(Pairing(package, Release(version, old.date), old.version, old.version))
    found.sort(key=lambda pairing: versions.parsed(pairing.release.version))
    if not companion.variants:
        return tuple(found)
    cores = _with_withdrawn(table, releases(table.core), on_pypi=False)
    return tuple(replace(p, released_with=_nearest_core(p, cores)) if p.release.wheels else p for p in found)


def _nearest_core(pairing: Pairing, cores: Sequence[Release]) -> str:
    """Of the core's releases that the companion accepts, the one that came out nearest to it."""
    accepted = (core for core in cores if pairing.accepts(core.version))
    nearest = min(accepted, key=lambda core: abs(core.date - pairing.release.date), default=None)
    return nearest.version if nearest else ""


def row_for(table: dict[str, str], version: str) -> str:
    """Looks up `version` in a table whose rows each apply from their own release until the next row's."""
    rows = [value for start, value in table.items() if versions.numbers(start) <= versions.numbers(version)]
    return rows[-1] if rows else ""


def _with_withdrawn(table: FrameworkTable, published: dict[str, Release], on_pypi: bool) -> list[Release]:
    if not table.withdrawn:
        return list(published.values())
    merged = dict(published)
    for old in table.withdrawn:
        if old.version in merged:
            merged[old.version] = replace(merged[old.version], date=old.date)
        elif not on_pypi:
            wheels = {_DEFAULT_ARCH: Wheels(old.pythons, old.glibc)}
            merged[old.version] = Release(old.version, old.date, wheels=wheels)
    return sorted(merged.values(), key=lambda release: versions.numbers(release.version))


def _built_with(series: Series, release: Release) -> tuple[str | None, str | None]:
    if series.cuda or series.supply != "pinned":
        return series.cuda, series.cudnn

    def pin(*prefixes: str) -> str | None:
        line = next((line for line in release.requires if line.startswith(prefixes)), "")
        return versions.exact(versions.split(line)[1])

    runtime = pin("nvidia-cuda-runtime", METAPACKAGE)
    return runtime and versions.first(runtime, 2), pin("nvidia-cudnn")


def _code(table: FrameworkTable, version: str, cuda: str, arch: str) -> str:
    for row in table.code:
        fits = row.cuda in ("", cuda, versions.first(cuda, 1)) and row.arch in ("", arch)
        if fits and versions.admits(row.versions, version):
            return row.code
    return ""
