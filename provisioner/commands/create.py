"""The `create` command: says which lock is wanted, and what the name's earlier generation hands down."""

import contextlib
import os
import shlex
from pathlib import Path

from msgspec.structs import replace

from provisioner.commands.common import generations, kept_secrets, lock_inputs, lost_changes, staleness
from provisioner.commands.common.generations import Outcome
from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.findings import info, warning
from provisioner.core.report import noting
from provisioner.envs import record, secrets
from provisioner.envs.environment import current
from provisioner.envs.store import check_location, remove_tree
from provisioner.lock import freshness, variables
from provisioner.lock.model import Lock
from provisioner.lock.selection import Chosen, choose_stack
from provisioner.project.reader import NothingListed
from provisioner.reconcile.goal import Goal, Resolution
from provisioner.request import additions
from provisioner.target.resolve import Target


def create(context: Context, goal: Goal, path: Path, lock_folder: Path | None, *, named: bool) -> Outcome:
    """`goal` holds the options as given. `named` is whether --project was one of them."""

    def read(*, empty: bool) -> lock_inputs.Inputs:
        given = goal.overrides
        return lock_inputs.inputs_of(context, goal.name, path, lock_folder, given, named=named, empty=empty)

    try:
        inputs = read(empty=False)
    except NothingListed as nothing:
        before = current(context.store, goal.name)
        if not before or before.record.project != str(path.resolve()):
            raise
        if not before.lock.overrides.added:
            again = shlex.join(staleness.create_command(before))
            raise BadInput(str(nothing), f"To give the earlier options again, run: {again}") from nothing
        inputs = read(empty=True)
    asked = replace(
        goal.invocation or record.Invocation(),
        lock=str(lock_folder.absolute()) if lock_folder else "",
        lock_hash=staleness.lock_hash(inputs.place),
    )
    return from_inputs(context, replace(goal, invocation=asked), inputs)


def from_inputs(context: Context, goal: Goal, inputs: lock_inputs.Inputs, *, deep: bool = False) -> Outcome:
    """`deep` hashes a generation's files before it is kept."""
    project, given = inputs.project, goal.overrides
    asked = replace(
        goal.invocation or record.Invocation(),
        given=variables.as_stored(given),
        file=os.path.relpath(project.file, project.root) if project and project.file else "",
    )
    goal = replace(
        goal, project=project, notes=inputs.notes, remedy=inputs.remedy, invocation=asked, deep=deep
    )
    check_location(context.store.home, "PROVISION_HOME")
    with context.store.exclusive(goal.name, context.step):
        before, stored = current(context.store, goal.name), None
        prefix = context.store.current(goal.name)
        with contextlib.suppress(BadInput):  # Creating it again is the cure.
            stored = record.read_record(prefix) if prefix else None
        is_anothers = stored and _is_another_projects(context, stored, goal, before.lock if before else None)
        root = str(project.root) if project else None
        owner = stored.project if stored and not is_anothers else root
        goal, lock = _with_secrets(context, goal, inputs, owner)
        if stored and is_anothers:
            outcome, before = _replacing(context, goal, lock, stored), None
        else:
            if before and not lock:
                goal = replace(goal, overrides=additions.keeping(goal.overrides, before.lock.overrides))
            goal = replace(_keeping_gpus(goal, stored), reuse=True)
            same_date = before and before.lock.overrides.as_of == goal.overrides.as_of
            previous = before.lock if before and same_date else None
            outcome = generations.apply(
                context, goal, choice(context, goal, lock) if lock else Resolution(previous=previous)
            )
        after = current(context.store, goal.name)
        if inputs.place and (outcome.moved or not outcome.report.is_bad):
            remove_tree(secrets.for_next_build(context.store, goal.name, inputs.place))
    if not before or not after or not outcome.moved:
        return outcome
    command = staleness.create_command(after)
    lost = lost_changes.of_options(before, after.lock.overrides, command, locked=bool(inputs.lock))
    return replace(outcome, report=noting(outcome.report, lost))


def _with_secrets(
    context: Context, goal: Goal, inputs: lock_inputs.Inputs, project: str | None
) -> tuple[Goal, Lock | None]:
    lock = inputs.lock
    wanted = lock.overrides if lock else goal.overrides
    wanted = kept_secrets.filled(context, goal.name, wanted, project, inputs.place)
    given = variables.with_secrets(goal.overrides, wanted.variables)
    goal = replace(goal, overrides=given, notes=(*goal.notes, *variables.unset_secrets(wanted)))
    return goal, lock and replace(lock, overrides=wanted)


def choice(context: Context, goal: Goal, lock: Lock) -> Chosen:
    asked, project = goal.invocation or record.Invocation(), goal.project
    path, output = (
        (project.file or project.root) if project else Path(),
        Path(asked.lock) if asked.lock else None,
    )
    relock = lock_inputs.relock_command(goal.name, path, output)
    extending = " && ".join(lock_inputs.extending(relock, host) for host in goal.target.hosts)
    return choose_stack(context.catalog, lock, goal.target, extending)


def _is_another_projects(context: Context, stored: record.Record, goal: Goal, own: Lock | None) -> bool:
    if not stored.project or not goal.project or (theirs := Path(stored.project)) == goal.project.root:
        return False
    ours, clones = goal.project.root, context.settings.home / "projects"
    if theirs.parent == ours.parent == clones:  # A git URL has a folder for each commit.
        return theirs.name.rpartition("-")[0] != ours.name.rpartition("-")[0]
    moved = not theirs.exists() and own and freshness.has_inputs_of(own, goal.project)
    return not moved


def _replacing(context: Context, goal: Goal, lock: Lock | None, stored: record.Record) -> Outcome:
    """Inherits nothing."""
    outcome = generations.apply(context, goal, choice(context, goal, lock) if lock else Resolution())
    note = warning(
        Cause.CHANGED,
        f"{goal.name} was the environment of {stored.project}, and is now this project's.",
        f"To get the other back, run: provision rollback {goal.name}",
    )
    return replace(outcome, report=noting(outcome.report, [note] if outcome.moved else []), changes=())


def _keeping_gpus(goal: Goal, stored: record.Record | None) -> Goal:
    """A GPU environment is never replaced by a CPU one merely because this machine has no GPU."""
    target = goal.target
    if not (
        stored and target.detected and not target.hosts[0].gpus and any(host.gpus for host in stored.hosts)
    ):
        return goal
    message = f"This machine has no GPU, so {goal.name} stays for {stored.hosts[0].describe()}."
    return replace(
        goal,
        target=Target(stored.hosts, notes=(info(Cause.NO_DRIVER, message, "To change that, add --cpu."),)),
    )
