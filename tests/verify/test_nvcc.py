"""Which nvcc counts. tests/real/test_native.py runs a real one."""

import pytest

from provisioner.stack.extensions import Compiler
from provisioner.verify.nvcc import check_nvcc
from provisioner.verify.probe_process import Interpreter

COMPILER = Compiler("12.4", False, ("8.0",), (), ("deepspeed",))
REFUSES = "echo 'unsupported GNU version' >&2; exit 1"


@pytest.mark.parametrize(
    ("first", "script", "causes"),
    [
        ("env", "test -s kernel.cu", []),
        ("site", "true", ["nvcc-missing"]),
        ("env", REFUSES, ["compiler-too-new"]),
    ],
)
def test_it_must_be_the_environments_own_and_work(tmp_path, first, script, causes):
    for nvcc in (tmp_path / folder / "bin/nvcc" for folder in ("env", "site")):
        nvcc.parent.mkdir(parents=True)
        nvcc.write_text(f"#!/bin/sh\n{script}\n")
        nvcc.chmod(0o755)
    prefix = tmp_path / "env"
    environ = {"CUDA_HOME": str(prefix), "PATH": str(tmp_path / first / "bin")}
    check = check_nvcc(Interpreter(prefix, prefix / "bin/python", environ), COMPILER, "")
    assert [finding.cause for finding in check.findings] == causes
