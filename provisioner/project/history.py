"""The project's date, and the requirements that may be newer than it."""

import datetime
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from provisioner.core.causes import Cause
from provisioner.core.findings import info, listed, warning
from provisioner.core.versions import canonical
from provisioner.project.collector import Collector, plain
from provisioner.project.formats.metadata import PACKAGING_FILES
from provisioner.project.model import Origin
from provisioner.tools import git

_MOST_ADDED = 2


class History(Struct, frozen=True):
    changed: datetime.date | None = None
    uncommitted: tuple[str, ...] = ()
    added_later: dict[str, datetime.date] = {}


def read_history(collector: Collector) -> History:
    packaging = filter(Path.is_file, (collector.root / name for name in PACKAGING_FILES))
    change = git.last_change(collector.files or packaging, collector.unsaved)
    if not change:
        return History()
    lines = _NewLines(collector, change.modified)
    # If the Python version has changed since the last commit, that commit's packages may not support it.
    pythons = [
        python.origin.file for python in collector.pythons if python.firm and lines.is_new(python.origin, "")
    ]
    if files := [*map(collector.relative, change.untracked), *pythons]:
        message = f"The project's date is today, because of uncommitted changes to {listed(files)}."
        collector.notes.append(info(Cause.PROJECT_DATE, message, "Give another date with --as-of."))
        return History(datetime.datetime.now(datetime.timezone.utc).date())
    if change.shallow:
        message = f"This clone is shallow, so the dependency files may be older than {change.date}."
        remedy = "Run git fetch --unshallow, or give the date with --as-of."
        collector.notes.append(warning(Cause.PROJECT_DATE, message, remedy))
    names = lines.new_packages()
    if names:
        message = f"Uncommitted lines name {listed(names)}, which may be newer than the project's date."
        collector.notes.append(info(Cause.PROJECT_DATE, message))
    if change.before_pause and (added := _only_added(collector, change.before_pause, names)):
        message = f"{listed(added)} came in {change.date.year}, which does not move the project's date."
        collector.notes.append(info(Cause.PROJECT_DATE, message, "Give another date with --as-of."))
        return History(change.before_pause.date, tuple(names), dict.fromkeys(added, change.date))
    return History(change.date, tuple(names))


def _only_added(collector: Collector, before: git.Version, uncommitted: Sequence[str]) -> list[str]:
    """The packages that were committed since then, if they are few and no other line has changed."""
    lines = _NewLines(collector, before.texts)
    new = lines.new_packages()
    added = [name for name in new if name not in uncommitted]
    return added if len(added) <= _MOST_ADDED and lines.count_changes() == len(new) else []


class _NewLines:
    def __init__(self, collector: Collector, committed: dict[Path, str]) -> None:
        self._collector = collector
        self._files = {
            collector.relative(path): (
                _entries(path, collector.text(path)),
                set().union(*_entries(path, plain(text))),
            )
            for path in collector.files
            if (text := committed.get(path.resolve())) is not None
        }

    def new_packages(self) -> list[str]:
        found = self._collector
        named = [(r.known_as, r.origin) for r in found.requirements + found.constraints + found.overrides]
        named += [(canonical(r.name), r.origin) for r in found.conda]
        return list(dict.fromkeys(name for name, origin in named if self.is_new(origin, name)))

    def count_changes(self) -> int:
        """The entries that are new or gone. One that was edited counts twice."""
        return sum(len((set().union(*rows) ^ committed) - {""}) for rows, committed in self._files.values())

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
