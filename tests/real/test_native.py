"""What packages need outside Python, with real packages and no GPU."""

import glob
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from provisioner.verify import elf
from tests.support.cli import causes, checks

pytestmark = pytest.mark.real

HEADLESS = {"DISPLAY": None, "WAYLAND_DISPLAY": None, "MUJOCO_GL": None, "CUDA_VISIBLE_DEVICES": ""}
KERNEL = """
#include <torch/extension.h>
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("twice", [](torch::Tensor x) { twice<<<1, x.numel()>>>(x.data_ptr<float>()); });
}
"""
LOAD = """
import sys
from torch.utils.cpp_extension import load
assert load(name="twice", sources=["twice.cu"], build_directory=sys.argv[1]).twice
"""
RENDER = """
from dm_control import suite
frame = suite.load("cartpole", "swingup").physics.render(48, 64)
assert frame.shape == (48, 64, 3) and frame.std() > 1
print(open("/proc/self/maps").read())
"""
COMPILE = """
import os, tempfile, torch
from triton.backends.nvidia import driver
from triton.runtime.build import _build
_build("cuda_utils", os.path.join(driver.dirname, "driver.c"), tempfile.mkdtemp(), [], driver.include_dir, [])
assert torch.compile(lambda x: x * 2 + 1)(torch.ones(8)).sum() == 24
"""


def wrong_nvcc(provision):
    """The variables that a cluster's module for another CUDA would set."""
    site = provision.folder / "site"
    (site / "bin").mkdir(parents=True)
    (site / "bin/nvcc").write_text("#!/bin/sh\necho 'the wrong nvcc' >&2; exit 1\n")
    (site / "bin/nvcc").chmod(0o755)
    return {"PATH": f"{site}/bin:{os.environ['PATH']}", "CUDA_HOME": site}


@pytest.mark.parametrize(
    ("torch", "cuda"),
    [
        ("2.1.2", "12.1"),
        ("2.4.0", "12.1"),
        ("2.6.0", "12.4"),
        ("2.7.1", "12.6"),
        ("2.8.0", "12.8"),
        ("2.14.0", "13.0"),
    ],
)
def test_a_kernel_compiles_at_run_time_with_another_nvcc_first_on_the_path(provision, torch, cuda):
    files = {"requirements.txt": f"torch=={torch}\nnumpy", "twice.cu": KERNEL, "load.py": LOAD}
    project = provision.project(files)
    made = provision.json("create", "e", "--driver=580.95.05", "--gpu=A100", cwd=project, env=HEADLESS)
    assert (made["verdict"], made["plan"]["cuda"]) == ("gpu-untested", cuda)
    (built := provision.folder / "built").mkdir()
    module = wrong_nvcc(provision)
    provision("run", "e", "--", "python", "load.py", built, cwd=project, env=HEADLESS | module)
    assert elf.device_code(built / "twice.so") == "sm_80"


def test_a_machines_nvcc_of_another_major_is_hidden_from_deepspeed(provision):
    project = provision.project("torch==2.0.1\ndeepspeed")
    words = ("--driver=535.104.05", "--gpu=A100", "--python=3.10", "--as-of=2024-04-24")
    assert "nvcc-missing" in causes(
        provision.json("create", "e", *words, cwd=project, env=HEADLESS), "warning"
    )
    code = "from deepspeed.ops.op_builder.builder import installed_cuda_version as v; print(v())"
    said = provision("run", "e", "--", "python", "-c", code, env=HEADLESS | wrong_nvcc(provision)).stdout
    assert said.endswith("(11, 7)\n")


def test_torch_compiles_on_a_machine_with_no_compiler(provision):
    programs = provision.folder / "bin"
    programs.mkdir()
    for program in filter(None, map(shutil.which, ("sh", "bash", "micromamba", "uname"))):
        (programs / Path(program).name).symlink_to(program)
    project, bare = provision.project("torch==2.4.0\nnumpy"), HEADLESS | {"PATH": programs}
    provision("create", "e", "--driver=580.95.05", "--gpu=A100", "--as-of=2024-10-15", cwd=project, env=bare)
    cache = {"TORCHINDUCTOR_CACHE_DIR": provision.folder / "inductor"}
    provision("run", "e", "--", "python", "-c", COMPILE, env=bare | cache)


def test_dm_control_renders_with_the_systems_gl_libraries_hidden(provision):
    project = provision.project("dm_control")
    provision("create", "e", "--cpu", "--as-of=2025-06-01", cwd=project, env=HEADLESS)
    names = ("libGL*", "libEGL*", "libOSMesa*", "libOpenGL*", "libglapi*", "libgallium*")
    folders = ("/usr/lib*", "/usr/lib/*-linux-gnu")
    hidden = {os.path.realpath(p) for f in folders for name in names for p in glob.glob(f"{f}/{name}.so*")}
    hide = 'for file in $HIDDEN; do mount --bind /dev/null "$file" || exit; done; exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", hide, "sh"]
    command += provision.command("run", "e", "--", "python", "-c", RENDER)
    env = provision.environ(HEADLESS | {"HIDDEN": " ".join(hidden)})
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"{(provision.home / 'envs/e').resolve()}/lib/libOSMesa" in done.stdout


def test_torchcodec_gets_an_ffmpeg_that_it_loads_after_torch(provision):
    project = provision.project("torch==2.8.0\ntorchcodec\npydub")
    words = ("--driver=550.163.01", "--gpu=RTX 4090", "--python=3.11", "--as-of=2026-01-20", "--no-mend")
    report = provision.json("create", "e", *words, cwd=project, env=HEADLESS)
    assert (report["verdict"], checks(report)["imports"]["status"]) == ("gpu-untested", "pass")
    provision("run", "e", "--", "ffmpeg", "-f", "lavfi", "-i", "testsrc=d=1:s=64x48", "v.mp4", cwd=project)
    code = """
import torch, torchcodec.decoders
assert torchcodec.decoders.VideoDecoder("v.mp4")[0].shape == (3, 48, 64)
print(*{line.split()[-1] for line in open("/proc/self/maps") if "/libstdc++.so" in line})
"""
    loaded = provision("run", "e", "--", "python", "-c", code, cwd=project, env=HEADLESS).stdout.strip()
    assert Path(loaded).is_relative_to(Path(report["prefix"]).resolve())
