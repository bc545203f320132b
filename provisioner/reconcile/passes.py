"""The two ways through the driver: building a lock as it is, and locking the project."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.errors import NoStack, ProvisionError
from provisioner.core.failures import MENDABLE, Failure, Kind
from provisioner.core.findings import Finding, distinct, listed, warning
from provisioner.core.report import noting
from provisioner.lock import freshness, reasons
from provisioner.lock.amendments import Action
from provisioner.lock.model import LockedStack
from provisioner.lock.selection import Chosen
from provisioner.reconcile import repairs
from provisioner.reconcile.budget import Budget
from provisioner.reconcile.builder import Builder, Built
from provisioner.reconcile.candidates import Repair
from provisioner.reconcile.driver import Driver
from provisioner.reconcile.goal import Build, Goal, Resolution, Result, Unmended
from provisioner.reconcile.pipeline import FixedStack, Pipeline
from provisioner.reconcile.reuse import Cached
from provisioner.reconcile.searches import Searches
from provisioner.request.specs import WITH
from provisioner.resolve import first_plans
from provisioner.resolve.attempt import Attempt, starting_from
from provisioner.resolve.computed_setup import planner_for
from provisioner.resolve.lock_stages import LockStages
from provisioner.resolve.previous import Previous, stack_for
from provisioner.resolve.wheel_pythons import next_release
from provisioner.target.host import Host

Hosts = tuple[Host, ...]


class Passes:
    """A lock that was built as it is may then be locked again to mend it. Both passes share one builder."""

    def __init__(self, context: Context, goal: Goal, prefix: Path | None, cached: Cached) -> None:
        self.context, self.goal, self.prefix, self.cached = context, goal, prefix, cached
        self._budget = Budget(goal.budget)
        self._builder: Builder | None = None

    def build_as_locked(self, chosen: Chosen) -> Build:
        """Changes no package of the lock, and starts from what its author found out about their builds."""
        assert self.prefix is not None
        stack, goal = chosen.stack, replace(self.goal, overrides=chosen.lock.overrides)
        from_source = {p.name: p.version for p in stack.pip if not p.file.endswith(".whl")}
        known = (
            each
            for each in stack.entry.amendments
            if each.action in (Action.BUILD_TOOLS, Action.BUILD_IN_PLACE)
            or (each.action is Action.BUILD_AS_OF and each.values[1:] == (from_source.get(each.package),))
        )
        self._builder = Builder(self.context, goal, chosen.hosts, self.prefix)
        pipeline = Pipeline(FixedStack(self.context, stack), self._builder)
        _, built, _ = self._drive(pipeline, starting_from(None, known), repairs.OF_BUILDS, {})
        assert built is not None
        return Build(chosen, built.report, {}, built.missed_imports, symptoms=built.symptoms)

    def resolve(self, wanted: Resolution) -> Result:
        context, goal, project = self.context, self.goal, self.goal.project
        assert project is not None
        overrides = wanted.overrides or goal.overrides
        source = wanted.base or (self.cached.build and self.cached.build.reused)
        known = source.record.unmended if source else {}
        context.keep_private(wanted.previous)
        stacks: list[LockedStack] = []
        notes: list[Finding] = []
        builds: list[tuple[LockedStack, Hosts, Built, Unmended, bool]] = []
        for hosts in wanted.groups or (self._only_group(),):
            upgrade = frozenset(map(versions.canonical, wanted.upgrade))
            earlier = Previous(stack_for(hosts, wanted.previous, context.catalog), upgrade, tuple(stacks))
            planner = planner_for(context, project, overrides, hosts, earlier)
            request = planner.first_request()
            pipeline = Pipeline(LockStages(planner, request), self._builder_for(hosts, wanted), wanted.guard)
            attempt = starting_from(request, [*earlier.amendments(planner.decided), *wanted.temporary])
            (attempt, stack), built, unmended = self._drive(
                pipeline, attempt, repairs.REPAIRS if goal.mend else repairs.OF_LOCKS, known
            )
            notes += planner.plan(attempt)[0].notes
            stacks.append(self._for_the_lock(stack, wanted, stacks))
            builds += (
                [(stacks[-1], goal.target.hosts or hosts, built, unmended, bool(attempt.mends))]
                if built
                else []
            )
        lock = freshness.sealed(project, overrides, stacks)
        # After an edit, only the warnings are repeated. `create` gave the rest.
        said = distinct(note for note in notes if not wanted.base or note.severity != "info")
        own = replace(lock, overrides=goal.overrides) if wanted.overrides else lock
        return Result(
            lock,
            tuple(
                Build(
                    Chosen(own, stack, hosts, (*goal.target.notes, *said)),
                    built.report,
                    unmended,
                    built.missed_imports,
                    built.reused,
                    built.symptoms,
                    is_mended,
                )
                for stack, hosts, built, unmended, is_mended in builds
            ),
            said,
        )

    def _drive(
        self, pipeline: Pipeline, attempt: Attempt, using: Sequence[Repair], known: Unmended
    ) -> tuple[tuple[Attempt, LockedStack], Built | None, Unmended]:
        def may_repair(failure: Failure, in_trial: bool = False) -> bool:
            """Failures in `known` were searched before. A user's command is searched whenever they ask."""
            if self.goal.command and failure.test:
                # The release that mends it may break a package that the project's other scripts need.
                is_side_effect = in_trial and bool(failure.packages) and not failure.latent
                return failure.test.kind == "run" or (is_side_effect and failure.symptom not in known)
            return failure.symptom not in known

        driver = Driver(pipeline, using, Searches(self.context, self._budget), self._budget, may_repair)
        try:
            run = driver.drive(attempt)
        except ProvisionError as error:
            if (way_out := _WAYS_OUT.get(error.failure.kind)) and (offer := way_out(pipeline, error.failure)):
                error.findings = (replace(error.findings[0], remedy=offer), *error.findings[1:])
            raise
        stack = pipeline.stack
        was_searched = using is repairs.REPAIRS
        left = {each.symptom: each for each in run.failures if each.kind in MENDABLE and was_searched}
        untried = [left.pop(symptom).evidence for symptom in list(left) if symptom in driver.untried]
        facts = {symptom: pipeline.facts(failure) for symptom, failure in left.items()}
        unmended = {
            symptom: driver.advice(run, failure, facts[symptom])
            if may_repair(failure)
            else known.get(symptom)
            for symptom, failure in left.items()
            if may_repair(failure) or symptom in known
        }
        built = pipeline.builder.finish(run.attempt, stack) if pipeline.builder else None
        if built:
            notes = [*dict.fromkeys(filter(None, unmended.values()))]
            notes += [self._out_of_time(untried)] if untried else []
            built = replace(built, report=noting(built.report, notes))
        return (run.attempt, stack), built, unmended

    def _out_of_time(self, untried: Sequence[str]) -> Finding:
        message = f"The time for mending ran out before everything was tried against: {listed(untried, 3)}."
        minutes = max(10, round(self.goal.budget / 20))
        return warning(Cause.PYTHON_PACKAGE_DRIFT, message, f"To search for longer, add: --budget {minutes}m")

    def _builder_for(self, hosts: Hosts, wanted: Resolution) -> Builder | None:
        if not self.prefix or hosts in wanted.unbuilt:
            return None
        if self._builder:
            return self._builder
        builder = Builder(self.context, self.goal, self.goal.target.hosts or hosts, self.prefix, wanted.base)
        if self.cached.build and self.cached.build.reused and self.cached.proof:
            builder.know(self.cached.build.reused, self.cached.proof)
        if wanted.base and wanted.proof:
            builder.know(wanted.base, wanted.proof)
        return builder

    def _only_group(self) -> Hosts:
        goal = self.goal
        assert goal.project is not None
        groups = first_plans.host_groups(self.context, goal.project, goal.overrides, goal.target.hosts)
        if len(groups) > 1:
            kinds = " | ".join("; ".join(host.describe() for host in group) for group in groups)
            remedy = "Create one environment for each group."
            raise NoStack(f"No one stack serves all these machines: {kinds}.", remedy)
        return tuple(groups[0])

    def _for_the_lock(
        self, stack: LockedStack, wanted: Resolution, others: Sequence[LockedStack]
    ) -> LockedStack:
        """Takes out what belongs to this run or this machine, and gives the stack a folder of its own."""
        assert self.goal.project is not None
        settings, entry = self.context.settings, stack.entry
        kept = tuple(each for each in entry.amendments if each not in wanted.temporary)
        folders = (Path.home(), settings.home, settings.cache)
        entry = reasons.from_this_machine(replace(entry, amendments=kept), self.goal.project.root, folders)
        if taken := sum(other.entry.folder.startswith(entry.folder) for other in others):
            entry = replace(entry, folder=f"{entry.folder}-{taken + 1}")
        return replace(stack, entry=entry)


def _for_conflict(pipeline: Pipeline, failure: Failure) -> str:
    """The options that do without what the index lacks, or else without a pin that stands in the way."""
    facts = pipeline.facts(failure)
    if unknown := [
        r.name for r in facts.requirements if facts.files.get(r.name) == [] and not (r.url or r.path)
    ]:
        options = " ".join(f"--without {name}" for name in unknown)
        return f"The index has no such package. To go on without it, add: {options}"
    pins = {r.name: pin for r in facts.requirements if (pin := versions.exact(r.specifier))}
    nearest = {name: next_release(facts.files.get(name, ()), pin) for name, pin in pins.items()}
    options = " ".join(f"--with {name}=={version}" for name, version in nearest.items() if version)
    if options:
        return f"For the nearest release that the index has, add: {options}"
    firm = (r.name for r in facts.requirements if r.firm and r.origin != WITH and r.name in failure.packages)
    moves = [f"--with '{name}!={pins[name]}'" for name in dict.fromkeys(firm) if name in pins]
    return f"To let a pin move, add{' one of' if moves[1:] else ''}: {', or '.join(moves)}" if moves else ""


def _for_unbuilt(pipeline: Pipeline, failure: Failure) -> str:
    """The option that takes conda-forge's build, if only a requirement stood in its way."""
    facts = pipeline.facts(failure)
    if not facts.conda_release:
        return ""
    name, version = facts.conda_release
    if facts.allows(failure.package, version):
        return ""
    return f"conda-forge has built release {version}. To take that, add: --with conda-forge::{name}={version}"


_WAYS_OUT = {Kind.PIP_CONFLICT: _for_conflict, Kind.BUILD: _for_unbuilt}
