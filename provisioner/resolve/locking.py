"""Makes a lock: plans, resolves, and backs off to the next plan when the stack is what stands in the way."""

import contextlib
import datetime
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from provisioner import versions
from provisioner.causes import Cause
from provisioner.context import Context
from provisioner.errors import NoStack, SourceUnavailable, Unresolvable
from provisioner.findings import Finding, distinct, info, warning
from provisioner.install.addresses import PageUnavailable
from provisioner.lock import freshness
from provisioner.lock.model import Lock, LockedStack
from provisioner.project.model import Origin, PipRequirement, Project, PythonRequirement
from provisioner.request import specs
from provisioner.request.model import SETTLING, Overrides, Request
from provisioner.resolve import planning
from provisioner.resolve.layers import Layers
from provisioner.resolve.previous import holding, kept
from provisioner.resolve.wheel_pythons import python_of_wheels
from provisioner.stack.plan import Plan, plan_of
from provisioner.stack.solver.refusal import refuse
from provisioner.stack.solver.search import Search
from provisioner.target.host import Host
from provisioner.tools import index

_MOST_PLANS = 6
_MOST_PYTHONS = 3
_DEPENDENCIES = Origin("the project's dependencies")


def make_lock(
    context: Context,
    project: Project,
    overrides: Overrides,
    hosts: Sequence[Host],
    *,
    previous: Lock | None = None,
    upgrade: Sequence[str] = (),
    date: datetime.date | None = None,
) -> Lock:
    """Keeps the choices of `previous` where they fit, except for the packages in `upgrade`."""
    stacks: list[LockedStack] = []
    for group in planning.host_groups(context, project, overrides, hosts):
        earlier = _earlier(previous, group, context)
        locker = _Locker(
            context, project, overrides, group, earlier, {versions.canonical(name) for name in upgrade}
        )
        stack = locker.lock(siblings=stacks, date=date)
        if taken := sum(other.entry.folder.startswith(stack.entry.folder) for other in stacks):
            entry = msgspec.structs.replace(stack.entry, folder=f"{stack.entry.folder}-{taken + 1}")
            stack = msgspec.structs.replace(stack, entry=entry)
        stacks.append(stack)
    lines = freshness.inputs(project, context.catalog)
    return Lock(
        digest=freshness.digest(lines, overrides), inputs=lines, overrides=overrides, stacks=tuple(stacks)
    )


def _earlier(previous: Lock | None, hosts: Sequence[Host], context: Context) -> LockedStack | None:
    """The stack of an earlier lock that serves these hosts, else one with the same purpose."""
    wants_gpu = any(host.gpus for host in hosts)
    alike = [
        s
        for s in (previous.stacks if previous else ())
        if any(h.gpus for h in s.entry.plan.hosts) == wants_gpu
    ]
    return next(
        (s for s in alike if not freshness.misfits(s, hosts, context.catalog)), next(iter(alike), None)
    )


class _Locker:
    def __init__(
        self,
        context: Context,
        project: Project,
        overrides: Overrides,
        hosts: Sequence[Host],
        earlier: LockedStack | None,
        upgrade: set[str],
    ) -> None:
        self.context, self.project, self.overrides, self.hosts = context, project, overrides, hosts
        self.earlier, self.upgrade = earlier, upgrade
        self.discovered: dict[str, PipRequirement] = {}
        self.notes: list[Finding] = []
        self.python: PythonRequirement | None = None

    def lock(self, siblings: Sequence[LockedStack], date: datetime.date | None) -> LockedStack:
        request = self.request()
        # A refusal comes before any download.
        plan = planning.first_plan(self.context, request, self.hosts)
        dated = (date, "the time of its framework") if date else self.date_of_pins(request)
        if dated:
            request = self.request(dated)
            plan = planning.first_plan(self.context, request, self.hosts)
        pins = {
            r.name: pin
            for r in plan.pip
            if not (r.marker or r.url or r.path) and (pin := versions.exact(r.specifier))
        }
        self.python = self.python_with_wheels(pins, request, plan.summary.python)
        if self.python:
            with contextlib.suppress(Unresolvable):
                return self.backing_off(siblings, dated)
            self.python = None  # Another requirement may need a later one.
        stack = self.backing_off(siblings, dated)
        self.python = self.python_with_wheels(_sdists(stack), request, stack.entry.plan.python)
        if self.python:
            self.notes = [note for note in self.notes if note.cause != Cause.PIN_CONFLICT]
            with contextlib.suppress(Unresolvable):
                other = self.backing_off(siblings, dated)
                same = other.entry.plan.frameworks == stack.entry.plan.frameworks
                if same and len(_sdists(other)) < len(_sdists(stack)):
                    return other
        return stack

    def backing_off(
        self, siblings: Sequence[LockedStack], dated: tuple[datetime.date, str] | None
    ) -> LockedStack:
        tried: set[object] = set()
        failed_pythons: dict[str, Unresolvable] = {}
        first_failure: Unresolvable | None = None
        while len(tried) < _MOST_PLANS and len(failed_pythons) < _MOST_PYTHONS:
            request = self.request(dated)
            plan = self.next_plan(request, tried, failed_pythons)
            if plan is None:
                break
            layers = Layers(
                self.context, self.project, request, plan, kept(self.earlier, siblings, self.upgrade)
            )
            try:
                stack = layers.lock()
            except PageUnavailable as failure:
                raise self.with_offer(failure, request) from failure
            except Unresolvable as failure:
                first_failure = first_failure or failure
                tried.add(_identity(plan))
                if fault := self.project_fault(layers, request, failure):
                    failed_pythons[plan.summary.python] = fault
                continue
            if not self.discover(stack.versions, request):
                return self.annotated(stack, first_failure)
        raise next(iter(failed_pythons.values()), first_failure) or refuse(
            Search(request, self.hosts, self.context.catalog)
        )

    def request(self, dated: tuple[datetime.date, str] | None = None) -> Request:
        discovered = list(self.discovered.values())
        request = planning.request_for(self.context, self.project, self.overrides, self.hosts, discovered)
        if self.earlier:
            request = holding(request, self.earlier, self.upgrade, self.context.catalog)
        if self.python:
            request = msgspec.structs.replace(request, pythons=(*request.pythons, self.python))
        return msgspec.structs.replace(request, date=dated[0], date_reason=dated[1]) if dated else request

    def date_of_pins(self, request: Request) -> tuple[datetime.date, str] | None:
        """Without history, the newest pin dates the project. Offline, only frameworks have dates."""
        if self.earlier and not self.upgrade and (request.date_is_guess or request.date == request.today):
            reason = next(reason.why for reason in self.earlier.entry.plan.reasons if reason.part == "Date")
            return self.earlier.entry.plan.as_of, reason
        conda = self.context.catalog.conda
        pins = {
            r.name: r.specifier for r in (*request.constraints, *request.pip) if r.origin.file != "--with"
        }
        pins |= {conda.pypi_name(r.name): specs.as_specifier(r.version) for r in request.conda if not r.firm}
        exact = {name: pin for name, specifier in pins.items() if name and (pin := versions.exact(specifier))}
        if not request.date_is_guess or not exact:
            return None

        def released(name: str) -> tuple[datetime.date, str]:
            return index.released(url, name, exact[name]) or datetime.date.min, name

        url = self.context.uv.index_url
        with self.context.step("Dating the project by its pins"), ThreadPoolExecutor(8) as pool:
            newest, name = max(pool.map(released, exact))
        date = min(newest + SETTLING, request.today)
        if newest == datetime.date.min or (request.date < request.today and date <= request.date):
            return None
        return date, f"no history; {name}=={exact[name]} came out on {newest}"

    def python_with_wheels(
        self, pins: Mapping[str, str], request: Request, planned: str
    ) -> PythonRequirement | None:
        """An old release has no wheel for a later Python, and compiles on it slowly or not at all."""
        if not pins or self.earlier or any(preference.is_exact for preference in request.pythons):
            return None

        def files(name: str) -> list[str]:
            return [file for file, _ in index.uploads(url, name)]

        url = self.context.uv.index_url
        try:
            with ThreadPoolExecutor(8) as pool:
                listed = dict(zip(pins, pool.map(files, pins), strict=True))
        except SourceUnavailable:
            return None  # uv may have a login or a cache that we lack. If not, it reports the failure.
        pythons = Search(request, self.hosts, self.context.catalog).pythons()
        return python_of_wheels(pins, listed, pythons, planned, self.hosts[0].arch)

    def next_plan(
        self, request: Request, tried: set[object], failed_pythons: Mapping[str, object]
    ) -> Plan | None:
        search = Search(request, self.hosts, self.context.catalog)
        plans = (plan_of(choice, search) for choice in search if choice.python not in failed_pythons)
        stated = bool(request.pythons) and all(preference.is_exact for preference in request.pythons[:1])
        if failed_pythons and stated:
            return None  # It fails on the Python that its author used. Another would not help.
        return next((plan for plan in plans if _identity(plan) not in tried), None)

    def project_fault(self, layers: Layers, request: Request, failure: Unresolvable) -> Unresolvable | None:
        """The failure of the project alone, if it has one. Otherwise learns which releases would suit it."""
        if not request.frameworks:
            return failure
        try:
            resolved = {name: package.version for name, package in layers.without_stack().items()}
        except Unresolvable as own:
            return own
        self.discover(resolved, request)
        for required in request.frameworks:
            name = self.context.catalog.frameworks[required.framework].reported
            if name in resolved and name not in self.discovered:
                self.discovered[name] = _preference(name, resolved[name])
        return None

    def discover(self, packages: Mapping[str, str], request: Request) -> bool:
        """Notes the frameworks that came as dependencies, which would otherwise get a CPU build quietly."""
        planned = {required.framework for required in request.frameworks}
        found = {
            table.reported: packages.get(table.reported) or packages[table.core]
            for name, table in self.context.catalog.frameworks.items()
            if name not in planned and table.reported not in self.discovered
            if table.core in packages or (not planned and table.reported in packages)
        }
        self.discovered |= {name: _preference(name, version) for name, version in found.items()}
        self.notes += [
            info(Cause.CHANGED, f"A dependency needs {name}, so it is planned too.") for name in found
        ]
        return bool(found)

    def annotated(self, stack: LockedStack, failure: Unresolvable | None) -> LockedStack:
        if failure:
            reason = " ".join(str(failure).partition("hint:")[0].split())[:400]
            self.notes.append(warning(Cause.PIN_CONFLICT, f"Backed off from the first plan. {reason}"))
        entry = msgspec.structs.replace(stack.entry, notes=distinct((*stack.entry.notes, *self.notes)))
        return msgspec.structs.replace(stack, entry=entry)

    def with_offer(self, failure: PageUnavailable, request: Request) -> SourceUnavailable:
        """Never backs off on a network failure, but says what would work without that source."""
        others = tuple(source for source in request.sources if source != failure.source)
        flag = f"--sources {','.join(others)}"
        try:
            plan = planning.first_plan(
                self.context, msgspec.structs.replace(request, sources=others), self.hosts
            )
            named = ", ".join(f"{name} {version}" for name, version in plan.summary.frameworks.items())
            offer = f"Without that source, {named} works on Python {plan.summary.python}: add {flag}."
        except NoStack as refusal:
            offer = " ".join(f"Without that source ({flag}): {offer}" for offer in refusal.offers[:1])
        return SourceUnavailable(str(failure), f"{failure.findings[0].remedy} {offer}".strip())


def _sdists(stack: LockedStack) -> dict[str, str]:
    return {p.name: p.version for p in stack.pip if not p.url and not p.file.endswith(".whl")}


def _identity(plan: Plan) -> object:
    """Plans that differ only in their CUDA would fail to resolve in the same way."""
    summary = plan.summary
    return summary.python, tuple(summary.frameworks.items()), tuple(summary.cpu_frameworks.items())


def _preference(name: str, version: str) -> PipRequirement:
    return PipRequirement(
        name=name, specifier=f"=={specs.without_local(version)}", firm=False, origin=_DEPENDENCIES
    )
