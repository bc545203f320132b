"""A user without root takes JAX from detection to a batch job, on two Slurm nodes."""

import os
import subprocess
import sys

import pytest

from tests.support.cli import ROOT
from tests.support.nvml import FakeGpu
from tests.support.slurm import NODES, running_cluster

JOB = "import jax, os; print(jax.numpy.arange(4).sum(), os.getuid(), os.environ['SLURMD_NODENAME'])"


@pytest.mark.real
@pytest.mark.timeout(3600)
def test_jax_in_an_image_from_detection_to_rollback(user, request):
    if os.geteuid() == 0:  # Run this test again as a user, so that Slurm and its jobs are that user's too.
        words = user.wrapped(sys.executable, "-m", "pytest", "-sxp", "no:cacheprovider", "-m", "real")
        done = subprocess.run(
            [*words, request.node.nodeid], env=user.environ(), cwd=ROOT, capture_output=True
        )
        assert b"1 passed" in done.stdout, done.stdout.decode()
        return
    with running_cluster() as cluster:
        user.base_env |= cluster.env
        user("cluster", "detect")
        project = user.project("jax[cuda12]\n")
        made = user.json("create", "jax", "--image", "--target", "cluster", "--project", project)
        assert made["verdict"] == "gpu-untested" and made["plan"]["cuda"].startswith("12.")

        # No kernel can run on a stand-in, so each node says that its GPU is busy.
        for node, (_, _, gpu) in NODES.items():
            cluster.equip(node, FakeGpu(gpu.name, None, gpu.memory_mib, ((7, "python", gpu.memory_mib - 9),)))
        found = user.json("cluster", "verify", "jax")
        assert [host["verdict"] for host in found["hosts"]] == ["gpu-untested", "gpu-untested"]

        user("export", "jax", "--format", "sbatch", "--output", "job.sh")

        def job(node, *command):
            options = ["--wait", f"--nodelist={node}", "--output=said", "--export=ALL,JAX_PLATFORMS=cpu"]
            cluster("sbatch", *options, "job.sh", *command, cwd=user.folder, check=False)
            return (user.folder / "said").read_text().splitlines()[-1]

        assert job("volta1", "python", "-c", JOB) == f"6 {os.getuid()} volta1"
        assert job("ampere1", "srun", "python", "-c", JOB) == f"6 {os.getuid()} ampere1"
        assert user.json("add", "humanize", "-n", "jax")["verdict"] == "gpu-untested"
        assert job("volta1", "python", "-c", "import humanize; print('added')") == "added"
        user("rollback", "jax")
        assert "No module named 'humanize'" in job("volta1", "python", "-c", "import humanize")

    assert len(list(user.home.parent.rglob("*"))) < 200
    assert subprocess.run(["pgrep", "-f", str(user.home)]).returncode == 1
