"""A generation's own account of itself. It is written last, so a generation without one is partial."""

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
from provisioner.envs.store import OWN
from provisioner.lock.variables import as_stored
from provisioner.request.model import Overrides
from provisioner.target.host import Host

FORMAT = 1


class Invocation(msgspec.Struct, frozen=True, kw_only=True):
    """How `create` was called, so that a hint can give the whole command."""

    given: Overrides = Overrides()
    machine: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    """These two are options, as words of a command."""
    file: str = ""
    """The one file that --project named, relative to the project."""
    lock: str = ""
    """The folder that --lock named."""
    lock_hash: str = ""
    """Of that lock or the project's, if one was built."""


class StoredStart(msgspec.Struct, frozen=True):
    """What starting the project gave, for the code with this digest."""

    code: str
    project: ProjectStart
    findings: tuple[Finding, ...]


class MissedImports(msgspec.Struct, frozen=True):
    """What was looked for in vain during the checks that gave this verdict."""

    verdict: Verdict
    names: tuple[str, ...]


class Record(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    name: str
    stack: str
    """Which stack of its lock it was built from."""
    project: str | None
    hosts: tuple[Host, ...]
    """What it was last verified for."""
    verified_on: Host | None = None
    installed: tuple[str, ...] = ()
    """The package records that it had then."""
    report: Report
    date: datetime.date | None = None
    """When that report was made. The first records go by their file's date."""
    unmended: dict[str, Finding | None] = {}
    """What was tried in vain against each symptom, so that it is not tried again."""
    invocation: Invocation | None = None
    digest: str = ""
    """Its lock's."""
    start: StoredStart | None = None
    sought: MissedImports | None = None
    """The first records have none of these four."""

    def stored_checks(self) -> list[Check]:
        """Each marked with the date on which it was made. The project's own check is never taken over."""
        return [
            check
            if "(stored, of " in check.detail
            else replace(check, detail=f"{check.detail} (stored, of {self.date})")
            for check in self.report.checks
            if check.name != "check"
        ]

    def found(self, cause: Cause) -> tuple[Finding, ...]:
        return tuple(f for f in self.report.findings if f.severity == "error" and f.cause is cause)


def lock_folder(prefix: Path) -> Path:
    return prefix / OWN / "lock"


def write_record(prefix: Path, record: Record, *, verified: bool = True) -> None:
    """`verified` is whether its report is new."""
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
    """Whether it was finished, and passed what was asked of it then."""
    return _path(prefix).is_file()


def _path(prefix: Path) -> Path:
    return prefix / OWN / "record.json"
