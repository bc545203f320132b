"""How a compiler's answer is judged. The messages are those of real releases; tests/real runs them."""

import pytest

from provisioner.verify.compilers import Compilation, check_compiles, used_by

REFUSED = {"error": "PTXASError: ptxas fatal   : Value 'sm_103a' is not defined for option 'gpu-name'"}


@pytest.mark.parametrize(
    ("compiler", "capability", "answer", "status", "causes"),
    [
        ("xla", "8.0", {}, "pass", []),
        ("xla", "8.0", {"error": "INTERNAL: libdevice not found at x"}, "fail", ["libdevice-missing"]),
        ("xla", "7.0", {"error": "NVJITLINK_ERROR_UNSUPPORTED_ARCH"}, "fail", ["gpu-too-old"]),
        ("xla", "8.0", {"error": "FAILED_PRECONDITION: No visible GPU devices."}, "skip", []),
        ("xla", "8.0", {"skipped": "OSError: libnvJitLink.so.12"}, "skip", []),
        ("triton", "10.3", REFUSED, "fail", ["gpu-too-new"]),
        ("triton", "3.5", REFUSED, "skip", ["gpu-too-old"]),
    ],
)
def test_only_a_known_fault_fails(catalog, compiler, capability, answer, status, causes):
    check = check_compiles([Compilation(compiler, capability, answer)], {"triton"}, catalog)
    assert (check.status, [finding.cause for finding in check.findings]) == (status, causes)


@pytest.mark.parametrize(
    ("code", "direct", "severity"),
    [
        ("model = Net()", [], "warning"),
        ("model = torch.compile(Net())", [], "error"),
        ("import os\r\nimport triton.language as tl", [], "error"),
        ("", ["triton"], "error"),
    ],
)
def test_triton_matters_only_to_a_project_that_uses_it(catalog, tmp_path, code, direct, severity):
    (tmp_path / "train.py").write_text(code)
    failed = [Compilation("triton", "10.3", REFUSED)]
    (finding,) = check_compiles(failed, used_by(tmp_path, direct, failed), catalog).findings
    assert finding.severity == severity
