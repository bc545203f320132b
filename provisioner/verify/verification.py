"""Verifies a built generation, and gives the verdict."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.failures import MENDABLE, Failure, Kind, Stage, Test
from provisioner.core.findings import Check, Finding, distinct, error, info, judged, warning
from provisioner.core.report import ProjectStart, Report, verdict_of
from provisioner.envs import inventory, store
from provisioner.envs.activation import activated_environ
from provisioner.envs.record import Record
from provisioner.lock.model import CondaPackage, LockedStack, PipPackage
from provisioner.project.code.imports import imported_modules
from provisioner.sandbox.sandbox import Sandbox
from provisioner.stack import rules
from provisioner.stack.model import Stack
from provisioner.target.host import Host
from provisioner.target.machine import Machine
from provisioner.target.sinfo import is_login_node
from provisioner.tools import process
from provisioner.verify import compilers, extensions, imports, integrity, judgement, probe_process
from provisioner.verify.audit import Audit, audit
from provisioner.verify.binaries import find_cuda_packages
from provisioner.verify.gpu_use import GpuUse, gpu_use, workers
from provisioner.verify.kernels import KernelRun, run_kernels, runners_among
from provisioner.verify.nvcc import check_nvcc
from provisioner.verify.observation import observe
from provisioner.verify.probe_process import Interpreter
from provisioner.verify.renderers import check_rendering
from provisioner.verify.start import stops
from provisioner.verify.start.failure_reader import FailureReader
from provisioner.verify.start.starter import Started, Starter, UsersCommand

_CHECK_TIME_LIMIT = 3600.0
_ENVIRONMENT, _CHECK = Test("environment"), Test("check")


class VerifyJob(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    prefix: Path
    stack: LockedStack
    hosts: tuple[Host, ...]
    machine: Machine | None
    """None for a CPU environment, which has no business with the driver."""
    project: Path | None
    check: str | None
    entries: tuple[str, ...] | None = None
    """The entry points to start. With none given they are found, and with None none is started."""
    command: UsersCommand | None = None
    remedy: str = ""
    """For a failure that other releases might mend."""
    deep: bool = False
    stored: Record | None = None
    """Its last record, whose failures must not be forgotten."""
    unchanged: bool = False
    """Whether nothing has changed since that record, so that only the project needs checking."""


def verify(context: Context, job: VerifyJob) -> Report:
    return Proof(context, job).report


class Proof:
    """Does each part when it is first asked for. The project is started first, as that is quick to fail."""

    def __init__(self, context: Context, job: VerifyJob) -> None:
        self.context, self.catalog, self.job, self.plan = context, context.catalog, job, job.stack.entry.plan
        self.wants_gpu = self.plan.accelerator == "cuda"
        self.rebuild = f"Run `provision rebuild {job.name}`."
        self.use = (
            gpu_use(job.machine, job.stack.entry.stack, job.hosts, self.catalog) if job.machine else GpuUse()
        )
        # Nothing may touch a GPU that the kernels cannot have. A CPU environment may hold a CUDA build too.
        may_reach_gpu = self.wants_gpu or os.path.exists("/dev/nvidiactl")
        hidden = {"CUDA_VISIBLE_DEVICES": ""} if may_reach_gpu and not self.use.gpus else {}
        environ = activated_environ(job.prefix, os.environ) | hidden
        self.interpreter = Interpreter(job.prefix, job.prefix / "bin" / "python", environ)
        self.measured = Stack()
        self.compilations: tuple[compilers.Compilation, ...] = ()
        self.reader = FailureReader(job.prefix, job.project, self.catalog)
        self._failures: list[Failure] = []
        self.order = [*self.plan.frameworks, *self.plan.cpu_frameworks]
        tables = [self.catalog.frameworks[name] for name in self.order]
        self.variables = {key: value for table in tables for key, value in table.probe_variables.items()}
        if not self.use.gpus:
            self.variables |= {key: value for table in tables for key, value in table.cpu_variables.items()}
        self.variables |= hidden

    @property
    def tests(self) -> list[tuple[Stage, Test]]:
        """The project comes first, as it is quick to fail. On a GPU the kernels do, since they say more."""
        project = [(Stage.START, test) for test in (self.starter.tests if self.starter else ())]
        own = [(Stage.VERIFY, _ENVIRONMENT)]
        check = [(Stage.VERIFY, _CHECK)] if self.job.check else []
        return [*own, *project, *check] if self.use.gpus else [*project, *own, *check]

    def failures(self, test: Test, *, alone: bool = False) -> list[Failure]:
        """With `alone`, only this test is made, even if the environment is not known to be sound."""
        if test == _ENVIRONMENT:
            failed = (check.name for check in self.checks if check.status == "fail")
            others = [Failure(Kind.OTHER, test=Test("environment", name), name=name) for name in failed]
            found = [*self._failures, *others]
            return [replace(each.with_other_modules(found), stage=Stage.VERIFY) for each in found]
        if test == _CHECK:
            return self._check[1] if alone or self._is_sound else []
        if test.kind in ("import", "name"):
            step = (
                ("import", {"module": test.target})
                if test.kind == "import"
                else ("look_up", {"use": test.target})
            )
            answer = probe_process.probe(self.interpreter, [step], variables=self.variables)[0]
            if answer.get("missing"):
                return [Failure(Kind.MISSING_NAME, name=test.target)]
            return [self.reader.of_probe(test, answer)] if "error" in answer else []
        found = self.starter.failures(test, alone=alone) if self.starter else []
        is_failing = not alone and any(each.kind is not Kind.STOPPED for each in found)
        if is_failing and integrity.has_damaged_packages(self.job.prefix, deep=False):
            return [Failure(Kind.DAMAGED_FILES, stage=Stage.START), *found]
        if is_failing and self.use.gpus and self.kernel_run and not self.kernel_run.passed:
            return [replace(each, kind=Kind.OTHER) for each in found]  # No other package would help.
        return found

    @cached_property
    def symptoms(self) -> frozenset[str]:
        """Of the failures that other packages might mend."""
        every = (failure for _, test in self.tests for failure in self.failures(test))
        return frozenset(failure.symptom for failure in every if failure.kind in MENDABLE)

    @cached_property
    def starter(self) -> Starter | None:
        job = self.job
        if job.entries is None or not job.project or not job.project.is_dir():
            return None
        at_once = workers(job.machine, min(4, len(os.sched_getaffinity(0))))
        starter = Starter(
            self.context,
            self.interpreter,
            job.project,
            self.variables,
            gpus=self.use.gpus,
            has_cuda=self.wants_gpu,
            workers=at_once,
        )
        elsewhere = not self.use.gpus and is_login_node()
        starter.find(job.stack.entry.local, job.entries, job.command, elsewhere=elsewhere)
        return starter

    @cached_property
    def started(self) -> Started:
        job = self.job
        if job.project and not job.project.is_dir():
            installed = job.stack.entry.uses_checkout and job.entries is not None
            message = f"The project's folder {job.project} has moved or is gone."
            remedy = f"Run `provision create {job.name}` in its new place."
            note = (error if installed else warning)(Cause.PROJECT_BROKEN, message, remedy)
            return Started(ProjectStart("broken" if installed else "unchecked"), (note,))
        return self.starter.start(job.remedy) if self.starter else Started()

    @cached_property
    def checks(self) -> list[Check]:
        """Those of the environment itself."""
        stored = self.job.stored
        return self.stored_checks(stored) if stored and self.job.unchanged else self.environment_checks()

    @property
    def _is_sound(self) -> bool:
        return all(check.status != "fail" for check in self.checks)

    @cached_property
    def report(self) -> Report:
        started, job, stored, checks = self.started, self.job, self.job.stored, list(self.checks)
        if stored and job.unchanged:
            ran_on_gpu = bool(self.use.gpus) and stored.report.verdict == "gpu-verified"
        else:
            ran_on_gpu = bool(self.kernel_run and self.kernel_run.ran_on_gpu)
        if job.check:
            checks.append(
                self._check[0] if self._is_sound else Check("check", "skip", "another check failed")
            )
        return Report(
            verdict_of(checks, wants_gpu=self.wants_gpu, ran_on_gpu=ran_on_gpu),
            str(job.prefix),
            tuple(checks),
            distinct(
                (*rules.findings_of(checks), *started.findings, *self.use.notes, *self.unmet_imports(started))
            ),
            started.project,
        )

    def stored_checks(self, stored: Record) -> list[Check]:
        return stored.stored_checks()

    def environment_checks(self) -> list[Check]:
        job, entry, stored = self.job, self.job.stack.entry, self.job.stored
        _ = self._loaded  # Before the threads start.
        with self.context.step("Verifying"), ThreadPoolExecutor(workers(job.machine, 4)) as pool:
            audited = self.audit
            static, kernels = pool.submit(self.static_checks), pool.submit(lambda: self.kernel_run)
            importing = pool.submit(
                imports.check_imports,
                self.interpreter,
                entry.direct,
                entry.listed,
                self.variables,
                self.job.remedy,
                self.excuses,
            )
            more = pool.submit(self.compile_checks), pool.submit(self.render_checks)
            try:
                # Damage that only hashing has shown would pass a look at the sizes.
                deep = job.deep or bool(stored and stored.found(Cause.FILES_DAMAGED))
                checks = [
                    integrity.check_files(job.prefix, deep=deep, remedy=self.rebuild),
                    self.lock_check(),
                ]
                checks += [*static.result(), *([audited.check] if audited.check.status != "skip" else [])]
                checks += [importing.result()[0], *self.kernel_checks(kernels.result())]
                checks += [check for future in more for check in future.result()]
            except KeyboardInterrupt:
                process.stop_all()
                raise
        self._failures += audited.failures
        self._failures += [self.import_failure(*failed) for failed in importing.result()[1].items()]
        if any(finding.cause is Cause.FILES_DAMAGED for finding in rules.findings_of(checks)):
            self._failures.insert(0, Failure(Kind.DAMAGED_FILES))
        if entry.compiler and entry.compiler.run_time:
            checks.append(check_nvcc(self.interpreter, entry.compiler, self.rebuild))
        if entry.compiler and entry.compiler.packages:
            checks.append(
                extensions.check_extensions(job.prefix, job.project, entry.compiler.packages, job.hosts)
            )
        if stored and self.wants_gpu and not self.use.gpus and (failed := stored.found(Cause.KERNEL_FAILED)):
            message = (
                "Kernels failed when it was last verified, and without a GPU that cannot be tried again."
            )
            remedy = f"Run `provision verify {job.name}` on a GPU machine."
            checks.append(judged("earlier", [error(Cause.KERNEL_FAILED, message, remedy), *failed], ""))
        return checks

    @property
    def excuses(self) -> tuple[str, ...]:
        return imports.excuses(self.catalog, has_gpu=bool(self.use.gpus), wants_gpu=self.wants_gpu)

    @cached_property
    def audit(self) -> Audit:
        packages = find_cuda_packages(self.interpreter, self.catalog) if self.wants_gpu else ()
        return audit(packages, self.job.stack.entry.stack, self.job.hosts, self.catalog, foreign=False)

    def compile_checks(self) -> list[Check]:
        job, frameworks = self.job, self.plan.frameworks if self.wants_gpu else ()
        self.compilations = compilers.compile_for(
            self.interpreter, frameworks, job.hosts, self.use.capabilities
        )
        used = compilers.used_by(job.project, job.stack.entry.direct, self.compilations)
        return [compilers.check_compiles(self.compilations, used, self.catalog)] if self.wants_gpu else []

    def render_checks(self) -> list[Check]:
        supplied = "MUJOCO_GL" not in os.environ and "MUJOCO_GL" in self.interpreter.environ
        return check_rendering(self.interpreter, self.variables, supplied=supplied)

    def import_failure(self, module: str, answer: probe_process.Answer) -> Failure:
        failure = self.reader.of_probe(Test("import", module), answer)
        return replace(failure, message=f"`import {module}` fails: {failure.message}")

    def unmet_imports(self, started: Started) -> list[Finding]:
        """Those that starting the project has not reported."""
        root = self.job.project
        said = {failure.name.partition(".")[0] for failure in started.failures if not failure.latent}
        found = imported_modules(root) if root and root.is_dir() else {}
        imported = {module: origin for module, origin in found.items() if module not in said}
        return imports.unmet(self.interpreter, imported, self.catalog, self.job.name) if imported else []

    def lock_check(self) -> Check:
        prefix, stack = self.job.prefix, self.job.stack
        pip, conda = (
            inventory.installed(prefix),
            inventory.conda_packages(prefix),
        )
        pairs: list[tuple[PipPackage | CondaPackage, inventory.Package | None]] = [
            *((package, pip.get(package.name)) for package in stack.pip if package.version),
            *((package, conda.get(package.name)) for package in stack.conda),
        ]
        findings = [
            error(
                Cause.FILES_DAMAGED,
                f"{package.name} {package.version} is in the lock, but is not installed.",
                self.rebuild,
            )
            for package, found in pairs
            if not found
        ]
        by_url = [package for package in stack.pip if package.url]
        changed = [
            f"{package.name} {package.version} -> {found.version}"
            for package, found in pairs
            if found and package not in by_url and not _same(found.version, package.version)
        ]
        if changed:
            findings.append(
                warning(
                    Cause.PYTHON_PACKAGE_DRIFT,
                    f"Changed since it was built: {', '.join(changed)}.",
                    self.rebuild,
                )
            )
        return judged("lock", findings, f"{len(pairs) - len(changed)} of {len(pairs)} packages are as locked")

    def static_checks(self) -> list[Check]:
        planned = self.job.stack.entry.stack
        on_cpu = list(self.plan.cpu_frameworks) if self.wants_gpu else self.order
        # A library inside a framework's wheel, or from conda's cudatoolkit, has no version in the plan.
        expected = [c.name for c in planned.components if c.version and (c.cuda or c.name != "cudnn")]
        # Whichever framework is imported first loads its own libraries, so try each first.
        orders = [self.order[n:] + self.order[:n] for n in range(len(self.order))] or [[]]
        rounds = []
        look = partial(observe, self.interpreter, hosts=self.job.hosts, catalog=self.catalog)
        observed = [(order, look(order, expected=expected, on_cpu=on_cpu)) for order in orders]
        # If only some orders fail, the kernels make that an error where it is the project's own.
        working = [each for each in observed if not each[1].failures]
        clashes = [_clash(order) for order, seen in observed if working and seen.failures]
        for order, seen in working or observed:
            self.measured = seen.stack
            self._failures += [
                self.import_failure(self.catalog.frameworks[name].module, answer)
                for name, answer in seen.failures.items()
            ]
            hosts = self.job.hosts if self.wants_gpu else [replace(self.job.hosts[0], gpus=())]
            checks = [self.origin_check("origin", seen.stack, seen.mapped)] if self.wants_gpu else []
            rounds.append(
                [
                    *checks,
                    *rules.judge(seen.stack, hosts, self.catalog),
                    judgement.python_check(self.interpreter, order, seen, self.job.remedy),
                ]
            )
        worst = next(
            (checks for checks in rounds if any(check.status == "fail" for check in checks)), rounds[0]
        )
        vital = ("gpu-build", "libraries") if self.wants_gpu and self.plan.frameworks else ()
        silent = [check for check in worst if check.status == "skip" and check.name in vital]
        unknown = [
            error(Cause.LIBRARY_MISSING, f"The {c.name} check could not be made: {c.detail}.", self.rebuild)
            for c in silent
        ]
        bundled = not expected  # Then the libraries may be linked into the framework, and nothing loads.
        conclusive = (
            [judged("probe", unknown, "")]
            if unknown and not bundled and all(c.status != "fail" for c in worst)
            else []
        )
        return [each for each in (*worst, *conclusive, *clashes) if each.status != "skip" or each.findings]

    def origin_check(self, name: str, stack: Stack, mapped: Sequence[str]) -> Check:
        planned = self.job.stack.entry.stack
        return judgement.origin_check(
            name, self.interpreter, stack, mapped, planned, self.rebuild, self.catalog
        )

    @cached_property
    def _loaded(self) -> tuple[str, ...]:
        return self.starter.loaded if self.starter and self.order[1:] else ()

    @cached_property
    def kernel_run(self) -> KernelRun | None:
        """Some frameworks work together only if one of them is imported first."""
        frameworks, beside = list(self.plan.frameworks), list(self.plan.cpu_frameworks)
        runners = [*frameworks, *runners_among(self.audit.usable)]
        if not runners and not beside:
            return None
        modules = {self.catalog.frameworks[name].module: name for name in self.order}
        own = [modules[module] for module in self._loaded if module in modules]
        order = own if len(own) == len(modules) else [*beside, *frameworks]

        def run_in(order: Sequence[str]) -> KernelRun:
            return run_kernels(self.interpreter, runners, beside, self.use, self.catalog, order)

        if (run := run_in(order)).passed or len(order) < 2 or not (other := run_in(order[::-1])).passed:
            return run
        message = (
            f"The kernels fail if {order[0]} is imported before {order[-1]}, and pass the other way round."
        )
        remedy = (
            f"Put `import {self.catalog.frameworks[order[-1]].module}` first in each program that uses both."
        )
        if order is own:
            note = error(Cause.KERNEL_FAILED, f"{message} The project imports {order[0]} first.", remedy)
        else:
            note = warning(Cause.KERNEL_FAILED, message, remedy)
        return replace(other, more=(judged("import-order", [note], f"{order[-1]} comes first"),))

    def kernel_checks(self, run: KernelRun | None) -> list[Check]:
        if run is None:
            message = "No kernel has run on the GPU: provision has none for the packages here."
            notes = (info(Cause.GPU_UNTESTED, message),) if self.use.gpus else ()
            return [Check("kernels", "skip", "the project has no framework", notes)]
        checks = run.explained(self.measured, self.job.hosts, self.catalog)
        return [
            *checks,
            *([self.origin_check("kernel-origin", Stack(), run.mapped)] if self.use.gpus else []),
        ]

    @cached_property
    def _check(self) -> tuple[Check, list[Failure]]:
        """The user's --check."""
        job, command = self.job, self.job.check or ""
        project = job.project if job.project and job.project.is_dir() else None
        downloads = store.downloads(job.prefix)
        sandbox = Sandbox(
            job.prefix, project, self.catalog.starting.sandbox, asked_for=True, downloads=downloads, gpus=None
        )
        environ = {**self.interpreter.environ, **self.variables}
        with self.context.step(f"Running the check: {command}"):
            done = sandbox.run(
                ["/bin/sh", "-c", command], environ, probe_process.time_limit(_CHECK_TIME_LIMIT)
            )
        if done.ok:
            where = " on the CPU" if self.wants_gpu and not self.use.gpus else ""
            return judged("check", [], f"`{command}` passed{where}"), []
        failure = self.reader.of_run(_CHECK, done)
        facts, gpu = self.catalog.starting, bool(self.use.gpus)
        if project and stops.need_of(failure, command, done, project, facts, gpu=gpu):
            failure = replace(failure, kind=Kind.STOPPED)
        message = f"`{command}` {done.ending()}:\n{done.tail(8)}".rstrip(":\n")
        remedy = job.remedy if failure.kind in MENDABLE and failure.kind is not Kind.OWN_CODE else ""
        if not remedy and done.refused:
            remedy = (
                f"A check may not write {done.refused}. Have it write in the project's folder, or in $TMPDIR."
            )
        check = judged("check", [error(Cause.CHECK_FAILED, message, remedy)], "")
        return check, [replace(failure, message=f"The check fails: {failure.message}")]


def _clash(order: Sequence[str]) -> Check:
    message = f"Importing {order[-1]} after {order[0]} fails, and works the other way round."
    note = warning(Cause.KERNEL_FAILED, message, f"Import {order[-1]} first in each program that uses both.")
    return judged("import-order", [note], f"{order[-1]} comes first")


def _same(one: str, other: str) -> bool:
    return versions.parsed(one) == versions.parsed(other)
