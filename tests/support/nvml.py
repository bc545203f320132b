"""A stand-in for the NVIDIA driver's NVML library, for child processes. It holds no libcuda."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from provisioner.target.gpus import find_gpu

NO_PERMISSION = 4
DRIVER_NOT_LOADED = 9
GPU_IS_LOST = 15
LIBRARY_MISMATCH = 18
UNKNOWN = 999
FABRIC_IN_PROGRESS = 2
FABRIC_COMPLETED = 3


@dataclass(frozen=True)
class FakeGpu:
    name: str = "NVIDIA A100-SXM4-80GB"
    capability: str | None = None
    """By default, the catalog's for `name`."""
    memory_mib: int | None = 81920
    """None makes the query unsupported."""
    processes: tuple[tuple[int, str, int], ...] = ()
    """Each is a pid, a name and MiB."""
    mig_instances: int | None = None
    """None leaves MIG off."""
    error: int = 0
    """The answer to a request for the GPU's handle."""
    compute_mode: str | None = "default"
    """Or "exclusive" or "prohibited". None makes the query unsupported."""


def gpu_uuid(index, instance=None):
    kind, number = ("GPU", 0) if instance is None else ("MIG", instance + 1)
    return f"{kind}-{index:04x}{number:04x}-0000-0000-0000-000000000000"


def stand_in(
    folder,
    driver="535.104.05",
    gpus=(FakeGpu.name,),
    *,
    driver_api=None,
    init_error=0,
    fabric=None,
    fabric_status=None,
):
    """Builds the library in `folder`, once, and returns the variables that make a child process use it.

    Each of `gpus` is a FakeGpu or a name. `driver_api`, such as "12.2", is not told unless given.
    """
    gpus = [FakeGpu(gpu) if isinstance(gpu, str) else gpu for gpu in gpus]
    values = {"DRIVER_0": driver, "INIT_ERROR_0": init_error, "COUNT_0": len(gpus), "FABRIC_0": fabric}
    values["FABRIC_STATUS_0"] = fabric_status
    if driver_api:
        major, minor = map(int, driver_api.split("."))
        values["API_0"] = 1000 * major + 10 * minor
    for index, gpu in enumerate(gpus):
        values |= {
            f"NAME_{index}": gpu.name,
            f"CAPABILITY_{index}": gpu.capability or find_gpu(gpu.name).compute_capability,
            f"TOTAL_{index}": gpu.memory_mib,
            f"USED_{index}": sum(mib for _, _, mib in gpu.processes),
            f"PROCESSES_{index}": " ".join(f"{pid}:{mib}" for pid, _, mib in gpu.processes),
            f"MIG_{index}": gpu.mig_instances,
            f"ERROR_{index}": gpu.error,
            f"MODE_{index}": {"default": 0, "prohibited": 2, "exclusive": 3}.get(gpu.compute_mode),
        }
        values |= {f"PROCESS_{pid}": name for pid, name, _ in gpu.processes}
    _build(Path(folder))
    search = ":".join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    told = {f"STAND_IN_{name}": str(value) for name, value in values.items() if value is not None}
    return {"LD_LIBRARY_PATH": search, **told}


def _build(folder):
    library = folder / "libnvidia-ml.so.1"
    if library.exists():
        return
    if shutil.which("cc") is None and not os.environ.get("CI"):
        pytest.skip("no C compiler to build the NVML stand-in")
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c")], check=True)
