"""Diagnoses any conda environment or venv, and says whether it or the user's shell is at fault."""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.findings import Check, Finding, distinct, error, info, judged
from provisioner.core.report import Report, verdict_of
from provisioner.doctor import blame, cures, shells
from provisioner.doctor.evidence import Evidence
from provisioner.doctor.examination import Examination, examine
from provisioner.envs import record
from provisioner.envs.environment import Environment, open_environment
from provisioner.stack import rules
from provisioner.target.host import Host
from provisioner.target.machine import inspect_machine
from provisioner.target.resolve import Target
from provisioner.verify import compilers, integrity, leaks, verification
from provisioner.verify.gpu_use import GpuUse, gpu_use, workers
from provisioner.verify.kernels import KernelRun, run_kernels
from provisioner.verify.probe_process import Interpreter


class Part(Struct, frozen=True):
    name: str
    version: str | None
    path: str | None
    shadows: str | None


class Diagnosis(Struct, frozen=True):
    report: Report
    parts: tuple[Part, ...]
    evidence: Evidence


class Doctor:
    def __init__(self, context: Context, prefix: Path, target: Target | None) -> None:
        self.context, self.catalog, self.prefix, self.target = context, context.catalog, prefix, target
        self.machine = inspect_machine()
        self.ours = open_environment(prefix) if record.is_complete(prefix) else None
        built_for = self.ours.record.hosts if self.ours and not self.machine.devices else (self.machine.host,)
        self.hosts: Sequence[Host] = target.hosts if target else built_for
        self.own = leaks.own_copies(prefix, self.catalog)
        self.run: KernelRun | None = None
        self.compilations: tuple[compilers.Compilation, ...] = ()
        self.cure = functools.partial(cures.cure, prefix, self.ours, target)

    def diagnosis(self) -> Diagnosis:
        theirs, clean = shells.users(self.prefix, os.environ), shells.clean(self.prefix, os.environ)
        pool = ThreadPoolExecutor(workers(self.machine, 2))
        with self.context.step("Probing in your shell and in a clean one"), pool:
            pending = pool.submit(self.examine, theirs), pool.submit(self.examine, clean)
            files = integrity.check_files(self.prefix, deep=False, remedy="")
            in_shell, in_clean = (future.result() for future in pending)
        fault = None if self.target else self.machine.fault
        harm = blame.shell_faults(in_shell, in_clean, self.own, self.cure(), self.examine, self.context.step)
        checks = [judged("machine", [fault], "")] if fault else []
        checks.append(judged("shell", harm, "your shell's variables do no harm"))
        stack = in_shell.seen.stack
        wants_gpu = bool(stack.gpu_frameworks) or len(in_shell.runners) > len(in_shell.frameworks)
        use = gpu_use(self.machine, stack, self.hosts, self.catalog) if wants_gpu else GpuUse()
        if not self.ours and files.status == "fail" and not in_clean.errors:
            # People patch their own environments, so changed files alone are only a warning.
            changes = [replace(finding, severity="warning") for finding in files.findings]
            files = judged("files", changes, "some were changed")
        checks += [self.with_cure(check, in_clean.errors) for check in (*in_shell.checks, files)]
        if in_shell.runners and "numpy" not in in_shell.seen.distributions:
            message = "No kernel was run, for want of NumPy to compare with."
            use = GpuUse(notes=(info(Cause.GPU_UNTESTED, message),))
        elif all(check.status != "fail" for check in checks):
            checks += self.kernel_checks(in_shell, use)
            checks += [] if self.ours else [self.compile_check(in_shell, use)]
        if self.ours:
            checks = self.with_verify_checks(self.ours, checks)
            checks += self.stored_checks(self.ours, checks)
        found = sorted(
            rules.findings_of(checks), key=lambda f: (f not in (fault, *harm), blame.root_first(f))
        )
        report = Report(
            verdict_of(checks, wants_gpu=wants_gpu, ran_on_gpu=bool(self.run and self.run.ran_on_gpu)),
            str(self.prefix),
            tuple(check for check in checks if check.status != "skip" or check.findings),
            distinct((*found, *self.remarks(in_shell), *use.notes, *self.machine.notes)),
        )
        evidence = Evidence(
            machine=self.machine,
            hosts=tuple(self.hosts),
            stack=stack,
            foreign=not self.ours,
            cuda_packages=in_shell.cuda_packages,
            trials=self.run.trials if self.run else (),
            compilations=self.compilations,
        )
        return Diagnosis(report, tuple(self.parts(in_shell)), evidence)

    def examine(self, environ: Mapping[str, str]) -> Examination:
        environ = {**environ, "PYTHONDONTWRITEBYTECODE": "1"}
        interpreter = Interpreter(self.prefix, self.prefix / "bin" / "python", environ)
        entry = self.ours.stack.entry if self.ours else None
        return examine(
            interpreter, self.hosts, self.own, entry, self.catalog, has_driver=bool(self.machine.devices)
        )

    def with_verify_checks(self, ours: Environment, made: Sequence[Check]) -> list[Check]:
        """Adds the checks that only `verify` makes.

        If `verify` fails a check that passed here, its result wins.
        """
        job = verification.VerifyJob(
            name=ours.record.name,
            prefix=self.prefix,
            stack=ours.stack,
            hosts=tuple(self.hosts),
            machine=self.machine if ours.stack.entry.plan.accelerator == "cuda" else None,
            project=None,
            check=None,
        )
        names, failed = {c.name for c in made}, {c.name for c in made if c.status == "fail"}
        proof = verification.Proof(self.context, job)
        more = [c for c in proof.report.checks if c.name not in (failed if c.status == "fail" else names)]
        self.run, self.compilations = self.run or proof.kernel_run, proof.compilations
        return [*(check for check in made if all(check.name != other.name for other in more)), *more]

    def stored_checks(self, ours: Environment, made: Sequence[Check]) -> list[Check]:
        """Repeats the errors that the last `verify` stored.

        They count until `verify` clears them, because finding them again may need file hashes or another
        machine.
        """
        stored, name, day = ours.record.report, ours.record.name, ours.record.date
        if stored.verdict != "failed":
            return []
        remedy = f"If that is mended, `provision verify {name} --deep` clears it. {self.cure()}"
        seen = {finding.message for finding in rules.findings_of(made)}
        findings = [
            error(finding.cause, f"Stored by the verification of {day}: {finding.message}", remedy)
            for finding in stored.findings
            if finding.severity == "error" and finding.message not in seen
        ]
        return [judged("stored", findings, "")] if findings else []

    def with_cure(self, check: Check, own_faults: Sequence[Finding]) -> Check:
        """Adds the command that mends each fault of the environment itself."""
        findings = tuple(
            replace(f, remedy=f"{f.remedy} {self.cure(f.cause)}".strip())
            if f in own_faults or check.name == "files"
            else f
            for f in check.findings
        )
        return replace(check, findings=findings)

    def kernel_checks(self, examination: Examination, use: GpuUse) -> Sequence[Check]:
        if not examination.runners:
            return ()
        with self.context.step("Running the smoke kernels"):
            runners, beside = examination.runners, examination.beside
            self.run = run_kernels(examination.interpreter, runners, beside, use, self.catalog)
            return self.run.explained(examination.seen.stack, self.hosts, self.catalog)

    def compile_check(self, examination: Examination, use: GpuUse) -> Check:
        frameworks = [framework.name for framework in examination.seen.stack.gpu_frameworks]
        with self.context.step("Compiling for the target"):
            self.compilations = compilers.compile_for(
                examination.interpreter, frameworks, self.hosts, use.capabilities
            )
        return compilers.check_compiles(self.compilations, (), self.catalog)

    def remarks(self, examination: Examination) -> Iterator[Finding]:
        if not examination.frameworks:
            yield info(Cause.NO_FRAMEWORK, "No framework that provision knows is installed here.")
        elif not any(host.gpus for host in self.hosts) and not self.machine.fault and not self.target:
            message = "This machine has no NVIDIA driver, so nothing was checked against a driver or a GPU."
            yield info(Cause.NO_DRIVER, message, "Name the GPU machine with --driver and --gpu, or --target.")
        for name in examination.beside:
            message = f"{name} is taken to only load data here, so its GPU support was not checked."
            yield info(Cause.CPU_ONLY_BUILD, message)

    def parts(self, examination: Examination) -> Iterator[Part]:
        seen = examination.seen
        for name, package in seen.distributions.items():
            if self.catalog.framework_of(name) or name == "numpy":
                yield Part(name, package.version, str(package.base), None)
        for component in seen.stack.components:
            path = Path(component.path) if component.path else None
            hidden = path and not path.is_relative_to(self.prefix) and leaks.shadowed_by(path, self.own)
            yield Part(component.name, component.version, component.path, str(hidden) if hidden else None)
