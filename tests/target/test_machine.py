"""Detection through the real nvidia-ml-py, in a child process that loads the stand-in library."""

import os
import subprocess
import sys

import msgspec
import pytest

from provisioner.core.findings import Finding
from provisioner.target import machine
from provisioner.target.devices import GpuProcess, visible_uuids
from provisioner.target.host import Gpu
from provisioner.target.machine import Machine
from provisioner.target.resolve import Target
from tests.support import nvml
from tests.support.nvml import FakeGpu, gpu_uuid, stand_in

CHILD = """
import pathlib, sys, msgspec
from provisioner.core.errors import BadInput
from provisioner.target.machine import inspect_machine
from provisioner.target.resolve import TargetOptions, resolve_target
try:
    target, refusal = resolve_target(TargetOptions(), pathlib.Path("absent")), None
except BadInput as failure:
    target, refusal = None, failure.findings[0]
sys.stdout.buffer.write(msgspec.json.encode([inspect_machine(), target, refusal]))
"""


@pytest.fixture(scope="module")
def detect(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")

    def detect(visible=None, order=None, **machine):
        env = {**os.environ, **stand_in(folder, **machine), "CUDA_VISIBLE_DEVICES": visible}
        env["CUDA_DEVICE_ORDER"] = order
        env = {name: value for name, value in env.items() if value is not None}
        done = subprocess.run([sys.executable, "-c", CHILD], env=env, capture_output=True)
        assert done.stderr == b""
        return msgspec.json.decode(done.stdout, type=tuple[Machine, Target | None, Finding | None])

    return detect


def test_a_mixed_machine(detect):
    busy = FakeGpu("Tesla T4", memory_mib=15360, processes=((7, "python", 15000), (8, "ollama", 100)))
    unheard_of = FakeGpu("NVIDIA Z1", "13.0", memory_mib=None)
    found, target, _ = detect(driver="535.104.05", driver_api="12.2", gpus=[busy, unheard_of])
    assert (found.fault, found.host.driver, found.host.driver_api) == (None, "535.104.05", "12.2")
    assert found.host.gpus == (Gpu("Tesla T4", "7.5", 15360), Gpu("NVIDIA Z1", "13.0", None))
    assert [(each.uuid, each.memory_free_mib, each.visible) for each in found.devices] == [
        (gpu_uuid(0), 260, True),
        (gpu_uuid(1), None, True),
    ]
    assert found.devices[0].processes == (GpuProcess(7, "python", 15000), GpuProcess(8, "ollama", 100))
    assert target == Target((found.host,), detected=True)


@pytest.mark.parametrize(
    ("broken", "cause", "said"),
    [
        ({"init_error": nvml.DRIVER_NOT_LOADED}, "no-driver", "not loaded"),
        ({"init_error": nvml.LIBRARY_MISMATCH}, "driver-library-mismatch", "different versions"),
        ({"init_error": nvml.NO_PERMISSION}, "devices-hidden", "permission"),
        ({"init_error": nvml.UNKNOWN}, "devices-hidden", "999"),
        ({"gpus": []}, "devices-hidden", "no GPU"),
        ({"gpus": [FakeGpu(error=nvml.NO_PERMISSION)]}, "devices-hidden", "no GPU"),
        ({"gpus": [FakeGpu(), FakeGpu(error=nvml.GPU_IS_LOST)]}, "devices-hidden", "GPU 1"),
        ({"fabric": nvml.FABRIC_IN_PROGRESS}, "fabric-manager-down", "fabric"),
    ],
)
def test_a_failing_driver_is_not_a_machine_without_gpus(detect, broken, cause, said):
    found, _, refusal = detect(**broken)
    assert found.fault.cause == refusal.cause == cause
    assert said in refusal.message
    assert "--driver" in refusal.remedy


def test_the_gpus_of_other_jobs_are_left_out(detect):
    gpus = [FakeGpu(error=nvml.NO_PERMISSION), FakeGpu()]
    found, _, _ = detect(gpus=gpus, visible="0", fabric=nvml.FABRIC_COMPLETED)
    assert found.fault is None
    assert [(device.index, device.visible) for device in found.devices] == [(1, True)]


def test_mig(detect):
    gpus = [FakeGpu(mig_instances=2), FakeGpu(mig_instances=4), FakeGpu(mig_instances=0)]
    found, _, _ = detect(gpus=gpus, visible=f"{gpu_uuid(1, instance=3)},2")
    assert [(each.memory_free_mib, each.visible) for each in found.devices] == [
        (40960, False),
        (20480, True),
        (None, False),
    ]


@pytest.mark.parametrize(("driver", "seen"), [("565.57.01", [False, True, False]), ("570.26", [True] * 3)])
def test_an_older_driver_shows_one_mig_instance_and_no_other_gpu(detect, driver, seen):
    found, _, _ = detect(driver=driver, gpus=[FakeGpu(), FakeGpu(mig_instances=2), FakeGpu(mig_instances=1)])
    assert [each.visible for each in found.devices] == seen
    assert [each.mig for each in found.devices] == [False, True, True]


def test_compute_mode(detect):
    found, _, _ = detect(gpus=[FakeGpu(compute_mode=mode) for mode in ("exclusive", "prohibited", None)])
    assert [each.compute_mode for each in found.devices] == ["exclusive", "prohibited", "default"]


@pytest.mark.parametrize(
    ("visible", "order", "planned", "in_doubt"),
    [
        (gpu_uuid(1), None, "RTX 5090", False),
        ("1", "PCI_BUS_ID", "RTX 5090", False),
        ("0", "PCI_BUS_ID", "Quadro P400", False),
        ("0", None, "RTX 5090", True),
        ("1", None, "RTX 5090", True),
    ],
)
def test_a_hidden_gpu_is_not_planned_for(detect, visible, order, planned, in_doubt):
    _, target, _ = detect(visible, order, driver="575.57.08", gpus=["Quadro P400", "RTX 5090"])
    assert [gpu.name for gpu in target.hosts[0].gpus] == [planned]
    *doubts, said = target.notes
    assert "CUDA_VISIBLE_DEVICES hides" in said.message and f"target is {planned}" in said.message
    assert [doubt.remedy.partition("=")[2] for doubt in doubts] == [gpu_uuid(1)] * in_doubt


def test_hidden_devices_still_make_a_gpu_target(detect):
    _, target, _ = detect(visible="")
    assert target.hosts[0].gpus
    assert [(note.cause, note.severity) for note in target.notes] == [("devices-hidden", "warning")]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        (None, ["GPU-a1", "GPU-a2"]),
        ("", []),
        ("-1", []),
        ("NoDevFiles", []),
        ("1, 0", ["GPU-a2", "GPU-a1"]),
        ("0,-1,1", ["GPU-a1"]),
        ("2,0", []),
        ("GPU-a2", ["GPU-a2"]),
        ("GPU-a", []),
        ("MIG-b", ["MIG-b1"]),
        ("MIG-GPU-a2/1/0", ["GPU-a2"]),
    ],
)
def test_cuda_visible_devices(setting, expected):
    assert visible_uuids(setting, [["GPU-a1"], ["GPU-a2", "MIG-b1"]]) == expected


def test_without_the_library(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "read_nvml", lambda: None)
    assert machine.inspect_machine(tmp_path) == Machine(machine.bare_host())
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/nvidiactl").touch()
    assert machine.inspect_machine(tmp_path).fault.cause == "library-missing"
    (tmp_path / "proc/driver/nvidia").mkdir(parents=True)
    (tmp_path / "proc/driver/nvidia/version").write_text("NVRM version: x86_64 Kernel Module  550.54.15  Tue")
    assert machine.inspect_machine(tmp_path).host.driver == "550.54.15"


def test_musl_has_no_glibc(monkeypatch):
    def confstr(name):
        raise OSError(22, "Invalid argument")

    monkeypatch.setattr(os, "confstr", confstr)
    assert machine.bare_host().glibc == "0"


def test_a_fabric_that_ended_with_an_error_does_not_stop_cuda(detect):
    found, _, refusal = detect(fabric=nvml.FABRIC_COMPLETED, fabric_status=nvml.UNKNOWN)
    assert (found.fault, refusal) == (None, None)
