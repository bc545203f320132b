"""Keeps an earlier lock's choices when a project is locked again."""

from collections.abc import Collection, Iterable

from msgspec import Struct
from msgspec.structs import replace

from provisioner import versions
from provisioner.catalog.catalog import Catalog
from provisioner.lock.model import LockedStack
from provisioner.project.model import Origin, PythonRequirement
from provisioner.request.model import Bound, Request, RequiredFramework

_EARLIER = Origin("the earlier lock")


class Kept(Struct, frozen=True):
    """Versions to keep where they fit."""

    pip: dict[str, str]
    conda: tuple[str, ...]
    shared: dict[str, str]
    """Those of the lock's other stacks."""


def kept(earlier: LockedStack | None, siblings: Iterable[LockedStack], upgrade: Collection[str]) -> Kept:
    def pins(stacks: Iterable[LockedStack]) -> dict[str, str]:
        return {p.name: p.version for stack in stacks for p in stack.pip if p.version}

    own = {name: version for name, version in pins(filter(None, [earlier])).items() if name not in upgrade}
    conda = [package for package in (earlier.conda if earlier else ()) if package.name not in upgrade]
    return Kept(own, tuple(f"{p.name}=={p.version}={p.build}" for p in conda), pins(siblings))


def holding(request: Request, earlier: LockedStack, upgrade: Collection[str], catalog: Catalog) -> Request:
    """The request, with a preference for each part of the earlier stack that is not being upgraded."""
    held = earlier.entry.stack

    def preferences(required: RequiredFramework) -> list[Bound]:
        table = catalog.frameworks[required.framework]
        pins = {
            name: f"=={held.packages[name]}"
            for name in (table.core, *required.companions)
            if name in held.packages
        }
        fits = all(
            versions.overlap(pins[bound.name], bound.specifier)
            for bound in required.bounds
            if bound.name in pins
        )
        moving = not fits or any(map(table.owns, upgrade))
        return [] if moving else [Bound(name, pin, False, _EARLIER) for name, pin in pins.items()]

    request = replace(
        request, frameworks=tuple(replace(w, bounds=(*w.bounds, *preferences(w))) for w in request.frameworks)
    )
    if not all(map(preferences, request.frameworks)):
        return request  # Another release of a framework may need another Python, and other libraries.
    upgraded = {catalog.library_of_wheel.get(name, name) for name in upgrade}
    libraries = [
        Bound(c.name, f"=={c.version}", False, _EARLIER)
        for c in held.components
        if c.version and c.name not in upgraded
    ]
    python = (
        ()
        if "python" in upgrade
        else (PythonRequirement(f"=={earlier.entry.plan.python}.*", False, _EARLIER),)
    )
    return replace(
        request, pythons=(*request.pythons, *python), library_bounds=(*request.library_bounds, *libraries)
    )
