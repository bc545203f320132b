"""Asks the NVIDIA driver about itself and its GPUs, through nvidia-ml-py."""

import ctypes
import os
import warnings
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, error
from provisioner.target.devices import ComputeMode, Device, GpuProcess, chosen_uuids, within_mig_limit
from provisioner.target.host import Gpu

_CONTAINER = "In a container, start it with its GPUs (docker --gpus all, apptainer --nv)."


class DriverState(Struct, frozen=True):
    driver: str | None = None
    driver_api: str | None = None
    devices: tuple[Device, ...] = ()
    fault: Finding | None = None
    doubt: Finding | None = None


def read_nvml() -> DriverState | None:
    """What the driver says, or None if its library is not installed."""
    with warnings.catch_warnings():
        # The retired `pynvml` distribution, if installed too, warns on this import.
        warnings.simplefilter("ignore")
        import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as failure:
        missing = failure.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
        return None if missing else DriverState(fault=_Session(pynvml).explain(failure))
    session = _Session(pynvml)
    try:
        return session.read()
    finally:
        session.optional(pynvml.nvmlShutdown)


class _Session:
    def __init__(self, nvml: Any) -> None:
        self.nvml = nvml

    def optional(self, query: Callable[..., Any], *arguments: object) -> Any:
        """Calls an NVML query. Returns None if this driver or GPU does not support it."""
        try:
            return query(*arguments)
        except (self.nvml.NVMLError, UnicodeDecodeError):
            return None

    def read(self) -> DriverState:
        nvml = self.nvml
        level = self.optional(nvml.nvmlSystemGetCudaDriverVersion)
        driver_api = f"{level // 1000}.{level % 1000 // 10}" if level else None
        driver = None
        try:
            driver = nvml.nvmlSystemGetDriverVersion()
            count = nvml.nvmlDeviceGetCount()
        except nvml.NVMLError as failure:
            return DriverState(driver, driver_api, fault=self.explain(failure))
        found, faults = [], []
        for index in range(count):
            try:
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                found.append((index, handle, self.gpu(handle), self.instances(handle)))
                faults.append(self.fabric_fault(handle))
            except nvml.NVMLError as failure:
                # A scheduler denies a job the GPUs of other jobs, and NVML still counts them.
                if failure.value != nvml.NVML_ERROR_NO_PERMISSION:
                    faults.append(self.explain(failure, f"GPU {index}"))
        uuids = [[self.uuid(handle), *(instances or ())] for _, handle, _, instances in found]
        chosen, doubt = chosen_uuids(os.environ, [gpu for _, _, gpu, _ in found], uuids)
        chosen = within_mig_limit(chosen, uuids, driver)
        devices = tuple(self.device(*each, chosen) for each in found)
        if not devices:
            message = f"NVIDIA driver {driver} is loaded but shows no GPU to this process."
            remedy = f"In a batch job, request a GPU (Slurm: --gres=gpu:1). {_CONTAINER}"
            faults.append(error(Cause.DEVICES_HIDDEN, message, remedy))
        return DriverState(driver, driver_api, devices, next(filter(None, faults), None), doubt)

    def uuid(self, handle: object) -> str:
        return self.optional(self.nvml.nvmlDeviceGetUUID, handle) or ""

    def gpu(self, handle: object) -> Gpu:
        major, minor = self.nvml.nvmlDeviceGetCudaComputeCapability(handle)
        name = self.optional(self.nvml.nvmlDeviceGetName, handle) or f"NVIDIA GPU (sm_{major}{minor})"
        memory = self.optional(self.nvml.nvmlDeviceGetMemoryInfo, handle)
        return Gpu(name, f"{major}.{minor}", memory.total >> 20 if memory else None)

    def instances(self, handle: object) -> dict[str, object] | None:
        """The MIG instances by UUID, or None if MIG is off."""
        nvml = self.nvml
        mode = self.optional(nvml.nvmlDeviceGetMigMode, handle)
        if not mode or mode[0] != nvml.NVML_DEVICE_MIG_ENABLE:
            return None
        slots = range(self.optional(nvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
        handles = (self.optional(nvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot) for slot in slots)
        return {self.uuid(instance): instance for instance in handles if instance is not None}

    def device(
        self, index: int, handle: object, gpu: Gpu, instances: dict[str, object] | None, chosen: list[str]
    ) -> Device:
        uuid, mode = self.uuid(handle), self.compute_mode(handle)
        visible = uuid in chosen
        if instances is not None:
            named = [instances[each] for each in chosen if each in instances]
            visible = bool(named or (visible and instances))
            handle = next(iter(named or instances.values()), handle)
        memory = self.optional(self.nvml.nvmlDeviceGetMemoryInfo, handle)
        return Device(
            index=index,
            uuid=uuid,
            gpu=gpu,
            memory_free_mib=memory.free >> 20 if memory else None,
            processes=self.processes(handle),
            visible=visible,
            compute_mode=mode,
            mig=instances is not None,
        )

    def compute_mode(self, handle: object) -> ComputeMode:
        mode = self.optional(self.nvml.nvmlDeviceGetComputeMode, handle)
        if mode in (None, self.nvml.NVML_COMPUTEMODE_DEFAULT):
            return "default"
        return "prohibited" if mode == self.nvml.NVML_COMPUTEMODE_PROHIBITED else "exclusive"

    def processes(self, handle: object) -> tuple[GpuProcess, ...]:
        nvml = self.nvml
        running = self.optional(nvml.nvmlDeviceGetComputeRunningProcesses, handle)
        if running is None and hasattr(nvml, "nvmlDeviceGetComputeRunningProcesses_v2"):
            running = self.optional(nvml.nvmlDeviceGetComputeRunningProcesses_v2, handle)
        return tuple(
            GpuProcess(
                process.pid,
                self.optional(nvml.nvmlSystemGetProcessName, process.pid) or "",
                None if process.usedGpuMemory is None else process.usedGpuMemory >> 20,
            )
            for process in running or ()
        )

    def fabric_fault(self, handle: object) -> Finding | None:
        nvml = self.nvml
        fabric = nvml.c_nvmlGpuFabricInfo_t()
        self.optional(nvml.nvmlDeviceGetGpuFabricInfo, handle, ctypes.byref(fabric))
        # CUDA waits only until the attempt has ended. If it failed, CUDA still runs, without NVLink.
        # Sources: meta-pytorch/torchcomms#936 and Dstack-TEE/dstack#1167.
        if fabric.state in (nvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED, nvml.NVML_GPU_FABRIC_STATE_COMPLETED):
            return None
        return error(
            Cause.FABRIC_MANAGER_DOWN,
            "The GPUs have not joined their NVSwitch fabric, so CUDA cannot start.",
            "Ask an administrator to start nvidia-fabricmanager, at the same version as the driver.",
        )

    def explain(self, failure: Any, subject: str = "The NVIDIA driver") -> Finding:
        nvml = self.nvml
        match failure.value:
            case nvml.NVML_ERROR_DRIVER_NOT_LOADED:
                return error(
                    Cause.NO_DRIVER,
                    "The NVIDIA driver's library is installed, but its kernel module is not loaded.",
                    "If this machine has a GPU, reboot or reinstall the driver until nvidia-smi works.",
                )
            case nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
                return error(
                    Cause.DRIVER_LIBRARY_MISMATCH,
                    "The NVIDIA driver's library and its loaded kernel module have different versions.",
                    "Reboot, or ask an administrator to: the driver was probably upgraded while in use.",
                )
            case nvml.NVML_ERROR_NO_PERMISSION | nvml.NVML_ERROR_OPERATING_SYSTEM:
                return error(
                    Cause.DEVICES_HIDDEN,
                    "This user has no permission to use the NVIDIA driver.",
                    f"Check the owner and mode of /dev/nvidia*. {_CONTAINER}",
                )
            case nvml.NVML_ERROR_GPU_IS_LOST | nvml.NVML_ERROR_RESET_REQUIRED:
                return error(
                    Cause.DEVICES_HIDDEN,
                    f"{subject} does not answer: a GPU is lost or needs a reset.",
                    "Ask an administrator to reboot the machine and look for Xid errors in dmesg.",
                )
        return error(
            Cause.DEVICES_HIDDEN,
            f"{subject} failed with NVML error {failure.value} ({failure}).",
            "Run nvidia-smi to see the fault. A container that has lost its GPUs needs a restart.",
        )
