"""Plans, locks, builds and verifies. The name moves to the new generation only when all of that worked."""

import contextlib
import datetime
from collections.abc import Sequence
from pathlib import Path

import msgspec

from provisioner import versions
from provisioner.causes import Cause
from provisioner.context import Context
from provisioner.diagnose import integrity
from provisioner.envs import inventory, leases, record
from provisioner.envs.store import check_location
from provisioner.errors import BadInput, NoStack, ProvisionError
from provisioner.findings import Finding, distinct, info, warning
from provisioner.lock import folder, freshness
from provisioner.lock.model import Lock
from provisioner.project.model import Origin, Project, PythonRequirement
from provisioner.report import Report
from provisioner.request.model import Overrides
from provisioner.stack.plan import Summary
from provisioner.target.machine import Machine, inspect_machine
from provisioner.target.resolve import Target
from provisioner.workflows import choosing
from provisioner.workflows.choosing import Chosen


class Order(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    project: Project | None
    """None only with a `lock`."""
    overrides: Overrides = Overrides()
    target: Target
    lock: Lock | None = None
    verify: bool = True
    require_gpu: bool = False


class Outcome(msgspec.Struct, frozen=True):
    report: Report
    plan: Summary


def create(context: Context, order: Order) -> Outcome:
    store = context.store
    check_location(store.home, "PROVISION_HOME")
    with store.exclusive(order.name, context.step):
        current = store.current(order.name)
        own = _own_lock(current)
        chosen = _choose(context, order, own)
        if order.require_gpu and chosen.stack.entry.plan.accelerator != "cuda":
            raise BadInput(
                "--require-gpu was given, but the plan is for the CPU.",
                "Name a GPU machine.",
                cause=Cause.NO_DRIVER,
                more=chosen.notes,
            )
        if current and own == chosen.lock and (report := _still_good(context, order, chosen, current)):
            return Outcome(report, chosen.stack.entry.plan)
        damaged = bool(current and own == chosen.lock)
        outcome = generate(context, order, chosen, mend=damaged)
        if outcome.report.verdict == "failed" and order.lock is None:
            return _once_more(context, order, chosen, outcome)
        return outcome


def generate(context: Context, order: Order, chosen: Chosen, *, mend: bool = False) -> Outcome:
    """Builds one new generation. The caller holds the name."""
    from provisioner.install import building

    store, stack = context.store, chosen.stack
    building.check_buildable(context, stack)
    _sweep(context, order.name)
    prefix = store.next_prefix(order.name)
    try:
        building.build(context, order.name, prefix, chosen.lock, stack, order.project, mend=mend)
        if mend:
            integrity.accept_as_installed(prefix)
        report, machine = _verified(context, order, chosen, prefix)
    except BaseException:
        with contextlib.suppress(OSError):
            store.delete(prefix)
        raise
    if not mend and any(finding.cause == Cause.FILES_DAMAGED for finding in report.findings):
        # A new build has its damage from the package cache, unless a package's own record is wrong.
        return generate(context, order, chosen, mend=True)
    if report.verdict == "failed":
        kept = store.current(order.name)
        state = f"{order.name} is unchanged." if kept else f"{order.name} was not created."
        note = info(Cause.KEPT, f"{state} The failed build stays in {prefix} until the next one.")
        return Outcome(_with(report, [note]), stack.entry.plan)
    _record(order, chosen, prefix, report, machine)
    store.flip(order.name, prefix)
    return Outcome(report, stack.entry.plan)


def _own_lock(current: Path | None) -> Lock | None:
    try:
        return folder.read_lock(record.lock_folder(current)) if current else None
    except BadInput:
        return None  # Creating it again is the cure.


def _choose(context: Context, order: Order, own: Lock | None) -> Chosen:
    if order.lock:
        chosen = choosing.choose_stack(context, order.lock, order.target)
        stale = [
            note for note in (order.project.notes if order.project else ()) if note.cause == freshness.STALE
        ]
        return msgspec.structs.replace(chosen, notes=(*chosen.notes, *stale))
    assert order.project is not None
    lines = freshness.inputs(order.project, context.catalog)
    if own and not freshness.staleness(own, lines, order.overrides) and _made_for(own, order.target):
        with contextlib.suppress(ProvisionError):
            chosen = choosing.choose_stack(
                context, msgspec.structs.replace(own, overrides=order.overrides), order.target
            )
            if chosen.stack.sources <= set(context.settings.sources.allowed):
                return chosen
    return locked(context, order, own if own and own.overrides.as_of == order.overrides.as_of else None)


def _made_for(lock: Lock, target: Target) -> bool:
    """A GPU environment is never replaced by a CPU one merely because this machine has no GPU."""
    for_gpu = any(host.gpus for stack in lock.stacks for host in stack.entry.plan.hosts)
    return for_gpu == any(host.gpus for host in target.hosts) or (for_gpu and target.detected)


def locked(
    context: Context, order: Order, previous: Lock | None, date: datetime.date | None = None
) -> Chosen:
    from provisioner.resolve import locking, planning

    assert order.project is not None
    target = order.target
    if previous and target.detected and not target.hosts[0].gpus and _made_for(previous, target):
        target = (
            Target(previous.stacks[0].entry.plan.hosts)
            if previous.stacks[0].entry.plan.hosts[0].gpus
            else target
        )
    groups = planning.host_groups(context, order.project, order.overrides, target.hosts)
    if len(groups) > 1:
        kinds = " | ".join("; ".join(host.describe() for host in group) for group in groups)
        raise NoStack(
            f"No one stack serves all these machines: {kinds}.", "Create one environment for each group."
        )
    lock = locking.make_lock(
        context, order.project, order.overrides, target.hosts, previous=previous, date=date
    )
    request = planning.request_for(context, order.project, order.overrides, target.hosts)
    return Chosen(lock, lock.stacks[0], target.hosts, (*target.notes, *request.notes))


def _still_good(context: Context, order: Order, chosen: Chosen, prefix: Path) -> Report | None:
    """The report of the current generation if it is this very lock and still works, else None."""
    try:
        earlier = record.read_record(prefix)
    except BadInput:
        return None
    root = str(order.project.root) if order.project else None
    if earlier.stack != chosen.stack.entry.folder or (chosen.stack.entry.local and earlier.project != root):
        return None
    if integrity.damaged(prefix, deep=False)[0]:
        return None
    machine = _machine(chosen)
    same = (earlier.hosts, earlier.verified_on, earlier.installed) == (
        chosen.hosts,
        machine and machine.host,
        _installed(prefix),
    )
    # With a GPU here, an earlier run that could not use it settles nothing.
    settled = (
        ("cpu-verified", "gpu-verified") if machine and machine.devices else ("cpu-verified", "gpu-untested")
    )
    note = info(Cause.UNCHANGED, f"Nothing has changed, so {order.name} was not built again.")
    if same and earlier.report.verdict in settled and not order.require_gpu:
        return _with(earlier.report, [note])
    report, machine = _verified(context, order, chosen, prefix)
    if report.verdict == "failed" and any(
        check.status == "fail" and check.name != "require-gpu" for check in report.checks
    ):
        return None
    if order.verify and report.verdict != "failed":
        _record(order, chosen, prefix, report, machine)
    return _with(report, [note])


def _verified(context: Context, order: Order, chosen: Chosen, prefix: Path) -> tuple[Report, Machine | None]:
    notes = [*chosen.notes, *chosen.stack.entry.notes]
    if chosen.stack.entry.local and not order.project:
        names = ", ".join(package.name or package.path for package in chosen.stack.entry.local)
        notes.append(
            warning(
                Cause.CHANGED,
                f"The project itself ({names}) is not installed.",
                "Give its folder with --project.",
            )
        )
    if not order.verify:
        return _with(Report("unverified", str(prefix)), notes), None
    from provisioner.diagnose import verification

    machine = _machine(chosen)
    job = verification.Verifiable(
        name=order.name,
        prefix=prefix,
        stack=chosen.stack,
        hosts=chosen.hosts,
        machine=machine,
        project=order.project.root if order.project else None,
        check=chosen.lock.overrides.check,
        require_gpu=order.require_gpu,
    )
    return _with(verification.verify(context, job), notes), machine


def _once_more(context: Context, order: Order, chosen: Chosen, failed: Outcome) -> Outcome:
    """A package often fails to import because its Python is too new for it, or it for its framework."""
    from provisioner.diagnose.verification import framework_date

    assert order.project is not None
    drift = next((f for f in failed.report.findings if f.severity == "error"), None)
    if not drift or drift.cause != Cause.PYTHON_PACKAGE_DRIFT:
        return failed
    plan = chosen.stack.entry.plan
    stated = order.overrides.python or any(preference.is_exact for preference in order.project.pythons)
    last = None if stated else context.catalog.packages.last_python(drift.message)
    if last and versions.older(last, plan.python):
        preference = PythonRequirement(f"<={last}.99", True, Origin("an import that failed on a later one"))
        change = f"On Python {plan.python}, {drift.message} So an older Python was taken."
        project, date = (
            msgspec.structs.replace(order.project, pythons=(preference, *order.project.pythons)),
            None,
        )
    elif not order.overrides.as_of and (date := framework_date(context, chosen.stack)):
        project, change = order.project, f"As of {plan.as_of}, {drift.message} So the date moved to {date}."
    else:
        return failed
    try:
        earlier = locked(context, msgspec.structs.replace(order, project=project), None, date)
    except ProvisionError:
        return failed
    # The lock answers the project as it stands, or the next `create` would find it stale.
    lock = msgspec.structs.replace(earlier.lock, digest=chosen.lock.digest, inputs=chosen.lock.inputs)
    notes = (*earlier.notes, warning(Cause.CHANGED, change))
    return generate(context, order, msgspec.structs.replace(earlier, lock=lock, notes=notes))


def _machine(chosen: Chosen) -> Machine | None:
    return inspect_machine() if chosen.stack.entry.plan.accelerator == "cuda" else None


def _installed(prefix: Path) -> tuple[str, ...]:
    found = (
        *inventory.conda_packages(prefix).values(),
        *inventory.distributions(inventory.site_packages(prefix)).values(),
    )
    return tuple(package.record.name for package in found)


def _record(order: Order, chosen: Chosen, prefix: Path, report: Report, machine: Machine | None) -> None:
    entry = record.Record(
        name=order.name,
        stack=chosen.stack.entry.folder,
        project=str(order.project.root) if order.project else None,
        hosts=chosen.hosts,
        verified_on=machine.host if machine else None,
        installed=_installed(prefix),
        report=report,
    )
    record.write_record(prefix, entry)


def _sweep(context: Context, name: str) -> None:
    """A partial or failed generation is never resumed."""
    store = context.store
    for prefix in store.generations(name):
        if (
            not record.is_complete(prefix)
            and prefix != store.current(name)
            and not leases.live_leases(store.leases(prefix))
        ):
            store.delete(prefix)


def _with(report: Report, notes: Sequence[Finding]) -> Report:
    return msgspec.structs.replace(report, findings=distinct((*report.findings, *notes)))
