"""`provision report`, and the replay of its files. To keep a machine as a test, put its file in reports/."""

import getpass
import json
from pathlib import Path

import pytest

from provisioner.core.errors import BadInput
from provisioner.doctor.bug_report import read_bug_report
from tests.support.nvml import gpu_uuid, stand_in

REPORTS = sorted(Path(__file__).with_name("reports").glob("*.json"))


def failures(checks):
    return {check.name for check in checks if check.status == "fail"}


def assert_replays(path, catalog):
    """If the file shows a wrong judgement, correct that check's status in its `report` to the right one."""
    made = read_bug_report(path)
    again = made.evidence.checks(catalog)
    assert failures(again) == failures(made.report.checks) & {check.name for check in again}
    return again


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.stem)
def test_replay(path, catalog):
    assert any(check.status == "pass" for check in assert_replays(path, catalog))


@pytest.mark.network
def test_a_report_has_the_answers_and_nothing_private(viper, tmp_path, catalog):
    home, path = tmp_path / "home of mine", tmp_path / "report.json"
    home.mkdir()
    (home / "sitecustomize.py").write_text(
        "import os, jax.numpy as jnp\n"
        "def fft(x): raise OSError(os.environ['HF_TOKEN'] + ' https://me:hunter2@example.org/x')\n"
        "jnp.fft.fft = fft\n"
    )
    env = {"HOME": home, "PYTHONPATH": home, "HF_TOKEN": "hf_0123456789"}
    assert viper.json("report", "viper-env", "-o", path, env=env)["verdict"] == "failed"
    text = path.read_text()
    for private in (home, viper.home, "hf_0123456789", "hunter2", f"/{getpass.getuser()}/"):
        assert str(private) not in text
    assert "~/sitecustomize.py" in text
    made = read_bug_report(path)
    assert (made.format, list(made.plan.frameworks)) == (1, ["jax"])
    assert any("difference" in exchange.answer for exchange in made.transcript)
    assert failures(assert_replays(path, catalog)) == {"jax-fft"}


@pytest.mark.network
def test_a_report_describes_the_gpus_without_naming_them(viper, tmp_path, catalog):
    path = tmp_path / "report.json"
    viper("report", "viper-env", "-o", path, env=stand_in(tmp_path / "nvml"))
    assert gpu_uuid(0) not in path.read_text()
    assert read_bug_report(path).evidence.machine.host.gpus[0].compute_capability == "8.0"
    assert failures(assert_replays(path, catalog)) == {"gpu-build"}


def test_a_file_that_cannot_be_written_is_refused_first(provision):
    assert "--output" in provision("report", "e", "-o", "absent/report.json", status=2).stderr


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "report.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(BadInput):
        read_bug_report(tmp_path / "report.json")
