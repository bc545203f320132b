"""Judges what the probe saw."""

from collections.abc import Sequence
from pathlib import Path

from provisioner.catalog.catalog import Catalog
from provisioner.core.causes import Cause
from provisioner.core.findings import Check, error, judged
from provisioner.stack.model import Stack
from provisioner.verify import imports, leaks
from provisioner.verify.observation import Observation
from provisioner.verify.probe_process import Interpreter


def python_check(
    interpreter: Interpreter, order: Sequence[str], seen: Observation, drift_remedy: str
) -> Check:
    findings = [
        error(
            imports.cause_of(answer["error"]),
            f"`import {name}` fails: {imports.brief(answer['error'])}",
            drift_remedy,
        )
        for name, answer in seen.failures.items()
    ]
    if "python" not in seen.stack.packages:
        findings.append(
            error(Cause.FILES_DAMAGED, f"{interpreter.python} does not start.", "Rebuild the environment.")
        )
    together = ", together" if len(order) > 1 else ""
    return judged(
        "python", findings, ", ".join([f"Python {seen.stack.packages.get('python')}", *order]) + together
    )


def origin_check(
    name: str,
    interpreter: Interpreter,
    stack: Stack,
    mapped: Sequence[str],
    planned: Stack,
    remedy: str,
    catalog: Catalog,
) -> Check:
    """Checks that an environment which provision built uses no CUDA file from outside itself."""
    ptxas = planned.component("ptxas")
    findings = []
    for part, path in leaks.outside(interpreter.prefix, stack, mapped, catalog):
        compiler = part in ("ptxas", "libdevice")
        if not compiler or (ptxas and ptxas.version):
            message = f"{path} is used in place of the environment's own {part}."
            cure = "Unset LD_PRELOAD." if _preloaded(path, interpreter) else remedy
            findings.append(
                error(Cause(f"{part}-missing") if compiler else Cause.LIBRARY_SHADOWED, message, cure)
            )
    return judged(name, findings, "every CUDA file in use is the environment's own")


def _preloaded(path: Path, interpreter: Interpreter) -> bool:
    entries = interpreter.environ.get("LD_PRELOAD", "").replace(":", " ").split()
    return any(Path(entry).resolve() == path for entry in entries)
