"""The `nvcc` check: the compiler for kernels that are built at run time is the environment's, and works."""

import shutil
from pathlib import Path

from provisioner.core.causes import Cause
from provisioner.core.findings import Check, error, judged
from provisioner.core.render import render
from provisioner.stack.extensions import Compiler
from provisioner.stack.rules.device_code import sm_name
from provisioner.tools import process
from provisioner.verify.probe_process import Interpreter

_TIME_LIMIT = 600


def check_nvcc(interpreter: Interpreter, compiler: Compiler, remedy: str) -> Check:
    """Checks nvcc.

    Build tools use the one under CUDA_HOME or the first on PATH, so both must be the environment's.
    """
    environ = interpreter.environ
    nvcc = Path(environ.get("CUDA_HOME", "/"), "bin/nvcc")
    found = filter(None, (str(nvcc), shutil.which("nvcc", path=environ.get("PATH"))))
    outside = [
        path for path in found if not Path(path).resolve().is_relative_to(interpreter.prefix.resolve())
    ]
    if outside and not compiler.site:
        message = f"{outside[0]} is used in place of the environment's own nvcc."
        return judged("nvcc", [error(Cause.NVCC_MISSING, message, remedy)], "")
    targets = [sm_name(capability) for capability in compiler.capabilities]
    codes = [f"-gencode=arch={sm.replace('sm', 'compute')},code={sm}" for sm in targets]
    with process.scratch() as folder:
        (folder / "kernel.cu").write_text(render("kernel.cu"), encoding="utf-8")
        done = process.run([nvcc, *codes, "-c", "kernel.cu"], env=environ, cwd=folder, timeout=_TIME_LIMIT)
    cause = Cause.COMPILER_TOO_NEW if "unsupported GNU version" in done.stderr else Cause.NVCC_MISSING
    faults = [] if done.ok else [error(cause, f"{nvcc} {done.ending()}:\n{done.tail(4)}", remedy)]
    return judged("nvcc", faults, f"compiles a kernel for {', '.join(targets)}")
