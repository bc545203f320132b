"""Decides whether the smoke kernels can run on this machine's GPUs."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.probe_table import probe_table
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, info, warning
from provisioner.stack import rules
from provisioner.stack.model import Stack
from provisioner.stack.rules import newer_gpus
from provisioner.target.devices import Device
from provisioner.target.host import Host
from provisioner.target.machine import Machine

_MPS_SERVER = "nvidia-cuda-mps-server"


class GpuUse(Struct, frozen=True, kw_only=True):
    gpus: int = 0
    """How many GPUs the kernels must run on. With 0 they run on the CPU."""
    notes: tuple[Finding, ...] = ()
    capabilities: tuple[str, ...] = ()
    """The compute capabilities of those GPUs."""
    ruled_out: dict[str, str] = {}
    """The libraries that are known not to work here, and why."""
    extra_seconds: int = 0


def gpu_use(machine: Machine, stack: Stack, hosts: Sequence[Host], catalog: Catalog) -> GpuUse:
    def on_cpu(*reasons: Finding) -> GpuUse:
        remedy = "Run `provision verify` on a machine with a free GPU."
        untested = info(Cause.GPU_UNTESTED, "No kernel has run on a GPU; they ran on the CPU.", remedy)
        return GpuUse(notes=(*reasons, untested))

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
    if busy := tuple(filter(None, (_unavailable(device, stack, catalog) for device in visible))):
        return on_cpu(*busy)
    tested = {gpu.compute_capability for gpu in here.gpus}
    others = dict.fromkeys(
        gpu.name for host in hosts for gpu in host.gpus if gpu.compute_capability not in tested
    )
    message = f"The kernels ran on {here.describe()}, not on the target's {', '.join(others)}."
    ruled_out = {name: why.message for name, why in newer_gpus.broken_libraries(stack, here, catalog).items()}
    if any(device.mig for device in visible):
        ruled_out["nccl"] = "NCCL does not support MIG"  # NVIDIA's MIG user guide, under its considerations.
    return GpuUse(
        gpus=len(visible),
        notes=(info(Cause.GPU_UNTESTED, message),) if others else (),
        capabilities=tuple(sorted(tested)),
        ruled_out=ruled_out,
        extra_seconds=newer_gpus.ptx_seconds(stack, here, catalog),
    )


def workers(machine: Machine | None, most: int) -> int:
    """Returns how many probes may run at once.

    It is 1 if a GPU is in exclusive mode, because even an import can occupy it.
    """
    devices = machine.devices if machine else ()
    return 1 if any(device.visible and device.compute_mode == "exclusive" for device in devices) else most


def _unavailable(device: Device, stack: Stack, catalog: Catalog) -> Finding | None:
    named = f"GPU {device.index} ({device.gpu.name})"
    if device.compute_mode == "prohibited":
        message = f"{named} is in the compute mode Prohibited. That is no fault of the environment."
        remedy = "Pick another GPU with CUDA_VISIBLE_DEVICES, or ask an administrator."
        return warning(Cause.DEVICES_HIDDEN, message, remedy)
    # Under MPS, its server holds the GPU for every client.
    shared = any(process.name.endswith(_MPS_SERVER) for process in device.processes)
    if device.compute_mode == "exclusive" and device.processes and not shared:
        return _held(Cause.DEVICES_HIDDEN, f"{named} serves one process at a time", device, "")
    if device.memory_free_mib is not None and device.memory_free_mib < _needed_mib(device, stack):
        advice = " or ".join(catalog.frameworks[each.name].memory_advice for each in stack.gpu_frameworks)
        message = f"{named} has only {device.memory_free_mib} MiB free"
        return _held(Cause.GPU_MEMORY_EXHAUSTED, message, device, advice)
    return None


def _needed_mib(device: Device, stack: Stack) -> int:
    memory = probe_table().memory
    if not any(each.cuda and versions.older(each.cuda, memory.lazy_from) for each in stack.gpu_frameworks):
        return memory.needed_mib
    # On a small GPU, three quarters of its memory is enough to try.
    return min(memory.eager_mib, (device.gpu.memory_mib or 2 * memory.eager_mib) * 3 // 4)


def _held(cause: Cause, message: str, device: Device, advice: str) -> Finding:
    users = ", ".join(
        f"process {process.pid}"
        + (f" ({process.name})" if process.name else "")
        + (f" with {process.memory_mib} MiB" if process.memory_mib else "")
        for process in sorted(device.processes, key=lambda process: -(process.memory_mib or 0))[:3]
    )
    return warning(
        cause,
        message + (f"; it is held by {users}." if users else ".") + " That is no fault of the environment.",
        "Wait, or pick another GPU with CUDA_VISIBLE_DEVICES."
        + (f" To share one, run each job with {advice}." if advice else ""),
    )
