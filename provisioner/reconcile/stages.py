"""Makes a lock: drives one attempt for each group of machines that can share a stack."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.failures import MENDABLE, Failure
from provisioner.core.findings import Finding, distinct
from provisioner.lock import freshness, reasons
from provisioner.lock.amendments import Amendment
from provisioner.lock.model import Lock, LockedStack
from provisioner.project.model import Project
from provisioner.reconcile.driver import Stages, drive
from provisioner.reconcile.repairs import REPAIRS, WITHOUT_MENDING, earlier_lock
from provisioner.request.model import Overrides
from provisioner.resolve.attempt import Attempt, starting_from
from provisioner.resolve.lock_stages import LockStages
from provisioner.resolve.planner import Planner
from provisioner.resolve.previous import Previous
from provisioner.target.host import Host
from provisioner.verify.verification import Proof

LaterStages = Callable[[Attempt, Lock, LockedStack], Proof | None]


class Locked(Struct, frozen=True):
    lock: Lock
    notes: tuple[Finding, ...]
    """On how the project was read."""
    unmended: dict[str, Finding | None]
    """The symptoms that stay, each with any advice."""


def make_lock(
    context: Context,
    project: Project,
    overrides: Overrides,
    groups: Sequence[Sequence[Host]],
    *,
    previous: Lock | None = None,
    upgrade: Sequence[str] = (),
    then: LaterStages | None = None,
    mend: bool = True,
    passing: Sequence[Amendment] = (),
) -> Locked:
    """The choices of `previous` are kept where they fit, except for the packages in `upgrade`.

    `then` builds and probes each stack, and its failures are repaired like any other, unless `mend` is off.
    The `passing` amendments hold for this run only, and the lock does not keep them.
    """
    stacks: list[LockedStack] = []
    notes: list[Finding] = []
    unmended: dict[str, Finding | None] = {}
    context.keep_private(previous)

    def locked(hosts: Sequence[Host]) -> LockedStack:
        earlier = Previous(
            _earlier(previous, hosts, context), frozenset(map(versions.canonical, upgrade)), tuple(stacks)
        )
        planner = Planner(context, project, overrides, hosts, earlier)
        request = planner.first_request()
        stages = LockStages(planner, request)

        left: list[Failure] = []
        waiting: list[tuple[Proof, Failure]] = []

        def run(attempt: Attempt) -> Iterator[Failure]:
            left.clear()
            yield from stages.run(attempt)
            gone = earlier.gone_from(stages.stack, context.catalog)
            yield from earlier_lock.unneeded(attempt, gone, stages.resolved)
            while waiting:
                stages.probed(waiting[0][0])
                yield waiting.pop(0)[1]
            lock = freshness.sealed(project, overrides, [stages.stack])
            if proof := then and then(attempt, lock, stages.stack):
                stages.probed(proof)
                yield from earlier_lock.doubtful(attempt, gone)
                for failure in proof.failures():
                    if mend:
                        waiting.extend((proof, other) for other in proof.missing_beside(failure))
                    yield failure
                    waiting.clear()
                    left.extend([failure] if mend else [])

        attempt = starting_from(request, [*earlier.amendments(planner.decided), *passing])
        attempt = drive(attempt, Stages(run, stages.facts), REPAIRS if mend else WITHOUT_MENDING)
        notes.extend(planner.plan(attempt)[0].notes)
        trials = stages.facts().trials
        for failure in (each for each in left if each.kind in MENDABLE):
            unmended[failure.symptom] = trials.advice(attempt, failure) if trials else None
        folders, entry = (Path.home(), context.settings.home, context.settings.cache), stages.stack.entry
        entry = replace(entry, amendments=tuple(each for each in entry.amendments if each not in passing))
        return replace(stages.stack, entry=reasons.from_this_machine(entry, project.root, folders))

    for group in groups:
        stack = locked(group)
        if taken := sum(other.entry.folder.startswith(stack.entry.folder) for other in stacks):
            stack = replace(stack, entry=replace(stack.entry, folder=f"{stack.entry.folder}-{taken + 1}"))
        stacks.append(stack)
    return Locked(freshness.sealed(project, overrides, stacks), distinct(notes), unmended)


def _earlier(previous: Lock | None, hosts: Sequence[Host], context: Context) -> LockedStack | None:
    """The stack of an earlier lock that serves these hosts, else one with the same purpose."""
    wants_gpu = any(host.gpus for host in hosts)
    alike = [stack for stack in (previous.stacks if previous else ()) if stack.is_for_gpu == wants_gpu]
    return next(
        (s for s in alike if not freshness.misfits(s, hosts, context.catalog)), next(iter(alike), None)
    )
