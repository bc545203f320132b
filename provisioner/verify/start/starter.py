"""Runs the project's own command, and starts its other entry points."""

import contextlib
import itertools
import os
from collections.abc import Container, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.tables import installed_of
from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.failures import Failure, Kind, Stage, Test
from provisioner.core.findings import Finding, listed, warning
from provisioner.core.report import ProjectStart, RunResult
from provisioner.envs import inventory, store
from provisioner.lock.model import LocalPackage
from provisioner.project.code.entries import Entry, command_entry, find_entries, named_entry, run_of
from provisioner.project.code.further_commands import further_commands
from provisioner.project.code.uses import Use, uses_of
from provisioner.sandbox.sandbox import NoGuard, Sandbox, SandboxRun, Watch
from provisioner.tools import process
from provisioner.verify.probe_process import Interpreter, time_limit
from provisioner.verify.start import stops, undeclared
from provisioner.verify.start.failure_reader import FailureReader
from provisioner.verify.start.findings import findings_of
from provisioner.verify.start.outcome import Outcome, outcome_of, unguarded
from provisioner.verify.start.reading import READING, CodeCheck
from provisioner.verify.start.stops import Need
from provisioner.verify.start.verdict import is_broken

_IMPORT_SECONDS = 300.0
_AFTER_IMPORTS = Watch(2)
_THE_RUN = Watch(60, steps=2, idle_seconds=20)
_FURTHER_COMMAND = Watch(15, steps=2, idle_seconds=10)
_USERS_IDLE_SECONDS = 120


class UsersCommand(Struct, frozen=True):
    """What `mend` was given. It takes the place of the project's run, and may use the network."""

    line: str
    seconds: float


class Started(Struct, frozen=True):
    project: ProjectStart = ProjectStart()
    findings: tuple[Finding, ...] = ()
    failures: tuple[Failure, ...] = ()


class Starter:
    """Each test is made when it is first asked for, and once."""

    def __init__(
        self,
        context: Context,
        interpreter: Interpreter,
        root: Path,
        variables: Mapping[str, str],
        *,
        gpus: int,
        has_cuda: bool = True,
        workers: int = 1,
    ) -> None:
        self.context, self.interpreter, self.root, self.workers = context, interpreter, root, workers
        self.facts, self.variables, self.has_cuda = context.catalog.starting, variables, has_cuda
        self.reader = FailureReader(interpreter.prefix, root, context.catalog)
        self.sandbox = Sandbox(interpreter.prefix, root, self.facts.sandbox, gpus=gpus)
        self.frameworks = tuple(table.module for table in context.catalog.frameworks.values())
        self.entries: dict[Test, Entry] = {}
        self._further: dict[Test, Entry] = {}
        """The docs' other commands."""
        self._local: Sequence[LocalPackage] = ()
        self._is_chosen = False
        """Whether the user has said which code matters."""
        self._command: UsersCommand | None = None
        self._no_run = RunResult()
        self._tried: dict[Test, Outcome] = {}
        self._found: set[str] = set()
        """The modules that a command found, perhaps on a path that only its code knows."""

    def find(
        self,
        local: Sequence[LocalPackage],
        named: Sequence[str],
        command: UsersCommand | None = None,
        *,
        elsewhere: bool = False,
    ) -> None:
        """With `elsewhere`, the run is left to a compute node."""
        self._local, self._is_chosen = local, bool(named or command)
        if named:
            found = [named_entry(self.root, text) for text in named]
            self.sandbox = replace(self.sandbox, asked_for=True)
            main = next((entry for entry in found if entry.command), None)
        else:
            own = [(package.name, package.path) for package in local if not package.path.startswith("..")]
            found = find_entries(self.root, own, dict(self._console_scripts()))
            found = [each for each in found if not any(m in each.target for m in self.facts.hosted_modules)]
            main = run_of(found)
        if command:
            self._command, main = command, command_entry(self.root, command.line)
        elif main and elsewhere:
            why = "this is a login node, so the run is left to `provision cluster verify`"
            self._no_run, main = RunResult(main.command or "", "skipped", why), None
        elif not main and not named:
            self._no_run = RunResult(
                detail="the docs have no whole command. Give one with --entry 'python ...'"
            )
        others = [each for each in found if each.target and not (main and each.name == main.name)]
        self.entries = {Test("run", main.name): main} if main else {}
        self.entries |= {Test("entry", each.name): each for each in others}
        if main and main.command and not self._is_chosen:
            self._further = {
                Test("command", each.name): each for each in further_commands(found, main.command)
            }

    @property
    def tests(self) -> list[Test]:
        return [*self.entries, READING, *self._further] if self.entries else []

    def failures(self, test: Test, *, alone: bool = False) -> list[Failure]:
        """Unless it is wanted `alone`, the entry points after this one are started beside it."""
        if test == READING:
            return [each.with_other_modules(() if alone else self._read) for each in self._read]
        if test in self._further and not alone and not self._is_due(test):
            return []
        if test not in self._tried:
            waiting = [
                each for each in self.entries if each.kind == "entry" and each not in (test, *self._tried)
            ]
            batch = [test, *(waiting[: self.workers - 1] if test.kind == "entry" and not alone else ())]
            said = (
                f"Running {self._entry(test).command}"
                if test.kind != "entry"
                else f"Starting {listed([each.target for each in batch], 3)}"
            )
            with self.context.step(said), ThreadPoolExecutor(len(batch)) as pool:
                try:
                    self._tried |= zip(batch, pool.map(self._try, batch), strict=True)
                except KeyboardInterrupt:
                    process.stop_all()
                    raise
        failure = self._tried[test].failure
        if failure and failure.kind is Kind.MISSING_MODULE and not alone:
            failure = failure.with_other_modules(self._absent)
        return [failure] if failure else []

    def run(self) -> RunResult:
        for test in (test for test in self.entries if test.kind == "run"):
            self.failures(test, alone=True)
            return self._tried[test].run
        return self._no_run

    @property
    def run_may_hang(self) -> bool:
        return any(each.failure and each.failure.may_hang for each in self._tried.values())

    def start(self, remedy: str) -> Started:
        failures = tuple(failure for test in self.tests for failure in self.failures(test))
        tried = {entry: self._tried[test] for test, entry in self.entries.items()}
        further = [self._tried[test].result for test in self._further if self._is_due(test)]
        results = (*(each.result for each in tried.values()), *further)
        run = self.run()
        if tried and all(each.is_unguarded for each in tried.values()):
            message = (
                "The project was not started, since this machine allows neither user namespaces nor Landlock."
            )
            remedy = (
                "To run it in a copy of its folder, with nothing else guarded, give its command with --entry."
            )
            return Started(
                ProjectStart("unchecked", results, run), (warning(Cause.PROJECT_BROKEN, message, remedy),)
            )
        expects_framework = not self._is_chosen and any(map(self.reader.owner, self.frameworks))
        broken = is_broken(tried, expects_framework=expects_framework)
        starts = any(each.result.status == "pass" for each in tried.values())
        is_partly = any(each.status == "fail" for each in results)
        project = ProjectStart(
            "broken" if broken else "partly" if is_partly else "starts" if starts else "unchecked",
            results,
            run,
        )
        findings = findings_of(failures, remedy, self.root, list(tried), broken=broken)
        return Started(project, tuple(findings), failures)

    @property
    def loaded(self) -> tuple[str, ...]:
        """The frameworks' modules, in the order in which the project imports them."""
        for test in self.entries:
            self.failures(test)
        return max((each.loaded for each in self._tried.values()), key=len, default=())

    def _entry(self, test: Test) -> Entry:
        return self._further.get(test) or self.entries[test]

    def _is_due(self, further: Test) -> bool:
        """What fails a script's start or stops one of its commands nearly always does so to the others."""
        script = self._further[further].target
        earlier = [*self.entries, *itertools.takewhile(further.__ne__, self._further)]
        for test in (each for each in earlier if self._entry(each).target == script):
            has_failed = test.kind == "entry" and self.failures(test)
            if has_failed or (test in self._tried and self._tried[test].lacks_input):
                return False
        return self.run().status not in ("failed", "skipped")

    def _try(self, test: Test) -> Outcome:
        entry = self._entry(test)
        try:
            done = self._execute(test, entry)
        except NoGuard:
            return unguarded(test, entry)
        self._found.update(done.notes.own)
        failure, need = None, None
        # A parent may go on waiting for a worker that has died.
        if not done.ok or done.stopped == "idle" or self.reader.hides_failure(done):
            failure = self.reader.of_run(test, done)
            if (done.stopped and not failure.frames) or stops.is_sketch(entry, failure, self.facts):
                failure = None
            else:
                need = self._need(test, entry, done, failure)
        elif stops.never_started(entry, done):
            said = f"it ended without starting {entry.target}"
            failure = Failure(Kind.OTHER, said, Stage.START, test=test, exception=said)
        elif test.kind == "entry" and not done.stopped and done.notes.imported:
            # A script that parses its arguments first never gets to its imports with --help.
            failure = self._behind_stop(entry, Failure(Kind.STOPPED, test=test), done.notes.imported)
        if failure and need and (absent := self._behind_stop(entry, failure)):
            failure, need = absent, None
        importing = bool(failure and stops.was_importing(failure, self.root))
        seconds = self._watch(test).seconds
        return outcome_of(test, entry, done, failure, need, was_importing=importing, seconds=seconds)

    def _need(self, test: Test, entry: Entry, done: SandboxRun, failure: Failure) -> Need | None:
        root, facts, gpu = self.root, self.facts, bool(self.sandbox.gpus)
        if not self.has_cuda and stops.could_not_compile_cuda(failure, done, facts):
            return Need("a GPU environment", f"{failure.frames[-1][0] or entry.name} compiles CUDA code")
        if found := stops.need_of(failure, entry.command or "", done, root, facts, gpu=gpu):
            return found
        if not (test.kind == "run" and self._command) and stops.lacked_the_hub(failure, facts):
            return Need("the network", failure.message)
        if test.kind == "entry" and stops.fails_on_help(failure, done, root, facts):
            return Need("arguments", failure.message)
        # A search's trial makes no run. It asks only whether the command got further, so it needs no excuse.
        runs = (tried for each, tried in self._tried.items() if each.kind == "run")
        is_starved = test.kind == "command" and any(each.lacks_input for each in runs)
        if is_starved and not stops.is_fault(failure, facts):
            return Need("the run's input too, perhaps", failure.message)
        return None

    def _watch(self, test: Test) -> Watch:
        if test.kind == "run":
            command = self._command
            return Watch(command.seconds, idle_seconds=_USERS_IDLE_SECONDS) if command else _THE_RUN
        return _FURTHER_COMMAND if test.kind == "command" else _AFTER_IMPORTS

    def _behind_stop(self, entry: Entry, stop: Failure, had: Container[str] = ()) -> Failure | None:
        """A missing module that the entry point imports at once. With its input, it would die there."""
        uses = [use for use in uses_of(self.root, [entry], only_direct=True) if use.kind == "import"]
        uses = [use for use in uses if use.text.partition(".")[0] not in had]
        absent = next(iter(self._code_check.missing_modules(uses)), None)
        return absent and replace(absent, test=stop.test, frames=stop.frames, latent=False)

    def _execute(self, test: Test, entry: Entry) -> SandboxRun:
        environ = {**self.interpreter.environ, **self.variables, "PYTHONUNBUFFERED": "1"}
        sandbox, watch = self.sandbox, self._watch(test)
        if test.kind == "run" and self._is_chosen:
            sandbox = replace(sandbox, gpus=None)
        if test.kind == "run" and self._command:
            sandbox = replace(sandbox, asked_for=True, downloads=store.downloads(self.interpreter.prefix))
        else:
            environ |= self._offline
        if path := [str(self.root / each) for each in entry.path]:
            environ["PYTHONPATH"] = os.pathsep.join(filter(None, (*path, environ.get("PYTHONPATH"))))
        words = ["/bin/sh", "-c", entry.command or ""]
        if test.kind == "entry":
            is_copy = any(each.path == "." and not each.editable for each in self._local)
            python = [str(self.interpreter.python), *_arguments(entry, is_copy=is_copy)]
            words = ["/bin/sh", "-c", 'cd -- "$0" && exec "$@"', entry.folder, *python]
        limit = time_limit(_IMPORT_SECONDS) + watch.seconds
        return sandbox.run(words, environ, limit, replace(watch, frameworks=self.frameworks))

    @cached_property
    def _offline(self) -> dict[str, str]:
        found = {name: each.version for name, each in self.reader.installed.items()}
        older = (table for when, table in self.facts.variables_for.items() if installed_of((when,), found))
        return self.facts.variables | {name: value for table in older for name, value in table.items()}

    @cached_property
    def _code_check(self) -> CodeCheck:
        variables = {**self.variables, **self._offline}
        return CodeCheck(self.interpreter, variables, self.reader, self.sandbox, self._found)

    @cached_property
    def _absent(self) -> list[Failure]:
        return self._code_check.missing_modules(self._uses(list(self.entries.values())))

    @cached_property
    def _read(self) -> list[Failure]:
        """A command that ran to its end has shown all that it needs."""
        for test in self.entries:
            self.failures(test)
        entries = [
            entry
            for test, entry in self.entries.items()
            if self._tried[test].result.status != "fail" and self._tried[test].run.status != "finished"
        ]
        with (
            contextlib.suppress(NoGuard),
            self.context.step("Reading the code that did not run") if entries else contextlib.nullcontext(),
        ):
            return self._code_check.failures(self._uses(entries))
        return []

    def _uses(self, entries: Sequence[Entry]) -> list[Use]:
        """A run shows which modules of the project's package matter. Without one, any of them may."""
        root, catalog = self.root, self.context.catalog
        has_run, own = any(test.kind == "run" for test in self.entries), uses_of(root, entries)
        further = [] if has_run else list(undeclared.of_package(root, entries))
        parts = () if has_run else undeclared.of_subpackages(root, entries)
        examples: list[Use] = []
        if not self._is_chosen:
            every = list(self.entries.values())
            further += [*undeclared.of_other_scripts(root, every), *undeclared.of_options(root, own, catalog)]
            further += () if self._own_packages() else undeclared.of_cython_sources(root)
            examples += [
                *undeclared.of_named_files(root, every),
                *(() if has_run else undeclared.of_examples(root)),
            ]
        further = list(undeclared.outside_extras(further, self._own_packages(), catalog))
        return [
            *own,
            *undeclared.worth_adding(further, self.reader.owner, catalog),
            *undeclared.light(examples, self.reader.owner, catalog),
            *parts,
        ]

    def _own_packages(self) -> list[inventory.Package]:
        installed = self.reader.installed
        return [installed[p.name] for p in self._local if p.path == "." and p.name in installed]

    def _console_scripts(self) -> Iterator[tuple[str, str]]:
        for package in self._own_packages():
            scripts = PathDistribution(package.record).entry_points.select(group="console_scripts")
            own = (each for each in scripts if self.reader.is_own_module(each.module.partition(".")[0]))
            yield from ((script.name, script.module) for script in own)


def _arguments(entry: Entry, *, is_copy: bool) -> list[str]:
    """For the Python that starts it. The sources must not hide a project that is installed as a copy."""
    if entry.kind == "script":
        return ["--", os.path.relpath(entry.target, entry.folder), "--help"]
    if entry.kind == "module":
        return ["-m", entry.target, "--help"]
    first = "import sys; sys.path.append(sys.path.pop(0)); " if is_copy else ""
    if entry.kind == "package":
        return ["-c", f"{first}import {entry.target}"]
    # The imports come first and apart, so that they run even if the rest is no Python.
    return ["-c", f"{first}{entry.target}\nexec({entry.example!a})"]
