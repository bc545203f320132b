"""The project's date, and the requirements that are newer because they are not committed yet."""

import datetime
import re
from pathlib import Path

from provisioner.core.causes import Cause
from provisioner.core.findings import info, listed, warning
from provisioner.core.versions import canonical
from provisioner.project.collector import Collector, plain
from provisioner.project.model import Origin
from provisioner.tools import git


def read_history(collector: Collector) -> tuple[datetime.date | None, tuple[str, ...]]:
    change = git.last_change(collector.files, collector.unsaved)
    if not change:
        return None, ()
    lines = _NewLines(collector, change.modified)
    # If the Python version has changed since the last commit, that commit's packages may not support it.
    pythons = [
        python.origin.file for python in collector.pythons if python.firm and lines.is_new(python.origin, "")
    ]
    if files := [*map(collector.relative, change.untracked), *pythons]:
        message = f"The project's date is today, because of uncommitted changes to {listed(files)}."
        collector.notes.append(info(Cause.PROJECT_DATE, message, "Give another date with --as-of."))
        return datetime.datetime.now(datetime.timezone.utc).date(), ()
    if change.shallow:
        message = f"This clone is shallow, so the dependency files may be older than {change.date}."
        remedy = "Run git fetch --unshallow, or give the date with --as-of."
        collector.notes.append(warning(Cause.PROJECT_DATE, message, remedy))
    named = [
        (r.known_as, r.origin) for r in collector.requirements + collector.constraints + collector.overrides
    ]
    named += [(canonical(r.name), r.origin) for r in collector.conda]
    names = list(dict.fromkeys(name for name, origin in named if lines.is_new(origin, name)))
    if names:
        message = f"Uncommitted lines name {listed(names)}, which may be newer than the project's date."
        collector.notes.append(info(Cause.PROJECT_DATE, message))
    return change.date, tuple(names)


class _NewLines:
    def __init__(self, collector: Collector, committed: dict[Path, str]) -> None:
        self._files = {
            collector.relative(path): (
                _entries(path, collector.text(path)),
                set().union(*_entries(path, plain(text))),
            )
            for path in collector.files
            if (text := committed.get(path.resolve())) is not None
        }

    def is_new(self, origin: Origin, name: str) -> bool:
        rows, committed = self._files.get(origin.file, ([], set()))
        if not origin.line or origin.line > len(rows):
            return False
        entries = rows[origin.line - 1]
        own = {entry for entry in entries if re.match(rf"{re.escape(name)}(?![\w-])", canonical(entry))}
        return not (own or entries) <= committed


def _entries(path: Path, text: str) -> list[set[str]]:
    """Returns the entries on each line, without spaces and comments. One line may hold a whole array."""
    rows = ["".join(re.split(r"(?:^|\s)#", row)[0].split()).rstrip(",") for row in text.split("\n")]
    if path.suffix == ".lock":
        return [{row + version} for row, version in zip(rows, [*rows[1:], ""], strict=True)]
    arrays = (re.findall(r"[\[,]([\"'])(.+?)\1", row) for row in rows)
    return [
        {entry for _, entry in array} or {row.strip("\"'")} for row, array in zip(rows, arrays, strict=True)
    ]
