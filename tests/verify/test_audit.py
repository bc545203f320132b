"""The audit of binaries, on small real libraries that are laid out as the real wheels are."""

import subprocess

import pytest

from provisioner.core.failures import Kind
from provisioner.stack.model import Framework, Stack
from provisioner.target.host import Gpu, Host
from provisioner.verify.audit import audit
from provisioner.verify.binaries import find_cuda_packages
from provisioner.verify.probe_process import Interpreter
from tests.verify.test_elf import fatbin

CUBLAS = {"libcublas.so.12": {}}


class Prefix:
    def __init__(self, folder, catalog):
        self.folder, self.catalog = folder, catalog
        self.site = folder / "env/lib/python3.11/site-packages"

    def library(self, path, links=(), names=(), sm=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        source = "".join(f'const char name{n}[] = "{name}";' for n, name in enumerate(names))
        if sm:
            code = ",".join(map(str, fatbin((2, sm, 0))))
            source += f'__attribute__((section(".nv_fatbin"))) const char code[] = {{{code}}};'
        linked = [self.library(self.folder / "at-build-time" / name) for name in links]
        flags = [f"-Wl,-soname,{path.name},--no-as-needed", *linked]
        subprocess.run(
            ["cc", "-shared", "-w", *flags, "-xc", "-", "-o", path], input=source, text=True, check=True
        )
        return path

    def install(self, name, libraries, requires=()):
        for file, traits in libraries.items():
            self.library(self.site / name / file, **traits)
        record = self.site / f"{name.replace('-', '_')}-1.0.dist-info"
        record.mkdir(parents=True)
        (record / "RECORD").write_text("".join(f"{name}/{file},,\n" for file in libraries))
        (record / "METADATA").write_text("".join(f"Requires-Dist: {each}\n" for each in requires))

    def audit(self, *, path=None, foreign=False, cuda="12.4", capability="8.0", driver="580.65"):
        folders = self.site.glob("nvidia-*") if path is None else path
        prefix = self.folder / "env"
        interpreter = Interpreter(prefix, prefix, {"LD_LIBRARY_PATH": ":".join(map(str, folders))})
        host = Host(name="h", driver=driver, gpus=(Gpu("GPU", capability),), glibc="2.36", arch="x86_64")
        stack = Stack(frameworks=(Framework(name="torch", label="torch", gpu=True, cuda=cuda),))
        packages = find_cuda_packages(interpreter, self.catalog)
        return audit(packages, stack, [host], self.catalog, foreign=foreign)


@pytest.fixture
def prefix(tmp_path, catalog):
    made = Prefix(tmp_path, catalog)
    made.install("nvidia-cublas-cu12", CUBLAS)
    return made


def found(result):
    return [(finding.severity, finding.cause.value) for finding in result.check.findings]


def test_what_is_linked_or_named_must_be_there(prefix):
    traits = {
        "links": ["libcufft.so.10", "libcuda.so.1"],
        "names": ["libcublas.so.11", "libnccl.so.2"],
        "sm": 80,
    }
    prefix.install("unheard-of", {"libkernels.so": traits})
    (failure,) = prefix.audit().failures
    assert (failure.kind, failure.package) == (Kind.MISSING_CUDA_LIBRARY, "unheard-of")
    assert failure.libraries == ("libcublas.so.11", "libcufft.so.10")


def test_what_those_libraries_link_must_be_there_too(prefix):
    prefix.install("nvidia-cusparse-cu12", {"libcusparse.so.12": {"links": ["libnvJitLink.so.12"]}})
    prefix.install("sparse", {"sparse.so": {"links": ["libcusparse.so.12"]}})
    assert prefix.audit().failures[0].libraries == ("libnvJitLink.so.12",)


def test_of_several_names_for_one_library_any_will_do(prefix):
    prefix.install("either", {"either.so": {"names": ["libcublas.so.11", "libcublas.so.12"], "sm": 80}})
    assert prefix.audit().usable == ("either",)


def test_a_copy_of_cudnn_without_its_parts_is_not_enough(prefix):
    copy = "libcudnn-463fd6d5.so.8.9.7"
    prefix.install(
        "speech", {"speech.so": {"links": [copy], "sm": 80}, copy: {"names": ["libcudnn_ops_infer.so"]}}
    )
    assert prefix.audit().failures[0].libraries == ("libcudnn.so.8",)
    prefix.install("nvidia-cudnn-cu12", {"libcudnn_ops_infer.so.8": {}})
    assert found(prefix.audit()) == []


def test_a_plug_in_for_something_that_is_not_installed_is_unchecked(prefix):
    plug_in = {"links": ["libnvinfer.so.10", "libcudnn.so.9"]}
    prefix.install("runtime", {"cuda.so": {"links": CUBLAS, "sm": 80}, "tensorrt.so": plug_in})
    result = prefix.audit()
    assert (found(result), "unchecked: tensorrt.so" in result.check.detail) == ([], True)


def test_a_broken_part_beside_one_that_loads_is_a_warning(prefix):
    prefix.install("geometry", {"main.so": {"sm": 80}, "ops.so": {"links": ["libcublas.so.11"], "sm": 80}})
    assert found(prefix.audit()) == [("warning", "library-missing")]


def test_of_a_library_for_each_cuda_the_frameworks_counts(prefix):
    builds = {f"libbits_cuda{n}8.so": {"links": [f"libcublas.so.{n}"], "sm": 80} for n in (11, 12)}
    prefix.install("bits", builds, requires=["torch>=2"])
    assert found(prefix.audit()) == []
    assert prefix.audit(cuda="11.8").failures[0].libraries == ("libcublas.so.11",)
    assert found(prefix.audit(cuda="13.0")) == [("error", "mixed-cuda-majors")]


def test_device_code_must_serve_the_gpu_in_some_file(prefix):
    prefix.install(
        "attention", {"all.so": {"links": CUBLAS, "sm": 80}, "hopper.so": {"links": CUBLAS, "sm": 90}}
    )
    assert found(prefix.audit(capability="8.6")) == []
    assert found(prefix.audit(capability="7.5")) == [("error", "gpu-too-old")]
    assert found(prefix.audit(capability="12.0")) == [("error", "gpu-too-new")]
    assert found(prefix.audit(driver="470.82")) == [("error", "driver-too-old")]


def test_a_package_for_any_machine_only_warns_of_its_device_code(prefix):
    prefix.install("trees", {"libtrees.so": {"sm": 80}})
    assert found(prefix.audit(capability="12.0")) == [("warning", "gpu-too-new")]


def test_only_a_foreign_environment_may_borrow_from_the_site(prefix, tmp_path):
    prefix.install("old", {"old.so": {"links": ["libcublas.so.11"]}})
    site = [prefix.library(tmp_path / "module/libcublas.so.11").parent]
    assert found(prefix.audit(path=site)) == [("error", "library-missing")]
    assert found(prefix.audit(path=site, foreign=True)) == [("info", "library-shadowed")]


def test_a_library_that_the_loader_would_not_find(prefix):
    prefix.install("torch", {"libtorch.so": {}})
    prefix.install("extension", {"_C.so": {"links": ["libtorch.so", *CUBLAS]}})
    assert found(prefix.audit(path=[], foreign=True)) == []
    prefix.install("alone", {"alone.so": {"links": CUBLAS}})
    assert found(prefix.audit(path=[], foreign=True)) == [("warning", "library-missing")]
