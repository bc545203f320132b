"""`--via` reaches nodes through a real sshd."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from provisioner.cluster.jobs import Submission
from provisioner.commands import cluster
from provisioner.context import Context
from provisioner.core.settings import Slurm, load_settings
from tests.support.cli import causes


def detect(provision, *commands, **options):
    return provision.json("cluster", "detect", *(f"--via={command}" for command in commands), **options)


def test_each_command_gives_a_host_with_or_without_a_terminal(new_provision, sshd):
    provision = new_provision("a $home `x`!")
    found = detect(provision, sshd.via("a100"), sshd.via("l4", "-tt"), sshd.via("a100"))
    assert [host["driver"] for host in found["hosts"]] == ["580.65.06", "550.54.15"]
    assert "ssh" not in Path(found["profile"]).read_text()


def test_a_silent_node_keeps_its_earlier_entry(provision, sshd, tmp_path):
    (key := tmp_path / "key").symlink_to(sshd.folder / "l4")
    commands = (sshd.via("a100"), sshd.via("other", "-i", str(key)))
    before = detect(provision, *commands)
    key.unlink()
    after = detect(provision, *commands)
    assert (after["hosts"], after["missing"]) == (before["hosts"], [commands[1]])
    assert causes(after, "warning") == ["job-refused", "partial-detection"]
    assert "Permission denied" in after["findings"][0]["message"]


def test_a_command_that_drops_its_input_or_never_answers_saves_nothing(provision, sshd):
    words = ("--via", sshd.via("a100", "-n"), "--via", "sh -c 'sleep 60'", "--wait", "2s", "--time", "0:01")
    found = provision.json("cluster", "detect", *words, status=1)
    assert causes(found)[1:] == ["queue-timeout", "partial-detection"]
    assert found["profile"] is None


@pytest.mark.parametrize("options", [(), ("-tt",)])
def test_a_machine_without_provision_is_asked_with_nvidia_smi(sshd, tmp_path, monkeypatch, options):
    smi = tmp_path / "nvidia-smi"
    smi.write_text(
        "#!/bin/sh\necho 'name, driver_version, compute_cap, memory.total [MiB]'\n"
        "echo 'NVIDIA H100 PCIe, 535.104.05, 9.0, 81559 MiB'\n"
    )
    smi.chmod(0o755)
    monkeypatch.setenv("PROVISION_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "only-here"))
    via = f"{sshd.via('l4', *options)} env PATH={tmp_path}:/usr/bin:/bin"
    request = Submission(slurm=Slurm(), wait=60, via=(via,))
    (host,) = cluster.detect(Context(load_settings()), request, "lab").hosts
    assert host.describe() == "NVIDIA H100 PCIe, driver 535.104.05"


def test_an_interruption_ends_the_commands(provision, tmp_path):
    subprocess.run(["mkfifo", pipe := tmp_path / "pipe"], check=True)
    command = provision.command("cluster", "detect", "--via", f"sh -c 'exec sleep 60 >{pipe}'")
    with subprocess.Popen(command, env=provision.environ(), stdout=subprocess.PIPE) as child:
        with pipe.open() as held:
            child.send_signal(signal.SIGINT)
            assert held.read() == ""
        assert b"NO ANSWER (interrupted)" in child.communicate(timeout=30)[0]
    assert child.returncode == 130


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([""], "does not start with a program"),
        (["no-such-qrsh -l gpu=1"], "does not start with a program"),
        (["env 'open"], "No closing quotation"),
        (["env", "--partition", "gpu"], "has no use for"),
    ],
)
def test_bad_commands_start_nothing(provision, words, said):
    assert said in provision("cluster", "detect", "--via", *words, status=2).stderr
