"""Keeps an earlier lock's choices when a project is locked again."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.lock import freshness
from provisioner.lock.amendments import Action, Amendment
from provisioner.lock.model import Lock, LockedStack
from provisioner.project.model import Origin, PythonRequirement
from provisioner.request.model import Bound, Request, RequiredFramework
from provisioner.resolve.attempt import LASTING
from provisioner.target.host import Host

_EARLIER = Origin("the earlier lock")
_ADDING = (Action.ADD, Action.ADD_EXTRA, Action.ADD_WHEEL, Action.ADD_NATIVE)


class Previous(Struct, frozen=True):
    stack: LockedStack | None = None
    upgrade: frozenset[str] = frozenset()
    siblings: tuple[LockedStack, ...] = ()
    """The new lock's other stacks."""
    keeps_date: bool = False
    """Whether the earlier date stands even if the project's has moved."""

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

    def unneeded(
        self,
        inherited: Iterable[Amendment],
        stack: LockedStack,
        resolved: Collection[str],
        catalog: Catalog,
        *,
        is_tested: bool,
    ) -> Iterator[Amendment]:
        """Those that were made for a package which the new stack lacks.

        `resolved` has the Python packages that its requirements lead to. It may not be known who needs an
        addition: the first locks do not say, and its first user may have gone while another needed it. Such
        an addition counts only if the stack `is_tested`, since then the tests can tell.
        """

        def names(of: LockedStack) -> set[str]:
            in_pip = {package.name for package in of.pip} | {package.name for package in of.entry.local}
            return in_pip | {catalog.conda.pypi_name(package.name) for package in of.conda}

        gone = names(self.stack) - names(stack) if self.stack else set()
        for each in inherited:
            is_orphan = not gone.isdisjoint((*(each.needed_by or ()), each.package))
            is_unknown = each.needed_by is None or not names(stack).issuperset(each.needed_by)
            is_doubtful = each.action in _ADDING and is_unknown and bool(gone) and is_tested
            if each.action is Action.FROM_CONDA:
                yield from [each] if each.package not in resolved else ()
            elif each.action in (*_ADDING, Action.HOLD) and (is_orphan or is_doubtful):
                yield each

    def preferred_in(self, request: Request, catalog: Catalog) -> Request:
        """The request, with a preference for each part of the earlier stack that is not being upgraded."""
        return _preferring(request, self.stack, self.upgrade, catalog) if self.stack else request


def stack_for(hosts: Sequence[Host], lock: Lock | None, catalog: Catalog) -> LockedStack | None:
    """The stack of an earlier lock that serves these hosts, or else one with the same purpose."""
    wants_gpu = any(host.gpus for host in hosts)
    alike = [stack for stack in (lock.stacks if lock else ()) if stack.is_for_gpu == wants_gpu]
    fitting = (stack for stack in alike if not freshness.misfits(stack, hosts, catalog))
    return next(fitting, next(iter(alike), None))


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
