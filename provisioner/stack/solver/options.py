"""Lists the builds that could satisfy one required framework, and ranks them."""

import datetime
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.builds import Build, Pairing
from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.core.findings import Finding
from provisioner.core.sources import PYPI
from provisioner.project.model import CudaHint
from provisioner.request.model import SETTLING, Bound, Request, RequiredFramework
from provisioner.stack.model import Component, Framework, Need, Stack
from provisioner.stack.rules import host_rules, newer_gpus
from provisioner.target.host import Host


class Cost(NamedTuple):
    """Costs are compared field by field. Fields up to `releases` pick the release; the rest, its variant."""

    broken_preferences: int
    broken_libraries: int
    flavour: int
    odd_pair: int
    compiled: int
    days: int
    releases: int
    may_not_exist: int
    predates: int
    not_native: int
    hint: int
    order: int


class Option(Struct, frozen=True, eq=False):
    required: RequiredFramework
    build: Build
    companions: tuple[Pairing, ...]
    version: str
    """The version that people quote for the framework: that of jax, for example, and not of jaxlib."""
    date: datetime.date
    odd_pair: bool = False
    """Whether this is an unusual combination.

    Either the core and its leading companion (jaxlib and jax) were not released together, or a package built
    on the framework would need a release far from the project's date.
    """

    def versions(self, catalog: Catalog) -> dict[str, str]:
        core = catalog.frameworks[self.required.framework].core
        return {core: self.build.version, **{p.package: p.release.version for p in self.companions}}

    def framework(self, catalog: Catalog) -> Framework:
        return framework_of(self.build, catalog)

    def needs(self, catalog: Catalog) -> Iterator[Need]:
        """What its metadata requires of Python packages outside the stack."""
        owners = [(self.build.label, self.build.requires)]
        owners += [(f"{p.package} {p.release.version}", p.release.requires) for p in self.companions]
        for owner, lines in owners:
            for name, specifier in map(versions.split, lines):
                of_stack = name.startswith(("nvidia-", "cuda-")) or catalog.framework_of(name)
                if specifier and not of_stack and name not in catalog.gpu_packages.packages:
                    yield Need(owner, name, specifier)


def framework_of(build: Build, catalog: Catalog) -> Framework:
    table = catalog.frameworks[build.framework]
    ceilings = (row.capability for row in table.ceilings if versions.admits(row.versions, build.version))
    return Framework(
        name=build.framework,
        label=build.label,
        gpu=build.cuda is not None,
        cuda=build.cuda,
        cudnn=build.cudnn,
        toolkits=build.toolkits,
        code=build.code,
        ceiling=next(ceilings, None) if build.cuda else None,
        glibc=build.glibc,
        ptxas=table.ptxas if build.cuda else "no",
    )


def options(
    required: RequiredFramework, bounds: Sequence[Bound], gpu: bool, arch: str, catalog: Catalog
) -> list[Option]:
    """Every build, with matching companions, that the firm bounds admit."""
    table = catalog.frameworks[required.framework]
    builds = catalog.builds(required.framework, arch)
    cores = sorted({build.version for build in builds}, key=versions.parsed)
    pairings_of = functools.partial(catalog.pairings, required.framework)
    admitted = {
        name: [p for p in pairings_of(name) if _admitted(name, p.release.version, p.release.yanked, bounds)]
        for name in required.companions
    }
    core_is_bound = any(bound.name == table.core for bound in bounds)
    leads = [(p, _own_core(p, cores)) for p in admitted.pop(table.reported, [])]
    on_pypi = {build.version for build in builds if build.series.source == PYPI and not build.cuda}
    if required.from_conda and not gpu:
        builds = tuple(build for build in builds if build.is_conda)
    else:
        builds = tuple(build for build in builds if not (build.is_conda and build.version in on_pypi))
    found = []
    for build in builds:
        if (build.cuda is not None) != gpu or not _admitted(table.core, build.version, build.yanked, bounds):
            continue
        others = [
            _best(pairings, build, builds, bounds)
            or _best(_of_its_time(name, pairings_of(name), build, bounds), build, builds, bounds)
            for name, pairings in admitted.items()
        ]
        companions = tuple(pairing for pairing in others if pairing)
        if len(companions) < len(others):
            continue
        if build.series.only_if_pinned:
            ours = {build.version, *(pairing.release.version for pairing in companions)}
            if ours.isdisjoint(versions.exact(bound.specifier) for bound in bounds):
                continue
        if table.reported == table.core:
            found.append(Option(required, build, companions, build.version, build.date))
        for lead, own in leads:
            if own == build.version or (core_is_bound and lead.accepts(build.version)):
                version, date = lead.release.version, max(lead.release.date, build.date)
                odd_pair = own != build.version
                found.append(Option(required, build, (lead, *companions), version, date, odd_pair))
    return found


def _own_core(pairing: Pairing, cores: Sequence[str]) -> str | None:
    """The newest core that a companion accepts, which is the one it was released with."""
    return next((core for core in reversed(cores) if pairing.accepts(core)), None)


def priced(
    found: Sequence[Option],
    bounds: Sequence[Bound],
    request: Request,
    hosts: Sequence[Host],
    catalog: Catalog,
) -> list[tuple[Cost, Option]]:
    """Cheapest first."""
    if not found:
        return []
    native = host_rules.oldest_native_cuda(hosts, catalog)
    preferences = [bound for bound in bounds if not bound.firm]
    # If a release cannot be had, another patch of it is the nearest.
    preferences += [
        replace(each, specifier=f"=={versions.first(pin, 2)}.*")
        for each in preferences
        if (pin := versions.exact(each.specifier))
        and all(broken_preferences(option, [each], catalog) for option in found)
    ]
    broken = {option: len(broken_preferences(option, preferences, catalog)) for option in found}

    # A late patch to an old line is dated no later than the next higher release.
    dates: dict[str, datetime.date] = {}
    earliest = datetime.date.max
    for option in sorted(found, key=lambda option: versions.parsed(option.version), reverse=True):
        earliest = dates[option.version] = min(earliest, option.date)
    place = {version: index for index, version in enumerate(dates)}

    fewest = min((broken[option], option.odd_pair) for option in found)
    preferred = [option for option in found if (broken[option], option.odd_pair) == fewest]
    in_time = [option.version for option in preferred if option.date <= request.date]
    # If the project prefers a release older than every option, the oldest option is the closest.
    oldest = max(preferred, key=lambda option: place[option.version])
    had = oldest.versions(catalog)
    too_old = any(
        not versions.overlap(preference.specifier, f">={had[preference.name]}")
        for preference in broken_preferences(oldest, preferences, catalog)
        if all(broken_preferences(option, [preference], catalog) for option in found)
    )
    ideal = min(in_time, key=place.__getitem__) if in_time and not too_old else oldest.version
    has_patches = catalog.frameworks[oldest.required.framework].has_patches
    ranked_as = _last_patches_first(list(dates), ideal) if has_patches else {}

    def cost(option: Option) -> Cost:
        build, version = option.build, ranked_as.get(option.version, option.version)
        predates = newer_gpus.predates(_newest_toolkit(build), hosts, catalog)
        return Cost(
            broken_preferences=broken[option],
            broken_libraries=predates and bool(broken_libraries(option, hosts, catalog)),
            flavour=_distance(request.flavour, build),
            odd_pair=option.odd_pair,
            compiled=0,  # It depends on the Python, so the search sets it.
            days=abs((dates[version] - dates[ideal]).days),
            releases=abs(place[version] - place[ideal]),
            may_not_exist=build.series.may_not_exist,
            predates=predates,
            not_native=int(bool(build.cuda and native and versions.older(native, _lowest_toolkit(build)))),
            hint=min(_distance(request.cuda_hint, build), 1),
            order=build.order,
        )

    newest_core_first = sorted(found, key=lambda option: versions.parsed(option.build.version), reverse=True)
    return sorted(((cost(option), option) for option in newest_core_first), key=lambda pair: pair[0])


def _last_patches_first(releases: Sequence[str], ideal: str) -> dict[str, str]:
    """Reverses each minor series after `ideal`, so that 2.0.1 takes the rank of 2.0.0.

    A project that must leave its own series gains nothing from the bugs of a first release.
    """
    swapped: dict[str, str] = {}
    for minor, group in itertools.groupby(releases, key=lambda release: versions.numbers(release)[:2]):
        if minor > versions.numbers(ideal)[:2]:
            patches = list(group)
            swapped |= zip(patches, reversed(patches), strict=True)
    return swapped


def broken_libraries(option: Option, hosts: Sequence[Host], catalog: Catalog) -> list[Finding]:
    """What would not work on these hosts, even with the newest libraries that it accepts."""
    libraries = (Component(name="cublas", cuda=_newest_toolkit(option.build)),)
    stack = Stack(
        frameworks=(option.framework(catalog),), components=libraries, packages=option.versions(catalog)
    )
    return [f for host in hosts for f in newer_gpus.broken_libraries(stack, host, catalog).values()]


def _newest_toolkit(build: Build) -> str | None:
    """The newest CUDA that the build runs with. For a build that accepts any later minor, only the major."""
    tied = build.series.supply in ("pinned", "bundled") or build.toolkits.startswith("==")
    return build.cuda and versions.first(build.cuda, 2 if tied else 1)


def _lowest_toolkit(build: Build) -> str:
    return versions.first(build.toolkits.lstrip("=>"), 2)


def broken_preferences(option: Option, preferences: Sequence[Bound], catalog: Catalog) -> list[Bound]:
    chosen = option.versions(catalog) if preferences else {}
    return [p for p in preferences if p.name in chosen and not versions.admits(p.specifier, chosen[p.name])]


def _distance(flavour: CudaHint | None, build: Build) -> int:
    """0 if the build has the CUDA that `flavour` asks for, 1 for another minor, 2 for another major."""
    if not flavour or not build.cuda:
        return 0
    if versions.major(flavour.version) != versions.major(build.cuda):
        return 2
    tied = build.series.supply in ("pinned", "bundled")
    return int(tied and "." in flavour.version and versions.first(flavour.version, 2) != build.cuda)


def _admitted(name: str, version: str, yanked: bool, bounds: Sequence[Bound]) -> bool:
    ours = [bound for bound in bounds if bound.name == name]
    if yanked and not any(versions.exact(bound.specifier) == version for bound in bounds):
        return False
    return all(versions.admits(bound.specifier, version) for bound in ours if bound.firm)


def _of_its_time(
    name: str, pairings: Sequence[Pairing], build: Build, bounds: Sequence[Bound]
) -> list[Pairing]:
    """Yanked ones too. Makers yank old releases only to keep pip from taking them for a new core."""
    later = (p for p in pairings if p.release.yanked and p.release.date >= build.date)
    return [p for p in later if _admitted(name, p.release.version, False, bounds)]


def _best(
    pairings: Sequence[Pairing], build: Build, builds: Sequence[Build], bounds: Sequence[Bound]
) -> Pairing | None:
    def rank(pairing: Pairing) -> tuple[int, bool, int]:
        release = pairing.release
        ours = (bound for bound in bounds if bound.name == pairing.package)
        broken = sum(not versions.admits(bound.specifier, release.version) for bound in ours)
        late = pairing.is_later(build) or release.date > build.date + SETTLING
        return broken, late, pairings.index(pairing) * (1 if late else -1)

    return min((pairing for pairing in pairings if pairing.fits(build, builds)), key=rank, default=None)
