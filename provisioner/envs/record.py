"""A generation's own account of itself. It is written last, so a generation without one is partial."""

import datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from provisioner import files
from provisioner.causes import Cause
from provisioner.envs.store import OWN
from provisioner.errors import BadInput
from provisioner.findings import Finding
from provisioner.report import Report
from provisioner.target.host import Host

FORMAT = 1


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

    def found(self, cause: Cause) -> tuple[Finding, ...]:
        return tuple(f for f in self.report.findings if f.severity == "error" and f.cause is cause)


def lock_folder(prefix: Path) -> Path:
    return prefix / OWN / "lock"


def write_record(prefix: Path, record: Record) -> None:
    record = replace(record, date=datetime.date.today())
    files.write_text(_path(prefix), msgspec.json.format(msgspec.json.encode(record)).decode() + "\n")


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
