"""Which of the catalog's GPU packages a project wants, and the bounds on their releases."""

from collections.abc import Iterator, Mapping, Sequence

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import matches
from provisioner.core import versions
from provisioner.project.model import Index, PipRequirement
from provisioner.request.model import Bound, Request, RequiredPackage


def required_packages(
    naming: Sequence[PipRequirement],
    bounding: Sequence[PipRequirement],
    overrides: Sequence[PipRequirement],
    indexes: Sequence[Index],
    catalog: Catalog,
) -> tuple[RequiredPackage, ...]:
    """The GPU packages to plan. A build that the catalog cannot measure is left to the resolver."""
    found = []
    for name, table in catalog.gpu_packages.packages.items():
        wanting = [r for r in naming if r.name == name]
        stated = [r for r in overrides if r.name == name] or [
            r for r in (*wanting, *bounding) if r.name == name
        ]
        foreign = any(r.url or r.path or "+" in r.specifier for r in stated)
        if not wanting or foreign or any(matches(index.url, table.other_indexes) for index in indexes):
            continue
        bounds = tuple(Bound(name, r.specifier, r.firm, r.origin, r.marker) for r in stated if r.specifier)
        if all(_can_be_measured(name, bound.specifier, catalog) for bound in bounds):
            found.append(RequiredPackage(name, wanting[0].origin, bounds, tuple(r.marker for r in wanting)))
    return tuple(found)


def _can_be_measured(package: str, specifier: str, catalog: Catalog) -> bool:
    """Whether it admits a release that is measured, or that `catalog refresh` would measure."""
    known = [build.release.version for build in catalog.package_builds(package)]
    if any(versions.admits(specifier, version) for version in known):
        return True
    pin = versions.exact(specifier)
    return not (pin and versions.parsed(pin).is_prerelease) and not versions.overlap(
        specifier, f"<{known[0]}"
    )


def to_plan(resolved: Mapping[str, str], request: Request, catalog: Catalog) -> dict[str, str]:
    """The GPU packages and companions that came only as dependencies, and are not planned yet."""
    seen = {*(required.name for required in request.gpu_packages), *(r.name for r in request.pip)}
    return dict(_misfit_companions(resolved, request, catalog)) | {
        name: resolved[name]
        for name, table in catalog.gpu_packages.packages.items()
        if name in resolved and name not in seen and not table.brought_by
        if "+" not in resolved[name] and _can_be_measured(name, f"=={resolved[name]}", catalog)
    }


def _misfit_companions(
    resolved: Mapping[str, str], request: Request, catalog: Catalog
) -> Iterator[tuple[str, str]]:
    """Companions that the resolver took from PyPI for another CUDA, each with a release that would fit.

    timm, for example, brings PyPI's torchvision, which does not import beside torch+cu126.
    """
    for required in request.frameworks:
        table = catalog.frameworks[required.framework]
        version, _, local = resolved.get(table.core, "").partition("+")
        builds = catalog.builds(required.framework, "x86_64")
        build = next((b for b in builds if (b.version, b.series.local) == (version, local)), None)
        for name, companion in table.companions.items():
            if build and companion.variants and name in resolved and name not in required.companions:
                fitting = [p for p in catalog.pairings(required.framework, name) if p.fits(build, builds)]
                releases = [p.release.version for p in fitting if not p.release.yanked]
                if resolved[name] in releases:
                    yield from [(name, resolved[name])] if local else ()
                elif releases and "+" not in resolved[name]:
                    yield name, releases[-1]
