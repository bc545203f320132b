"""Real CUDA stacks, built and checked without a GPU. The simulated driver here tests only our logic."""

import shutil
import urllib.request
import zipfile
from pathlib import Path

import pytest

from provisioner.tools import index
from provisioner.tools.uv import Uv
from provisioner.verify import elf
from tests.support.cli import causes, checks
from tests.support.index import serving, write_wheel
from tests.support.nvml import FakeGpu, stand_in

pytestmark = pytest.mark.real

A100 = ("--driver", "535.104.05", "--gpu", "A100")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def create(provision, requirements, *words, status=0):
    return provision.json(
        "create", "e", "--project", provision.project(requirements), *words, status=status, env=NO_GPU
    )


def installed(prefix):
    return sorted(
        path.name
        for pattern in ("conda-meta/*.json", "lib/*/site-packages/*-info")
        for path in prefix.glob(pattern)
    )


@pytest.mark.parametrize(
    ("driver", "gpu", "cuda"),
    [("470.82.01", "V100", "11"), ("535.104.05", "A100", "12"), ("580.65.06", "H100", "13")],
    ids=["cuda11", "cuda12", "cuda13"],
)
def test_jax(provision, new_provision, driver, gpu, cuda):
    report = create(provision, "jax", "--driver", driver, "--gpu", gpu)
    prefix, found = Path(report["prefix"]), checks(report)
    assert (report["verdict"], report["plan"]["cuda"][:2]) == ("gpu-untested", cuda)
    for name in (
        "gpu-build",
        "origin",
        "libraries",
        "cudnn",
        "library-code",
        "ptxas",
        "ptxas-targets",
        "jax-qr",
    ):
        assert found[name]["status"] == "pass"

    # A cluster module's toolkit comes first in the shell, and must not be the one used.
    module = provision.folder / "module"
    (module / "bin").mkdir(parents=True)
    (module / "bin/ptxas").write_text("#!/bin/sh\nexit 1\n")
    (module / "bin/ptxas").chmod(0o755)
    loaded = {"PATH": f"{module}/bin:{provision.base_env['PATH']}", "CUDA_ROOT": module, **NO_GPU}
    assert report["plan"]["ptxas"] in provision("run", "e", "--", "ptxas", "--version", env=loaded).stdout
    assert provision.json("verify", "e", env=loaded)["verdict"] == "gpu-untested"
    if shutil.which("ssh"):
        provision("run", "e", "--", "ssh", "-V")

    teammate = new_provision()
    copy = teammate.json(
        "create", "e", "--lock", prefix / ".provision/lock", "--driver", driver, "--gpu", gpu, "--no-verify"
    )
    assert copy["verdict"] == "unverified"
    assert installed(Path(copy["prefix"])) == installed(prefix)


def test_cuda11_is_never_called_good_when_it_is_not(provision):
    target = ("--driver", "470.82.01", "--gpu", "V100")
    prefix = Path(create(provision, "jax", *target)["prefix"])
    nvml = provision.folder / "nvml"

    def verify(*words, status, **machine):
        return provision.json(
            "verify", "e", *words, status=status, env=stand_in(nvml, **machine) if machine else NO_GPU
        )

    busy = FakeGpu("Tesla V100-SXM2-16GB", memory_mib=16384, processes=((4321, "python", 16000),))
    report = verify(driver="470.82.01", gpus=[busy], status=0)
    assert (report["verdict"], causes(report, "warning")) == ("gpu-untested", ["gpu-memory-exhausted"])
    assert causes(verify(init_error=18, status=1)) == ["driver-library-mismatch"]
    assert causes(verify("--driver=570.124.06", "--gpu=RTX 5090", status=1))[0] == "gpu-too-new"
    assert verify("--require-gpu", status=1)["verdict"] == "failed"

    for part, cause in (
        ("cudnn/lib/libcudnn_cnn_train.so.8", "library-missing"),
        ("cuda_nvcc/bin/ptxas", "ptxas-missing"),
    ):
        next(prefix.glob(f"lib/python3.*/site-packages/nvidia/{part}")).unlink()
        assert {"files-damaged", cause} <= set(causes(verify(status=1)))
    assert provision.json("rebuild", "e", env=NO_GPU)["verdict"] == "gpu-untested"
    refused = provision.json("rebuild", "e", "--driver=570.124.06", "--gpu=RTX 5090", status=3)
    assert "--replan" in refused["findings"][0]["remedy"]

    # A driver answers, yet nothing computes on a GPU.
    assert verify(driver="470.82.01", gpus=["Tesla V100-SXM2-16GB"], status=1)["verdict"] == "failed"
    # A run that cannot try the kernels does not clear that.
    assert causes(verify(driver="470.82.01", gpus=[busy], status=1))[0] == "kernel-failed"


def test_cuda11_wheel_from_jax_releases_without_gpu_code_is_rejected(provision):
    """The stand-in is PyPI's CPU wheel under the CUDA build's name. Everything else is real."""
    listed = index.files(Uv(provision.folder, {}).index_url, "jaxlib")
    real = next(
        file
        for file in listed
        if file.filename.startswith("jaxlib-0.4.13-cp38") and "linux2014_x86_64" in file.filename
    )
    with zipfile.ZipFile(urllib.request.urlretrieve(real.url, provision.folder / "cpu.whl")[0]) as archive:
        files = {
            name: archive.read(name) for name in archive.namelist() if not name.endswith(("/", "RECORD"))
        }
    version, served = "0.4.13+cuda11.cudnn86", provision.folder / "served"
    metadata = "jaxlib-0.4.13.dist-info/METADATA"
    files[metadata] = files[metadata].replace(b"\nVersion: 0.4.13", f"\nVersion: {version}".encode())
    served.mkdir()
    renamed = {name.replace("-0.4.13.dist", f"-{version}.dist"): data for name, data in files.items()}
    write_wheel(served / real.filename.replace("0.4.13", version), renamed)

    with serving(served) as url:
        words = ("--project", provision.example("viper"), "--driver=520.61.05", "--gpu=RTX A4000")
        words += ("--sources=pypi,conda-forge,jax-releases", f"--mirror=jax-releases={url}")
        (plan,) = provision.json("lock", "e", *words)["plans"]
        report = provision.json("create", "e", *words, status=1, env=NO_GPU)
    assert {f"jaxlib=={version}", "nvidia-cudnn-cu11==8.9.6.50"} <= set(plan["pip"])
    assert (report["verdict"], causes(report)[0]) == ("failed", "cpu-only-build")


@pytest.mark.parametrize(
    ("requirements", "gpu", "frameworks"),
    [
        ("torch==2.3.1\ntorchvision", "A100", {"torch"}),
        ("torch==1.12.1", "V100", {"torch"}),
        ("torch==1.13.1", "A100", {"torch"}),
        ("torch", "H100", {"torch"}),
        ("tensorflow==2.9.3", "A100", {"tensorflow"}),
        ("tensorflow[and-cuda]==2.18.0", "A100", {"tensorflow"}),
        ("cupy-cuda12x==13.3.0", "A100", {"cupy"}),
        ("jax==0.4.28\ntorch==2.3.1\ntensorflow==2.16.1", "A100", {"jax", "torch"}),
    ],
    ids=[
        "torch",
        "torch-bundled",
        "torch-cudnn-needs-driver",
        "torch-newest",
        "tensorflow-conda",
        "tensorflow-wheels",
        "cupy",
        "mixed",
    ],
)
def test_other_frameworks(provision, requirements, gpu, frameworks):
    report = create(provision, requirements, "--driver=580.65.06", "--gpu", gpu)
    assert (report["verdict"], set(report["plan"]["frameworks"])) == ("gpu-untested", frameworks)
    assert checks(report)["gpu-build"]["status"] == checks(report)["framework-code"]["status"] == "pass"


def test_a_cudnn_that_asks_for_nvrtc_by_its_plain_name_loads(provision):
    report = create(
        provision, "jax==0.4.25", "--driver=470.82.01", "--gpu=V100", "--with=nvidia-cudnn-cu11==8.7.0.84"
    )
    assert (report["verdict"], checks(report)["cudnn"]["detail"][:3]) == ("gpu-untested", "8.7")


def test_an_extension_is_compiled_for_the_target_without_a_gpu(provision):
    project = provision.example("extension")
    report = provision.json("create", "e", "--project", project, *A100, "--gpu", "T4", env=NO_GPU)
    assert (report["verdict"], checks(report)["extensions"]["status"]) == ("gpu-untested", "pass")
    assert elf.device_code(next(project.glob("doubler*.so"))) == "sm_75 sm_80"
    nvcc = provision("run", "e", "--", "sh", "-c", '"$CUDA_HOME/bin/nvcc" --version').stdout
    assert f"release {report['plan']['cuda']}" in nvcc
