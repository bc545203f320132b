"""The `lock` command: writes a lock for a team, updates it, or checks it."""

import contextlib
import difflib
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.commands.common import generations, kept_secrets, lock_inputs, newest
from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, ProvisionError
from provisioner.core.findings import Finding, distinct, error, info, warning
from provisioner.core.report import Report
from provisioner.envs import secrets
from provisioner.lock import folder, freshness, variables
from provisioner.lock.amendments import Action
from provisioner.lock.changes import Change, differences
from provisioner.lock.model import Lock, LockedStack
from provisioner.lock.selection import choose_stack
from provisioner.project.model import Project
from provisioner.reconcile import stages as stages_module
from provisioner.reconcile.builder import BuildStages
from provisioner.request.model import Overrides
from provisioner.resolve import first_plans
from provisioner.resolve.attempt import Attempt
from provisioner.target.host import Host
from provisioner.target.machine import bare_host
from provisioner.target.resolve import Target
from provisioner.verify.verification import Proof

EVERYTHING = "*"


class LockOptions(Struct, frozen=True, kw_only=True):
    name: str
    path: Path
    output: Path | None
    given: Overrides
    target: Target | None
    """None leaves it to the lock that exists."""
    more_targets: Target | None = None
    named: bool = True
    """Whether NAME was given."""
    upgrade: tuple[str, ...] = ()
    fresh: bool = False
    verify: bool = False
    start: bool = True
    mend: bool = True

    @property
    def place(self) -> Path:
        return self.output or lock_inputs.project_lock(self.path, self.name)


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


def write(context: Context, order: LockOptions, default_target: Callable[[], Target]) -> Written:
    _check_place(order)
    on_disk, notes = _previous(order)
    previous = on_disk or _of_environment(context, order)
    overrides = lock_inputs.merged(previous.overrides, order.given) if previous else order.given
    variables.check_storable(overrides)
    overrides = variables.without_secrets(overrides)
    project = lock_inputs.read(order.path, overrides, empty=bool(previous and not previous.inputs))
    notes += lock_inputs.disclosed(context, project, previous and replace(previous, stacks=()), order.given)
    target = _target(order, previous, default_target)
    moving = [versions.canonical(name) for name in order.upgrade if name != EVERYTHING]
    if previous:
        _check_known(order, moving, previous, project)
    built: dict[object, BuildStages | None] = {}
    if (
        previous
        and not order.upgrade
        and not order.verify
        and _is_current(context, previous, project, overrides, target)
    ):
        lock = replace(previous, overrides=overrides)
        notes += first_plans.request_for(context, project, overrides, lock.stacks[0].entry.plan.hosts).notes
    else:
        kept = None if EVERYTHING in order.upgrade else previous
        context.keep_private(previous)
        if kept and kept.overrides.as_of != overrides.as_of:
            kept = _undated(kept) if moving else None
        groups = [
            group
            for hosts in _apart(order, previous, target.hosts)
            for group in first_plans.host_groups(context, project, overrides, hosts)
        ]
        with _proving(context, order, project, built) if order.verify else contextlib.nullcontext() as then:
            made = stages_module.make_lock(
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
        _check_known(order, [] if previous else moving, lock, project)
        notes += [*made.notes, *filter(None, made.unmended.values())]
    notes += [*target.notes, *(note for stack in lock.stacks for note in stack.entry.notes)]
    foreign = warning(Cause.CHANGED, "A stack for another processor was not verified.")
    reports = tuple(
        each.report if each else Report("unverified", "", findings=(foreign,)) for each in built.values()
    )
    notes += [finding for report in reports for finding in report.findings]
    changes = tuple(differences(previous, lock)) if previous else ()
    notes += _dropped_hosts(order, on_disk, lock)
    if previous:
        notes += _unmoved(context, order, project, lock, moving, changes)
    written = Written(lock, changes, distinct(notes), lock != on_disk, reports)
    if written.failed:
        return written
    folder.write_lock(order.place, lock)
    _keep_secrets(context, order, overrides, project, on_disk)
    return written


def _keep_secrets(
    context: Context, order: LockOptions, overrides: Overrides, project: Project, replaced: Lock | None
) -> None:
    """Those that were given, and those that only the replaced lock held, as an earlier release wrote it."""
    at_hand = kept_secrets.filled(context, order.name, overrides, str(project.root), None)
    earlier = replaced.overrides.variables if replaced else {}
    rescued = {name: earlier[name] for name in variables.unknown_secrets(at_hand) if name in earlier}
    waiting = secrets.for_next_build(context.store, order.name, order.place)
    kept = variables.with_secrets(
        variables.with_secrets(overrides, order.given.variables), secrets.read(waiting)
    )
    secrets.write(waiting, variables.with_secrets(kept, rescued).variables)


def check(context: Context, order: LockOptions) -> tuple[Finding, ...]:
    """Why the lock is stale. Uses no network."""
    command = lock_inputs.relock_command(order.name, order.path, order.output, order.given)
    if not folder.exists(order.place):
        return (error(Cause.LOCK_STALE, f"There is no lock in {order.place}.", f"Run `{command}`."),)
    lock = folder.read_lock(order.place)
    overrides = lock_inputs.merged(lock.overrides, order.given)
    reasons = freshness.staleness(
        lock, lock_inputs.read(order.path, overrides, empty=not lock.inputs), overrides, context.catalog
    )
    findings = [freshness.stale(reason, command) for reason in (*reasons, *freshness.edits(lock))]
    for host in order.target.hosts if order.target else lock.hosts:
        try:
            choose_stack(context.catalog, lock, Target((host,)), lock_inputs.extending(command, host))
        except ProvisionError as failure:
            findings += failure.findings
    return distinct(findings)


def _check_place(order: LockOptions) -> None:
    if order.place.exists() and not order.place.is_dir():
        raise BadInput(f"{order.place} is a file, but a lock is a folder.", "Give another --output.")
    if not order.output:
        lock_inputs.check_inside(order.place)


def _of_environment(context: Context, order: LockOptions) -> Lock | None:
    """A first lock starts from the project's environment, unless NAME and the project's files say it all."""
    found = None if order.fresh else generations.current(context, order.name)
    if not found or found.record.project != str(
        lock_inputs.project_lock(order.path, order.name).parent.parent.resolve()
    ):
        return None
    own = found.lock
    return own if not order.named or own.overrides.added or own.overrides.dropped or not own.inputs else None


def _target(order: LockOptions, previous: Lock | None, default: Callable[[], Target]) -> Target:
    if more := order.more_targets:
        hosts = previous.hosts if previous else ()
        new = [host for host in more.hosts if all(host.kind != other.kind for other in hosts)]
        return Target((*hosts, *new), notes=more.notes)
    return order.target or (Target(previous.hosts) if previous else default())


def _apart(order: LockOptions, previous: Lock | None, hosts: Sequence[Host]) -> list[Sequence[Host]]:
    """Adding a GPU machine leaves the others their CPU stack, and the other way round."""
    purposes = {stack.is_for_gpu for stack in previous.stacks} if previous else set()
    if not order.more_targets and len(purposes) < 2:
        return [hosts]
    kinds = dict.fromkeys(bool(host.gpus) for host in hosts)
    return [[host for host in hosts if bool(host.gpus) == kind] for kind in kinds]


def _undated(lock: Lock) -> Lock:
    """For a new date that only the packages of --upgrade are to use. The other pins are preferred as ever."""

    def undated(stack: LockedStack) -> LockedStack:
        amendments = tuple(each for each in stack.entry.amendments if each.action is not Action.DATE)
        return replace(stack, entry=replace(stack.entry, amendments=amendments))

    return replace(lock, stacks=tuple(map(undated, lock.stacks)))


def _locked_names(lock: Lock) -> dict[str, str]:
    return {versions.canonical(name): name for stack in lock.stacks for name in stack.versions}


def _check_known(order: LockOptions, names: Sequence[str], lock: Lock, project: Project) -> None:
    stack_parts = [part.name for stack in lock.stacks for part in stack.entry.stack.components]
    known = [*_locked_names(lock), *stack_parts, *(each.name for each in project.requirements)]
    # A lock that was damaged has lost its lists.
    for name in (name for name in names if name not in known and any(stack.conda for stack in lock.stacks)):
        close = difflib.get_close_matches(name, known, 1, 0.75)
        remedy = (
            f"Did you mean {close[0]}?"
            if close
            else f"To add it, run: provision add {shlex.quote(name)} -n {order.name}"
        )
        raise BadInput(f"--upgrade {name}: the lock has no such package.", remedy)


def _unmoved(
    context: Context,
    order: LockOptions,
    project: Project,
    lock: Lock,
    names: Sequence[str],
    changes: Sequence[Change],
) -> Iterator[Finding]:
    command, locked = lock_inputs.relock_command(order.name, order.path, order.output), _locked_names(lock)
    moved = {change.package for change in changes}
    left = [locked[name] for name in names if name in locked and locked[name] not in moved]
    yield from newest.why_unmoved(context, project, lock, left, command)
    if EVERYTHING in order.upgrade and not changes:
        date = lock.stacks[0].entry.plan.as_of
        remedy = f"To leave that date, run: {command} --upgrade --as-of today" if date < context.today else ""
        yield info(Cause.UNCHANGED, f"Nothing moved: no newer release up to {date} fits the project.", remedy)


def _dropped_hosts(order: LockOptions, previous: Lock | None, lock: Lock) -> Iterator[Finding]:
    kinds = {host.kind for host in lock.hosts}
    if dropped := [host for host in (previous.hosts if previous else ()) if host.kind not in kinds]:
        named = "; ".join(f"{host.name} ({host.describe()})" for host in dropped)
        command = lock_inputs.relock_command(order.name, order.path, order.output)
        again = " && ".join(lock_inputs.extending(command, host) for host in dropped)
        yield warning(
            Cause.CHANGED, f"The lock is no longer made for {named}.", f"To keep them too, run: {again}"
        )


def _previous(order: LockOptions) -> tuple[Lock | None, list[Finding]]:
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
    context: Context, order: LockOptions, project: Project, stages: dict[object, BuildStages | None]
) -> Iterator[stages_module.LaterStages]:
    """Builds each stack in a prefix that is thrown away. `stages` gets what built each."""
    # In the cache, whose files the prefix can then share.
    with tempfile.TemporaryDirectory(prefix="lock-", dir=context.cache) as scratch:

        def prove(attempt: Attempt, lock: Lock, stack: LockedStack) -> Proof | None:
            hosts = stack.entry.plan.hosts
            if hosts not in stages:
                built = generations.Goal(
                    name=order.name, project=project, target=Target(hosts), start=order.start, mend=order.mend
                )
                verifier = partial(generations.proof_of, context, built, hosts)
                here, prefix = hosts[0].arch == bare_host().arch, Path(scratch, str(len(stages)))
                stages[hosts] = BuildStages(context, order.name, prefix, project, verifier) if here else None
            overrides = lock_inputs.trusted(context, lock.overrides, order.given)
            overrides = kept_secrets.filled(context, order.name, overrides, str(project.root), order.place)
            own = stages[hosts]
            return own.run(attempt, replace(lock, overrides=overrides), stack) if own else None

        yield prove
