"""Describes the machine that provision runs on."""

import os
import platform
import re
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, error, info
from provisioner.target.devices import Device
from provisioner.target.host import Host
from provisioner.target.nvml import DriverState, read_nvml
from provisioner.target.values import ARCHES

_KERNEL_VERSION = "proc/driver/nvidia/version"


class Machine(Struct, frozen=True):
    host: Host
    """Lists the GPUs that CUDA_VISIBLE_DEVICES leaves visible, or all of them if it hides every one."""
    fault: Finding | None = None
    """Why the driver cannot be used. With a fault, `host` may lack GPUs that the machine has."""
    devices: tuple[Device, ...] = ()
    notes: tuple[Finding, ...] = ()


def inspect_machine(root: Path = Path("/")) -> Machine:
    """Describes this machine, and never raises. /proc and /dev are looked up under `root`."""
    state = read_nvml() or _without_library(root)
    hides = "CUDA_VISIBLE_DEVICES" in os.environ
    gpus = tuple(device.gpu for device in state.devices if device.visible or not hides)
    host = replace(
        bare_host(),
        driver=state.driver or _kernel_driver(root),
        driver_api=state.driver_api,
        gpus=gpus or tuple(device.gpu for device in state.devices),
    )
    notes = (state.doubt, _left_out(host, state.devices))
    return Machine(host, state.fault, state.devices, tuple(filter(None, notes)))


def _left_out(host: Host, devices: tuple[Device, ...]) -> Finding | None:
    served = {gpu.compute_capability for gpu in host.gpus}
    hidden = dict.fromkeys(each.gpu.name for each in devices if each.gpu.compute_capability not in served)
    if not hidden:
        return None
    return info(
        Cause.DEVICES_HIDDEN,
        f"CUDA_VISIBLE_DEVICES hides the {' and the '.join(hidden)}, so the target is {host.describe()}.",
        "Keep it set where you use the environment, or unset it to plan for every GPU.",
    )


def bare_host() -> Host:
    """This machine without its driver and GPUs. A system without glibc has glibc "0"."""
    arch = platform.machine().lower()
    return Host(name=platform.node() or "localhost", glibc=_glibc(), arch=ARCHES.get(arch, arch))


def _glibc() -> str:
    try:
        found = re.search(r"\d+\.\d+", os.confstr("CS_GNU_LIBC_VERSION") or "")
    except (OSError, ValueError):
        return "0"
    return found[0] if found else "0"


def _without_library(root: Path) -> DriverState:
    signs = [root / path for path in (_KERNEL_VERSION, "dev/nvidiactl", "dev/nvidia0")]
    sign = next(filter(os.path.exists, signs), None)
    if sign is None:
        return DriverState()
    return DriverState(
        fault=error(
            Cause.LIBRARY_MISSING,
            f"This machine has an NVIDIA kernel driver ({sign}), but libnvidia-ml.so.1 cannot be loaded.",
            "Install the driver's user-space libraries. In a container, start it with its GPUs "
            "(docker --gpus all, apptainer --nv) and NVIDIA_DRIVER_CAPABILITIES=compute,utility.",
        )
    )


def _kernel_driver(root: Path) -> str | None:
    try:
        text = (root / _KERNEL_VERSION).read_text(errors="replace")
    except OSError:
        return None
    found = re.search(r"\b\d{3}(\.\d+){1,2}\b", text)
    return found[0] if found else None
