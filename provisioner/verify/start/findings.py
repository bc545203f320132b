"""Says what kept a project's entry points from working, and what to do about it."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from provisioner.core.causes import Cause
from provisioner.core.failures import Failure, Kind
from provisioner.core.findings import Finding, error, listed, warning
from provisioner.project.code.entries import Entry

_MOST_SHOWN = 5


def findings_of(
    failures: Sequence[Failure], remedy: str, root: Path, entries: Sequence[Entry], *, broken: bool
) -> Iterator[Finding]:
    """One for each fault, however many entry points it stops."""
    stopped: dict[tuple[str, Kind], list[Failure]] = {}
    for failure in (each for each in failures if not each.latent and each.kind is not Kind.STOPPED):
        fault = failure.name if failure.kind is Kind.MISSING_MODULE else failure.message
        stopped.setdefault((fault, failure.kind), []).append(failure)
    for same in list(stopped.values())[:_MOST_SHOWN]:
        message, kind, names = same[0].message, same[0].kind, [each.test.target for each in same if each.test]
        advice = _advice(same[0], root, entries) or (remedy if kind is not Kind.OTHER else "")
        verb = "do" if len(set(names)) > 1 else "does"
        yield (error if broken else warning)(
            Cause.PROJECT_BROKEN,
            f"{listed(list(dict.fromkeys(names)), 3)} {verb} not work: {message}",
            advice,
        )
    if latent := list({f.name: f.message for f in reversed(failures) if f.latent}.values()):
        message = f"Code that did not run may fail: {'; '.join(latent[::-1][:_MOST_SHOWN])}."
        yield warning(Cause.PYTHON_PACKAGE_DRIFT, message)


def _advice(failure: Failure, root: Path, entries: Sequence[Entry]) -> str:
    """For a fault that lies in the project."""
    if failure.name == "SyntaxError" and "Missing parentheses in call to" in failure.exception:
        return "That file is written for Python 2, which provision does not install. Convert it to Python 3."
    if failure.kind is Kind.OWN_CODE:
        return "No installed package is in the traceback. Look at that line of the project."
    if not failure.in_project:
        return ""
    beside = [Path(file).parent for file, _ in failure.frames[-1:]]
    folders = [*Path(*failure.name.split(".")).parents[:-1]] or [
        each for each in beside if any((root / each).glob("*.pyx")) and failure.kind is Kind.MISSING_MODULE
    ]
    if not folders:
        return ""
    builds = [each.command for each in entries if each.command and " build_ext" in each.command]
    builds += [
        f"cd {shlex.quote(str(folder))} && python setup.py build_ext --inplace"
        for folder in folders
        if os.path.isfile(root / folder / "setup.py")
    ]
    if not builds:
        return "That module belongs to the project. Look at that line."
    return f"It may have to be compiled in the checkout: provision run -- sh -c {shlex.quote(builds[0])}"
