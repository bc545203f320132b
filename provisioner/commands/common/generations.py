"""Reconciles into a new generation, and moves the name to it if it is good. The caller holds the name."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.commands.common import images, lost_changes, staleness
from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import ProvisionError
from provisioner.core.findings import Finding, info, warning
from provisioner.core.report import Report, noting, requiring_gpu
from provisioner.envs import activation, by_hand, editors, leases, record
from provisioner.envs.environment import Environment, current
from provisioner.lock import changes, folder, repair_news
from provisioner.lock.changes import Change
from provisioner.lock.model import Lock, LockedStack
from provisioner.lock.selection import Chosen
from provisioner.project.code.digest import code_digest
from provisioner.reconcile import proofs
from provisioner.reconcile.goal import Build, Goal, Resolution
from provisioner.reconcile.reconciler import reconcile


class Outcome(Struct, frozen=True):
    report: Report
    stack: LockedStack
    changes: tuple[Change, ...] = ()
    """Against the generation before."""
    moved: bool = False
    """Whether the name has moved."""
    written: tuple[Path, ...] = ()
    """What was changed in the project."""
    repairs: tuple[str, ...] = ()
    """A line for each repair that this command made."""


def apply(
    context: Context,
    goal: Goal,
    wanted: Chosen | Resolution,
    accepted: Callable[[Lock], record.Invocation | None] | None = None,
) -> Outcome:
    """`accepted` is called once a new generation has passed, before the name moves to it."""
    goal = images.decided(context, goal)
    with _new_prefix(context, goal) as prefix:
        result = reconcile(context, goal, wanted, prefix)
        (build,) = result.builds
        if not build.reused:
            folder.write_lock(record.lock_folder(prefix), build.chosen.lock)
            build = images.packed(context, goal, wanted, build, prefix) if goal.image else build
    if build.reused:
        context.store.delete(prefix)
        return _reuse(context, goal, build, build.reused)
    outcome, before = _concluded(goal, build), current(context.store, goal.name)
    is_usable = outcome.report.verdict != "failed" or (not goal.image and _is_no_loss(outcome.report, before))
    if not is_usable or (goal.command and build.report.is_bad and not build.is_mended):
        state = "is unchanged" if context.store.current(goal.name) else "was not created"
    elif build.report.project.status == "broken" and before and _starts_in(context, goal, before):
        state = "is unchanged, since the project starts in it"
    else:
        # Checks may have been taken over from the generation before, and with them what they looked for.
        names = {
            *build.missed_imports,
            *(before.record.sought.names if before and before.record.sought else ()),
        }
        entry = replace(
            proofs.record_of(goal, build.chosen, outcome.report, build.unmended),
            invocation=accepted(result.lock) if accepted else goal.invocation,
            start=_start_of(context, goal, build),
            sought=record.MissedImports(build.report.verdict, tuple(sorted(names)))
            if build.missed_imports
            else None,
        )
        record.write_record(prefix, entry)
        earlier = [wanted.lock if isinstance(wanted, Chosen) else wanted.previous]
        earlier += [before.lock] if before else []
        repairs = repair_news.since(earlier, [build.chosen.stack])
        return replace(_put_in_use(context, goal, prefix, entry, outcome), repairs=repairs)
    note = info(Cause.KEPT, f"{goal.name} {state}. The failed build stays in {prefix} until the next one.")
    return replace(outcome, report=noting(outcome.report, [note]))


def _is_no_loss(report: Report, before: Environment | None) -> bool:
    """A package that does not import often serves one part of a project. The verdict stays `failed`."""
    most = before.record.report.failed_imports if before else report.failed_imports
    return 0 < report.failed_imports <= most


@contextlib.contextmanager
def _new_prefix(context: Context, goal: Goal) -> Iterator[Path]:
    store, name = context.store, goal.name
    for old in store.generations(name):  # A partial or failed one is never resumed.
        if (
            not record.is_complete(old)
            and old != store.current(name)
            and not leases.live_leases(store.leases(old))
        ):
            store.delete(old)
    prefix = store.next_prefix(name)
    try:
        with images.building(prefix) if goal.image else contextlib.nullcontext():
            yield prefix
    except BaseException:
        with contextlib.suppress(OSError):
            store.delete(prefix)
        raise


def _reuse(context: Context, goal: Goal, build: Build, found: Environment) -> Outcome:
    """Notes in the generation's record what this command found, and puts it in use."""
    entry = replace(found.record, invocation=goal.invocation, project=goal.root or found.record.project)
    if goal.verify and goal.start and not build.is_stored:
        entry = replace(entry, start=_start_of(context, goal, build))
    if build.unmended:
        entry = replace(entry, unmended=build.unmended)
    with contextlib.suppress(OSError):  # Others may use an environment that they cannot write.
        if entry != found.record:
            record.write_record(found.prefix, entry, verified=False)
        editors.prepare(found.prefix, goal.name)
    if found.prefix == context.store.current(goal.name):
        staleness.watch(found.prefix, entry, goal.project, context.started)
        note = info(Cause.UNCHANGED, f"Its lock is the same, so {goal.name} was not built again.")
        return _concluded(goal, build, note, *by_hand.listed(found))
    note = info(Cause.KEPT, f"Went back to {found.prefix.name}, which has this lock. Nothing was built.")
    outcome = _concluded(goal, build, note, *by_hand.listed(found))
    return outcome if outcome.report.is_bad else _put_in_use(context, goal, found.prefix, entry, outcome)


def _concluded(goal: Goal, build: Build, *more: Finding) -> Outcome:
    stack = build.chosen.stack
    notes = [*goal.notes, *build.chosen.notes, *stack.entry.notes, *more]
    if stack.entry.local and not goal.project:
        names = ", ".join(package.name or package.path for package in stack.entry.local)
        message = f"The project itself ({names}) is not installed."
        notes.append(warning(Cause.CHANGED, message, "Give its folder with --project."))
    return Outcome(noting(requiring_gpu(build.report) if goal.require_gpu else build.report, notes), stack)


def _start_of(context: Context, goal: Goal, build: Build) -> record.StoredStart | None:
    report, root = build.report, goal.project.root if goal.project and goal.verify and goal.start else None
    if not root or goal.command or not (code := code_digest(root, context.started)):
        return None
    of_checks = {finding for check in report.checks for finding in check.findings}
    is_final = (
        not build.has_new_failure
        and report.project.status == "starts"
        and report.project.run.status != "stopped"
    )
    return record.StoredStart(
        code, report.project, tuple(f for f in report.findings if f not in of_checks), is_final
    )


def _put_in_use(
    context: Context, goal: Goal, prefix: Path, entry: record.Record, outcome: Outcome
) -> Outcome:
    """Moves the name to a whole generation, and says what that changes."""
    before = current(context.store, goal.name)
    editors.prepare(prefix, goal.name)
    staleness.watch(prefix, entry, goal.project, context.started)
    context.store.advance(goal.name, prefix)
    if not before:
        return replace(outcome, moved=True)
    report = noting(outcome.report, [*by_hand.lost(before, outcome.stack), *lost_changes.of_files(before)])
    return Outcome(report, outcome.stack, tuple(changes.between(before.stack, outcome.stack)), moved=True)


def _starts_in(context: Context, goal: Goal, found: Environment) -> bool:
    with contextlib.suppress(ProvisionError):
        if goal.root and found.record.project == goal.root and not activation.faults(found.prefix):
            proof = proofs.proof_of(
                context, goal, found.record.hosts, found.prefix, goal.overrides, found.stack
            )
            return proof.started.project.status in ("starts", "partly")
    return False
