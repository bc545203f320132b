"""Frameworks of 2020 and 2021 on the CPU, alone and in pairs that clash."""

import shutil
import subprocess

import pytest

from provisioner.verify.probe_process import Interpreter, probe
from tests.support.cli import causes, checks

pytestmark = pytest.mark.real


def create(provision, files, *words, status=0):
    project = provision.project(files)
    return provision.json("create", "e", "--cpu", "--python=3.8", "--project", project, *words, status=status)


def test_a_flag_that_aborts_the_framework_beside_is_found(provision, catalog):
    found = checks(create(provision, "torch==1.4.0\ntensorflow==2.3.0"))
    assert {found[name]["status"] for name in ("torch-fft", "torch-qr", "tensorflow-matmul")} == {"pass"}
    jax = catalog.frameworks["jax"]
    alone = dict(jax.flags_for({"jaxlib": "0.3.15"}))
    assert (
        checks(provision.json("verify", "e", env=alone, status=1))["tensorflow-devices"]["status"] == "fail"
    )
    beside = dict(jax.flags_for({"jaxlib": "0.3.15", "tensorflow-cpu": "2.3.0"}))
    assert provision.json("verify", "e", env=beside)["verdict"] == "cpu-verified"


@pytest.mark.parametrize(
    ("requirement", "expected"),
    [
        ("tensorflow==2.3.0", {"tensorflow-cholesky": "pass", "tensorflow-qr": None}),
        ("torch==1.8.1", {"torch-codegen": "skip"}),
    ],
)
def test_a_kernel_passes_only_for_what_it_reaches(provision, requirement, expected):
    """TensorFlow's QR would never reach cuSOLVER, and PyTorch generates no code on the CPU."""
    found = {name: check["status"] for name, check in checks(create(provision, requirement)).items()}
    assert {name: found.get(name) for name in expected} == expected


def test_the_projects_own_import_order_is_verified(provision):
    """With TensorFlow 2.4.0 imported first, PyTorch 1.8.1 crashes at its first operation."""
    files = {"requirements.txt": "tensorflow==2.4.0\ntorch==1.8.1", "train.py": "import torch, tensorflow"}
    assert "import-order" not in checks(create(provision, files))
    provision.project({"train.py": "import tensorflow, torch"})
    report = provision.json("verify", "e", status=1)
    assert causes(report) == ["kernel-failed"]
    assert "`import torch` first" in report["findings"][0]["remedy"]


def test_the_all_reduce_of_an_old_jax(provision):
    """PyPI has deleted that jaxlib, and conda-forge has not."""
    prefix, env = (
        provision.folder / "old",
        provision.environ({"MAMBA_ROOT_PREFIX": provision.folder / "mamba"}),
    )
    packages = ("python=3.9", "jaxlib=0.1.75", "numpy<1.22", "scipy<1.8", "pip")
    if not (micromamba := shutil.which("micromamba")):
        pytest.skip("no micromamba")
    subprocess.run(
        [micromamba, "create", "-qyp", prefix, "-c", "conda-forge", *packages], env=env, check=True
    )
    subprocess.run([prefix / "bin/python", "-m", "pip", "install", "-q", "jax==0.2.25"], env=env, check=True)
    step = ("kernel", {"framework": "jax", "name": "all_reduce", "gpus": 0})
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=3"}
    (answer,) = probe(Interpreter(prefix, prefix / "bin/python", env), [step], variables=flags)
    assert len(answer["devices"]) == 3


def test_imports_that_crash_in_an_order_which_the_project_does_not_use_are_a_warning(provision):
    """With TensorFlow 2.13.0 imported first, `import torch` aborts in PyTorch 2.0.1."""
    files = {"requirements.txt": "tensorflow==2.13.0\ntorch==2.0.1", "train.py": "import torch, tensorflow"}
    assert "kernel-failed" in causes(create(provision, files), "warning")
    provision.project({"train.py": "import tensorflow, torch"})
    assert "kernel-failed" in causes(provision.json("verify", "e", status=1))


def test_code_for_tensorflow_1_behind_its_data_gets_tensorflow_1(provision):
    code = "import tensorflow as tf\nopen('train.csv')\ntf.placeholder(tf.float32)"
    project = provision.project({"requirements.txt": "tensorflow", "train.py": code})
    report = provision.json("create", "e", "--cpu", "--as-of=2021-06-01", cwd=project)
    assert "hold at <=1.15.0" in [each["change"] for each in report["amendments"]]
