"""The `create` command: decides what to build, and whether the current generation already is that."""

import contextlib
from pathlib import Path

from msgspec.structs import replace

from provisioner.causes import Cause
from provisioner.context import Context
from provisioner.diagnose import integrity
from provisioner.diagnose.verification import Proof
from provisioner.envs import activation, record
from provisioner.envs.store import check_location
from provisioner.errors import BadInput, ProvisionError
from provisioner.findings import info, warning
from provisioner.lock import folder, freshness
from provisioner.lock.model import Lock
from provisioner.lock.selection import Chosen, choose_stack
from provisioner.report import Report, noting
from provisioner.target.resolve import Target
from provisioner.workflows import choosing, generating
from provisioner.workflows.generating import Order, Outcome


def create(context: Context, order: Order, path: Path, lock_folder: Path | None, *, named: bool) -> Outcome:
    """`order` holds the options as given. `named` is whether --project was one of them."""
    inputs = choosing.inputs_of(context, order.name, path, lock_folder, order.overrides, named=named)
    return from_inputs(context, order, inputs)


def from_inputs(context: Context, order: Order, inputs: choosing.Inputs, *, deep: bool = False) -> Outcome:
    """`deep` hashes the current generation's files before it is kept."""
    order = replace(order, project=inputs.project, notes=inputs.notes, remedy=inputs.remedy)
    check_location(context.store.home, "PROVISION_HOME")
    with context.store.exclusive(order.name, context.step):
        prefix, stored, own = context.store.current(order.name), None, None
        with contextlib.suppress(BadInput):  # Creating it again is the cure.
            stored = record.read_record(prefix) if prefix else None
            own = folder.read_lock(record.lock_folder(prefix)) if prefix else None
        if stored and _is_another_projects(context, stored, order, own):
            return _replacing(context, order, inputs.lock, stored)
        order = _keeping_gpus(order, stored)
        chosen = (
            choose_stack(context.catalog, inputs.lock, order.target)
            if inputs.lock
            else _own_choice(context, order, own)
        )
        refetch, probed = False, None
        if chosen and prefix and own == chosen.lock:
            known = bool(stored and stored.found(Cause.FILES_DAMAGED))
            refetch = integrity.has_damaged_packages(prefix, deep=deep or known)
            if stored and not refetch and not activation.faults(prefix):
                if (
                    not order.verify
                    and stored.report.verdict != "failed"
                    and _is_built_for(order, chosen, stored)
                ):
                    note = info(
                        Cause.UNCHANGED, f"Its lock is the same, so {order.name} was not built again."
                    )
                    return generating.concluded(order, chosen, Report("unverified", str(prefix)), note)
                probed = _probed(context, order, chosen, prefix, stored)
        previous = own if own and not inputs.lock and own.overrides.as_of == order.overrides.as_of else None
        return generating.generate(
            context,
            order,
            chosen,
            previous=previous,
            refetch=refetch,
            probed=probed,
            tried=stored.unmended if stored and probed else None,
        )


def _is_another_projects(context: Context, stored: record.Record, order: Order, own: Lock | None) -> bool:
    if not stored.project or not order.project or (theirs := Path(stored.project)) == order.project.root:
        return False
    ours, clones = order.project.root, context.settings.home / "projects"
    if theirs.parent == ours.parent == clones:  # A git URL has a folder for each commit.
        return theirs.name.rpartition("-")[0] != ours.name.rpartition("-")[0]
    moved = not theirs.exists() and own and freshness.has_inputs_of(own, order.project, context.catalog)
    return not moved


def _replacing(context: Context, order: Order, lock: Lock | None, stored: record.Record) -> Outcome:
    """Inherits nothing."""
    outcome = generating.generate(
        context, order, choose_stack(context.catalog, lock, order.target) if lock else None
    )
    note = warning(
        Cause.CHANGED,
        f"{order.name} was the environment of {stored.project}, and is now this project's.",
        f"To get the other back, run: provision rollback {order.name}",
    )
    moved = str(context.store.current(order.name)) == outcome.report.prefix
    return replace(outcome, report=noting(outcome.report, [note] if moved else []))


def _keeping_gpus(order: Order, stored: record.Record | None) -> Order:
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


def _own_choice(context: Context, order: Order, own: Lock | None) -> Chosen | None:
    """From the environment's own lock, if the project and the options have not changed."""
    if not own or freshness.staleness(own, order.project, order.overrides, context.catalog):
        return None
    with contextlib.suppress(ProvisionError):
        chosen = choose_stack(context.catalog, replace(own, overrides=order.overrides), order.target)
        same_purpose = chosen.stack.is_for_gpu == any(host.gpus for host in chosen.hosts)
        if same_purpose and chosen.stack.sources <= set(context.settings.sources.allowed):
            return chosen
    return None


def _probed(
    context: Context, order: Order, chosen: Chosen, prefix: Path, stored: record.Record
) -> Proof | None:
    """What the current generation, which has this very lock, shows. None if building it again could help."""
    if not order.verify or not _is_built_for(order, chosen, stored):
        return None
    machine = generating.machine_for(chosen.stack)
    as_built = stored.installed == generating.installed(prefix)
    # With a GPU here, an earlier run that could not use it settles nothing.
    settled = ("cpu-verified", "gpu-verified" if machine and machine.devices else "gpu-untested")
    same = as_built and (stored.hosts, stored.verified_on) == (chosen.hosts, machine and machine.host)
    unchanged = same and stored.report.verdict in settled and not order.require_gpu
    proof = generating.proof_of(
        context, order, chosen.hosts, prefix, chosen.lock, chosen.stack, stored=stored, unchanged=unchanged
    )
    report = proof.report
    if not unchanged or report.verdict == "failed":
        generating.remember(order, chosen, report, stored.unmended)
    # The same packages would fail the project's check, or a GPU's kernels, in the same way.
    failed = {check.name for check in report.checks if check.status == "fail"} - {"earlier"}
    return None if failed - ({"check"} if as_built else set()) else proof


def _is_built_for(order: Order, chosen: Chosen, stored: record.Record) -> bool:
    root = str(order.project.root) if order.project else None
    return stored.stack == chosen.stack.entry.folder and (
        stored.project == root or not chosen.stack.entry.local
    )
