"""Builds one new generation. The name moves to it only when all of that worked. The caller holds the name."""

import contextlib
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.causes import Cause
from provisioner.context import Context
from provisioner.diagnose import verification
from provisioner.diagnose.verification import Proof
from provisioner.envs import activation, inventory, leases, record
from provisioner.envs.environment import open_environment
from provisioner.errors import BadInput, NoStack, ProvisionError
from provisioner.failures import MENDABLE
from provisioner.findings import Finding, info, warning
from provisioner.lock import folder
from provisioner.lock.model import Lock, LockedStack
from provisioner.lock.selection import Chosen
from provisioner.project.model import Project
from provisioner.report import Report, noting, requiring_gpu
from provisioner.request.model import Overrides
from provisioner.resolve import locking, planning
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.build_stages import BuildStages
from provisioner.target.host import Host
from provisioner.target.machine import Machine, inspect_machine
from provisioner.target.resolve import Target

Unmended = dict[str, Finding | None]

_SEARCHED = "No amendment mended it. Choose the packages yourself with --with and --without."
_NOT_SEARCHED = "Without --no-mend, provision looks for packages and releases that mend it."


class Order(Struct, frozen=True, kw_only=True):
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


class Outcome(Struct, frozen=True):
    report: Report
    stack: LockedStack


def generate(
    context: Context,
    order: Order,
    chosen: Chosen | None,
    *,
    previous: Lock | None = None,
    refetch: bool = False,
    probed: Proof | None = None,
    tried: Unmended | None = None,
) -> Outcome:
    """Builds `chosen`, or else locks the project, keeping what it can of `previous`.

    With both, `chosen` is locked again only to repair it. `probed` is its current generation, and
    `tried` the symptoms that no search has mended there.
    """
    unmended = dict(tried or {})
    with _new_generation(
        context, order, chosen.hosts if chosen else order.target.hosts, refetch=refetch
    ) as stages:
        if chosen:
            check_gpu(order, chosen.stack)
            if probed:
                stages.know(chosen.stack, probed)
            stages.build_as_locked(chosen.lock, chosen.stack)
        symptoms = {
            f.symptom for f in (stages.proof.failures() if stages.proof else ()) if f.kind in MENDABLE
        }
        unmended = {symptom: advice for symptom, advice in unmended.items() if symptom in symptoms}
        if not chosen or (previous and order.mend and symptoms - unmended.keys()):
            chosen, unmended = _locked(context, order, previous, stages)
        report = noting(stages.report, filter(None, unmended.values()))
    return _finish(context, order, chosen, stages.prefix, report, unmended)


def _locked(
    context: Context, order: Order, previous: Lock | None, stages: BuildStages
) -> tuple[Chosen, Unmended]:
    project, hosts = order.project, order.target.hosts
    assert project is not None
    groups = planning.host_groups(context, project, order.overrides, hosts)
    if len(groups) > 1:
        kinds = " | ".join("; ".join(host.describe() for host in group) for group in groups)
        raise NoStack(
            f"No one stack serves all these machines: {kinds}.", "Create one environment for each group."
        )

    def build(attempt: Attempt, lock: Lock, stack: LockedStack) -> Proof | None:
        check_gpu(order, stack)
        return stages.run(attempt, lock, stack)

    made = locking.make_lock(
        context, project, order.overrides, groups, previous=previous, then=build, mend=order.mend
    )
    return Chosen(made.lock, made.lock.stacks[0], hosts, (*order.target.notes, *made.notes)), made.unmended


def check_gpu(order: Order, stack: LockedStack) -> None:
    if order.require_gpu and stack.entry.plan.accelerator != "cuda":
        message = "--require-gpu was given, but the plan is for the CPU."
        raise BadInput(message, "Name a GPU machine.", cause=Cause.NO_DRIVER, more=order.target.notes)


def proof_of(
    context: Context,
    order: Order,
    hosts: tuple[Host, ...],
    prefix: Path,
    lock: Lock,
    stack: LockedStack,
    *,
    stored: record.Record | None = None,
    unchanged: bool = False,
) -> Proof:
    job = verification.Verifiable(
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
    return Proof(context, job)


def _script(project: Project | None) -> tuple[str, ...]:
    """A script that --project names, with its requirements in its header, is its own entry point."""
    if project and project.file and project.file.suffix == ".py" and project.file.name != "setup.py":
        return (os.path.relpath(project.file, project.root),)
    return ()


def concluded(order: Order, chosen: Chosen, report: Report, *more: Finding) -> Outcome:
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


def remember(order: Order, chosen: Chosen, report: Report, unmended: Unmended) -> None:
    prefix, machine = Path(report.prefix), machine_for(chosen.stack) if order.verify else None
    entry = record.Record(
        name=order.name,
        stack=chosen.stack.entry.folder,
        project=str(order.project.root) if order.project else None,
        hosts=chosen.hosts,
        verified_on=machine.host if machine else None,
        installed=installed(prefix),
        report=report,
        unmended=unmended,
    )
    record.write_record(prefix, entry)


def machine_for(stack: LockedStack) -> Machine | None:
    return inspect_machine() if stack.entry.plan.accelerator == "cuda" else None


def installed(prefix: Path) -> tuple[str, ...]:
    found = (
        *inventory.conda_packages(prefix).values(),
        *inventory.installed(prefix).values(),
    )
    return tuple(package.record.name for package in found)


@contextlib.contextmanager
def _new_generation(
    context: Context, order: Order, hosts: tuple[Host, ...], *, refetch: bool
) -> Iterator[BuildStages]:
    store = context.store
    for old in store.generations(order.name):  # A partial or failed one is never resumed.
        if (
            not record.is_complete(old)
            and old != store.current(order.name)
            and not leases.live_leases(store.leases(old))
        ):
            store.delete(old)
    prefix = store.next_prefix(order.name)
    verifier = partial(proof_of, context, order, hosts) if order.verify else None
    try:
        yield BuildStages(context, order.name, prefix, order.project, verifier, refetch=refetch)
    except BaseException:
        with contextlib.suppress(OSError):
            store.delete(prefix)
        raise


def _finish(
    context: Context, order: Order, chosen: Chosen, prefix: Path, report: Report, unmended: Unmended
) -> Outcome:
    name, current = order.name, context.store.current(order.name)
    if report.prefix != str(prefix) and current:
        context.store.delete(prefix)
        if unmended and order.mend:
            record.write_record(current, replace(record.read_record(current), unmended=unmended))
        return concluded(
            order,
            chosen,
            report,
            info(Cause.UNCHANGED, f"Its lock is the same, so {name} was not built again."),
        )
    folder.write_lock(record.lock_folder(prefix), chosen.lock)
    outcome = concluded(order, chosen, report)
    if outcome.report.verdict == "failed":
        state = "is unchanged" if current else "was not created"
    elif report.project.status == "broken" and current and _starts_in(context, order, current):
        state = "is unchanged, since the project starts in it"
    else:
        remember(order, chosen, outcome.report, unmended)
        context.store.flip(name, prefix)
        return outcome
    note = info(Cause.KEPT, f"{name} {state}. The failed build stays in {prefix} until the next one.")
    return Outcome(noting(outcome.report, [note]), chosen.stack)


def _starts_in(context: Context, order: Order, prefix: Path) -> bool:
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
