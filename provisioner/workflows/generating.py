"""Builds one new generation. The name moves to it only when all of that worked. The caller holds the name."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct

from provisioner.causes import Cause
from provisioner.context import Context
from provisioner.diagnose import verification
from provisioner.envs import inventory, leases, record
from provisioner.errors import BadInput, NoStack
from provisioner.failures import Failure, Kind
from provisioner.findings import Finding, info, warning
from provisioner.lock import folder
from provisioner.lock.model import Lock, LockedStack
from provisioner.lock.selection import Chosen
from provisioner.project.model import Project
from provisioner.report import Report, noting, requiring_gpu
from provisioner.request.model import Overrides
from provisioner.resolve import locking, planning
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.build_stages import BuildStages, Probed
from provisioner.target.host import Host
from provisioner.target.machine import Machine, inspect_machine
from provisioner.target.resolve import Target


class Order(Struct, frozen=True, kw_only=True):
    name: str
    project: Project | None = None
    """None only when a lock is built as it is."""
    overrides: Overrides = Overrides()
    target: Target
    verify: bool = True
    require_gpu: bool = False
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
    probed: Probed | None = None,
) -> Outcome:
    """Builds `chosen`, or else locks the project, keeping what it can of `previous`.

    With both, `chosen` is locked again only to repair it. `probed` is what its current generation showed.
    """
    with _new_generation(
        context, order, chosen.hosts if chosen else order.target.hosts, refetch=refetch
    ) as stages:
        if chosen:
            check_gpu(order, chosen.stack)
            if probed:
                stages.know(chosen.stack, probed)
            stages.build_as_locked(chosen.lock, chosen.stack)
        if not chosen or (previous and any(failure.kind is Kind.IMPORT for failure in stages.failures)):
            chosen = _locked(context, order, previous, stages)
    return _finish(context, order, chosen, stages)


def _locked(context: Context, order: Order, previous: Lock | None, stages: BuildStages) -> Chosen:
    project, hosts = order.project, order.target.hosts
    assert project is not None
    groups = planning.host_groups(context, project, order.overrides, hosts)
    if len(groups) > 1:
        kinds = " | ".join("; ".join(host.describe() for host in group) for group in groups)
        raise NoStack(
            f"No one stack serves all these machines: {kinds}.", "Create one environment for each group."
        )

    def build(attempt: Attempt, lock: Lock, stack: LockedStack) -> Iterator[Failure]:
        check_gpu(order, stack)
        return stages.run(attempt, lock, stack)

    lock, notes = locking.make_lock(context, project, order.overrides, groups, previous=previous, then=build)
    return Chosen(lock, lock.stacks[0], hosts, (*order.target.notes, *notes))


def check_gpu(order: Order, stack: LockedStack) -> None:
    if order.require_gpu and stack.entry.plan.accelerator != "cuda":
        message = "--require-gpu was given, but the plan is for the CPU."
        raise BadInput(message, "Name a GPU machine.", cause=Cause.NO_DRIVER, more=order.target.notes)


def verified(
    context: Context,
    order: Order,
    hosts: tuple[Host, ...],
    prefix: Path,
    lock: Lock,
    stack: LockedStack,
    *,
    stored: record.Record | None = None,
    unchanged: bool = False,
) -> Probed:
    job = verification.Verifiable(
        name=order.name,
        prefix=prefix,
        stack=stack,
        hosts=hosts,
        machine=machine_for(stack),
        project=order.project.root if order.project else None,
        check=lock.overrides.check,
        stored=stored,
        unchanged=unchanged,
    )
    return verification.examine(context, job)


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


def remember(order: Order, chosen: Chosen, report: Report) -> None:
    prefix, machine = Path(report.prefix), machine_for(chosen.stack) if order.verify else None
    entry = record.Record(
        name=order.name,
        stack=chosen.stack.entry.folder,
        project=str(order.project.root) if order.project else None,
        hosts=chosen.hosts,
        verified_on=machine.host if machine else None,
        installed=installed(prefix),
        report=report,
    )
    record.write_record(prefix, entry)


def machine_for(stack: LockedStack) -> Machine | None:
    return inspect_machine() if stack.entry.plan.accelerator == "cuda" else None


def installed(prefix: Path) -> tuple[str, ...]:
    found = (
        *inventory.conda_packages(prefix).values(),
        *inventory.distributions(inventory.site_packages(prefix)).values(),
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
    verifier = partial(verified, context, order, hosts) if order.verify else None
    try:
        yield BuildStages(context, order.name, prefix, order.project, verifier, refetch=refetch)
    except BaseException:
        with contextlib.suppress(OSError):
            store.delete(prefix)
        raise


def _finish(context: Context, order: Order, chosen: Chosen, stages: BuildStages) -> Outcome:
    if stages.report.prefix != str(stages.prefix):
        context.store.delete(stages.prefix)
        return concluded(
            order,
            chosen,
            stages.report,
            info(Cause.UNCHANGED, f"Its lock is the same, so {order.name} was not built again."),
        )
    folder.write_lock(record.lock_folder(stages.prefix), chosen.lock)
    outcome = concluded(order, chosen, stages.report)
    if outcome.report.verdict == "failed":
        state = "is unchanged" if context.store.current(order.name) else "was not created"
        note = info(
            Cause.KEPT, f"{order.name} {state}. The failed build stays in {stages.prefix} until the next one."
        )
        return Outcome(noting(outcome.report, [note]), chosen.stack)
    remember(order, chosen, outcome.report)
    context.store.flip(order.name, stages.prefix)
    return outcome
