"""Examines any environment under one set of variables, knowing nothing of how it was made."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Check, Finding, error, info, judged, warning
from provisioner.doctor.dependencies import check_dependencies
from provisioner.lock.model import StackEntry
from provisioner.stack import installed, rules
from provisioner.target.host import Host
from provisioner.verify import imports, judgement, leaks
from provisioner.verify.audit import audit
from provisioner.verify.binaries import CudaPackage, find_cuda_packages
from provisioner.verify.kernels import runners_among
from provisioner.verify.observation import Observation, find_packages, observe
from provisioner.verify.probe_process import Interpreter


class Examination(Struct, frozen=True):
    interpreter: Interpreter
    seen: Observation
    frameworks: tuple[str, ...]
    beside: tuple[str, ...]
    """The frameworks that are assumed only to load data for another one, and so need no GPU."""
    checks: tuple[Check, ...]
    cuda_packages: tuple[CudaPackage, ...]
    runners: tuple[str, ...]
    """The frameworks, and the other packages that have a smoke kernel and can run it."""

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in rules.findings_of(self.checks) if finding.severity == "error"]


def examine(
    interpreter: Interpreter,
    hosts: Sequence[Host],
    own: Mapping[str, Path],
    entry: StackEntry | None,
    catalog: Catalog,
    *,
    has_driver: bool,
) -> Examination:
    """`own` is the environment's own CUDA files, and `entry` is from its lock, if it has one.

    The imports are tried with the GPUs hidden. If the machine `has_driver`, its libraries must still load.
    """
    present = installed.frameworks_in(find_packages(interpreter)[1], catalog)
    beside = [name for name in present if set(catalog.frameworks[name].yields_to) & set(present)]
    order = [name for name in present if name not in beside] + beside
    seen = observe(interpreter, order, hosts, catalog, on_cpu=beside)
    # PyTorch's "+cpu" build beside another GPU framework is taken to be deliberate.
    chosen = [f for f in seen.stack.frameworks if seen.stack.gpu_frameworks and f.label.endswith("+cpu")]
    stack = replace(seen.stack, frameworks=tuple(f for f in seen.stack.frameworks if f not in chosen))
    ruled = rules.judge(stack, hosts, catalog)
    borrowed = _borrowed(interpreter, seen, own, rules.findings_of(ruled), catalog)
    origin = judged("origin", borrowed, "no CUDA file is shadowed")
    checks: tuple[Check, ...] = (origin, *ruled, judgement.python_check(interpreter, order, seen, ""))
    # On a machine with no GPU, packages' CUDA code is audited only if a framework is a GPU build.
    for_gpu = (
        entry.plan.accelerator == "cuda" if entry else stack.gpu_frameworks or any(h.gpus for h in hosts)
    )
    packages = find_cuda_packages(interpreter, catalog) if for_gpu else ()
    audited = audit(packages, stack, hosts, catalog, foreign=not entry)
    checks += (audited.check,)
    tables = [catalog.frameworks[name] for name in order]
    variables = {k: v for table in tables for k, v in (table.probe_variables | table.cpu_variables).items()}
    excuses = imports.excuses(catalog, has_gpu=False, wants_gpu=not has_driver and bool(for_gpu or not entry))
    if "python" in seen.stack.packages and entry:
        checks += imports.check_imports(interpreter, entry.direct, entry.listed, variables, "", excuses)[:1]
    elif "python" in seen.stack.packages:
        checks += check_dependencies(interpreter, seen, variables, excuses, catalog)
    beside += [framework.name for framework in chosen]
    frameworks = tuple(name for name in order if name not in beside)
    runners = (*frameworks, *runners_among(audited.usable))
    return Examination(interpreter, seen, frameworks, tuple(beside), checks, packages, runners)


def _borrowed(
    interpreter: Interpreter,
    seen: Observation,
    own: Mapping[str, Path],
    ruled: Sequence[Finding],
    catalog: Catalog,
) -> Iterator[Finding]:
    """Reports the CUDA files that are loaded from outside the environment.

    Using a site's CUDA may be deliberate, so that is only noted. It is a problem when the environment has its
    own copy, which is then hidden.
    """
    faults = {finding.cause for finding in ruled if finding.severity == "error"}
    users = [framework for framework in seen.stack.gpu_frameworks if framework.ptxas == "required"]
    for part, path in leaks.outside(interpreter.prefix, seen.stack, seen.mapped, catalog):
        ptxas = seen.stack.component("ptxas")
        if hidden := leaks.shadowed_by(path, own):
            report = error if faults and part != "ptxas" else warning
            message = f"{path} is used in place of the environment's own {hidden}."
            yield report(Cause.LIBRARY_SHADOWED, message)
        elif part == "ptxas" and users and ptxas and ptxas.version and Cause.PTXAS_TOO_OLD not in faults:
            message = f"The environment has no ptxas, so XLA would use {path}, which is {ptxas.version}"
            if users[0].cuda and versions.major(ptxas.version) > versions.major(users[0].cuda):
                yield error(Cause.PTXAS_MISSING, f"{message}; {users[0].label} needs one of its own CUDA.")
            else:
                yield warning(Cause.PTXAS_MISSING, f"{message}. Another machine may have another, or none.")
        elif part not in ("ptxas", "libdevice"):
            message = f"{path} comes from outside the environment, which has none of its own."
            yield info(Cause.LIBRARY_SHADOWED, message)
