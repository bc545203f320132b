"""The probe must not be fooled: by a crash, a hang, a wrong answer, or one from another device."""

import os

import pytest

from provisioner.diagnose.kernels import run_kernels
from provisioner.diagnose.probing import Interpreter, probe

pytestmark = pytest.mark.network


@pytest.fixture
def subject(viper, tmp_path):
    prefix = (viper.home / "envs/viper-env").resolve()
    return Interpreter(prefix, prefix / "bin/python", {**os.environ, "PYTHONPATH": str(tmp_path)})


def test_steps_after_a_crash_still_run(subject, tmp_path):
    (tmp_path / "noisy.py").write_text('print("{}")')
    (tmp_path / "fatal.py").write_text("import os; os.abort()")
    answers = probe(
        subject, [("import", {"module": name}) for name in ("noisy", "fatal", "absent", "json")], setup=1
    )
    assert ["error" in answer for answer in answers] == [False, True, True, False]
    assert "signal 6" in answers[1]["error"]


def test_a_hang_ends(subject, tmp_path, monkeypatch):
    monkeypatch.setenv("PROVISION_TIME_LIMIT", "1")
    (tmp_path / "slow.py").write_text("import time; time.sleep(600)")
    assert "ran out of time" in probe(subject, [("import", {"module": "slow"})])[0]["error"]


def test_wrong_results_fail_their_kernels(subject, tmp_path, catalog):
    (tmp_path / "sitecustomize.py").write_text(
        "import jax.numpy as jnp\nsin, fft = jnp.sin, jnp.fft.fft\n"
        "jnp.sin = lambda x: sin(x) * 1.05\njnp.fft.fft = lambda x: fft(x) * jnp.nan\n"
    )
    failed = [
        check.name for check in run_kernels(subject, ["jax"], [], 0, catalog).checks if check.status == "fail"
    ]
    assert failed == ["jax-codegen", "jax-fft"]


def test_the_cpu_does_not_pass_for_a_gpu(subject, catalog):
    (check,) = run_kernels(subject, ["jax"], [], 1, catalog).checks
    assert (check.status, "fell back to the CPU" in check.detail) == ("fail", True)


def test_every_device_takes_part_in_the_all_reduce(subject):
    steps = [("kernel", {"framework": "jax", "name": name, "gpu": False}) for name in ("all_reduce", "qr")]
    answers = probe(subject, steps, variables={"XLA_FLAGS": "--xla_force_host_platform_device_count=3"})
    assert [len(answer["devices"]) for answer in answers] == [3, 3]
