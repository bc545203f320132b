import pytest
from msgspec.structs import replace

from provisioner.core import versions
from provisioner.stack import rules
from provisioner.stack.model import Component, Framework, Need, Stack
from provisioner.stack.rules import device_code
from provisioner.target.host import Gpu, Host

A100 = Host(name="node", driver="535.104.05", gpus=(Gpu("A100", "8.0"),), glibc="2.31", arch="x86_64")
JAX = Framework(
    name="jax",
    label="jaxlib",
    gpu=True,
    cuda="12.3",
    cudnn="8.9",
    toolkits=">=12.1,<13",
    code="sm_70 sm_80",
    ptxas="required",
)
SOUND = {
    "cublas": Component(name="cublas", version="12.2.5", cuda="12.2"),
    "cusparse": Component(name="cusparse", version="12.1.2", cuda="12.2"),
    "nvjitlink": Component(name="nvjitlink", version="12.2", cuda="12.2"),
    "cudnn": Component(name="cudnn", version="8.9.7", cuda="12"),
    "ptxas": Component(name="ptxas", version="12.2.140"),
    "libdevice": Component(name="libdevice", path="/libdevice.10.bc"),
}


def causes(catalog, host=A100, framework=JAX, packages=None, needs=(), **changes):
    components = tuple(replace(component, **changes.get(name, {})) for name, component in SOUND.items())
    stack = Stack(frameworks=(framework,), components=components, packages=packages or {}, needs=needs)
    return [finding.cause for finding in rules.violations(stack, [host], catalog)]


def test_a_sound_stack_breaks_no_rule(catalog):
    assert causes(catalog) == []


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"cudnn": {"version": "9.1.0"}}, "cudnn-major-mismatch"),
        ({"cudnn": {"version": "8.8.1"}}, "cudnn-too-old"),
        ({"cudnn": {"cuda": "11"}}, "cudnn-wrong-cuda"),
        ({"cudnn": {"code": {"ops": "sm_80", "cnn": "sm_90"}}}, "gpu-too-old"),
        ({"cublas": {"cuda": "12.0"}}, "library-too-old"),
        ({"cublas": {"cuda": "11.8"}}, "mixed-cuda-majors"),
        ({"cublas": {"fault": "no such file"}}, "library-missing"),
        ({"nvjitlink": {"cuda": "12.1"}}, "library-too-old"),
        ({"ptxas": {"version": None, "fault": "none"}}, "ptxas-missing"),
        ({"ptxas": {"version": "11.0.221"}}, "ptxas-too-old"),
        ({"ptxas": {"code": {"ptxas": ""}}}, "ptxas-too-old"),
        ({"ptxas": {"version": "13.0.88"}}, "ptxas-newer-than-driver"),
        ({"libdevice": {"fault": "none"}}, "libdevice-missing"),
        ({"framework": replace(JAX, gpu=False)}, "cpu-only-build"),
        ({"framework": replace(JAX, code="sm_70")}, "gpu-too-new"),
        ({"framework": replace(JAX, code="compute_70")}, "gpu-too-new"),  # PTX of 12.3, on a driver for 12.2
        ({"framework": replace(JAX, glibc="2.34")}, "glibc-too-old"),
        ({"host": replace(A100, driver="520.61.05")}, "driver-too-old"),
        ({"packages": {"jaxlib": "0.4.25", "numpy": "2.0.0"}}, "python-package-drift"),
        ({"needs": (Need("a", "numpy", "<2"), Need("b", "numpy", ">=2"))}, "pin-conflict"),
    ],
)
def test_each_fault_is_named_first(catalog, changes, cause):
    assert causes(catalog, **changes)[0] == cause


def test_what_is_not_known_is_not_judged(catalog):
    checks = rules.judge(Stack(), [Host(name="node", glibc="", arch="")], catalog)
    assert not rules.findings_of(checks)
    assert {check.name for check in checks if check.status == "pass"} <= {"platform"}


@pytest.mark.parametrize(
    ("code", "capability", "miss"),
    [
        ("sm_86", "8.9", None),
        ("sm_86", "8.0", "gpu-too-old"),
        ("sm_100", "12.0", "gpu-too-new"),
        ("compute_80", "12.0", None),
        ("sm_90a compute_90a", "9.0", None),
        ("compute_90a", "10.0", "gpu-too-new"),
        ("sm_100f", "10.3", None),
        ("compute_100f", "12.0", "gpu-too-new"),
    ],
)
def test_cuda_compatibility(code, capability, miss):
    assert device_code.miss(code, capability, jit=True) == miss


def test_every_toolkit_is_recognised_from_the_digits_that_its_libraries_report(catalog):
    for toolkit in catalog.toolkits:
        for name in ("cublas", "cusparse", "cusolver", "cufft"):
            reported = versions.first(toolkit.parts[name], 3)
            assert catalog.release_of(name, reported, toolkit.minor) == toolkit.minor, (toolkit.version, name)


@pytest.mark.parametrize(("jaxlib", "severity"), [("0.3.15+cuda11.cudnn82", "warning"), ("0.4.13", "info")])
def test_only_a_later_xla_copes_with_a_ptxas_newer_than_the_driver(catalog, jaxlib, severity):
    stack = Stack(frameworks=(JAX,), components=(SOUND["ptxas"],), packages={"jaxlib": jaxlib})
    found = rules.findings_of(rules.judge(stack, [replace(A100, driver="525.60.13")], catalog))
    (finding,) = [finding for finding in found if finding.cause == "ptxas-newer-than-driver"]
    assert finding.severity == severity
    assert ("--xla_gpu_force_compilation_parallelism=1" in finding.message) == (severity == "warning")
