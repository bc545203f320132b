"""What the catalog can tell from a list of installed packages alone."""

from collections.abc import Iterator, Mapping

from provisioner.catalog.builds import Build
from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import matches
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.stack.model import Component, Framework, Need, Stack
from provisioner.stack.solver import options


def frameworks_in(packages: Mapping[str, str], catalog: Catalog) -> list[str]:
    return [name for name in catalog.frameworks if core_of(name, packages, catalog)]


def core_of(name: str, packages: Mapping[str, str], catalog: Catalog) -> str | None:
    """The installed package that holds the framework's compiled code."""
    table = catalog.frameworks[name]
    spellings = dict.fromkeys([*(series.package for series in table.builds), table.core])
    return next((package for package in spellings if package in packages), None)


def build_of(name: str, packages: Mapping[str, str], arch: str, catalog: Catalog) -> Build | None:
    """The catalog's build that matches these packages. If a GPU and a CPU build both do, the GPU one."""
    core = core_of(name, packages, catalog)
    if core is None:
        return None
    version, _, local = packages[core].partition("+")
    return next(
        (
            build
            for build in catalog.builds(name, arch)
            if (build.package, build.series.local) == (core, local)
            and versions.parsed(build.version) == versions.parsed(version)
            and all(plugin in packages for plugin in build.series.plugins[:1])
        ),
        None,
    )


def framework(name: str, packages: Mapping[str, str], build: Build | None, catalog: Catalog) -> Framework:
    if build:
        return options.framework_of(build, catalog)
    core = core_of(name, packages, catalog)
    return Framework(
        name=name, label=f"{core} {packages[core]}" if core else catalog.frameworks[name].title, gpu=None
    )


def stack_of(
    frameworks: tuple[Framework, ...],
    components: tuple[Component, ...],
    packages: Mapping[str, str],
    catalog: Catalog,
) -> Stack:
    known = {
        name: version.partition("+")[0] for name, version in packages.items() if versions.numbers(version)
    }
    for name in frameworks_in(known, catalog):
        known[catalog.frameworks[name].core] = known[core_of(name, known, catalog) or ""]
    needs = tuple(
        need for name in frameworks_in(known, catalog) for need in _pair_needs(name, known, catalog)
    )
    return Stack(frameworks=frameworks, components=components, packages=known, needs=needs)


def _pair_needs(name: str, packages: Mapping[str, str], catalog: Catalog) -> Iterator[Need]:
    """The packages of one framework must match each other."""
    table, cause = catalog.frameworks[name], Cause.FRAMEWORK_PAIR_MISMATCH
    if table.core not in packages:
        return
    plugins = tuple({plugin for series in table.builds for plugin in series.plugins})
    for package in packages:
        if matches(package, plugins):
            yield Need(f"{table.core} {packages[table.core]}", package, f"=={packages[table.core]}", cause)
    for companion in table.companions.keys() & packages.keys():
        for pairing in catalog.pairings(name, companion):
            if versions.parsed(pairing.release.version) == versions.parsed(packages[companion]):
                span = f">={pairing.lowest}" + (f",<={pairing.highest}" if pairing.highest else "")
                specifier = f"=={pairing.lowest}" if pairing.lowest == pairing.highest else span
                yield Need(f"{companion} {packages[companion]}", table.core, specifier, cause)
