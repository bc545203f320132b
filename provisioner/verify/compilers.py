"""The `compiles` check: the environment's compilers build a kernel for each target GPU, with none here."""

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.probe_table import probe_table
from provisioner.core import files
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.findings import Check, Finding, error, judged, warning
from provisioner.envs import inventory
from provisioner.project.layout import walk
from provisioner.stack.rules.device_code import sm_name
from provisioner.target.host import Host
from provisioner.verify.probe_process import Answer, Interpreter, Step, probe


class Compilation(Struct, frozen=True):
    compiler: str
    capability: str
    answer: Answer


def compile_for(
    interpreter: Interpreter, frameworks: Collection[str], hosts: Sequence[Host], tested: Collection[str]
) -> tuple[Compilation, ...]:
    """Compiles a kernel for each target GPU.

    Capabilities in `tested` are mostly skipped, because the smoke kernels really run on them.
    """
    installed = inventory.installed(interpreter.prefix)
    targets = dict.fromkeys(gpu.compute_capability for host in hosts for gpu in host.gpus)
    done: list[Compilation] = []
    for name, compiler in probe_table().compilers.items():
        if compiler.framework in frameworks and compiler.distribution in ("", *installed):
            wanted = [each for each in targets if compiler.used_by or each not in tested]
            steps: list[Step] = [("compile", {"compiler": name, "capability": each}) for each in wanted]
            answers = probe(interpreter, steps, variables={**compiler.variables, "CUDA_VISIBLE_DEVICES": ""})
            done += [Compilation(name, *pair) for pair in zip(wanted, answers, strict=True)]
    return tuple(done)


def used_by(project: Path | None, direct: Collection[str], compilations: Sequence[Compilation]) -> set[str]:
    """Returns the optional compilers that failed and that the project requires or calls."""
    failed = {each.compiler for each in compilations if "error" in each.answer}
    return {
        name
        for name, compiler in probe_table().compilers.items()
        if name in failed
        and compiler.used_by
        and (compiler.distribution in direct or any(re.search(compiler.used_by, t) for t in _code(project)))
    }


def check_compiles(compilations: Sequence[Compilation], used: Collection[str], catalog: Catalog) -> Check:
    """Judges the compilations.

    Only a failure that the catalog knows is a fault, because others may be due to the missing GPU.
    """
    findings, outcomes = [], []
    for each in compilations:
        title, sm = probe_table().compilers[each.compiler].title, sm_name(each.capability)
        said = " ".join(str(each.answer.get("error") or each.answer.get("skipped", "")).split())
        if fault := _fault(each, said, used, catalog):
            findings.append(fault)
            outcomes.append(f"{title} fails for {sm}")
        elif said:
            outcomes.append(f"this {title} cannot be tried without a GPU ({said[:120]})")
        else:
            outcomes.append(f"{title} for {sm}")
    detail = ", ".join(dict.fromkeys(outcomes))
    check = judged("compiles", findings, detail or "no compiler here is left to try without a GPU")
    proved = check.status == "fail" or any(not each.answer for each in compilations)
    return check if proved else Check(check.name, "skip", check.detail, check.findings)


def _fault(each: Compilation, said: str, used: Collection[str], catalog: Catalog) -> Finding | None:
    table = probe_table()
    cause = next((fault.cause for fault in table.compile_faults if re.search(fault.pattern, said)), None)
    if cause is None or "error" not in each.answer:
        return None
    compiler = table.compilers[each.compiler]
    architecture = catalog.hardware.architectures.capability.get(each.capability)
    remedy = "Install the environment again."
    if cause is Cause.GPU_TOO_NEW:
        dropped = architecture and architecture.last
        cause = Cause.GPU_TOO_OLD if dropped else cause
        framework = catalog.frameworks[compiler.framework].title
        remedy = f"Use a build of {framework} for {'an older' if dropped else 'a newer'} CUDA."
    message = f"{compiler.title} cannot compile for {sm_name(each.capability)}: {said[:200]}"
    if compiler.used_by and (each.compiler not in used or cause is Cause.GPU_TOO_OLD):
        return warning(cause, f"{message}\nOnly code that needs {compiler.title} will fail.", remedy)
    return error(cause, message, remedy)


def _code(project: Path | None) -> Iterator[str]:
    folders = walk(project, depth=8, folders=2000) if project and project.is_dir() else ()
    for path in (path for paths in folders for path in paths if path.suffix == ".py"):
        with contextlib.suppress(BadInput):
            yield files.read_text(path)
