"""Compiling an extension: how many jobs, and when its cached wheel serves again."""

import subprocess
import tarfile

import pytest
from msgspec.structs import replace

from provisioner.install import build_variables
from provisioner.lock.folder import read_lock, write_lock
from provisioner.stack.extensions import Compiler

GB = 1 << 30


@pytest.mark.parametrize(
    ("package", "memory", "cores", "jobs"),
    [("mmcv", 16, 64, "4"), ("mmcv", 500, 8, "8"), ("mamba-ssm", 32, 64, "3"), ("flash-attn", 2, 64, "1")],
)
def test_the_jobs_fit_the_memory_and_the_cores(package, memory, cores, jobs):
    assert build_variables.variables([package], {}, memory * GB, cores)["MAX_JOBS"] == jobs


def test_the_users_number_of_jobs_stays_and_a_build_downloads_no_wheel():
    found = build_variables.variables(["flash-attn"], {"MAX_JOBS": "7"}, GB, 1)
    assert (found["MAX_JOBS"], found["CMAKE_BUILD_PARALLEL_LEVEL"]) == ("7", "7")
    assert found["FLASH_ATTENTION_FORCE_BUILD"] == "TRUE"


@pytest.mark.parametrize(
    ("listing", "limits", "gigabytes"),
    [
        (
            "0::/slurm/job_1/step_0",
            {"slurm/job_1/memory.max": 8 * GB, "slurm/job_1/step_0/memory.max": "max"},
            8,
        ),
        ("4:memory:/job\n3:cpu:/job", {"memory/job/memory.limit_in_bytes": 6 * GB}, 6),
        ("0::/", {"memory.max": "max"}, 100),
    ],
)
def test_a_jobs_memory_limit_outranks_the_machines_memory(tmp_path, listing, limits, gigabytes):
    texts = {"proc/meminfo": f"MemAvailable:  {100 << 20} kB\n", "proc/self/cgroup": listing}
    for name, text in (texts | {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert build_variables.usable_memory(tmp_path) == gigabytes * GB


_SETUP = """
import os
from setuptools import Extension, setup
macros = [("BUILD", os.environ.get("BUILD", "0"))]
kernel = Extension("kernel", ["k.c"], define_macros=macros)
setup(name="kernel", version="1", py_modules=[], ext_modules=[kernel])
"""


@pytest.mark.network
@pytest.mark.parametrize("kind", ["sdist", "folder"])
def test_a_wheel_serves_the_next_environment_unless_its_gpu_or_source_differs(provision, kind):
    """A C module stands for the kernel, and the lock is told that it is one. Each build marks its module."""
    files = {"kernel/setup.py": _SETUP, "kernel/k.c": "int build(void) { return BUILD; }\n"}
    line = "./kernel" if kind == "folder" else f"kernel==1\n-f {provision.folder}/project"
    project = provision.project(files | {"requirements.txt": f"{line}\n"})
    with tarfile.open(project / "kernel-1.tar.gz", "w:gz") as archive:
        archive.add(project / "kernel", "kernel-1")
    words = ("--cpu", "--python=3.11", "--as-of=2024-06-01", "--sources=pypi,conda-forge,project")
    provision("lock", "e", *words, cwd=project)

    def built(number, capability):
        lock = read_lock(project / "lockfiles/e")
        (stack,) = lock.stacks
        entry = replace(stack.entry, compiler=Compiler("12.1", False, (capability,), ("kernel",)))
        write_lock(project / "lockfiles/e", replace(lock, stacks=(replace(stack, entry=entry),)))
        options = ("--lock=lockfiles/e", "--no-verify", *words)
        provision("create", name := f"e{number}", *options, cwd=project, env={"BUILD": number})
        (module,) = provision.home.glob(f"envs/{name}/lib/python3.11/site-packages/kernel.*.so")
        code = f"import ctypes; print(ctypes.CDLL({str(module)!r}).build())"
        return int(subprocess.check_output([provision.home / f"envs/{name}/bin/python", "-c", code]))

    assert [built(1, "8.0"), built(2, "8.0"), built(3, "9.0")] == [1, 1, 3]
    if kind == "folder":
        (project / "kernel/k.c").write_text("int build(void) { return 10 * BUILD; }\n")
        assert built(4, "9.0") == 40
