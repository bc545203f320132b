"""The `verify` command."""

import contextlib
from pathlib import Path

from msgspec.structs import replace

from provisioner.commands.common import staleness
from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, warning
from provisioner.core.report import Report, failing, noting, requiring_gpu
from provisioner.envs import by_hand, record
from provisioner.envs.environment import Environment, open_environment
from provisioner.target.host import Host
from provisioner.target.machine import inspect_machine
from provisioner.target.resolve import Target


def verify(
    context: Context,
    name: str,
    target: Target | None,
    *,
    deep: bool,
    require_gpu: bool,
    entries: tuple[str, ...] | None = (),
) -> Report:
    """For `target`; with none, for this machine if it has a GPU, else for what it was built for."""
    from provisioner.verify import verification

    found = open_environment(context.store.existing(name))
    on_gpu = found.stack.entry.plan.accelerator == "cuda"
    machine = inspect_machine()
    here = (machine.host,) if on_gpu and machine.devices and not machine.fault else found.record.hosts
    hosts = target.hosts if target and any(host.gpus for host in target.hosts) else here
    job = verification.VerifyJob(
        name=name,
        prefix=found.prefix,
        stack=found.stack,
        hosts=hosts,
        machine=machine if on_gpu else None,
        project=Path(found.record.project) if found.record.project else None,
        check=found.lock.overrides.check,
        entries=None if entries is None else entries or found.lock.overrides.entries,
        remedy=f"To look for releases that mend it, run: provision rebuild {name} --replan",
        deep=deep,
        stored=found.record,
    )
    report = noting(verification.verify(context, job), by_hand.listed(found))
    if on_gpu and machine.fault and not target:
        report = failing(report, "driver", machine.fault)
    elif not on_gpu and found.stack.entry.plan.frameworks:
        message, remedy = (
            f"{name} is a CPU environment, and cannot use a GPU.",
            f"Run `provision create {name}` for the GPU.",
        )
        if target and any(host.gpus for host in target.hosts):
            report = failing(report, "gpu-build", Finding(Cause.CPU_ONLY_BUILD, "error", message, remedy))
        elif machine.devices:
            report = noting(report, [warning(Cause.CPU_ONLY_BUILD, message, remedy)])
    # Damage is damage for every target, and must not be forgotten.
    if target is None or any(f.cause is Cause.FILES_DAMAGED for f in report.findings):
        _remember(found, report, hosts, machine.host if on_gpu else None)
    report = noting(report, filter(None, [staleness.of(context, found.prefix)]))
    return requiring_gpu(report) if require_gpu else report


def _remember(found: Environment, report: Report, hosts: tuple[Host, ...], here: Host | None) -> None:
    """Keeps the verdict for `list`. Others may use an environment that they cannot write."""
    with contextlib.suppress(OSError):
        kept = found.record.hosts if report.verdict == "failed" else hosts
        record.write_record(found.prefix, replace(found.record, report=report, hosts=kept, verified_on=here))
