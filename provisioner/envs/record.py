"""The record of how a generation was built and verified.

It is written last, so a generation that has no record is unfinished.
"""

import datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from provisioner.core import files
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.findings import Check, Finding
from provisioner.core.redact import redact_document
from provisioner.core.report import ProjectStart, Report, Verdict
from provisioner.image.layout import state
from provisioner.lock.variables import as_stored
from provisioner.request.model import Overrides
from provisioner.target.host import Host

FORMAT = 1


class Invocation(msgspec.Struct, frozen=True, kw_only=True):
    """How `create` was called, so that a hint can give the whole command."""

    given: Overrides = Overrides()
    machine: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    """`machine` and `sources` hold options, split into the words of a command line."""
    file: str = ""
    """The one file that --project named, relative to the project."""
    lock: str = ""
    """The folder that --lock named."""
    lock_hash: str = ""
    """The hash of the lock that was built, whether --lock named it or it was the project's."""


class StoredStart(msgspec.Struct, frozen=True):
    """The result of starting the project, which is valid for as long as its code has the digest `code`."""

    code: str
    project: ProjectStart
    findings: tuple[Finding, ...]
    is_final: bool = False
    """Whether asking again could change nothing: the run lacked no input, and all failures were searched."""


class MissedImports(msgspec.Struct, frozen=True):
    """The names that Python looked for and did not find during the checks that gave `verdict`."""

    verdict: Verdict
    names: tuple[str, ...]


class Record(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    name: str
    stack: str
    """Which stack of its lock it was built from."""
    project: str | None
    hosts: tuple[Host, ...]
    """The machines that it was last verified for."""
    verified_on: Host | None = None
    installed: tuple[str, ...] = ()
    """The records of the packages that were installed at that verification."""
    report: Report
    date: datetime.date | None = None
    """When the report was made. Old records lack this, so `read_record` uses the file's date."""
    unmended: dict[str, Finding | None] = {}
    """Failures that were searched before without success, and are not searched again."""
    invocation: Invocation | None = None
    digest: str = ""
    """The digest of the generation's lock."""
    start: StoredStart | None = None
    sought: MissedImports | None = None
    """Old records have no `invocation`, `digest`, `start` or `sought`."""

    def stored_checks(self) -> list[Check]:
        """Each marked with the date on which it was made. The project's own check is never taken over."""
        return [
            check
            if check.is_stored
            else replace(check, detail=f"{check.detail} (stored, of {self.date})", is_stored=True)
            for check in self.report.checks
            if check.name != "check"
        ]

    def found(self, cause: Cause) -> tuple[Finding, ...]:
        return tuple(f for f in self.report.findings if f.severity == "error" and f.cause is cause)


def lock_folder(prefix: Path) -> Path:
    return state(prefix) / "lock"


def built_at(prefix: Path) -> int:
    """When the generation got its lock, in whole seconds, on which the hosts that share a disk agree."""
    return int(lock_folder(prefix).stat().st_mtime)


def write_record(prefix: Path, record: Record, *, verified: bool = True) -> None:
    """Writes the record. `verified` says that its report is new, so its date is set to today."""
    record = replace(record, date=datetime.date.today()) if verified else record
    if asked := record.invocation:
        record = replace(record, invocation=replace(asked, given=as_stored(asked.given)))
    data = msgspec.to_builtins(record)
    data |= {key: redact_document(data[key]) for key in ("report", "unmended", "start")}
    files.write_text(_path(prefix), msgspec.json.format(msgspec.json.encode(data)).decode() + "\n")


def read_record(prefix: Path) -> Record:
    remedy = "Build it again with `provision create`."
    try:
        data = msgspec.json.decode(files.read_text(_path(prefix)))
    except (msgspec.DecodeError, RecursionError) as failure:
        raise BadInput(
            f"{_path(prefix)} is damaged: {failure}.", remedy, cause=Cause.FILES_DAMAGED
        ) from failure
    record = files.convert_versioned(data, Record, FORMAT, _path(prefix), remedy)
    return replace(record, date=record.date or datetime.date.fromtimestamp(_path(prefix).stat().st_mtime))


def is_complete(prefix: Path) -> bool:
    """Whether the generation was finished, which means that it passed the checks required at the time."""
    return _path(prefix).is_file()


def _path(prefix: Path) -> Path:
    return state(prefix) / "record.json"
