"""The GPUs of this machine as they are now, and which of them CUDA lets a process see."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, warning
from provisioner.target.host import Gpu

ComputeMode = Literal["default", "exclusive", "prohibited"]
"""Who may make a CUDA context on a GPU: every process, one at a time, or none."""


class GpuProcess(Struct, frozen=True):
    pid: int
    name: str
    """Empty if the driver does not tell, as for a process in another container."""
    memory_mib: int | None


class Device(Struct, frozen=True, kw_only=True):
    """One physical GPU. Under MIG, the free memory is that of the instance that CUDA would use."""

    index: int
    uuid: str
    gpu: Gpu
    memory_free_mib: int | None = None
    processes: tuple[GpuProcess, ...] = ()
    visible: bool = True
    """Whether a CUDA process started from here sees it. Under MIG, that is at least one instance."""
    compute_mode: ComputeMode = "default"
    mig: bool = False


def visible_uuids(setting: str | None, gpus: Sequence[Sequence[str]]) -> list[str]:
    """Reads CUDA_VISIBLE_DEVICES as CUDA does: up to the first entry that names no single device.

    Each of `gpus` is the UUID of a GPU, followed by those of its MIG instances.
    """
    if setting is None:
        return [uuids[0] for uuids in gpus]
    chosen = []
    for entry in map(str.strip, setting.split(",")):
        if entry.isdecimal():
            named = [uuids[0] for index, uuids in enumerate(gpus) if str(index) == (entry.lstrip("0") or "0")]
        elif entry.startswith(("GPU-", "MIG-")):
            named = [uuid for uuids in gpus for uuid in uuids if uuid.startswith(entry)]
            if not named and entry.startswith("MIG-GPU-"):  # MIG-<the GPU's UUID>/<instance>/<slice>
                named = [uuids[0] for uuids in gpus if uuids[0] == entry[4:].partition("/")[0]]
        else:
            named = []
        if len(named) != 1:
            break
        chosen += named
    return chosen


def chosen_uuids(
    environ: Mapping[str, str], gpus: Sequence[Gpu], uuids: Sequence[Sequence[str]]
) -> tuple[list[str], Finding | None]:
    """The GPUs that CUDA_VISIBLE_DEVICES names, and a warning if its numbers are ambiguous.

    nvidia-smi numbers GPUs by their bus. By default CUDA puts the fastest first, by a rule that is not
    published, so this sorts by compute capability instead. If the two orders disagree, the one that selects
    the newer GPUs is used.
    """
    setting = environ.get("CUDA_VISIBLE_DEVICES")
    by_bus = visible_uuids(setting, uuids)
    if environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return by_bus, None
    capability = {
        uuid: versions.numbers(gpu.compute_capability)
        for gpu, own in zip(gpus, uuids, strict=True)
        for uuid in own
    }

    def capabilities(chosen: list[str]) -> list[tuple[int, ...]]:
        return sorted(capability[uuid] for uuid in chosen)

    by_speed = visible_uuids(setting, sorted(uuids, key=lambda own: capability[own[0]], reverse=True))
    if capabilities(by_bus) == capabilities(by_speed):
        return by_bus, None
    chosen = max(by_bus, by_speed, key=capabilities)
    return chosen, warning(
        Cause.DEVICES_HIDDEN,
        f"CUDA_VISIBLE_DEVICES={setting} may not mean the GPUs that nvidia-smi numbers so, "
        "because CUDA counts the fastest first.",
        f"To be sure, run: export CUDA_VISIBLE_DEVICES={','.join(chosen)}",
    )


def within_mig_limit(chosen: list[str], uuids: Sequence[Sequence[str]], driver: str) -> list[str]:
    """With an older driver, a process that can see MIG instances sees only the first, and no other GPU."""
    divided = {uuid for own in uuids if own[1:] for uuid in own}
    instances = [uuid for uuid in chosen if uuid in divided]
    if instances and versions.older(driver, Catalog().hardware.drivers.several_mig_from):
        return instances[:1]
    return chosen
