"""The one loop. It runs the stages, asks the repairs about a failure, and keeps a candidate if it helps."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from provisioner.core.causes import Cause
from provisioner.core.errors import ProvisionError
from provisioner.core.failures import Failure, Kind, Stage, Test
from provisioner.core.findings import Finding, warning
from provisioner.lock.amendments import Action
from provisioner.lock.model import LockedStack
from provisioner.reconcile import progress
from provisioner.reconcile.budget import Budget
from provisioner.reconcile.candidates import Candidate, Permission, Proposal, Repair, Trial
from provisioner.reconcile.searches import Searches
from provisioner.resolve.attempt import Attempt, Revision
from provisioner.resolve.facts import Facts
from provisioner.tools import process
from provisioner.tools.disk import DiskFull

log = logging.getLogger(__name__)

_ADDING = (Action.ADD, Action.ADD_EXTRA)
_LARGE_SOURCE = 20 << 20
_LEAST_TO_RESOLVE = 120.0


class Stages(Protocol):
    @property
    def stack(self) -> LockedStack:
        """Of the latest run."""

    def run(self, attempt: Attempt, until: Stage) -> Iterator[Failure]:
        """Raises a failure that leaves no result, and yields those that can be lived with.

        A stage whose question has not changed answers from memory.
        """

    def facts(self, failure: Failure) -> Facts:
        """What the repairs need to know about a failure of the latest run."""

    def retry(self, test: Test) -> list[Failure]:
        """Runs one test in the environment of the latest run."""


class Run(Struct, frozen=True):
    attempt: Attempt
    failures: tuple[Failure, ...] = ()
    """Those that were lived with."""
    error: ProvisionError | None = None
    """What left it with no result."""
    refuted: bool = False
    """Whether it met a failure again that a candidate on trial was meant to end."""


class Scope(Struct, frozen=True):
    """What holds while candidates are on trial. Trials nest, since one candidate may need another."""

    until: Stage = Stage.VERIFY
    permissions: tuple[Permission, ...] = ()
    answered: tuple[Failure, ...] = ()

    def admits(self, candidate: Candidate, attempt: Attempt) -> bool:
        """Whether it is new, and every candidate on trial allows it."""
        if candidate.drops:
            return not self.permissions
        return all(
            not attempt.has(revision.amendment) and all(permits(revision) for permits in self.permissions)
            for revision in candidate.revisions
        )

    def trying(self, candidate: Candidate, until: Stage) -> "Scope":
        assert candidate.permits
        answered = (each.failure for each in candidate.revisions if each.failure and each.failure.test)
        return Scope(until, (*self.permissions, candidate.permits), (*self.answered, *answered))


class Driver:
    def __init__(
        self,
        stages: Stages,
        repairs: Sequence[Repair],
        searches: Searches,
        budget: Budget,
        may_repair: Callable[[Failure, bool], bool],
    ) -> None:
        """`may_repair` is also told whether a mend is on trial, which may have caused the failure."""
        self.stages, self.repairs, self.searches, self.budget = stages, repairs, searches, budget
        self.may_repair = may_repair
        self.untried: set[str] = set()
        """The symptoms with a candidate for which no time was left."""
        self._rejected: set[object] = set()
        self._spoilers: set[str] = set()
        """The packages that kept a candidate from resolving or building."""
        self._found: dict[object, Candidate] = {}
        """What each search found. It is proposed again if it went with a candidate that was not kept."""
        self._obstacles: dict[str, tuple[Candidate, str]] = {}
        """By missing module, the first candidate that was not kept, and what failed with it."""

    def drive(self, attempt: Attempt) -> Run:
        """The best run that the repairs lead to. Raises if none has a result."""
        run = self._settle(attempt, Scope())
        if run.error:
            raise _last_word(run.attempt, run.error)
        return run

    def advice(self, run: Run, failure: Failure, facts: Facts) -> Finding | None:
        """For a failure that stays. This may run the stages again, for other attempts."""
        if failure.kind is Kind.MISSING_MODULE and not failure.latent and failure.name in self._obstacles:
            candidate, said = self._obstacles[failure.name]
            message = (
                f"This was tried, and not kept: {candidate.revisions[0].amendment.change}. Then: {said}."
            )
            return warning(Cause.UNDECLARED_IMPORT, message, "Give the packages that it needs with --with.")
        return self.searches.advice(failure, facts, self._trial(run.attempt, Scope(), failure, facts))

    def _settle(self, attempt: Attempt, scope: Scope) -> Run:
        """Repairs one failure after another, until there is no new proposal."""
        while True:
            run, found = self._run(attempt, scope)
            if not found:
                return run
            failure, facts, proposal = found
            if better := self._try(run, scope, failure, facts, proposal):
                attempt = better
            else:
                log.info("That did not help against: %s", failure.message or failure.kind.name)
                self._rejected.add(_question(failure, proposal))

    def _run(self, attempt: Attempt, scope: Scope) -> tuple[Run, tuple[Failure, Facts, Proposal] | None]:
        """Stops at the first failure for which there is a new proposal."""
        left: list[Failure] = []
        try:
            for failure in self.stages.run(attempt, scope.until):
                if any(progress.recurs(old, failure) for old in scope.answered):
                    return Run(attempt, refuted=True), None
                if found := self._proposal(attempt, scope, failure):
                    return Run(attempt), found
                left.append(failure)
        except ProvisionError as error:
            if _tells_nothing(error):
                raise
            return Run(attempt, error=error), self._proposal(attempt, scope, error.failure)
        return Run(attempt, tuple(left)), None

    def _proposal(
        self, attempt: Attempt, scope: Scope, failure: Failure
    ) -> tuple[Failure, Facts, Proposal] | None:
        is_unknown = failure.kind is Kind.OTHER and not failure.test
        if is_unknown or failure.stage > scope.until or not self.may_repair(failure, bool(scope.answered)):
            return None
        facts = self.stages.facts(failure)
        for offered in (each for repair in self.repairs for each in repair(attempt, failure, facts)):
            proposal = self._found.get((failure.symptom, offered.key)) or self._trimmed(failure, offered)
            if any(_question(failure, each) in self._rejected for each in (offered, proposal)) or (
                isinstance(proposal, Candidate) and not scope.admits(proposal, attempt)
            ):
                continue
            with self.budget.limited(is_blind=_is_blind(failure, proposal)):
                if failure.test and self.budget.is_spent:
                    self.untried.add(failure.symptom)
                    return None
            return failure, facts, proposal
        return None

    def _trimmed(self, failure: Failure, proposal: Proposal) -> Proposal:
        """A candidate may answer several failures. A part that has failed before would spoil the rest."""
        if not isinstance(proposal, Candidate):
            return proposal

        def stays(part: Revision) -> bool:
            if not part.failure or part.failure.symptom == failure.symptom:
                return True
            is_rejected = _question(part.failure, Candidate((part,))) in self._rejected
            return not is_rejected and part.amendment.package not in self._spoilers

        return replace(proposal, revisions=tuple(filter(stays, proposal.revisions)))

    def _try(
        self, run: Run, scope: Scope, failure: Failure, facts: Facts, proposal: Proposal
    ) -> Attempt | None:
        """The attempt to go on with. None if the proposal does not help."""
        if not isinstance(proposal, Candidate):
            with self.budget.limited(is_blind=_is_blind(failure, proposal)):
                trial = self._trial(run.attempt, scope, failure, facts)
                found = self.searches.search(failure, facts, proposal, trial)
                self.untried |= {failure.symptom} if not found and self.budget.is_spent else set()
            if not found:
                return None
            self._found[failure.symptom, proposal.key] = found
            return self._try(run, scope, failure, facts, found)
        for amendment in (revision.amendment for revision in proposal.revisions):
            log.info("Amending %s: %s. %s", amendment.package, amendment.change, amendment.reason)
        revisions = tuple(replace(revision, error=run.error) for revision in proposal.revisions)
        attempt = replace(proposal, revisions=revisions).applied_to(run.attempt)
        if not proposal.permits:
            return attempt
        # A change to a built environment could break any of its checks.
        until = Stage.VERIFY if failure.stage >= Stage.START else failure.stage
        with self.budget.spending() if failure.test else contextlib.nullcontext():
            tried = Run(attempt)
            if failure.test or proposal.compiles:
                # Like a blind search, compiling leaves some time for what is quicker to mend.
                with self.budget.limited(is_blind=proposal.compiles):
                    tried = self._in_time(attempt, scope, proposal)
                    if tried.error and self.budget.is_spent:
                        self.untried.add(failure.symptom)
                        return None
            tried = tried if tried.error else self._settle(attempt, scope.trying(proposal, until))
            if self._is_further(run, tried, failure, facts):
                return tried.attempt
        self._spoilers.update(tried.error.failure.packages if tried.error else ())
        others = (each for each in tried.failures if each.test == failure.test)
        said = str(tried.error or next((each.message for each in others if each.name != failure.name), ""))
        if said:
            self._obstacles.setdefault(failure.name, (proposal, said.partition("\n")[0].rstrip(":.")))
        return None

    def _in_time(self, attempt: Attempt, scope: Scope, candidate: Candidate) -> Run:
        """Takes it through what may never end. Resolving runs setup.py files. Downloads may finish."""
        until, least = (Stage.BUILD, 0.0) if candidate.compiles else (Stage.LOCK, _LEAST_TO_RESOLVE)
        with process.deadline(max(self.budget.left, least)):
            return self._settle(attempt, scope.trying(candidate, until))

    def _is_further(self, run: Run, tried: Run, failure: Failure, facts: Facts) -> bool:
        if tried.error:
            changed = (failure.package, *facts.in_conda)
            return bool(run.error) and progress.passes_dead_end(failure, tried.error.failure, changed)
        if run.error or tried.refuted:
            return not tried.refuted
        # `run` stopped at the failure. It is taken only as far as the comparison needs.
        stages = [each.stage for each in progress.relevant(failure, tried.failures)]
        if not stages:
            return True
        if failure.stage is Stage.START and progress.is_further(failure, [failure], tried.failures):
            return True  # Whatever else failed before, so the earlier environment need not be built again.
        try:
            before = tuple(self.stages.run(run.attempt, max(stages)))
        except ProvisionError as error:
            if _tells_nothing(error):
                raise
            return True  # Without the candidate there is no result at all.
        return progress.is_further(failure, before, tried.failures)

    def _trial(self, attempt: Attempt, scope: Scope, failure: Failure, facts: Facts) -> Trial:
        def trial(candidate: Candidate, test: Test) -> tuple[LockedStack, list[Failure]] | None:
            tried, inner = attempt, scope.trying(candidate, Stage.BUILD)
            result = None
            change: Candidate | None = candidate
            while change:
                with self.budget.spending():
                    with process.deadline(self.budget.left):
                        locked = self._settle(change.applied_to(tried), replace(inner, until=Stage.LOCK))
                        if locked.error or _is_known_bad(candidate, locked):
                            break
                        if _compiles_for_long(self.stages.stack, facts):
                            break
                        built = self._settle(locked.attempt, inner)
                    if built.error:
                        break
                    tried, result = built.attempt, (self.stages.stack, self.stages.retry(test))
                change = self._addition(tried, inner, failure, result[1])
            return result

        return trial

    def _addition(
        self, attempt: Attempt, scope: Scope, failure: Failure, found: Sequence[Failure]
    ) -> Candidate | None:
        """Another release may import what it does not require, and so end a trial short of `failure`."""
        first = found[0] if found else failure
        is_past = first.test == failure.test and progress.gets_past(failure, found)
        is_short = not is_past and first.name != failure.name
        if not is_short or first.kind is not Kind.MISSING_MODULE or not first.packages:
            return None
        if not (proposed := self._proposal(attempt, replace(scope, until=Stage.VERIFY), first)):
            return None
        _, _, proposal = proposed
        revisions = proposal.revisions if isinstance(proposal, Candidate) else ()
        is_addition = revisions and all(each.amendment.action in _ADDING for each in revisions)
        return Candidate(revisions) if is_addition else None


def _question(failure: Failure, proposal: Proposal) -> object:
    """What is slow and did not help is not repeated for each script that meets the fault.

    Code under a condition gets only a short search, which must not stand in for a full one.
    """
    if isinstance(proposal, Candidate):
        return failure.origin if proposal.compiles else failure.symptom, proposal.key
    return failure.origin, proposal.key, failure.conditional


def _is_blind(failure: Failure, proposal: Proposal) -> bool:
    """Whether it searches against an error of the project's run, which may be the project's own fault."""
    is_search = not isinstance(proposal, Candidate)
    return (
        is_search
        and failure.stage is Stage.START
        and (failure.latent or failure.kind is not Kind.MISSING_NAME)
    )


def _is_known_bad(candidate: Candidate, locked: Run) -> bool:
    """The catalog may know that the release on trial fails in code which the test does not reach."""
    moved = {revision.amendment.package for revision in candidate.revisions}
    return any(each.kind is Kind.KNOWN_BAD_RELEASE and each.package in moved for each in locked.failures)


def _compiles_for_long(stack: LockedStack, facts: Facts) -> bool:
    """Whether it needs a new build of a large package, such as NumPy. One would use up the budget."""
    built = facts.installed if stack.entry.plan.python == facts.summary.python else {}
    sources = (p for p in stack.pip if not p.file.endswith(".whl") and built.get(p.name) != p.version)
    return any(p.name in facts.catalog.packages.slow_to_compile or p.size > _LARGE_SOURCE for p in sources)


def _tells_nothing(error: ProvisionError) -> bool:
    """Nothing is then known about the packages, so nothing is repaired."""
    return error.failure.kind is Kind.NETWORK or isinstance(error, DiskFull)


def _last_word(attempt: Attempt, error: ProvisionError) -> ProvisionError:
    """Running out of plans says less than what was wrong with the project, or with the first plan."""
    if error.failure.kind is Kind.NO_PLAN and attempt.made(Action.SKIP_PLAN, Action.SKIP_PYTHON):
        own = (step for step in attempt.in_force if step.amendment.action is Action.SKIP_PYTHON)
        first = (step for step in attempt.steps if step.amendment.action is Action.WITHOUT_STACK)
        return next((step.error for step in (*own, *first) if step.error), error)
    return error
