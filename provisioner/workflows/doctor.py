"""Diagnoses any conda environment or venv, and tells a broken one from a broken shell. Changes nothing."""

import datetime
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner import ownership
from provisioner.causes import Cause
from provisioner.context import Context
from provisioner.diagnose import integrity, leaks, shells, verification
from provisioner.diagnose.examination import Examination, examine
from provisioner.diagnose.gpu_use import GpuUse, gpu_use
from provisioner.diagnose.kernels import run_kernels
from provisioner.diagnose.probing import Interpreter
from provisioner.envs import record
from provisioner.envs.environment import Environment, open_environment
from provisioner.envs.store import OWN
from provisioner.errors import BadInput
from provisioner.findings import Check, Finding, distinct, error, info, judged, warning
from provisioner.names import is_name
from provisioner.report import Report, requiring_gpu, verdict_of
from provisioner.stack import rules
from provisioner.target.host import Host
from provisioner.target.machine import inspect_machine
from provisioner.target.resolve import Target

# When several rules fail, these causes explain the others.
_ROOTS = (
    Cause.LIBRARY_SHADOWED,
    Cause.FRAMEWORK_PAIR_MISMATCH,
    Cause.CPU_ONLY_BUILD,
    Cause.DRIVER_TOO_OLD,
    Cause.CUDNN_MAJOR_MISMATCH,
)
# The lock does not fit the machine, so building it again would not help.
_UNFIT = (Cause.DRIVER_TOO_OLD, Cause.GPU_TOO_OLD, Cause.GPU_TOO_NEW, Cause.GLIBC_TOO_OLD)


class Part(Struct, frozen=True):
    name: str
    version: str | None
    path: str | None
    shadows: str | None


class Diagnosis(Struct, frozen=True):
    report: Report
    parts: tuple[Part, ...]


def locate(context: Context, environment: str | None) -> Path:
    """The real prefix of a name or a path. With neither, of the active environment."""
    if environment is None:
        found = shells.active_prefix(os.environ)
        if found is None:
            raise BadInput(
                "No conda environment or venv is active.", "Activate one, or give its name or its folder."
            )
    elif is_name(environment) and (current := context.store.current(environment)):
        found = current
    else:
        found = Path(environment).expanduser()
        if is_name(environment) and ownership.is_tracked(Path.cwd(), environment):
            raise BadInput(
                f"There is no environment {environment!r}, and that folder came with the project.",
                f"To run its programs all the same, give it as ./{environment}",
            )
    if not any(os.path.lexists(found / sign) for sign in ("bin/python", "conda-meta", "pyvenv.cfg")):
        remedy = "Give a name from `provision list`, or the folder that holds bin/python."
        raise BadInput(f"{found} is not a conda environment or a venv.", remedy)
    return found.resolve()


def diagnose(
    context: Context, environment: str | None, target: Target | None, *, require_gpu: bool
) -> Diagnosis:
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"  # For the programs that `verification` starts.
    found = _Doctor(context, locate(context, environment), target).diagnosis()
    return replace(found, report=requiring_gpu(found.report)) if require_gpu else found


class _Doctor:
    def __init__(self, context: Context, prefix: Path, target: Target | None) -> None:
        self.context, self.catalog, self.prefix, self.target = context, context.catalog, prefix, target
        self.machine = inspect_machine()
        self.ours = open_environment(prefix) if record.is_complete(prefix) else None
        built_for = self.ours.record.hosts if self.ours and not self.machine.devices else (self.machine.host,)
        self.hosts: Sequence[Host] = target.hosts if target else built_for
        self.own = leaks.own_copies(prefix, self.catalog)

    def diagnosis(self) -> Diagnosis:
        theirs, clean = shells.users(self.prefix, os.environ), shells.clean(self.prefix, os.environ)
        with self.context.step("Probing in your shell and in a clean one"), ThreadPoolExecutor(2) as pool:
            pending = pool.submit(self.examine, theirs), pool.submit(self.examine, clean)
            files = integrity.check_files(self.prefix, deep=False, remedy="")
            in_shell, in_clean = (future.result() for future in pending)
        checks = [*self.driver_checks(), *self.shell_checks(in_shell, in_clean)]
        stack = in_shell.seen.stack
        wants_gpu = bool(stack.gpu_frameworks)
        use = gpu_use(self.machine, stack, self.hosts, self.catalog) if wants_gpu else GpuUse()
        if not self.ours and files.status == "fail" and not in_clean.errors:
            # People do patch their own environments. With nothing else wrong, that is their business.
            files = judged(
                "files",
                [replace(finding, severity="warning") for finding in files.findings],
                "some were changed",
            )
        checks += [self.with_cure(check, in_clean.errors) for check in (*in_shell.checks, files)]
        if in_shell.frameworks and "numpy" not in in_shell.seen.distributions:
            use = GpuUse(
                0, (info(Cause.GPU_UNTESTED, "No kernel was run, for want of NumPy to compare with."),)
            )
        elif all(check.status != "fail" for check in checks):
            checks += self.kernel_checks(in_shell, use)
        if self.ours:
            checks = self.with_verify_checks(self.ours, checks)
            checks += self.stored_checks(self.ours, checks)
        found = sorted(rules.findings_of(checks), key=lambda f: _rank(f, checks))
        report = Report(
            verdict_of(checks, wants_gpu=wants_gpu, ran_on_gpu=bool(use.gpus)),
            str(self.prefix),
            tuple(check for check in checks if check.status != "skip" or check.findings),
            distinct((*found, *self.remarks(in_shell), *use.notes)),
        )
        return Diagnosis(report, tuple(self.parts(in_shell)))

    def examine(self, environ: Mapping[str, str]) -> Examination:
        interpreter = Interpreter(
            self.prefix, self.prefix / "bin" / "python", {**environ, "PYTHONDONTWRITEBYTECODE": "1"}
        )
        return examine(
            interpreter, self.hosts, self.own, self.ours.stack.entry if self.ours else None, self.catalog
        )

    def with_verify_checks(self, ours: Environment, made: Sequence[Check]) -> list[Check]:
        """Adds the checks that only `verify` has, and takes its word where only it finds a failure."""
        job = verification.Verifiable(
            name=ours.record.name,
            prefix=self.prefix,
            stack=ours.stack,
            hosts=tuple(self.hosts),
            machine=self.machine if ours.stack.entry.plan.accelerator == "cuda" else None,
            project=None,
            check=None,
        )
        names, failed = {c.name for c in made}, {c.name for c in made if c.status == "fail"}
        more = [
            check
            for check in verification.verify(self.context, job).checks
            if check.name not in (failed if check.status == "fail" else names)
        ]
        return [*(check for check in made if all(check.name != other.name for other in more)), *more]

    def stored_checks(self, ours: Environment, made: Sequence[Check]) -> list[Check]:
        """A failure stands until `verify` clears it, as finding it may take hashes or another machine."""
        stored, name = ours.record.report, ours.record.name
        if stored.verdict != "failed":
            return []
        day = datetime.date.fromtimestamp((self.prefix / OWN / "record.json").stat().st_mtime)
        remedy = f"If that is mended, `provision verify {name} --deep` clears it. {self.cure()}"
        seen = {finding.message for finding in rules.findings_of(made)}
        findings = [
            error(finding.cause, f"Stored by the verification of {day}: {finding.message}", remedy)
            for finding in stored.findings
            if finding.severity == "error" and finding.message not in seen
        ]
        return [judged("stored", findings, "")] if findings else []

    def driver_checks(self) -> list[Check]:
        fault = self.machine.fault
        return [judged("machine", [fault], "")] if fault and not self.target else []

    def shell_checks(self, in_shell: Examination, in_clean: Examination) -> list[Check]:
        own_faults = {(finding.cause, finding.message) for finding in in_clean.errors}
        added = [finding for finding in in_shell.errors if (finding.cause, finding.message) not in own_faults]
        if not added:
            note = "It works only with something that your shell sets. In a clean one: "
            relies = (
                []
                if in_shell.errors
                else [warning(f.cause, note + f.message, self.cure()) for f in in_clean.errors[:1]]
            )
            return [judged("shell", relies, "your shell's variables do no harm")]
        with self.context.step("Finding the variable at fault"):
            culprit = self.culprit(in_shell, in_clean, added)
        first = min(added, key=lambda finding: _rank(finding, ()))
        cause, evidence = first.cause, first.message
        value = in_shell.interpreter.environ.get(culprit or "", "")
        rivals = leaks.rivals(value, self.prefix, self.own) if culprit == "LD_LIBRARY_PATH" else []
        if rivals and cause != Cause.LIBRARY_SHADOWED:
            named = ", ".join(map(str, rivals[:3]))
            cause, evidence = (
                Cause.LIBRARY_SHADOWED,
                f"It puts {named} before the environment's own. {evidence}",
            )
        breaker = {None: "Something in your shell", "PYTHONNOUSERSITE": "A package in ~/.local"}.get(
            culprit, f"Your shell's {culprit}"
        )
        verdict = "" if in_clean.errors else " The environment itself is sound."
        message = f"{breaker} breaks it. {evidence}{verdict}"
        remedy = self.cure() if in_clean.errors else _shell_cure(culprit, in_clean.interpreter.environ)
        return [judged("shell", [error(cause, message, remedy)], "")]

    def culprit(self, in_shell: Examination, in_clean: Examination, added: Sequence[Finding]) -> str | None:
        """The first variable without which the faults are gone. Each is tried on top of those before it."""
        environ, clean = dict(in_shell.interpreter.environ), in_clean.interpreter.environ
        for name in shells.SUSPECTS:
            if environ.get(name) != clean.get(name):
                environ = {key: value for key, value in environ.items() if key != name}
                environ |= {name: clean[name]} if name in clean else {}
                if set(added) - set(self.examine(environ).errors):
                    return name
        return None

    def with_cure(self, check: Check, own_faults: Sequence[Finding]) -> Check:
        """Adds the command that mends each fault of the environment itself."""
        findings = tuple(
            replace(f, remedy=f"{f.remedy} {self.cure(f.cause)}".strip())
            if f in own_faults or check.name == "files"
            else f
            for f in check.findings
        )
        return replace(check, findings=findings)

    def cure(self, cause: Cause | None = None) -> str:
        flags = self.target_flags()
        if not self.ours:
            name = re.sub(r"[^A-Za-z0-9._-]", "-", self.prefix.name).strip("._-")[:50] or "env"
            source = shlex.quote(str(self.prefix))
            return f"To get a sound copy, run: provision rebuild {name}-mended --from {source}{flags}"
        unfit = cause in _UNFIT or (cause == Cause.CPU_ONLY_BUILD and not self.ours.stack.entry.plan.cuda)
        replan = f" --replan{flags}" if unfit else ""
        return f"To mend it, run: provision rebuild {self.ours.record.name}{replan}"

    def target_flags(self) -> str:
        if not self.target or len(self.hosts) > 1:
            return " (with the same target options)" if self.target else ""
        host = self.hosts[0]
        gpus = "".join(
            f" --gpu {capability}" for capability in dict.fromkeys(g.compute_capability for g in host.gpus)
        )
        return f" --driver {host.driver}{gpus}" if gpus else " --cpu"

    def kernel_checks(self, examination: Examination, use: GpuUse) -> Sequence[Check]:
        if not examination.frameworks:
            return ()
        with self.context.step("Running the smoke kernels"):
            stack = examination.seen.stack
            run = run_kernels(
                examination.interpreter, examination.frameworks, examination.beside, use.gpus, self.catalog
            )
            return run.explained(stack, self.hosts, self.catalog)

    def remarks(self, examination: Examination) -> Iterator[Finding]:
        if not examination.frameworks:
            yield info(Cause.NO_FRAMEWORK, "No framework that provision knows is installed here.")
        elif not any(host.gpus for host in self.hosts) and not self.machine.fault and not self.target:
            message = "This machine has no NVIDIA driver, so nothing was checked against a driver or a GPU."
            yield info(Cause.NO_DRIVER, message, "Name the GPU machine with --driver and --gpu, or --target.")
        for name in examination.beside:
            yield info(
                Cause.CPU_ONLY_BUILD,
                f"{name} is taken to only load data here, so its GPU support was not checked.",
            )

    def parts(self, examination: Examination) -> Iterator[Part]:
        seen = examination.seen
        for name, package in seen.distributions.items():
            if self.catalog.framework_of(name) or name == "numpy":
                yield Part(name, package.version, str(package.base), None)
        for component in seen.stack.components:
            path = Path(component.path) if component.path else None
            hidden = (
                leaks.shadowed_by(path, self.own) if path and not path.is_relative_to(self.prefix) else None
            )
            yield Part(component.name, component.version, component.path, str(hidden) if hidden else None)


def _rank(finding: Finding, checks: Sequence[Check]) -> tuple[int, int]:
    decided = any(finding in check.findings for check in checks if check.name in ("machine", "shell"))
    return not decided, _ROOTS.index(finding.cause) if finding.cause in _ROOTS else len(_ROOTS)


def _shell_cure(variable: str | None, clean: Mapping[str, str]) -> str:
    if variable is None:
        return "Start from a clean shell: module purge, or env -i bash."
    command = (
        f"export {variable}={shlex.quote(clean[variable])}" if variable in clean else f"unset {variable}"
    )
    return f"Unload the module or drop the line that sets it, or run: {command}"
