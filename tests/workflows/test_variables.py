"""The variables that a stack's activation sets."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core.settings import load_settings
from provisioner.envs.activation import activated_environ, write_activation
from provisioner.envs.toolkit import toolkit_folder
from provisioner.install.environment import activation_of
from provisioner.lock.folder import read_lock
from provisioner.target.host import Gpu
from tests.support.cli import ROOT


def activated(prefix: Path, jaxlib, frameworks):
    lock = read_lock(ROOT / "lockfiles/cuda-jax")
    entry = lock.stacks[0].entry
    plan = replace(entry.plan, frameworks=dict.fromkeys(frameworks, ""))
    entry = replace(entry, plan=plan, stack=replace(entry.stack, packages={"jaxlib": jaxlib}))
    stack = replace(lock.stacks[0], entry=entry)
    activation = activation_of(Context(load_settings()), "e", prefix, lock.overrides.variables, stack)
    (prefix / "bin").mkdir()
    (prefix / "bin" / "python").touch(0o755)
    write_activation(replace(activation, leases=None))
    return activated_environ(prefix, {"PATH": "/usr/bin:/bin", "XLA_FLAGS": "--mine"})


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_xla_is_kept_from_the_machines_nvlink(tmp_path, framework):
    environ = activated(tmp_path, "0.4.13", [framework])
    assert environ["TF_USE_NVLINK_FOR_PARALLEL_COMPILATION"] == "0"
    assert "parallelism" not in environ["XLA_FLAGS"]


def test_an_old_jaxlib_compiles_on_one_thread_and_every_other_flag_stays(tmp_path):
    environ = activated(tmp_path, "0.3.15+cuda11.cudnn82", ["tensorflow", "jax"])
    assert [word.partition("=")[0] for word in environ["XLA_FLAGS"].split()] == [
        "--xla_gpu_cuda_data_dir",
        "--xla_gpu_force_compilation_parallelism",
        "--mine",
    ]


@pytest.mark.parametrize(
    ("triton", "capability", "variable"),
    [
        ("3.5.0", "12.1", "TRITON_PTXAS_PATH"),
        ("3.6.0", "11.0", "TRITON_PTXAS_BLACKWELL_PATH"),
        ("3.6.0", "12.1", None),
        ("3.4.0", "12.1", None),  # It rejects a ptxas of CUDA 13.
    ],
)
def test_triton_is_pointed_at_a_ptxas_that_knows_the_gpu(tmp_path, triton, capability, variable):
    (stack,) = read_lock(ROOT / "lockfiles/cuda-jax").stacks
    host = replace(stack.entry.plan.hosts[0], gpus=(Gpu("G", capability),))
    stack = replace(
        stack,
        entry=replace(stack.entry, plan=replace(stack.entry.plan, ptxas="13.0.88", hosts=(host,))),
        pip=(replace(stack.pip[0], name="triton", version=triton),),
    )
    activation = activation_of(Context(load_settings()), "e", tmp_path, {}, stack)
    found = {name: value for name, value in activation.variables if name.startswith("TRITON")}
    assert found == ({variable: str(toolkit_folder(tmp_path) / "bin/ptxas")} if variable else {})
