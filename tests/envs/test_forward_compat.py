"""Activation and the rules agree on where cuda-compat is used. No libcuda is here, so none can be loaded."""

import os
import shutil

import pytest

from provisioner.envs.activation import COMPAT_TEST, activated_environ
from provisioner.install.environment import compat_of
from provisioner.stack.forward_compat import as_loaded
from provisioner.target.gpus import as_option, find_gpu
from provisioner.target.host import Gpu, Host
from provisioner.verify.observation import usable_compat
from tests.envs.test_activation import build
from tests.support.nvml import NO_PERMISSION, FakeGpu, stand_in

H100, GEFORCE = "NVIDIA H100 80GB HBM3", "NVIDIA GeForce RTX 4090"


@pytest.fixture
def prefix(tmp_path, catalog):
    return build(tmp_path / "an env", compat=compat_of("13.2", tmp_path / "an env", catalog))


@pytest.fixture(scope="module")
def nvml(tmp_path_factory):
    return tmp_path_factory.mktemp("nvml")


def is_used(environ, prefix):
    return str(prefix / "cuda-compat") in environ["LD_LIBRARY_PATH"].split(":")


@pytest.mark.parametrize(
    ("driver", "names", "used"),
    [
        ("535.104.05", [H100, "Tesla T4"], True),
        ("570.124.06", ["NVIDIA A100-SXM4-80GB"], True),
        ("535.104.05", [GEFORCE], False),
        ("535.104.05", [H100, GEFORCE], False),
        ("535.104.05", ["NVIDIA RTX A4000"], False),
        ("535.104.05", ["NVIDIA T400"], False),
        ("535.104.05", ["Tesla V100-SXM2-32GB"], False),
        ("550.54.15", [H100], False),
        ("580.65.06", [H100], False),
        ("610.43.02", [H100], False),
    ],
)
def test_the_node_decides_as_the_rules_do(prefix, nvml, catalog, driver, names, used):
    environ = activated_environ(prefix, {"PATH": os.defpath} | stand_in(nvml, driver, names))
    gpus = tuple(Gpu(name, find_gpu(name).compute_capability) for name in names)
    (host,) = as_loaded(
        [Host(name="", driver=driver, gpus=gpus, glibc="2.35", arch="x86_64")], "13.2", catalog
    )
    assert (is_used(environ, prefix), host.driver == "595.45.04") == (used, used)


def test_a_job_that_inherits_its_variables_decides_again(prefix, nvml):
    gpus = [FakeGpu(H100), FakeGpu(H100, error=NO_PERMISSION)]
    old = activated_environ(prefix, {"PATH": os.defpath} | stand_in(nvml, "535.104.05", gpus))
    assert is_used(old, prefix)
    assert not is_used(activated_environ(prefix, old | {"STAND_IN_DRIVER_0": "610.43.02"}), prefix)
    assert not is_used(activated_environ(prefix, old | {"STAND_IN_INIT_ERROR_0": "9"}), prefix)


def test_it_counts_only_if_its_files_are_whole_and_activation_knows_it(prefix, catalog):
    (folder := prefix / "cuda-compat").mkdir()
    for name in catalog.hardware.forward_compat.libraries:
        real = shutil.copy("/bin/true", folder / f"{name.rpartition('.')[0]}.595.45.04")
        (folder / name).symlink_to(real)
    assert usable_compat(prefix, catalog) == "13.2"
    real.write_text("")
    assert usable_compat(prefix, catalog) is None
    real.unlink()
    assert usable_compat(prefix, catalog) is None
    shutil.copy("/bin/true", real)
    (prefix / COMPAT_TEST).unlink()
    assert usable_compat(prefix, catalog) is None


@pytest.mark.parametrize(
    ("requirement", "machines", "expected"),
    [
        ("torch==2.16.0", [("535.104.05", "9.0"), ("550.54.15", "L4"), ("580.65.06", "RTX 4090")], ["13.1"]),
        ("torch==2.16.0", [("535.104.05", "L40"), ("535.104.05", "RTX 4090")], None),
        ("torch", [("535.104.05", "H100"), ("580.65.06", "H100")], [None]),
    ],
)
def test_a_mixed_target(provision, requirement, machines, expected):
    for number, (driver, gpu) in enumerate(machines):
        provision("detect", "--driver", driver, "--gpu", gpu, "--save", f"m{number}")
    targets = (f"--target=m{number}" for number in range(len(machines)))
    found = provision.json("plan", *targets, cwd=provision.project(requirement), status=0 if expected else 3)
    assert [plan["forward_compat"] for plan in found["plans"]] == (expected or [])


@pytest.mark.parametrize(
    ("name", "capability", "option"),
    [("NVIDIA L40S", "8.9", "L40S"), (GEFORCE, "8.9", "8.9"), (H100, "9.0", "9.0")],
)
def test_a_hint_names_the_model_where_the_capability_would_lose_cuda_compat(name, capability, option):
    assert as_option(Gpu(name, capability)) == option
