"""The `lock` command: writes a lock for a team, updates it, or checks it."""

import contextlib
import os
import shlex
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.causes import Cause
from provisioner.context import Context
from provisioner.diagnose.verification import Proof
from provisioner.errors import BadInput, ProvisionError
from provisioner.findings import Finding, distinct, error, warning
from provisioner.lock import folder, freshness, variables
from provisioner.lock.changes import Change, differences
from provisioner.lock.model import Lock, LockedStack
from provisioner.lock.selection import choose_stack
from provisioner.project.model import Project
from provisioner.report import Report
from provisioner.request.model import Overrides
from provisioner.resolve import locking, planning
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.build_stages import BuildStages
from provisioner.target.machine import bare_host
from provisioner.target.resolve import Target
from provisioner.workflows import choosing, generating

EVERYTHING = "*"


class LockOrder(Struct, frozen=True, kw_only=True):
    name: str
    path: Path
    output: Path | None
    given: Overrides
    target: Target | None
    """None leaves it to the lock that exists."""
    upgrade: tuple[str, ...] = ()
    fresh: bool = False
    verify: bool = False
    start: bool = True
    mend: bool = True

    @property
    def place(self) -> Path:
        return self.output or choosing.project_lock(self.path, self.name)


class Written(Struct, frozen=True):
    lock: Lock
    changes: tuple[Change, ...]
    findings: tuple[Finding, ...]
    is_new: bool
    reports: tuple[Report, ...] = ()
    """From --verify. If one has failed, nothing was written."""

    @property
    def failed(self) -> bool:
        return any(report.is_bad for report in self.reports)


def write(context: Context, order: LockOrder, default_target: Callable[[], Target]) -> Written:
    variables.check_storable(order.given)
    _check_place(order)
    previous, notes = _previous(order)
    overrides = choosing.merged(previous.overrides, order.given) if previous else order.given
    project = choosing.read(order.path, overrides)
    notes += choosing.disclosed(context, project, previous and replace(previous, stacks=()), order.given)
    target = order.target or (Target(previous.hosts) if previous else default_target())
    built: dict[object, BuildStages | None] = {}
    if (
        previous
        and not order.upgrade
        and not order.verify
        and _is_current(context, previous, project, overrides, target)
    ):
        lock = replace(previous, overrides=overrides)
        notes += planning.request_for(context, project, overrides, lock.stacks[0].entry.plan.hosts).notes
    else:
        redated = previous and previous.overrides.as_of != overrides.as_of
        kept = None if EVERYTHING in order.upgrade or redated else previous
        groups = planning.host_groups(context, project, overrides, target.hosts)
        with _proving(context, order, project, built) if order.verify else contextlib.nullcontext() as then:
            made = locking.make_lock(
                context,
                project,
                overrides,
                groups,
                previous=kept,
                upgrade=order.upgrade,
                then=then,
                mend=order.mend,
            )
        lock = made.lock
        notes += [*made.notes, *filter(None, made.unmended.values())]
    notes += [*target.notes, *(note for stack in lock.stacks for note in stack.entry.notes)]
    foreign = warning(Cause.CHANGED, "A stack for another processor was not verified.")
    reports = tuple(
        each.report if each else Report("unverified", "", findings=(foreign,)) for each in built.values()
    )
    notes += [finding for report in reports for finding in report.findings]
    changes = tuple(differences(previous, lock)) if previous else ()
    written = Written(lock, changes, distinct(notes), lock != previous, reports)
    if not written.failed:
        folder.write_lock(order.place, lock)
    return written


def check(context: Context, order: LockOrder) -> tuple[Finding, ...]:
    """Why the lock is stale. Uses no network."""
    command = choosing.relock_command(order.name, order.path, order.output, order.given)
    if not folder.exists(order.place):
        return (error(Cause.LOCK_STALE, f"There is no lock in {order.place}.", f"Run `{command}`."),)
    lock = folder.read_lock(order.place)
    overrides = choosing.merged(lock.overrides, order.given)
    reasons = freshness.staleness(lock, choosing.read(order.path, overrides), overrides, context.catalog)
    findings = [freshness.stale(reason, command) for reason in (*reasons, *freshness.edits(lock))]
    for host in order.target.hosts if order.target else lock.hosts:
        try:
            choose_stack(context.catalog, lock, Target((host,)))
        except ProvisionError as failure:
            findings += failure.findings
    return distinct(findings)


def _check_place(order: LockOrder) -> None:
    place, real = order.place, os.path.realpath(order.place)
    if place.exists() and not place.is_dir():
        raise BadInput(f"{place} is a file, but a lock is a folder.", "Give another --output.")
    if not order.output and Path(real) != place.parent.parent.resolve() / "lockfiles" / order.name:
        raise BadInput(
            f"{place} leads through a link to {real}, and a project may not choose where provision writes.",
            f"If you do want the lock there, add: --output {shlex.quote(real)}",
        )


def _previous(order: LockOrder) -> tuple[Lock | None, list[Finding]]:
    """Of a damaged lock, as much as can be read."""
    if order.fresh or not folder.exists(order.place):
        return None, []
    try:
        return folder.read_lock(order.place), []
    except BadInput as damage:
        if folder.is_later_format(order.place):
            raise
        try:
            manifest = folder.read_manifest(order.place)
        except BadInput:
            remedy = "Restore it from version control, or add --fresh with its options and targets."
            raise BadInput(f"{damage} So the lock's options and targets are not known.", remedy) from damage
        stacks = tuple(LockedStack(entry, (), ()) for entry in manifest.stacks)
        note = warning(Cause.LOCK_STALE, f"{damage} The lock was made again, with its options and targets.")
        return Lock(digest="", inputs=(), overrides=manifest.overrides, stacks=stacks), [note]


def _is_current(context: Context, lock: Lock, project: Project, overrides: Overrides, target: Target) -> bool:
    allowed = set(context.settings.sources.allowed)
    return (
        set(lock.hosts) == set(target.hosts)
        and not any(freshness.edits(lock))
        and not freshness.staleness(lock, project, overrides, context.catalog)
        and all(
            s.sources <= allowed and not freshness.misfits(s, s.entry.plan.hosts, context.catalog)
            for s in lock.stacks
        )
    )


@contextlib.contextmanager
def _proving(
    context: Context, order: LockOrder, project: Project, stages: dict[object, BuildStages | None]
) -> Iterator[locking.LaterStages]:
    """Builds each stack in a prefix that is thrown away. `stages` gets what built each."""
    # In the cache, whose files the prefix can then share.
    with tempfile.TemporaryDirectory(prefix="lock-", dir=context.cache) as scratch:

        def prove(attempt: Attempt, lock: Lock, stack: LockedStack) -> Proof | None:
            hosts = stack.entry.plan.hosts
            if hosts not in stages:
                built = generating.Order(
                    name=order.name, project=project, target=Target(hosts), start=order.start, mend=order.mend
                )
                verifier = partial(generating.proof_of, context, built, hosts)
                here, prefix = hosts[0].arch == bare_host().arch, Path(scratch, str(len(stages)))
                stages[hosts] = BuildStages(context, order.name, prefix, project, verifier) if here else None
            trusted = replace(lock, overrides=choosing.trusted(context, lock.overrides, order.given))
            own = stages[hosts]
            return own.run(attempt, trusted, stack) if own else None

        yield prove
