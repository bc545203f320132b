"""Starts a project's entry points in an environment, and judges whether the project starts."""

import configparser
import contextlib
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.core.causes import Cause
from provisioner.core.failures import Failure, Kind, Stage, Test
from provisioner.core.findings import Finding, error, listed, warning
from provisioner.core.report import EntryResult, ProjectStart
from provisioner.envs import inventory
from provisioner.lock.model import LocalPackage
from provisioner.project.code.entries import Entry, find_entries, named_entry
from provisioner.sandbox.sandbox import NoGuard, Sandbox
from provisioner.verify.import_failures import FailureReader
from provisioner.verify.probe_process import Answer, Interpreter, probe, time_limit

_SECONDS = 300.0
_MOST_SHOWN = 5
_MAIN_SCRIPT = re.compile(r"train|main|infer|generate|run")
_SIDE_SCRIPT = re.compile(r"download|prepar|preprocess|convert|setup|install|plot|visuali[sz]")


class Started(Struct, frozen=True):
    project: ProjectStart = ProjectStart()
    findings: tuple[Finding, ...] = ()
    failures: tuple[Failure, ...] = ()
    loaded: tuple[str, ...] = ()
    """The top-level modules, in the order in which the project imports them."""


class Starter:
    def __init__(
        self,
        interpreter: Interpreter,
        root: Path,
        variables: Mapping[str, str],
        catalog: Catalog,
        *,
        gpu: bool,
    ) -> None:
        self.interpreter, self.root, self.catalog, self.gpu = interpreter, root, catalog, gpu
        self.variables = {**variables, **catalog.starting.variables}
        self.reader = FailureReader(interpreter.prefix, root, catalog)
        self.sandbox = Sandbox(interpreter.prefix, root, catalog.starting.sandbox)
        self.entries: dict[str, Entry] = {}

    def find(self, local: Sequence[LocalPackage], named: Sequence[str]) -> None:
        if named:
            found = [named_entry(self.root, text) for text in named]
            self.sandbox = replace(self.sandbox, asked_for=True)
        else:
            own = [(package.name, package.path) for package in local if not package.path.startswith("..")]
            found = find_entries(self.root, own, list(self._console_modules(local)))
        self.entries = {entry.name: entry for entry in found}

    def start(self, remedy: str) -> Started:
        """All in one process, so that they share the imports of large packages."""
        entries = list(self.entries.values())
        try:
            answers = self._ask(entries)
        except NoGuard:
            return _not_started(entries)
        confirmed: set[str] = set()
        for number, entry in enumerate(entries):
            # What an earlier one imported may be the fault. Once an error has shown alone, it is believed.
            if "error" in answers[number] and number and answers[number]["error"] not in confirmed:
                found = self._judged(entry, answers[number])[1]
                if any(each.kind is not Kind.MISSING_MODULE or each.in_project for each in found):
                    answers[number] = self._ask([entry])[0]
            confirmed.add(answers[number].get("error", ""))
        judged = [self._judged(entry, answer) for entry, answer in zip(entries, answers, strict=True)]
        results = tuple(result for result, _ in judged)
        failures = tuple(failure for _, found in judged for failure in found)
        statuses = {entry: result.status for entry, result in zip(entries, results, strict=True)}
        passed = [entry for entry, status in statuses.items() if status == "pass"]
        failed = [entry for entry, status in statuses.items() if status == "fail"]
        broken = _is_broken(entries, passed, failed)
        project = ProjectStart(
            "broken" if broken else "partly" if failed else "starts" if passed else "unchecked",
            results,
            _proposed_check(passed),
        )
        loaded = next((answer["loaded"] for answer in reversed(answers) if "loaded" in answer), ())
        return Started(project, tuple(_findings(failures, remedy, broken=broken)), failures, tuple(loaded))

    def again(self, name: str) -> list[Failure]:
        return self._judged(self.entries[name], self._ask([self.entries[name]])[0])[1]

    def _ask(self, entries: Sequence[Entry]) -> list[Answer]:
        common = {"seconds": time_limit(_SECONDS)}
        steps = [
            ("start", common | {"kind": e.kind, "target": e.target, "folder": e.folder, "path": e.path})
            for e in entries
        ]
        return probe(self.interpreter, steps, variables=self.variables, sandbox=self.sandbox)

    def _judged(self, entry: Entry, answer: Answer) -> tuple[EntryResult, list[Failure]]:
        test = Test("entry", entry.name)
        if answer.get("path_unknown"):
            return EntryResult(entry.name, "skip", "its own code sets the path that it imports from"), []
        if "error" in answer:
            failure = self.reader.of_probe(test, answer)
            if need := self._need(failure, answer["error"]):
                return EntryResult(entry.name, "skip", f"importing it needs {need}: {failure.message}"), []
            following = tuple(self.reader.absent(test, *each) for each in answer.get("next", ()))
            return EntryResult(entry.name, "fail", failure.message), [replace(failure, following=following)]
        failures = [
            Failure(
                Kind.MISSING_NAME,
                f"{each['module']} has no `{each['name']}` ({self.reader.place(each['file'], each['line'])})",
                Stage.START,
                packages=(owner,),
                test=test,
                name=name,
                latent=not each["certain"],
            )
            for each in sorted(answer["names"], key=lambda each: not each["certain"])
            if (owner := self.reader.owner(name := f"{each['module']}.{each['name']}"))
        ]
        if failures and not failures[0].latent:
            return EntryResult(entry.name, "fail", failures[0].message), failures
        return EntryResult(entry.name, "pass", "its imports work"), failures

    def _need(self, failure: Failure, error: str) -> str | None:
        """What the import lacks here, if that is no fault of the project or the environment."""
        if failure.kind in (Kind.MISSING_MODULE, Kind.MISSING_NAME, Kind.MISSING_PROGRAM):
            return None
        said = failure.message + error
        needs = [need for need, signs in self.catalog.starting.needs.items() if any(s in said for s in signs)]
        untrue = {"a GPU": self.gpu, "data": "site-packages" in error}
        return next((need for need in needs if not untrue.get(need)), None)

    def _console_modules(self, local: Sequence[LocalPackage]) -> Iterator[str]:
        installed = inventory.installed(self.interpreter.prefix)
        for package in (installed[p.name] for p in local if p.path == "." and p.name in installed):
            parser = configparser.RawConfigParser(delimiters=("=",))
            with contextlib.suppress(configparser.Error, UnicodeError):
                parser.read(package.record / "entry_points.txt", encoding="utf-8")
                yield from (target.partition(":")[0].strip() for _, target in parser.items("console_scripts"))


def _not_started(entries: Sequence[Entry]) -> Started:
    message = "The project was not started, since this machine allows neither user namespaces nor Landlock."
    remedy = "To run it in a copy of its folder, with nothing else guarded, name a script with --entry."
    results = tuple(EntryResult(entry.name, "skip", "this machine offers no sandbox") for entry in entries)
    return Started(ProjectStart("unchecked", results), (warning(Cause.PROJECT_BROKEN, message, remedy),))


def _is_broken(entries: Sequence[Entry], passed: Sequence[Entry], failed: Sequence[Entry]) -> bool:
    """An empty package, or a script that fetches data, may import in a project whose real work is dead."""
    if not failed:
        return False
    scripts = [entry for entry in entries if entry.documented and entry in (*passed, *failed)]
    scripts = [entry for entry in scripts if not _is_side_script(entry)] or scripts
    main = next((entry for entry in scripts if _MAIN_SCRIPT.search(entry.command or "")), None)
    return (
        not passed
        or any(entry.essential for entry in failed)
        or (bool(scripts) and all(entry in failed for entry in scripts))
        or main in failed
    )


def _is_side_script(entry: Entry) -> bool:
    return bool(_SIDE_SCRIPT.search(entry.name.rpartition("/")[2]))


def _proposed_check(entries: Sequence[Entry]) -> str:
    """The command that is likeliest to do the project's own work."""
    commands = [
        e.command or f"python {shlex.quote(e.target)}" for e in entries if e.command or e.kind == "script"
    ]
    useful = [command for command in commands if not _SIDE_SCRIPT.search(command)]
    return min(useful, key=lambda c: (not _MAIN_SCRIPT.search(c), len(c)), default="")


def _findings(failures: Sequence[Failure], remedy: str, *, broken: bool) -> Iterator[Finding]:
    """One for each fault, however many entry points it stops."""
    stopped: dict[tuple[str, Kind], list[str]] = {}
    for failure in (failure for failure in failures if not failure.latent and failure.test):
        stopped.setdefault((failure.message, failure.kind), []).append(
            failure.test.target if failure.test else ""
        )
    for (message, kind), names in list(stopped.items())[:_MOST_SHOWN]:
        own = "The fault is in the project's own code. Correct that line."
        advice = own if kind is Kind.OWN_CODE else remedy if kind is not Kind.OTHER else ""
        verb = "do" if len(set(names)) > 1 else "does"
        yield (error if broken else warning)(
            Cause.PROJECT_BROKEN,
            f"{listed(list(dict.fromkeys(names)), 3)} {verb} not start: {message}",
            advice,
        )
    if latent := list({f.name: f.message for f in reversed(failures) if f.latent}.values()):
        message = (
            f"Code that may never run uses names that are not there: {'; '.join(latent[::-1][:_MOST_SHOWN])}."
        )
        yield warning(Cause.PYTHON_PACKAGE_DRIFT, message)
