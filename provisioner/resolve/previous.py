"""Keeps an earlier lock's choices when a project is locked again."""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.lock.amendments import Amendment
from provisioner.lock.model import LockedStack
from provisioner.project.model import Origin, PythonRequirement
from provisioner.request.model import Bound, Request, RequiredFramework
from provisioner.resolve.attempt import LASTING

_EARLIER = Origin("the earlier lock")


class Previous(Struct, frozen=True):
    stack: LockedStack | None = None
    upgrade: frozenset[str] = frozenset()
    siblings: tuple[LockedStack, ...] = ()
    """The new lock's other stacks."""

    @property
    def pip(self) -> dict[str, str]:
        packages = self.stack.pip if self.stack else ()
        return {p.name: p.version for p in packages if p.version and p.name not in self.upgrade}

    @property
    def conda(self) -> dict[str, str]:
        packages = self.stack.conda if self.stack else ()
        return {p.name: f"{p.name}=={p.version}={p.build}" for p in packages if p.name not in self.upgrade}

    @property
    def shared(self) -> dict[str, str]:
        return {p.name: p.version for stack in self.siblings for p in stack.pip if p.version}

    def amendments(self, decided: Collection[str]) -> list[Amendment]:
        """Those to start from: what took a build to find, but for the packages that are now `decided`."""
        made = self.stack.entry.amendments if self.stack else ()
        return [a for a in made if a.action in LASTING and a.package not in {*decided, *self.upgrade}]

    def gone_from(self, stack: LockedStack, catalog: Catalog) -> set[str]:
        """The earlier packages that the stack lacks, by their names on PyPI."""

        def names(of: LockedStack) -> set[str]:
            in_pip = {package.name for package in of.pip} | {package.name for package in of.entry.local}
            return in_pip | {catalog.conda.pypi_name(package.name) for package in of.conda}

        return names(self.stack) - names(stack) if self.stack else set()

    def preferred_in(self, request: Request, catalog: Catalog) -> Request:
        """The request, with a preference for each part of the earlier stack that is not being upgraded."""
        return _preferring(request, self.stack, self.upgrade, catalog) if self.stack else request


def _preferring(
    request: Request, earlier: LockedStack, upgrade: Collection[str], catalog: Catalog
) -> Request:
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
