"""The state that the readers share: the facts gathered so far, and the problems met on the way."""

import os
from pathlib import Path

from msgspec import Struct

from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.files import decode, read_text
from provisioner.core.findings import Finding, error, info, warning
from provisioner.core.redact import redact
from provisioner.project.model import (
    CondaRequirement,
    Index,
    Origin,
    PipRequirement,
    PythonRequirement,
    SetupArguments,
)

DEPTH_LIMIT = 32
_ENTRY_LIMIT = 10_000
_PROBLEM_LIMIT = 100


class Malformed(ValueError):
    """One entry is wrong. Its reader, which knows the line, reports it and goes on."""

    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(message)
        self.remedy = remedy


def quoted(text: object) -> str:
    """Input as a message shows it: short, on one line and without credentials."""
    shown = redact(str(text)[:2000])
    return repr(shown if len(shown) <= 100 else f"{shown[:97]}...")


def check_count(entries: int, origin: Origin) -> None:
    """`entries` is how many have been read before this one."""
    if entries >= _ENTRY_LIMIT:
        message = f"{origin}: the project lists more than {_ENTRY_LIMIT:,} requirements."
        raise BadInput(message, "Give a shorter file with --project.")


def plain(text: str) -> str:
    """Without the invisible characters that copying from a web page brings along."""
    return text.replace("\N{NO-BREAK SPACE}", " ").replace("\ufeff", "").replace("\u200b", "")


def one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)


class Collector(Struct):
    root: Path
    unsaved: dict[Path, bytes] = {}
    """Contents to read in place of what is on disk, by real path. `--save` writes them only at its end."""
    computed: dict[Path, SetupArguments] = {}
    """The results of running setup.py files, by path."""
    files: list[Path] = []
    pythons: list[PythonRequirement] = []
    requirements: list[PipRequirement] = []
    constraints: list[PipRequirement] = []
    overrides: list[PipRequirement] = []
    conda: list[CondaRequirement] = []
    channels: list[str] = []
    indexes: list[Index] = []
    variables: dict[str, str] = {}
    notes: list[Finding] = []
    problems: list[Finding] = []
    included: set[tuple[Path, bool]] = set()
    """Each requirements file already read, and whether as constraints."""

    def relative(self, path: Path) -> str:
        return one_line(os.path.relpath(path, self.root))

    def origin(self, path: Path, line: int | None = None) -> Origin:
        return Origin(self.relative(path), line)

    def text(self, path: Path) -> str:
        name = self.relative(path)
        data = self.unsaved.get(path.resolve()) if self.unsaved else None
        text = read_text(path) if data is None else decode(data)
        if "\0" in text:
            raise BadInput(f"{name} is not text, or mixes encodings.", "Save it as UTF-8.")
        return plain(text)

    def note(self, origin: Origin, message: str, remedy: str = "") -> None:
        self.notes.append(info(Cause.PROJECT_FILES, f"{origin}: {message}", remedy))

    def warn(self, origin: Origin, message: str, remedy: str = "") -> None:
        self.notes.append(warning(Cause.PROJECT_FILES, f"{origin}: {message}", remedy))

    def problem(self, origin: Origin, message: str, remedy: str) -> None:
        self.problems.append(error(Cause.BAD_INPUT, f"{origin}: {message}", remedy))
        if len(self.problems) >= _PROBLEM_LIMIT:
            self.problems.append(error(Cause.BAD_INPUT, f"Stopped after {_PROBLEM_LIMIT} problems."))
            self.raise_problems()

    def reject(self, origin: Origin, failure: Malformed) -> None:
        self.problem(origin, str(failure), failure.remedy)

    def raise_problems(self) -> None:
        if self.problems:
            first, *rest = dict.fromkeys(self.problems)
            raise BadInput(first.message, first.remedy, more=tuple(rest))
