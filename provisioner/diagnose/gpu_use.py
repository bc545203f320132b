"""Decides whether the smoke kernels can run on this machine's GPUs."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.causes import Cause
from provisioner.findings import Finding, info, warning
from provisioner.stack import rules
from provisioner.stack.model import Stack
from provisioner.target.devices import Device
from provisioner.target.host import Host
from provisioner.target.machine import Machine

NEEDED_MIB = 1024
"""A CUDA context, the libraries' kernels and a cuDNN workspace fit in this with room to spare."""


class GpuUse(Struct, frozen=True):
    gpus: int = 0
    """How many the kernels must run on. With 0 they run on the CPU."""
    notes: tuple[Finding, ...] = ()


def gpu_use(machine: Machine, stack: Stack, hosts: Sequence[Host], catalog: Catalog) -> GpuUse:
    def on_cpu(*reasons: Finding) -> GpuUse:
        remedy = "Run `provision verify` on a machine with a free GPU."
        untested = info(Cause.GPU_UNTESTED, "No kernel has run on a GPU; they ran on the CPU.", remedy)
        return GpuUse(0, (*reasons, untested))

    visible = [device for device in machine.devices if device.visible]
    if machine.fault:
        return on_cpu(replace(machine.fault, severity="warning"))
    if not machine.devices:
        return on_cpu()
    if not visible:
        message = "CUDA_VISIBLE_DEVICES hides every GPU."
        return on_cpu(warning(Cause.DEVICES_HIDDEN, message, "Unset it, or name a GPU."))
    here = replace(machine.host, gpus=tuple(device.gpu for device in visible))
    is_target = any(host.kind == machine.host.kind for host in hosts)
    if not is_target and (faults := rules.violations(stack, [here], catalog)):
        message = f"This machine is not the target, and cannot run it. {faults[0].message}"
        return on_cpu(info(faults[0].cause, message))
    if busy := [exhausted(device, stack, catalog) for device in visible if is_busy(device)]:
        return on_cpu(*busy)
    tested = {gpu.compute_capability for gpu in here.gpus}
    others = dict.fromkeys(
        gpu.name for host in hosts for gpu in host.gpus if gpu.compute_capability not in tested
    )
    message = f"The kernels ran on {here.describe()}, not on the target's {', '.join(others)}."
    return GpuUse(len(visible), (info(Cause.GPU_UNTESTED, message),) if others else ())


def is_busy(device: Device) -> bool:
    return device.memory_free_mib is not None and device.memory_free_mib < NEEDED_MIB


def exhausted(device: Device, stack: Stack, catalog: Catalog) -> Finding:
    users = ", ".join(
        f"process {process.pid}"
        + (f" ({process.name})" if process.name else "")
        + (f" with {process.memory_mib} MiB" if process.memory_mib else "")
        for process in sorted(device.processes, key=lambda process: -(process.memory_mib or 0))[:3]
    )
    advice = " or ".join(catalog.frameworks[each.name].memory_advice for each in stack.gpu_frameworks)
    return warning(
        Cause.GPU_MEMORY_EXHAUSTED,
        f"GPU {device.index} ({device.gpu.name}) has only {device.memory_free_mib} MiB free"
        + (f"; it is held by {users}." if users else ".")
        + " That is no fault of the environment.",
        "Wait, or pick another GPU with CUDA_VISIBLE_DEVICES."
        + (f" To share one, run each job with {advice}." if advice else ""),
    )
