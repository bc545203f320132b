"""Turns pasted nvidia-smi output into hosts."""

from collections.abc import Sequence

from msgspec.structs import replace

from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.target.fragments import Fragment, SeenGpu
from provisioner.target.gpus import find_gpu, is_truncated, matching_gpus
from provisioner.target.host import Gpu, Host
from provisioner.target.smi_scan import scan_smi

__all__ = ["Fragment", "SeenGpu", "identify", "scan_smi", "smi_hosts"]

_QUERY = "`nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv`"
_FAILURES = {
    "driver/library version mismatch": Cause.DRIVER_LIBRARY_MISMATCH,
    "couldn't communicate with the nvidia driver": Cause.NO_DRIVER,
    "no devices were found": Cause.DEVICES_HIDDEN,
    "unable to determine the device handle": Cause.DEVICES_HIDDEN,
    "failed to initialize nvml": Cause.DEVICES_HIDDEN,
}


def smi_hosts(
    text: str, base: Host, *, driver: str | None = None, gpus: Sequence[Gpu] = ()
) -> tuple[Host, ...]:
    """The machines in `text`. `base` gives their name, glibc and processor, which nvidia-smi does not print.

    `driver` and `gpus` stand in for what the text leaves out or cuts short.
    """
    seen = scan_smi(text)
    if not any(machine.gpus for machine in seen):
        _refuse_failure(text, base.name)
    if not seen:
        raise BadInput(
            f"{base.name} is not a profile, and names no driver or GPU as nvidia-smi does.",
            f"Save the output of `nvidia-smi` or {_QUERY} to the file.",
        )
    hosts = []
    for number, machine in enumerate(seen, 1):
        name = machine.label or (f"{base.name}#{number}" if len(seen) > 1 else base.name)
        if not (machine.driver or driver):
            raise BadInput(f"{name} does not give the driver's version.", f"Add --driver, or paste {_QUERY}.")
        found = tuple(gpu for each in machine.gpus for gpu in _gpus(each, gpus, name)) or tuple(gpus)
        if not found:
            raise BadInput(f"{name} names no GPU.", f"Add --gpu, or paste {_QUERY}.")
        host = replace(base, name=name, driver=machine.driver or driver, driver_api=machine.driver_api)
        hosts.append(replace(host, gpus=found))
    return tuple(hosts)


def identify(seen: SeenGpu) -> Gpu | None:
    """Returns the GPU, or None if the printed text does not determine its compute capability."""
    if seen.compute_capability:
        name = seen.name or f"NVIDIA GPU (sm_{seen.compute_capability.replace('.', '')})"
        return Gpu(name, seen.compute_capability, seen.memory_total_mib)
    matches = matching_gpus(seen.name)
    if len({match.compute_capability for match in matches}) != 1:
        return None
    name = matches[0].name if is_truncated(seen.name) else seen.name
    return Gpu(name, matches[0].compute_capability, seen.memory_total_mib)


def _gpus(seen: SeenGpu, given: Sequence[Gpu], host: str) -> list[Gpu]:
    if gpu := identify(seen):
        return [gpu]
    possible = {match.compute_capability for match in matching_gpus(seen.name)}
    fitting = [gpu for gpu in given if not possible or gpu.compute_capability in possible]
    if fitting:
        memory = seen.memory_total_mib if len(fitting) == 1 else None
        return [replace(gpu, memory_mib=memory) for gpu in fitting]
    if is_truncated(seen.name):
        raise BadInput(
            f"{host}: nvidia-smi cut the GPU's name short ({seen.name!r})"
            f"{', and no --gpu fits it' if given else ''}.",
            "Add --gpu with its name, or add the output of `nvidia-smi -L` to the file.",
        )
    try:
        return [find_gpu(seen.name)]
    except BadInput as failure:
        raise BadInput(f"{host}: {failure}", failure.findings[0].remedy) from failure


def _refuse_failure(text: str, source: str) -> None:
    said = text.lower()
    for message, cause in _FAILURES.items():
        if message in said:
            raise BadInput(
                f"{source} shows that nvidia-smi failed on that machine ({message}).",
                "Mend the driver and paste again, or name the machine with --driver and --gpu.",
                cause=cause,
            )
