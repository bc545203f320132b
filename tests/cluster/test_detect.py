import json
import signal
import subprocess
import sys

import pytest

from provisioner.cluster.jobs import Submission
from provisioner.commands import cluster as workflow
from provisioner.context import Context
from provisioner.core.settings import Slurm, load_settings
from tests.support.cli import causes
from tests.support.nvml import LIBRARY_MISMATCH


def drivers(document):
    return {host["name"]: host["driver"] for host in document["hosts"]}


def start(provision, cluster):
    """A detection with one job done and the other queued."""
    cluster.occupy("ampere1")
    child = subprocess.Popen(
        provision.command("cluster", "detect", "--json"),
        env=provision.environ(cluster.env),
        stdout=subprocess.PIPE,
        text=True,
    )
    cluster.until(lambda: any("srun exited" in log.read_text() for log in provision.home.glob("logs/*")))
    cluster.until(lambda: any(state == "PENDING" for _, state in cluster.jobs()))
    return child


def test_each_kind_is_saved_as_a_target(provision, cluster):
    cluster.equip("volta1", before="echo 'print Welcome to {the} cluster'")
    inside_a_job = {"SLURM_JOB_ID": "4242", "SINFO_PARTITION": "old"}
    found = provision.json("cluster", "detect", env=cluster.env | inside_a_job)
    assert drivers(found) == {"a100": "580.65.06", "v100": "535.104.05"}
    assert found["findings"] == []
    assert provision.json("detect", "--target", "cluster")["hosts"] == found["hosts"]


def test_options_reach_slurm_and_outrank_the_configuration(provision, cluster):
    provision.project({"pyproject.toml": '[tool.provision.slurm]\naccount = "lab"\ntime = "7"\n'}, ".")
    seen = provision.folder / "job.txt"
    cluster.equip("volta1", before=f'scontrol show job "$SLURM_JOB_ID" > {seen}')
    options = ("--partition", "old", "--time", "0:09:00", "--srun-option=--comment=hi", "--save", "old")
    said = provision("cluster", "detect", *options, env=cluster.env).stdout
    assert "v100" in said and "a100" not in said and "--target old" in said
    assert {"Account=lab", "TimeLimit=00:09:00", "Partition=old", "Comment=hi"} <= {*seen.read_text().split()}


def test_a_job_that_waits_too_long_is_cancelled_and_the_other_counts(provision, cluster):
    cluster.occupy("ampere1")
    found = provision.json("cluster", "detect", "--wait", "3s", env=cluster.env)
    assert (list(drivers(found)), found["missing"]) == (["v100"], ["a100"])
    assert causes(found, "warning") == ["queue-timeout", "partial-detection"]
    assert "lacks a100" in found["findings"][-1]["message"]
    assert all(state != "PENDING" for _, state in cluster.jobs())


@pytest.mark.real
def test_a_kind_that_is_down_keeps_its_earlier_entry(provision, cluster):
    before = provision.json("cluster", "detect", env=cluster.env)
    cluster("scontrol", "update", "NodeName=ampere1", "State=DRAIN", "Reason=test")
    said = provision("cluster", "detect", env=cluster.env).stdout
    assert "NO ANSWER (nodes-down)" in said and "INCOMPLETE" in said
    assert provision.json("detect", "--target", "cluster")["hosts"] == before["hosts"]


def test_nothing_is_saved_when_every_job_fails(provision, cluster):
    cluster.equip("ampere1", init_error=LIBRARY_MISMATCH)
    cluster.equip("volta1", before='scancel "$SLURM_JOB_ID"; sleep 5')
    found = provision.json("cluster", "detect", env=cluster.env, status=1)
    assert found["hosts"] == [] and not (provision.home / "targets").exists()
    assert causes(found)[0] == "driver-library-mismatch" and "on ampere1" in found["findings"][0]["message"]
    assert found["findings"][1]["message"].startswith("v100")


def test_a_refusal_is_reported_in_slurms_words(provision, cluster):
    found = provision.json("cluster", "detect", "--srun-option=--constraint=none", env=cluster.env, status=1)
    assert causes(found)[:2] == ["job-refused"] * 2
    assert "Invalid feature" in found["findings"][0]["message"]


def test_an_interruption_cancels_the_jobs_and_keeps_what_is_known(provision, cluster):
    child = start(provision, cluster)
    child.send_signal(signal.SIGINT)
    found = json.loads(child.communicate()[0])
    assert child.returncode == 130
    assert list(drivers(found)) == ["v100"] and "interrupted" in causes(found, "warning")
    assert all(state != "PENDING" for _, state in cluster.jobs())


@pytest.mark.real
def test_not_even_a_kill_leaves_a_job(provision, cluster):
    child = start(provision, cluster)
    child.kill()
    child.communicate()
    cluster.until(lambda: cluster.jobs() == [("other", "RUNNING")], 20)


def test_a_node_that_cannot_run_provision_is_asked_with_nvidia_smi(cluster, tmp_path, monkeypatch):
    smi = tmp_path / "nvidia-smi"
    smi.write_text(
        "#!/bin/sh\necho 'name, driver_version, compute_cap, memory.total [MiB]'\n"
        "echo 'NVIDIA L4, 550.54.15, 8.9, 23034 MiB'\n"
    )
    smi.chmod(0o755)
    own = {
        "PATH": f"{tmp_path}:{cluster.env['PATH']}",
        "PROVISION_HOME": tmp_path,
        "XDG_CONFIG_HOME": tmp_path,
    }
    for name, value in (cluster.env | own).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "only-on-the-login-node"))
    request = Submission(slurm=Slurm(), wait=60, kinds=("v100",))
    (host,) = workflow.detect(Context(load_settings()), request, "cluster").hosts
    assert (host.name, host.describe()) == ("v100", "NVIDIA L4, driver 550.54.15")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--partition", "nope"], "These partitions have some: gpu, old"),
        (["--kind", "h100"], "Choose from a100, v100"),
        (["--time", "soon"], "not a Slurm time limit"),
        (["--wait", "-1"], "not a length of time"),
        (["--save", "../x"], "not a valid profile name"),
    ],
)
def test_bad_options_submit_nothing(provision, cluster, words, said):
    assert said in provision("cluster", "detect", *words, env=cluster.env, status=2).stderr


def test_a_machine_without_slurm_is_told_what_to_do(provision):
    said = provision("cluster", "detect", env={"PATH": provision.folder}, status=2).stderr
    assert "sinfo is not on PATH" in said
