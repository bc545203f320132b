"""The audit of real wheels, against what the system's own loader says of them."""

import os
import re
import subprocess

import pytest

from provisioner.stack.model import Stack
from provisioner.verify.audit import audit
from provisioner.verify.binaries import find_cuda_packages
from provisioner.verify.gpu_use import GpuUse
from provisioner.verify.kernels import run_kernels, runners_among
from provisioner.verify.probe_process import Interpreter
from tests.real.test_doctor import A100, Venv
from tests.support.cli import causes, checks
from tests.support.index import write_wheel

pytestmark = pytest.mark.real

LIBRARIES = ("cublas", "cuda-runtime", "cuda-nvrtc", "cufft", "curand")


def unresolved(path, environ):
    said = subprocess.run(["ldd", path], env=environ, capture_output=True, text=True, check=True).stdout
    return set(re.findall(r"(\S+) => not found", said))


@pytest.mark.parametrize(
    ("onnxruntime", "ctranslate2", "cuda", "cudnn"),
    [("1.18.0", "3.24.0", "11", "8.9.6.50"), ("1.19.0", "4.4.0", "12", "9.1.0.70")],
    ids=["cuda11", "cuda12"],
)
def test_against_ldd(provision, catalog, onnxruntime, ctranslate2, cuda, cudnn):
    venv = Venv(provision, [f"onnxruntime-gpu=={onnxruntime}", f"ctranslate2=={ctranslate2}", "numpy<2"])
    (site,) = venv.prefix.glob("lib/python3*/site-packages")
    provider = site / "onnxruntime/capi/libonnxruntime_providers_cuda.so"

    def interpreter():
        path = ":".join(map(str, site.glob("nvidia/*/lib")))
        return Interpreter(venv.prefix, venv.prefix / "bin/python", {**os.environ, "LD_LIBRARY_PATH": path})

    def audited():
        return audit(find_cuda_packages(interpreter(), catalog), Stack(), [], catalog, foreign=True)

    def missing():
        return {failure.package: set(failure.libraries) for failure in audited().failures}

    def loads(soname):
        command = [interpreter().python, "-c", f"import ctypes; ctypes.CDLL({soname!r})"]
        return subprocess.run(command, env=interpreter().environ, capture_output=True).returncode == 0

    if loads(f"libcublas.so.{cuda}"):
        pytest.skip("the system has this CUDA")
    assert missing()["onnxruntime-gpu"] == unresolved(provider, interpreter().environ)
    # ldd sees nothing wrong with CTranslate2, which loads its libraries by name.
    assert not unresolved(next(site.glob("ctranslate2/_ext*.so")), interpreter().environ)
    assert missing()["ctranslate2"] == {f"libcublas.so.{cuda}", "libcudnn.so.8"}
    report = venv.doctor(A100, 1)
    assert (checks(report)["binaries"]["status"], set(causes(report))) == ("fail", {"library-missing"})

    venv.pip("install", *(f"nvidia-{name}-cu{cuda}" for name in LIBRARIES), f"nvidia-cudnn-cu{cuda}=={cudnn}")
    assert not unresolved(provider, interpreter().environ)
    assert loads(f"libcublas.so.{cuda}")
    assert missing() == ({} if loads("libcudnn_ops_infer.so.8") else {"ctranslate2": {"libcudnn.so.8"}})
    assert "unchecked: libonnxruntime_providers_tensorrt.so" in audited().check.detail or missing()

    runners = runners_among(["onnxruntime-gpu", "ctranslate2"])
    run = run_kernels(interpreter(), runners, [], GpuUse(), catalog)
    assert [check.status for check in run.checks] == ["pass"] * 3
    # Asked for a GPU that is not there, neither may compute on the CPU in its place.
    hidden = Interpreter(
        venv.prefix, interpreter().python, {**interpreter().environ, "CUDA_VISIBLE_DEVICES": ""}
    )
    assert {check.status for check in run_kernels(hidden, runners, [], GpuUse(gpus=1), catalog).checks} == {
        "fail"
    }


def test_a_package_that_the_catalog_lacks_gets_the_library_that_it_links(provision):
    folder, info = provision.folder, "provision_test_blas-1.0.dist-info"
    (folder / "empty.c").write_text("")
    for words in (
        ["-Wl,-soname,libcublas.so.11", "-o", "stub.so"],
        ["-Wl,--no-as-needed", "stub.so", "-o", "libuser.so"],
    ):
        subprocess.run(["gcc", "-shared", "empty.c", *words], cwd=folder, check=True)
    files = {
        "provision_test_blas/__init__.py": "LIBRARY = __path__[0] + '/libuser.so'",
        "provision_test_blas/libuser.so": (folder / "libuser.so").read_bytes(),
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: provision-test-blas\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_x86_64\n",
    }
    (wheels := folder / "wheels").mkdir()
    write_wheel(wheels / "provision_test_blas-1.0-py3-none-linux_x86_64.whl", files)
    project = provision.project(f"-f {wheels}\nonnxruntime-gpu==1.19.2\nprovision-test-blas\n")
    words = ("--driver=535.104.05", "--gpu=A100", "--sources=pypi,conda-forge,project")
    made = provision.json("create", "e", *words, cwd=project)
    assert made["verdict"] == "gpu-untested"
    assert any("nvidia-cublas-cu11" in amendment["change"] for amendment in made["amendments"])
    provision(
        "run", "e", "--", "python", "-c", "import ctypes, provision_test_blas as p; ctypes.CDLL(p.LIBRARY)"
    )
