"""The probe must not be fooled: by a crash, a hang, a wrong answer, or one from another device."""

import os

import pytest

from provisioner.verify.gpu_use import GpuUse
from provisioner.verify.kernels import run_kernels
from provisioner.verify.probe_process import Interpreter, probe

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
        check.name
        for check in run_kernels(subject, ["jax"], [], GpuUse(), catalog).checks
        if check.status == "fail"
    ]
    assert failed == ["jax-codegen", "jax-fft"]


def test_the_cpu_does_not_pass_for_a_gpu(subject, catalog):
    (check,) = run_kernels(subject, ["jax"], [], GpuUse(gpus=1), catalog).checks
    assert (check.status, "fell back to the CPU" in check.detail) == ("fail", True)


def test_every_device_takes_part_in_the_all_reduce(subject):
    steps = [("kernel", {"framework": "jax", "name": name, "gpus": 0}) for name in ("all_reduce", "qr")]
    answers = probe(subject, steps, variables={"XLA_FLAGS": "--xla_force_host_platform_device_count=3"})
    assert [len(answer["devices"]) for answer in answers] == [3, 3]


def test_the_all_reduce_stays_within_one_model(subject, tmp_path):
    """The CPU's devices take the names of two models, and `pmap` refuses a mixture as it does on GPUs."""
    (tmp_path / "sitecustomize.py").write_text(
        "import jax\n"
        "type(jax.devices()[0]).device_kind = property(lambda device: 'AABBC'[device.id])\n"
        "def pmap(*arguments, devices, real=jax.pmap, **options):\n"
        "    assert len({device.device_kind for device in devices}) == 1\n"
        "    return real(*arguments, devices=devices, **options)\n"
        "jax.pmap = pmap\n"
    )
    step = ("kernel", {"framework": "jax", "name": "all_reduce", "gpus": 0})
    (answer,) = probe(subject, [step], variables={"XLA_FLAGS": "--xla_force_host_platform_device_count=5"})
    assert len(answer["devices"]) == 4


def test_a_plugin_with_no_init_file_is_found(subject, tmp_path):
    (tmp_path / "jax_cuda12_plugin").mkdir()
    (tmp_path / "jax_cuda12_plugin/_versions.py").write_text(
        "cuda_runtime_build_version = lambda: 12030\ncudnn_build_version = lambda: 90101\n"
    )
    (answer,) = probe(subject, [("describe", {"framework": "jax"})])
    assert (answer["cuda"], answer["cudnn"]) == ("12.3", "9.1.1")


def test_a_framework_that_only_loads_data_runs_an_operation(subject, tmp_path, catalog):
    (tmp_path / "sitecustomize.py").write_text("import os, jax\njax.device_put = lambda *_: os.abort()\n")
    (check,) = run_kernels(subject, [], ["jax"], GpuUse(), catalog).checks
    assert (check.name, check.status, "signal 6" in check.detail) == ("jax-matmul", "fail", True)


def test_a_kernel_that_is_known_not_to_work_is_not_run(subject, tmp_path, catalog):
    (tmp_path / "sitecustomize.py").write_text("import jax.numpy as jnp\njnp.fft.fft = None\n")
    run = run_kernels(subject, ["jax"], [], GpuUse(ruled_out={"cufft": "too old"}), catalog)
    assert (run.passed, run.ran_on_gpu) == (True, False)
    assert [check.detail for check in run.checks if check.name == "jax-fft"] == ["too old"]


def test_the_time_limit_grows_for_ptx(subject, tmp_path, catalog, monkeypatch):
    monkeypatch.setattr("provisioner.verify.probe_process._TIME_LIMIT", 0.01)
    assert not run_kernels(subject, [], ["jax"], GpuUse(), catalog).passed
    assert run_kernels(subject, [], ["jax"], GpuUse(extra_seconds=600), catalog).passed
