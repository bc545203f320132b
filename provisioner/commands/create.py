"""The `create` command: decides what to build, and whether a generation already is that."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from provisioner.commands.common import generations, kept_secrets, lock_inputs, lost_changes, staleness
from provisioner.commands.common.generations import Goal, Outcome
from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, ProvisionError
from provisioner.core.findings import distinct, info, warning
from provisioner.core.report import Report, noting
from provisioner.envs import activation, by_hand, editors, local_sources, record, secrets
from provisioner.envs.environment import Environment, open_environment
from provisioner.envs.store import check_location, remove_tree
from provisioner.lock import freshness, variables
from provisioner.lock.inputs import of_project
from provisioner.lock.model import Lock
from provisioner.lock.selection import Chosen, choose_stack
from provisioner.project.code.digest import code_digest
from provisioner.project.reader import NothingListed
from provisioner.request import additions
from provisioner.target.resolve import Target
from provisioner.verify import integrity

if TYPE_CHECKING:
    from provisioner.verify.verification import Proof


def create(context: Context, order: Goal, path: Path, lock_folder: Path | None, *, named: bool) -> Outcome:
    """`order` holds the options as given. `named` is whether --project was one of them."""

    def read(*, empty: bool) -> lock_inputs.Inputs:
        given = order.overrides
        return lock_inputs.inputs_of(context, order.name, path, lock_folder, given, named=named, empty=empty)

    try:
        inputs = read(empty=False)
    except NothingListed as nothing:
        before = generations.current(context, order.name)
        if not before or before.record.project != str(path.resolve()):
            raise
        if not before.lock.overrides.added:
            again = shlex.join(staleness.create_command(before))
            raise BadInput(str(nothing), f"To give the earlier options again, run: {again}") from nothing
        inputs = read(empty=True)
    asked = replace(
        order.invocation or record.Invocation(),
        lock=str(lock_folder.absolute()) if lock_folder else "",
        lock_hash=staleness.lock_hash(inputs.place),
    )
    return from_inputs(context, replace(order, invocation=asked), inputs)


def from_inputs(context: Context, order: Goal, inputs: lock_inputs.Inputs, *, deep: bool = False) -> Outcome:
    """`deep` hashes a generation's files before it is kept."""
    project, given = inputs.project, order.overrides
    asked = replace(
        order.invocation or record.Invocation(),
        given=variables.as_stored(given),
        file=os.path.relpath(project.file, project.root) if project and project.file else "",
    )
    order = replace(order, project=project, notes=inputs.notes, remedy=inputs.remedy, invocation=asked)
    check_location(context.store.home, "PROVISION_HOME")
    with context.store.exclusive(order.name, context.step):
        before, stored = generations.current(context, order.name), None
        prefix = context.store.current(order.name)
        with contextlib.suppress(BadInput):  # Creating it again is the cure.
            stored = record.read_record(prefix) if prefix else None
        is_anothers = stored and _is_another_projects(context, stored, order, before.lock if before else None)
        root = str(project.root) if project else None
        owner = stored.project if stored and not is_anothers else root
        order, lock = _with_secrets(context, order, inputs, owner)
        if stored and is_anothers:
            outcome, before = _replacing(context, order, lock, stored), None
        else:
            if before and not lock:
                order = replace(order, overrides=additions.keeping(order.overrides, before.lock.overrides))
            outcome = _created(context, _keeping_gpus(order, stored), lock, before, deep=deep)
        after = generations.current(context, order.name)
        if inputs.place and (outcome.moved or not outcome.report.is_bad):
            remove_tree(secrets.for_next_build(context.store, order.name, inputs.place))
    if not before or not after or not outcome.moved:
        return outcome
    command = staleness.create_command(after)
    lost = lost_changes.of_options(before, after.lock.overrides, command, locked=bool(inputs.lock))
    return replace(outcome, report=noting(outcome.report, lost))


def _with_secrets(
    context: Context, order: Goal, inputs: lock_inputs.Inputs, project: str | None
) -> tuple[Goal, Lock | None]:
    lock = inputs.lock
    wanted = lock.overrides if lock else order.overrides
    wanted = kept_secrets.filled(context, order.name, wanted, project, inputs.place)
    given = variables.with_secrets(order.overrides, wanted.variables)
    order = replace(order, overrides=given, notes=(*order.notes, *variables.unset_secrets(wanted)))
    return order, lock and replace(lock, overrides=wanted)


def from_lock(context: Context, order: Goal, lock: Lock, before: Environment) -> Outcome:
    """For a caller that holds the name."""
    return _created(context, order, lock, before, deep=False)


def _created(
    context: Context, order: Goal, lock: Lock | None, before: Environment | None, *, deep: bool
) -> Outcome:
    own = before.lock if before else None
    chosen = _choice(context, order, lock) if lock else _own_choice(context, order, own)
    probed = None
    if chosen and before and own == chosen.lock:
        if not _is_damaged(before, deep=deep) and _is_usable(order, chosen, before):
            if not order.verify and before.record.report.verdict != "failed":
                _note_use(context, order, before, None)
                report = Report("unverified", str(before.prefix))
                return generations.concluded(order, chosen, report, generations.not_built(order.name))
            probed = _probed(context, order, chosen, before) if order.verify else None
    else:
        for kept in _kept(context, order, lock):
            its = chosen if lock else _own_choice(context, order, kept.lock)
            if its and kept.lock == its.lock and _is_usable(order, its, kept):
                if not _is_damaged(kept, deep=deep) and (outcome := _going_back(context, order, its, kept)):
                    return outcome
                break
    outcome = generations.generate(
        context,
        order,
        chosen,
        previous=own if own and not lock and own.overrides.as_of == order.overrides.as_of else None,
        probed=probed,
        tried=before.record.unmended if before and probed else None,
    )
    if before and outcome.report.prefix == str(before.prefix):
        return replace(outcome, report=noting(outcome.report, by_hand.listed(before)))
    return outcome


def _choice(context: Context, order: Goal, lock: Lock) -> Chosen:
    asked, project = order.invocation or record.Invocation(), order.project
    path, output = (
        (project.file or project.root) if project else Path(),
        Path(asked.lock) if asked.lock else None,
    )
    relock = lock_inputs.relock_command(order.name, path, output)
    extending = " && ".join(lock_inputs.extending(relock, host) for host in order.target.hosts)
    return choose_stack(context.catalog, lock, order.target, extending)


def _kept(context: Context, order: Goal, lock: Lock | None) -> Iterator[Environment]:
    """The project's other generations that may have the lock that is wanted, the newest first."""
    project, in_use = order.project, context.store.current(order.name)
    others = [prefix for prefix in reversed(context.store.accepted(order.name)) if prefix != in_use]
    if not others or not project:
        return
    digest = lock.digest if lock else freshness.digest(of_project(project), order.overrides)
    for prefix in others:
        with contextlib.suppress(BadInput):
            entry = record.read_record(prefix)
            if entry.digest in ("", digest) and entry.project == str(project.root):
                found = open_environment(prefix)
                if entry.report.verdict != "failed" and not local_sources.shares_compiled_files(found):
                    yield found


def _going_back(context: Context, order: Goal, chosen: Chosen, kept: Environment) -> Outcome | None:
    """None if it does not pass."""
    generations.check_gpu(order, chosen.stack)
    report = (
        _stored_report(context, order, chosen, kept)
        if order.verify
        else Report("unverified", str(kept.prefix))
    )
    if report:
        _note_use(context, order, kept, None)
    elif proof := _probed(context, order, chosen, kept):
        report = proof.report
    if not report:
        return None
    note = info(Cause.KEPT, f"Went back to {kept.prefix.name}, which has this lock. Nothing was built.")
    outcome = generations.concluded(order, chosen, report, note, *by_hand.listed(kept))
    if outcome.report.is_bad:
        return None
    return generations.put_in_use(context, order, kept.prefix, record.read_record(kept.prefix), outcome)


def _stored_report(context: Context, order: Goal, chosen: Chosen, kept: Environment) -> Report | None:
    """If neither the machine, the packages nor the project's code has changed, and there is no --check."""
    stored, start = kept.record, kept.record.start
    if not start or not order.project or not order.start or chosen.lock.overrides.check:
        return None
    if (
        start.project.status != stored.report.project.status
        or not generations.is_settled(order, kept, chosen.hosts, generations.machine_for(chosen.stack))
        or start.code != code_digest(order.project.root, context.started)
    ):
        return None
    checks = tuple(stored.stored_checks())
    findings = distinct((*(finding for check in checks for finding in check.findings), *start.findings))
    entries = tuple(replace(each, detail=f"{each.detail} (stored)") for each in start.project.entries)
    return Report(
        stored.report.verdict, str(kept.prefix), checks, findings, replace(start.project, entries=entries)
    )


def _note_use(context: Context, order: Goal, found: Environment, report: Report | None) -> None:
    """For a generation whose checks were not repeated. `report` has what starting the project gave."""
    start = generations.start_of(context, order, report) if report and order.start else found.record.start
    root = str(order.project.root) if order.project else found.record.project
    entry = replace(found.record, invocation=order.invocation, start=start, project=root)
    with contextlib.suppress(OSError):  # Others may use an environment that they cannot write.
        if entry != found.record:
            record.write_record(found.prefix, entry, verified=False)
        editors.prepare(found.prefix, order.name)
    staleness.watch(found.prefix, entry, order.project, context.started)


def _is_damaged(found: Environment, *, deep: bool) -> bool:
    known = bool(found.record.found(Cause.FILES_DAMAGED))
    return integrity.has_damaged_packages(found.prefix, deep=deep or known)


def _is_usable(order: Goal, chosen: Chosen, found: Environment) -> bool:
    root = str(order.project.root) if order.project else None
    return (
        found.record.stack == chosen.stack.entry.folder
        and (found.record.project == root or not chosen.stack.entry.local)
        and not activation.faults(found.prefix)
        and not local_sources.changed(found)
    )


def _is_another_projects(context: Context, stored: record.Record, order: Goal, own: Lock | None) -> bool:
    if not stored.project or not order.project or (theirs := Path(stored.project)) == order.project.root:
        return False
    ours, clones = order.project.root, context.settings.home / "projects"
    if theirs.parent == ours.parent == clones:  # A git URL has a folder for each commit.
        return theirs.name.rpartition("-")[0] != ours.name.rpartition("-")[0]
    moved = not theirs.exists() and own and freshness.has_inputs_of(own, order.project)
    return not moved


def _replacing(context: Context, order: Goal, lock: Lock | None, stored: record.Record) -> Outcome:
    """Inherits nothing."""
    outcome = generations.generate(
        context, order, choose_stack(context.catalog, lock, order.target) if lock else None
    )
    note = warning(
        Cause.CHANGED,
        f"{order.name} was the environment of {stored.project}, and is now this project's.",
        f"To get the other back, run: provision rollback {order.name}",
    )
    return replace(outcome, report=noting(outcome.report, [note] if outcome.moved else []), changes=())


def _keeping_gpus(order: Goal, stored: record.Record | None) -> Goal:
    """A GPU environment is never replaced by a CPU one merely because this machine has no GPU."""
    target = order.target
    if not (
        stored and target.detected and not target.hosts[0].gpus and any(host.gpus for host in stored.hosts)
    ):
        return order
    message = f"This machine has no GPU, so {order.name} stays for {stored.hosts[0].describe()}."
    return replace(
        order,
        target=Target(stored.hosts, notes=(info(Cause.NO_DRIVER, message, "To change that, add --cpu."),)),
    )


def _own_choice(context: Context, order: Goal, own: Lock | None) -> Chosen | None:
    """From the environment's own lock, if the project and the options have not changed."""
    if not own or freshness.staleness(own, order.project, order.overrides, context.catalog):
        return None
    with contextlib.suppress(ProvisionError):
        chosen = choose_stack(context.catalog, replace(own, overrides=order.overrides), order.target)
        same_purpose = chosen.stack.is_for_gpu == any(host.gpus for host in chosen.hosts)
        if same_purpose and chosen.stack.sources <= set(context.settings.sources.allowed):
            return chosen
    return None


def _probed(context: Context, order: Goal, chosen: Chosen, found: Environment) -> "Proof | None":
    """What a generation with this very lock shows. None if building it again could help."""
    prefix, stored = found.prefix, found.record
    as_built = stored.installed == generations.installed(prefix)
    unchanged = generations.is_settled(order, found, chosen.hosts, generations.machine_for(chosen.stack))
    proof = generations.proof_of(
        context, order, chosen.hosts, prefix, chosen.lock, chosen.stack, stored=stored, unchanged=unchanged
    )
    report = proof.report
    if not unchanged or report.verdict == "failed":
        stored = generations.record_of(order, chosen, report, stored.unmended)
        record.write_record(prefix, stored)
        stored = record.read_record(prefix)
    _note_use(context, order, replace(found, record=stored), report)
    # The same packages would fail the project's check, or a GPU's kernels, in the same way.
    failed = {check.name for check in report.checks if check.status == "fail"} - {"earlier"}
    return None if failed - ({"check"} if as_built else set()) else proof
