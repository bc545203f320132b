"""Builds one new generation. The name moves to it only when all of that worked. The caller holds the name."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from provisioner.commands.common import lost_changes, staleness
from provisioner.context import Context
from provisioner.core import ownership
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, NoStack, ProvisionError
from provisioner.core.failures import MENDABLE
from provisioner.core.findings import Finding, info, warning
from provisioner.core.report import Report, noting, requiring_gpu
from provisioner.envs import activation, by_hand, editors, inventory, leases, missed_imports, record
from provisioner.envs.environment import Environment, open_environment
from provisioner.lock import changes, folder
from provisioner.lock.changes import Change
from provisioner.lock.model import Lock, LockedStack
from provisioner.lock.selection import Chosen
from provisioner.project.code.digest import code_digest
from provisioner.project.model import Project
from provisioner.request.model import Overrides
from provisioner.target.host import Host
from provisioner.target.machine import Machine, inspect_machine
from provisioner.target.resolve import Target

# Going back to a kept generation needs none of these, and would spend most of its time importing them.
if TYPE_CHECKING:
    from provisioner.reconcile.builder import BuildStages
    from provisioner.resolve.attempt import Attempt
    from provisioner.verify.verification import Proof

Unmended = dict[str, Finding | None]

_SEARCHED = "No amendment mended it. Choose the packages yourself with --with and --without."
_NOT_SEARCHED = "Without --no-mend, provision looks for packages and releases that mend it."


class Goal(Struct, frozen=True, kw_only=True):
    name: str
    project: Project | None = None
    """None only when a lock is built as it is."""
    overrides: Overrides = Overrides()
    target: Target
    verify: bool = True
    require_gpu: bool = False
    start: bool = True
    mend: bool = True
    remedy: str = ""
    """For a failure that this command will not try to mend."""
    notes: tuple[Finding, ...] = ()
    invocation: record.Invocation | None = None


class Outcome(Struct, frozen=True):
    report: Report
    stack: LockedStack
    changes: tuple[Change, ...] = ()
    """Against the generation before."""
    moved: bool = False
    """Whether the name has moved."""
    written: tuple[Path, ...] = ()
    """What was changed in the project."""


def current(context: Context, name: str) -> Environment | None:
    with contextlib.suppress(BadInput):  # Creating it again is the cure.
        return open_environment(prefix) if (prefix := context.store.current(name)) else None
    return None


def generate(
    context: Context,
    order: Goal,
    chosen: Chosen | None,
    *,
    previous: Lock | None = None,
    rehash: bool = False,
    probed: "Proof | None" = None,
    tried: Unmended | None = None,
) -> Outcome:
    """Builds `chosen`, or else locks the project, keeping what it can of `previous`.

    With both, `chosen` is locked again only to repair it. `probed` is its current generation, and
    `tried` the symptoms that no search has mended there. `rehash` trusts no earlier hashing.
    """
    unmended, hosts = dict(tried or {}), chosen.hosts if chosen else order.target.hosts
    with new_generation(context, order, hosts, rehash=rehash) as stages:
        if chosen:
            if probed:
                check_gpu(order, chosen.stack)
                stages.know(chosen.stack, probed)
            else:
                before_building(context, order, chosen.stack)
            stages.build_as_locked(chosen.lock, chosen.stack)
        found = symptoms(stages.proof)
        unmended = {symptom: advice for symptom, advice in unmended.items() if symptom in found}
        if not chosen or (previous and order.mend and found - unmended.keys()):
            chosen, unmended = _locked(context, order, previous, stages)
        report = noting(stages.report, filter(None, unmended.values()))
    return finish(context, order, chosen, stages.prefix, report, unmended)


def symptoms(proof: "Proof | None") -> set[str]:
    return {failure.symptom for failure in (proof.failures() if proof else ()) if failure.kind in MENDABLE}


def _locked(
    context: Context, order: Goal, previous: Lock | None, stages: "BuildStages"
) -> tuple[Chosen, Unmended]:
    from provisioner.reconcile import stages as stages_module
    from provisioner.resolve import first_plans

    project, hosts = order.project, order.target.hosts
    assert project is not None
    groups = first_plans.host_groups(context, project, order.overrides, hosts)
    if len(groups) > 1:
        kinds = " | ".join("; ".join(host.describe() for host in group) for group in groups)
        raise NoStack(
            f"No one stack serves all these machines: {kinds}.", "Create one environment for each group."
        )

    def build(attempt: "Attempt", lock: Lock, stack: LockedStack) -> "Proof | None":
        before_building(context, order, stack)
        return stages.run(attempt, lock, stack)

    made = stages_module.make_lock(
        context, project, order.overrides, groups, previous=previous, then=build, mend=order.mend
    )
    return Chosen(made.lock, made.lock.stacks[0], hosts, (*order.target.notes, *made.notes)), made.unmended


def before_building(context: Context, order: Goal, stack: LockedStack) -> None:
    check_gpu(order, stack)
    for finding in by_hand.lost(before, stack) if (before := current(context, order.name)) else ():
        context.tell(finding)


def check_gpu(order: Goal, stack: LockedStack) -> None:
    if order.require_gpu and stack.entry.plan.accelerator != "cuda":
        message = "--require-gpu was given, but the plan is for the CPU."
        raise BadInput(message, "Name a GPU machine.", cause=Cause.NO_DRIVER, more=order.target.notes)


def proof_of(
    context: Context,
    order: Goal,
    hosts: tuple[Host, ...],
    prefix: Path,
    lock: Lock,
    stack: LockedStack,
    *,
    stored: record.Record | None = None,
    unchanged: bool = False,
    before: Environment | None = None,
) -> "Proof":
    """The checks that `before` passed still count, if the stack only adds what cannot affect them."""
    from provisioner.verify import additions, verification

    job = verification.VerifyJob(
        name=order.name,
        prefix=prefix,
        stack=stack,
        hosts=hosts,
        machine=machine_for(stack),
        project=order.project.root if order.project else None,
        check=lock.overrides.check,
        entries=(lock.overrides.entries or _script(order.project)) if order.start else None,
        remedy=order.remedy or (_SEARCHED if order.mend else _NOT_SEARCHED),
        stored=stored,
        unchanged=unchanged,
    )
    if (
        before
        and is_settled(order, before, hosts, job.machine)
        and additions.is_inert(before, prefix, lock, stack)
    ):
        return additions.AdditionProof(context, job, before)
    return verification.Proof(context, job)


def is_settled(order: Goal, found: Environment, hosts: tuple[Host, ...], machine: Machine | None) -> bool:
    """Whether its last report still holds for these machines and this one."""
    stored = found.record
    # With a GPU here, an earlier run that could not use it settles nothing.
    verdicts = ("cpu-verified", "gpu-verified" if machine and machine.devices else "gpu-untested")
    return (
        not order.require_gpu
        and stored.report.verdict in verdicts
        and (stored.hosts, stored.verified_on) == (hosts, machine and machine.host)
        and stored.installed == installed(found.prefix)
    )


def _script(project: Project | None) -> tuple[str, ...]:
    """A script that --project names, with its requirements in its header, is its own entry point."""
    if project and project.file and project.file.suffix == ".py" and project.file.name != "setup.py":
        return (os.path.relpath(project.file, project.root),)
    return ()


def concluded(order: Goal, chosen: Chosen, report: Report, *more: Finding) -> Outcome:
    notes = [*order.notes, *chosen.notes, *chosen.stack.entry.notes, *more]
    if chosen.stack.entry.local and not order.project:
        names = ", ".join(package.name or package.path for package in chosen.stack.entry.local)
        notes.append(
            warning(
                Cause.CHANGED,
                f"The project itself ({names}) is not installed.",
                "Give its folder with --project.",
            )
        )
    return Outcome(noting(requiring_gpu(report) if order.require_gpu else report, notes), chosen.stack)


def record_of(order: Goal, chosen: Chosen, report: Report, unmended: Unmended) -> record.Record:
    machine = machine_for(chosen.stack) if order.verify else None
    return record.Record(
        name=order.name,
        stack=chosen.stack.entry.folder,
        project=str(order.project.root) if order.project else None,
        hosts=chosen.hosts,
        verified_on=machine.host if machine else None,
        installed=installed(Path(report.prefix)),
        report=report,
        unmended=unmended,
        invocation=order.invocation,
        digest=chosen.lock.digest,
    )


def start_of(context: Context, order: Goal, report: Report) -> record.StoredStart | None:
    """Kept only for a project under git, since it serves a switch of branches."""
    root = order.project.root if order.project and order.verify and order.start else None
    if not root or not ownership.repository(root) or not (code := code_digest(root, context.started)):
        return None
    of_checks = {finding for check in report.checks for finding in check.findings}
    return record.StoredStart(code, report.project, tuple(f for f in report.findings if f not in of_checks))


def put_in_use(
    context: Context, order: Goal, prefix: Path, entry: record.Record, outcome: Outcome
) -> Outcome:
    """Moves the name to a whole generation, and says what that changes."""
    before = current(context, order.name)
    editors.prepare(prefix, order.name)
    staleness.watch(prefix, entry, order.project, context.started)
    context.store.advance(order.name, prefix)
    if not before:
        return replace(outcome, moved=True)
    report = noting(outcome.report, [*by_hand.lost(before, outcome.stack), *lost_changes.of_files(before)])
    return Outcome(report, outcome.stack, tuple(changes.between(before.stack, outcome.stack)), moved=True)


def machine_for(stack: LockedStack) -> Machine | None:
    return inspect_machine() if stack.entry.plan.accelerator == "cuda" else None


def installed(prefix: Path) -> tuple[str, ...]:
    found = (
        *inventory.conda_packages(prefix).values(),
        *inventory.installed(prefix).values(),
    )
    return tuple(package.record.name for package in found)


@contextlib.contextmanager
def new_generation(
    context: Context,
    order: Goal,
    hosts: tuple[Host, ...],
    *,
    rehash: bool = False,
    before: Environment | None = None,
) -> Iterator["BuildStages"]:
    from provisioner.reconcile.builder import BuildStages

    def verifier(prefix: Path, lock: Lock, stack: LockedStack) -> "Proof":
        missed_imports.start(prefix)
        return proof_of(context, order, hosts, prefix, lock, stack, before=before)

    store = context.store
    for old in store.generations(order.name):  # A partial or failed one is never resumed.
        if (
            not record.is_complete(old)
            and old != store.current(order.name)
            and not leases.live_leases(store.leases(old))
        ):
            store.delete(old)
    prefix, in_use = store.next_prefix(order.name), current(context, order.name)
    rehash = rehash or bool(in_use and in_use.record.found(Cause.FILES_DAMAGED))
    try:
        yield BuildStages(
            context, order.name, prefix, order.project, verifier if order.verify else None, rehash=rehash
        )
    except BaseException:
        with contextlib.suppress(OSError):
            store.delete(prefix)
        raise


def finish(
    context: Context,
    order: Goal,
    chosen: Chosen,
    prefix: Path,
    report: Report,
    unmended: Unmended,
    *,
    accepted: Callable[[], record.Invocation | None] | None = None,
) -> Outcome:
    """`accepted` is called once the generation has passed, before the name moves to it."""
    name, in_use = order.name, context.store.current(order.name)
    if report.prefix != str(prefix) and in_use:
        context.store.delete(prefix)
        if unmended and order.mend:
            record.write_record(
                in_use, replace(record.read_record(in_use), unmended=unmended), verified=False
            )
        return concluded(order, chosen, report, not_built(name))
    missed = missed_imports.stop(prefix)
    folder.write_lock(record.lock_folder(prefix), chosen.lock)
    outcome = concluded(order, chosen, report)
    if outcome.report.verdict == "failed":
        state = "is unchanged" if in_use else "was not created"
    elif report.project.status == "broken" and in_use and _starts_in(context, order, in_use):
        state = "is unchanged, since the project starts in it"
    else:
        # Checks may have been taken over from the generation before, and with them what they looked for.
        before = current(context, name)
        names = missed | set(before.record.sought.names if before and before.record.sought else ())
        entry = replace(
            record_of(order, chosen, outcome.report, unmended),
            invocation=accepted() if accepted else order.invocation,
            start=start_of(context, order, report),
            sought=record.MissedImports(report.verdict, tuple(sorted(names))) if missed else None,
        )
        record.write_record(prefix, entry)
        return put_in_use(context, order, prefix, entry, outcome)
    note = info(Cause.KEPT, f"{name} {state}. The failed build stays in {prefix} until the next one.")
    return Outcome(noting(outcome.report, [note]), chosen.stack)


def not_built(name: str) -> Finding:
    return info(Cause.UNCHANGED, f"Its lock is the same, so {name} was not built again.")


def _starts_in(context: Context, order: Goal, prefix: Path) -> bool:
    with contextlib.suppress(ProvisionError):
        found = open_environment(prefix)
        if (
            order.project
            and found.record.project == str(order.project.root)
            and not activation.faults(prefix)
        ):
            lock = replace(found.lock, overrides=order.overrides)
            proof = proof_of(context, order, found.record.hosts, prefix, lock, found.stack)
            return proof.started.project.status in ("starts", "partly")
    return False
