"""When the kernels may use this machine's GPUs. The driver is the stand-in, so only our logic is tested."""

import os
import subprocess
import sys

import msgspec
import pytest
from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core.settings import load_settings
from provisioner.envs.environment import open_environment
from provisioner.stack.model import Framework, Stack
from provisioner.target.machine import Machine
from provisioner.verify.gpu_use import GpuUse, gpu_use, workers
from provisioner.verify.kernels import run_kernels
from provisioner.verify.verification import Proof, VerifyJob
from tests.support.nvml import FakeGpu, stand_in

INSPECT = """
import sys, msgspec
from provisioner.target.machine import inspect_machine
sys.stdout.buffer.write(msgspec.json.encode(inspect_machine()))
"""
JOB = ((4321, "python", 500),)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")

    def inspect(*gpus, driver="535.104.05"):
        env = {**os.environ, **stand_in(folder, driver, gpus)}
        env.pop("CUDA_VISIBLE_DEVICES", None)
        said = subprocess.check_output([sys.executable, "-c", INSPECT], env=env)
        return msgspec.json.decode(said, type=Machine)

    return inspect


@pytest.fixture
def use(catalog):
    def decide(machine, cuda="12.1", name="torch", code="sm_80"):
        stack = Stack(frameworks=(Framework(name=name, label=name, gpu=True, cuda=cuda, code=code),))
        return gpu_use(machine, stack, [machine.host], catalog)

    return decide


@pytest.mark.parametrize(
    ("gpu", "said"),
    [
        (FakeGpu(compute_mode="prohibited"), "Prohibited"),
        (FakeGpu(compute_mode="exclusive", processes=JOB), "held by process 4321"),
    ],
)
def test_a_gpu_that_cannot_be_had_is_left_alone(machine, use, gpu, said):
    decided = use(machine(gpu))
    assert (decided.gpus, said in decided.notes[0].message) == (0, True)


@pytest.mark.parametrize("processes", [(), ((7, "/usr/bin/nvidia-cuda-mps-server", 30),)])
def test_a_free_exclusive_gpu_gets_one_probe_at_a_time(machine, use, processes):
    exclusive = machine(FakeGpu(compute_mode="exclusive", processes=processes))
    assert (use(exclusive).gpus, workers(exclusive, 4)) == (1, 1)
    assert workers(machine(FakeGpu(processes=JOB)), 4) == 4


def test_an_old_cuda_needs_more_free_memory(machine, use):
    crowded = machine(FakeGpu(memory_mib=16000, processes=((1, "python", 14500),)))
    assert (use(crowded, "11.3").gpus, use(crowded, "11.8").gpus) == (0, 1)
    assert use(machine(FakeGpu(memory_mib=2048)), "11.3").gpus == 1


@pytest.mark.parametrize(("driver", "gpus"), [("535.104.05", 1), ("570.124.06", 2)])
def test_mig(machine, use, driver, gpus):
    decided = use(machine(*[FakeGpu(mig_instances=2)] * 2, driver=driver))
    assert (decided.gpus, list(decided.ruled_out)) == (gpus, ["nccl"])


def test_what_a_newer_gpu_costs(machine, use):
    assert "cufft" in use(machine("NVIDIA L4"), "11.7").ruled_out
    assert not use(machine("NVIDIA L4"), "11.8").ruled_out
    hopper = machine("NVIDIA H100 PCIe")
    assert use(hopper, name="tensorflow", code="sm_80 compute_80").extra_seconds == 1800
    assert use(hopper, name="tensorflow", code="sm_90").extra_seconds == 0


@pytest.mark.parametrize(("when_told", "passed"), [(2, True), (1, False)])
def test_tensorflow_may_leave_out_only_a_small_gpu(monkeypatch, catalog, when_told, passed):
    def scripted(interpreter, steps, *, variables, **options):
        seen = when_told if variables.get("TF_MIN_GPU_MULTIPROCESSOR_COUNT") == "0" else 1
        return [{"devices": ["GPU:0", "GPU:1"][:seen], "difference": 1e-6} for _ in steps]

    monkeypatch.setattr("provisioner.verify.kernels.probe", scripted)
    assert run_kernels(None, ["tensorflow"], [], GpuUse(gpus=2), catalog).passed == passed


@pytest.mark.network
def test_a_free_gpu_on_which_no_kernel_ran_verifies_nothing(viper, machine):
    found, here = open_environment((viper.home / "envs/viper-env").resolve()), machine(FakeGpu())
    plan = replace(found.stack.entry.plan, accelerator="cuda", frameworks={})
    stack = replace(
        found.stack, entry=replace(found.stack.entry, plan=plan, stack=Stack(), direct=(), listed=())
    )
    job = VerifyJob(
        name="e", prefix=found.prefix, stack=stack, hosts=(here.host,), machine=here, project=None, check=None
    )
    context = Context(load_settings(viper.folder))
    assert Proof(context, job).report.verdict == "gpu-untested"
    assert Proof(context, replace(job, stored=found.record, unchanged=True)).report.verdict == "gpu-untested"
