"""The `lock` command: writes a lock for a team, updates it, or checks it."""

import difflib
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.commands.common import kept_secrets, lock_inputs, newest
from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, ProvisionError
from provisioner.core.findings import Finding, distinct, error, info, warning
from provisioner.core.report import Report
from provisioner.envs import secrets
from provisioner.envs.environment import current
from provisioner.lock import folder, freshness, repair_news, variables
from provisioner.lock.amendments import Action
from provisioner.lock.changes import Change, differences
from provisioner.lock.model import Lock, LockedStack
from provisioner.lock.selection import choose_stack
from provisioner.project.model import Project
from provisioner.reconcile.goal import Goal, Resolution, Result
from provisioner.reconcile.reconciler import reconcile
from provisioner.request.model import Overrides
from provisioner.resolve import first_plans
from provisioner.target.host import Host
from provisioner.target.machine import bare_host
from provisioner.target.resolve import Target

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
    budget: float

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
    repairs: tuple[str, ...] = ()

    @property
    def failed(self) -> bool:
        return any(report.is_bad for report in self.reports)


def write(context: Context, options: LockOptions, default_target: Callable[[], Target]) -> Written:
    _check_place(options)
    on_disk, notes = _previous(options)
    previous = on_disk or _of_environment(context, options)
    overrides = lock_inputs.merged(previous.overrides, options.given) if previous else options.given
    variables.check_storable(overrides)
    overrides = variables.without_secrets(overrides)
    project = lock_inputs.read(options.path, overrides, empty=bool(previous and not previous.inputs))
    notes += lock_inputs.disclosed(context, project, previous and replace(previous, stacks=()), options.given)
    target = _target(options, previous, default_target)
    moving = [versions.canonical(name) for name in options.upgrade if name != EVERYTHING]
    if previous:
        _check_known(options, moving, previous, project)
    reports: tuple[Report, ...] = ()
    if (
        previous
        and not options.upgrade
        and not options.verify
        and _is_current(context, previous, project, overrides, target)
    ):
        lock = replace(previous, overrides=overrides)
        notes += first_plans.request_for(context, project, overrides, lock.stacks[0].entry.plan.hosts).notes
    else:
        kept = None if EVERYTHING in options.upgrade else previous
        context.keep_private(previous)
        if kept and kept.overrides.as_of != overrides.as_of:
            kept = _undated(kept) if moving else None
        groups = tuple(
            tuple(group)
            for hosts in _apart(options, previous, target.hosts)
            for group in first_plans.host_groups(context, project, overrides, hosts)
        )
        foreign = tuple(group for group in groups if group[0].arch != bare_host().arch)
        wanted = Resolution(
            previous=kept, upgrade=options.upgrade, overrides=overrides, groups=groups, unbuilt=foreign
        )
        result = (
            _verified(context, options, project, wanted)
            if options.verify
            else reconcile(context, Goal(name=options.name, project=project), wanted, None)
        )
        lock = result.lock
        _check_known(options, [] if previous else moving, lock, project)
        notes += result.notes
        reports = _reports(result) if options.verify else ()
    notes += [*target.notes, *(note for stack in lock.stacks for note in stack.entry.notes)]
    notes += [finding for report in reports for finding in report.findings]
    changes = tuple(differences(previous, lock)) if previous else ()
    notes += _dropped_hosts(options, on_disk, lock)
    if previous:
        notes += _unmoved(context, options, project, lock, moving, changes)
    repairs = repair_news.since([previous], lock.stacks)
    written = Written(lock, changes, distinct(notes), lock != on_disk, reports, repairs)
    if written.failed:
        return written
    folder.write_lock(options.place, lock)
    _keep_secrets(context, options, overrides, project, on_disk)
    return written


def _keep_secrets(
    context: Context, options: LockOptions, overrides: Overrides, project: Project, replaced: Lock | None
) -> None:
    """Those that were given, and those that only the replaced lock held, as an earlier release wrote it."""
    at_hand = kept_secrets.filled(context, options.name, overrides, str(project.root), None)
    earlier = replaced.overrides.variables if replaced else {}
    rescued = {name: earlier[name] for name in variables.unknown_secrets(at_hand) if name in earlier}
    waiting = secrets.for_next_build(context.store, options.name, options.place)
    kept = variables.with_secrets(
        variables.with_secrets(overrides, options.given.variables), secrets.read(waiting)
    )
    secrets.write(waiting, variables.with_secrets(kept, rescued).variables)


def check(context: Context, options: LockOptions) -> tuple[Finding, ...]:
    """Why the lock is stale. Uses no network."""
    command = lock_inputs.relock_command(options.name, options.path, options.output, options.given)
    if not folder.exists(options.place):
        return (error(Cause.LOCK_STALE, f"There is no lock in {options.place}.", f"Run `{command}`."),)
    lock = folder.read_lock(options.place)
    overrides = lock_inputs.merged(lock.overrides, options.given)
    reasons = freshness.staleness(
        lock, lock_inputs.read(options.path, overrides, empty=not lock.inputs), overrides, context.catalog
    )
    findings = [freshness.stale(reason, command) for reason in (*reasons, *freshness.edits(lock))]
    for host in options.target.hosts if options.target else lock.hosts:
        try:
            choose_stack(context.catalog, lock, Target((host,)), lock_inputs.extending(command, host))
        except ProvisionError as failure:
            findings += failure.findings
    return distinct(findings)


def _check_place(options: LockOptions) -> None:
    if options.place.exists() and not options.place.is_dir():
        raise BadInput(f"{options.place} is a file, but a lock is a folder.", "Give another --output.")
    if not options.output:
        lock_inputs.check_inside(options.place)


def _of_environment(context: Context, options: LockOptions) -> Lock | None:
    """A first lock starts from the project's environment, unless NAME and the project's files say it all."""
    found = None if options.fresh else current(context.store, options.name)
    if not found or found.record.project != str(
        lock_inputs.project_lock(options.path, options.name).parent.parent.resolve()
    ):
        return None
    own = found.lock
    return (
        own if not options.named or own.overrides.added or own.overrides.dropped or not own.inputs else None
    )


def _target(options: LockOptions, previous: Lock | None, default: Callable[[], Target]) -> Target:
    if more := options.more_targets:
        hosts = previous.hosts if previous else ()
        new = [host for host in more.hosts if all(host.kind != other.kind for other in hosts)]
        return Target((*hosts, *new), notes=more.notes)
    return options.target or (Target(previous.hosts) if previous else default())


def _apart(options: LockOptions, previous: Lock | None, hosts: Sequence[Host]) -> list[Sequence[Host]]:
    """Adding a GPU machine leaves the others their CPU stack, and the other way round."""
    purposes = {stack.is_for_gpu for stack in previous.stacks} if previous else set()
    if not options.more_targets and len(purposes) < 2:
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


def _check_known(options: LockOptions, names: Sequence[str], lock: Lock, project: Project) -> None:
    stack_parts = [part.name for stack in lock.stacks for part in stack.entry.stack.components]
    known = [*_locked_names(lock), *stack_parts, *(each.name for each in project.requirements)]
    # A lock that was damaged has lost its lists.
    for name in (name for name in names if name not in known and any(stack.conda for stack in lock.stacks)):
        close = difflib.get_close_matches(name, known, 1, 0.75)
        remedy = (
            f"Did you mean {close[0]}?"
            if close
            else f"To add it, run: provision add {shlex.quote(name)} -n {options.name}"
        )
        raise BadInput(f"--upgrade {name}: the lock has no such package.", remedy)


def _unmoved(
    context: Context,
    options: LockOptions,
    project: Project,
    lock: Lock,
    names: Sequence[str],
    changes: Sequence[Change],
) -> Iterator[Finding]:
    command, locked = (
        lock_inputs.relock_command(options.name, options.path, options.output),
        _locked_names(lock),
    )
    moved = {change.package for change in changes}
    left = [locked[name] for name in names if name in locked and locked[name] not in moved]
    yield from newest.why_unmoved(context, project, lock, left, command)
    if EVERYTHING in options.upgrade and not changes:
        date = lock.stacks[0].entry.plan.as_of
        remedy = f"To leave that date, run: {command} --upgrade --as-of today" if date < context.today else ""
        yield info(Cause.UNCHANGED, f"Nothing moved: no newer release up to {date} fits the project.", remedy)


def _dropped_hosts(options: LockOptions, previous: Lock | None, lock: Lock) -> Iterator[Finding]:
    kinds = {host.kind for host in lock.hosts}
    if dropped := [host for host in (previous.hosts if previous else ()) if host.kind not in kinds]:
        named = "; ".join(f"{host.name} ({host.describe()})" for host in dropped)
        command = lock_inputs.relock_command(options.name, options.path, options.output)
        again = " && ".join(lock_inputs.extending(command, host) for host in dropped)
        yield warning(
            Cause.CHANGED, f"The lock is no longer made for {named}.", f"To keep them too, run: {again}"
        )


def _previous(options: LockOptions) -> tuple[Lock | None, list[Finding]]:
    """Of a damaged lock, as much as can be read."""
    if options.fresh or not folder.exists(options.place):
        return None, []
    try:
        return folder.read_lock(options.place), []
    except BadInput as damage:
        if folder.is_later_format(options.place):
            raise
        try:
            manifest = folder.read_manifest(options.place)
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


def _verified(context: Context, options: LockOptions, project: Project, wanted: Resolution) -> Result:
    """Builds each stack in a prefix that is thrown away."""
    assert wanted.overrides is not None
    overrides = lock_inputs.trusted(context, wanted.overrides, options.given)
    goal = Goal(
        name=options.name,
        project=project,
        overrides=kept_secrets.filled(context, options.name, overrides, str(project.root), options.place),
        start=options.start,
        mend=options.mend,
        budget=options.budget,
    )
    # In the cache, whose files the prefix can then share.
    with tempfile.TemporaryDirectory(prefix="lock-", dir=context.cache) as scratch:
        return reconcile(context, goal, wanted, Path(scratch, "prefix"))


def _reports(result: Result) -> tuple[Report, ...]:
    """One for each stack."""
    built = {build.chosen.stack.entry.folder: build.report for build in result.builds}
    note = warning(Cause.CHANGED, "A stack for another processor was not verified.")
    foreign = Report("unverified", "", findings=(note,))
    return tuple(built.get(stack.entry.folder, foreign) for stack in result.lock.stacks)
