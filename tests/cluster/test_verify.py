import shlex
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cli import causes, checks
from tests.support.nvml import FakeGpu
from tests.support.slurm import NODES

# Passes on the login node. In a job, it waits until the test hangs up on the port in MEET.
MEETING = """
import os, socket, sys
if node := os.environ.get("SLURMD_NODENAME"):
    if port := os.environ.get("MEET"):
        socket.create_connection(("127.0.0.1", int(port))).recv(1)
    sys.exit(node == os.environ.get("BROKEN"))
"""


def verdicts(document):
    return {host["name"]: host["verdict"] for host in document["hosts"]}


@pytest.fixture(scope="module")
def user(new_provision, _cluster):
    """Has gone from `cluster detect` to a small environment for that target."""
    made = new_provision("scratch space")
    project = made.project({"requirements.txt": "six\n", "meet.py": MEETING})
    made("cluster", "detect", env=_cluster.env)
    words = ("--target", "cluster", "--project", project, "--python", "3.11", "--check", "python meet.py")
    made("create", "small", *words, env=_cluster.env)
    yield made
    made.delete_home()


@pytest.mark.network
def test_the_kinds_are_verified_side_by_side(user, cluster):
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        server.settimeout(120)
        env = cluster.env | {"MEET": server.getsockname()[1]}
        verifying = pool.submit(user.json, "cluster", "verify", "small", "--time", "1", env=env)
        with server.accept()[0], server.accept()[0]:
            pass
        found = verifying.result()
    assert verdicts(found) == {"a100": "cpu-verified", "v100": "cpu-verified"}
    assert [(host["node"], host["driver"]) for host in found["hosts"]] == [
        ("ampere1", "580.65.06"),
        ("volta1", "535.104.05"),
    ]
    assert checks(found["hosts"][0])["check"]["status"] == "pass"


@pytest.mark.network
def test_one_failing_kind_fails_the_command_and_is_remembered(user, cluster):
    said = user("cluster", "verify", "small", env=cluster.env | {"BROKEN": "volta1"}, status=1).stdout
    rows = [line.split()[:3] for line in said.splitlines()]
    assert ["a100", "ampere1", "cpu-verified"] in rows and ["v100", "volta1", "failed"] in rows
    assert user.json("list")["environments"][0]["verdict"] == "failed"


@pytest.mark.real
def test_a_kind_that_never_ran_does_not_pass(user, cluster):
    cluster.occupy("volta1")
    before = user.json("list")
    found = user.json("cluster", "verify", "small", "--wait", "3", env=cluster.env, status=1)
    assert verdicts(found) == {"a100": "cpu-verified", "v100": "failed"}
    assert causes(found) == ["queue-timeout"]
    assert user.json("list") == before


@pytest.mark.real
def test_a_home_that_the_node_lacks_is_named(user, cluster):
    link, aside = user.home / "envs/small", user.folder / "aside"
    cluster.equip("volta1", before=shlex.join(["mv", str(link), str(aside)]))
    try:
        found = user.json("cluster", "verify", "small", "--kind", "v100", env=cluster.env, status=1)
    finally:
        aside.rename(link)
    assert "file system that the compute nodes share" in found["findings"][0]["remedy"]


def test_an_unknown_environment_submits_nothing(provision):
    assert "no environment 'nope'" in provision("cluster", "verify", "nope", status=2).stderr


@pytest.mark.real
def test_a_cuda_stack_is_never_gpu_verified_by_a_stand_in(provision, cluster):
    provision("cluster", "detect", env=cluster.env)
    words = ("--target", "cluster", "--project", provision.project("jax\n"))
    made = provision.json("create", "jax", *words, env=cluster.env)
    assert made["verdict"] == "gpu-untested"
    assert [host["name"] for host in made["plan"]["hosts"]] == ["a100", "v100"]

    def fill(node):
        gpu = NODES[node][2]
        cluster.equip(node, FakeGpu(gpu.name, None, gpu.memory_mib, ((7, "python", gpu.memory_mib - 9),)))

    fill("volta1")
    provision("cluster", "verify", "jax", "--kind", "v100", env=cluster.env)
    provision("cluster", "verify", "jax", "--kind", "v100", "--require-gpu", env=cluster.env, status=1)

    found = provision.json("cluster", "verify", "jax", env=cluster.env, status=1)
    assert verdicts(found) == {"a100": "failed", "v100": "gpu-untested"}
    assert "gpu-memory-exhausted" in causes(found, "warning")

    cluster.equip("ampere1", driver="470.82.01")
    found = provision.json("cluster", "verify", "jax", "--kind", "a100", env=cluster.env, status=1)
    assert "driver-too-old" in causes(found)


@pytest.mark.network
def test_a_command_of_the_users_verifies_too(user, cluster, sshd):
    broken = "env BROKEN=volta1 srun --gres=gpu:v100:1"
    words = ("cluster", "verify", "small", "--via", sshd.via("a100"))
    found = user.json(*words, "--via", broken, env=cluster.env, status=1)
    assert [(host["via"], host["verdict"], bool(host["job"])) for host in found["hosts"]] == [
        (sshd.via("a100"), "cpu-verified", False),
        (broken, "failed", True),
    ]
    assert "failed" in user("list").stdout
    # As a node would answer that has its own environment at the same path.
    elsewhere = """sh -c '"$@" | sed "s/\\(.built.:\\)[0-9]*/\\11/"' sh """ + sshd.via("a100")
    assert user.json(*words[:-1], elsewhere)["verdict"] == "cpu-verified"
    assert "failed" in user("list").stdout
    user(*words)
    assert "cpu-verified" in user("list").stdout
