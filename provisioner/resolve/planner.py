"""The first stage: the request as amended, and the best plan for it that has not been skipped."""

import datetime
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.errors import NoStack
from provisioner.core.names import is_name
from provisioner.core.redact import redact
from provisioner.lock.amendments import Action
from provisioner.project.model import Origin, PipRequirement, Project, PythonRequirement
from provisioner.request import additions, specs
from provisioner.request.model import SETTLING, Bound, Overrides, Request
from provisioner.resolve import first_plans
from provisioner.resolve.attempt import REPLANNING, Attempt
from provisioner.resolve.conda_builds import CondaBuilds
from provisioner.resolve.previous import Previous
from provisioner.stack.plan import Plan, Summary, plan_of
from provisioner.stack.solver.refusal import refuse
from provisioner.stack.solver.search import Search
from provisioner.target.host import Host
from provisioner.tools import index

_MOST_PLANS = 6
_MOST_PYTHONS = 3
_EARLIER = Origin("the earlier lock")
_DEPENDENCIES = Origin("the project's dependencies")


class Planner:
    def __init__(
        self,
        context: Context,
        project: Project,
        overrides: Overrides,
        hosts: Sequence[Host],
        previous: Previous,
        *,
        asks_conda: bool = True,
    ) -> None:
        self.context, self.project, self.overrides = context, project, overrides
        self.hosts, self.previous = hosts, previous
        is_too_old = context.catalog.pythons.is_too_old
        stated = [each for each in project.pythons if each.is_exact and not is_too_old(each.specifier)]
        self.python_stated = bool(overrides.python or stated)
        self.python_fixed = bool(overrides.python) or any(not each.from_docs for each in stated)
        """Whether an option or a dependency file names it. One that only the docs state may give way."""
        self._conda_builds = CondaBuilds(context, hosts) if asks_conda else None
        self._plans: dict[object, tuple[Request, Plan]] = {}

    def first_request(self) -> Request:
        request = self._request(())
        plan = first_plans.first_plan(
            self.context, request, self.hosts
        )  # A refusal comes before any download.
        if not (dated := self._date_of_pins(request)):
            self._plans[()] = request, plan
        return replace(request, date=dated[0], date_reason=dated[1]) if dated else request

    def first_plan(self) -> Plan:
        request = self.first_request()
        return (
            self._plans[()][1] if self._plans else first_plans.first_plan(self.context, request, self.hosts)
        )

    def plan(self, attempt: Attempt) -> tuple[Request, Plan]:
        key = tuple(attempt.made(*REPLANNING, Action.ADD, Action.HOLD, Action.OUTRANK))
        if key not in self._plans:
            request = self._amended(attempt)
            self._plans[key] = request, self._next_plan(attempt, request)
        return self._plans[key]

    @property
    def decided(self) -> set[str]:
        """The packages about which the project or the options leave no choice."""
        added = map(specs.parse_with, self.overrides.with_)
        pinned = (r for r in self.project.requirements if r.firm and versions.exact(r.specifier))
        names = {*(r.name for r in (*added, *pinned)), *map(versions.canonical, self.overrides.without)}
        return names | ({"python"} if self.python_fixed else set())

    @property
    def optional(self) -> tuple[PipRequirement, ...]:
        machine = "gpu" if any(host.gpus for host in self.hosts) else "cpu"
        return tuple(r for r in self.project.optional if r.machine in ("", machine))

    def _request(
        self,
        discovered: Sequence[PipRequirement],
        project: Project | None = None,
        outranking: Sequence[str] = (),
        *,
        afresh: bool = False,
    ) -> Request:
        overrides = additions.adding(self.overrides, outranking) if outranking else self.overrides
        request = first_plans.request_for(
            self.context, project or self.project, overrides, self.hosts, discovered
        )
        if afresh:
            return request
        earlier = self.previous.pip
        packages = tuple(
            replace(r, bounds=(*r.bounds, Bound(r.name, f"=={earlier[r.name]}", False, _EARLIER)))
            if r.name in earlier and all(versions.admits(b.specifier, earlier[r.name]) for b in r.bounds)
            else r
            for r in request.gpu_packages
        )
        request = self.previous.preferred_in(replace(request, gpu_packages=packages), self.context.catalog)
        return self._conda_builds.looked_up(request) if self._conda_builds else request

    def _amended(self, attempt: Attempt) -> Request:
        request = attempt.request
        assert request is not None
        pins = attempt.values(Action.PREFER_RELEASE, Action.PLAN_FRAMEWORK)
        pins += [pin for skipped in attempt.made(Action.SKIP_PLAN) for pin in skipped.values[1:]]
        added = tuple(filter(None, map(self._added, attempt.values(Action.ADD))))
        held = (
            PipRequirement(name=a.package, specifier=a.values[0], origin=origin)
            for action, origin in ((Action.HOLD, specs.MENDING), (Action.LIMIT_RELEASE, _DEPENDENCIES))
            for a in attempt.made(action)
        )
        project = replace(
            self.project,
            requirements=self.project.requirements + added,
            constraints=(*self.project.constraints, *held),
        )
        outranking = attempt.values(Action.OUTRANK)
        afresh = Action.DATE in attempt.mends  # What the earlier lock chose would hold the new date back.
        if pins or outranking or afresh or project != self.project:
            found = [
                PipRequirement(name=name, specifier=pin, firm=False, origin=_DEPENDENCIES)
                for name, pin in dict(map(versions.split, reversed(pins))).items()
            ]
            request = replace(
                self._request(found, project, outranking, afresh=afresh),
                date=request.date,
                date_reason=request.date_reason,
            )
        for preferred in attempt.made(Action.PREFER_PYTHON)[-1:]:
            python = PythonRequirement(preferred.values[0], False, Origin(preferred.values[1]))
            request = replace(request, pythons=(*request.pythons, python))
        for last in attempt.values(Action.LIMIT_PYTHON):
            python = PythonRequirement(f"<={last}.99", True, Origin("an import that failed on a later one"))
            request = replace(request, pythons=(python, *request.pythons))
        for first in attempt.values(Action.LEAST_PYTHON):
            origin = Origin("code that failed on an earlier one")
            least, nearest = (
                PythonRequirement(f">={first}", True, origin),
                PythonRequirement(f"=={first}.*", False, origin),
            )
            request = replace(request, pythons=(nearest, least, *request.pythons))
        for date in map(datetime.date.fromisoformat, attempt.values(Action.DATE)):
            request = replace(request, date=date, date_reason="the project fails as of its own date")
        return request

    def _added(self, text: str) -> PipRequirement | None:
        """A URL or a path is taken only from the project's own words."""
        if offered := next((r for r in self.optional if redact(specs.pip_text(r)) == text), None):
            return replace(offered, firm=True, marker="")
        return (
            PipRequirement(name=text, origin=specs.MENDING)
            if text == versions.canonical(text) and is_name(text)
            else None
        )

    def _next_plan(self, attempt: Attempt, request: Request) -> Plan:
        skipped = [amendment.values[0] for amendment in attempt.made(Action.SKIP_PLAN)]
        pythons = attempt.values(Action.SKIP_PYTHON)
        # If it fails on the Python that its author used, another would not help.
        stated = any(python.is_exact for python in request.pythons[:1])
        if len(skipped) + len(pythons) >= _MOST_PLANS or len(pythons) >= (1 if stated else _MOST_PYTHONS):
            raise NoStack("No plan resolves.")
        search = Search(request, self.hosts, self.context.catalog)
        searches = [search]
        if skipped and request.conda_builds:  # conda-forge may lack the project's pins, so try wheels first.
            wheels = replace(request, conda_builds={name: set() for name in request.conda_builds})
            searches.insert(0, Search(wheels, self.hosts, self.context.catalog))
        choices = ((choice, each) for each in searches for choice in each if choice.python not in pythons)
        for plan in (plan_of(*pair) for pair in choices):
            if name_of_plan(plan.summary) not in skipped:
                return plan
        raise NoStack("No plan resolves.") if skipped or pythons else refuse(search)

    def _date_of_pins(self, request: Request) -> tuple[datetime.date, str] | None:
        """Without history, the newest pin dates the project. Offline, only frameworks have dates."""
        earlier = self.previous.stack
        is_open = request.date_is_guess or request.date == request.today or self.previous.keeps_date
        if earlier and not self.previous.upgrade and is_open:
            return earlier.entry.plan.as_of, "kept from the earlier lock"
        conda = self.context.catalog.conda
        pins = {
            r.name: r.specifier
            for r in (*request.constraints, *request.pip)
            if not isinstance(r, specs.Added)
        }
        pins |= {conda.pypi_name(r.name): specs.as_specifier(r.version) for r in request.conda if not r.firm}
        exact = {name: pin for name, specifier in pins.items() if name and (pin := versions.exact(specifier))}
        if not request.date_is_guess or not exact:
            return None

        def released(name: str) -> tuple[datetime.date, str]:
            return index.released(private.place_of(name), name, exact[name]) or datetime.date.min, name

        private = self.context.uv.private
        with self.context.step("Dating the project by its pins"), ThreadPoolExecutor(8) as pool:
            newest, name = max(pool.map(released, exact))
        date = min(newest + SETTLING, request.today)
        if newest == datetime.date.min or (request.date < request.today and date <= request.date):
            return None
        return date, f"no history; {name}=={exact[name]} came out on {newest}"


def name_of_plan(plan: Summary) -> str:
    """Leaves out the CUDA: plans that differ only in that would fail to resolve in the same way."""
    parts = {"Python": plan.python, **plan.frameworks, **plan.cpu_frameworks, **(plan.gpu_packages or {})}
    return " with ".join(f"{name} {version}" for name, version in parts.items())
