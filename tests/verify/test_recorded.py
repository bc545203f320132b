"""What the probe and small programs printed on a real H200, with driver 580.178.04. Paths are shortened."""

import json
from pathlib import Path

import pytest

from provisioner.core import failures
from provisioner.sandbox.sandbox import SandboxRun
from provisioner.verify import kernels
from provisioner.verify.gpu_use import GpuUse
from provisioner.verify.start import stops
from provisioner.verify.start.failure_reader import FailureReader

RECORDED = Path(__file__).with_name("h200")
ANSWERS = json.loads((RECORDED / "answers.json").read_text())


@pytest.mark.parametrize(("framework", "passed"), [("jax", 5), ("torch", 6), ("cupy", 4)])
@pytest.mark.parametrize("visible", [1, 2])
def test_the_kernels_verify_one_gpu_and_not_two(monkeypatch, catalog, framework, passed, visible):
    monkeypatch.setattr(kernels, "probe", lambda *_, **__: [{}, *ANSWERS[framework][2:]])
    run = kernels.run_kernels(None, [framework], [], GpuUse(gpus=visible), catalog)
    assert run.passed == (visible == 1)
    assert [check.status for check in run.checks].count("pass") == (passed if visible == 1 else 0)


@pytest.mark.parametrize(
    ("name", "need"),
    [
        *(
            (name, "more GPUs")
            for name in ("fourth-gpu", "data-parallel", "two-ranks", "lightning", "mesh", "pmap")
        ),
        ("torch-memory", "more GPU memory"),
        ("jax-memory", "more GPU memory"),
        ("device-assert", ""),
    ],
)
def test_a_run_that_wants_more_than_one_gpu_gives_is_not_broken(tmp_path, catalog, name, need):
    (tmp_path / "train.py").touch()
    done = SandboxRun(1, "", (RECORDED / f"{name}.txt").read_text().replace("/project", str(tmp_path)))
    failure = FailureReader(Path("/venv"), tmp_path, catalog).of_run(failures.Test("run"), done)
    found = stops.need_of(failure, "python train.py", done, tmp_path, catalog.starting, gpu=True)
    assert (found.what if found else "") == need
    assert "CUDA_LAUNCH_BLOCKING" not in failure.message
    assert "JAX_TRACEBACK_FILTERING" not in failure.message
