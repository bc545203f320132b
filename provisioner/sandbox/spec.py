"""The request that provision sends to the keeper, and the keeper's result. Both are JSON files."""

import dataclasses
import os
from typing import Literal

SPEC_FILE, RESULT_FILE = "spec.json", "work/result.json"
Stop = Literal["", "steps", "time", "idle", "memory", "space"]
"""Why the keeper stopped a command before its time limit."""


@dataclasses.dataclass(frozen=True)
class Spec:
    scratch: str
    command: list[str]
    environ: dict[str, str]
    seconds: float
    network: bool
    needs_guard: bool
    """If true, the command is not run on a machine that offers no guard."""
    project: str | None
    entries: int
    """How many of the project's files and folders its copy may hold. The rest are reached through links."""
    folders: dict[str, str]
    """The variables that name a folder, such as HOME. Each is pointed at that folder's copy."""
    downloads: dict[str, str]
    """The folders that programs download into, each with the place where its copy is kept."""
    caches: list[str]
    """The home's cache folders. Their copies are no links, since some libraries write to the real path."""
    writable: list[str]
    """Files and folders outside the scratch folder that the command may really change."""
    needed: list[str]
    """Paths that must stay visible when /tmp is replaced."""
    work_seconds: float = 0
    """If set, the command is stopped after this long, not counting its imports of installed packages."""
    idle_seconds: float = 0
    """If set, it is stopped when it has neither computed nor printed for this long."""

    @property
    def work(self) -> str:
        """The part of the scratch folder that the command may write."""
        return os.path.join(self.scratch, "work")

    @property
    def notes(self) -> str:
        """Where the observer in each Python of the command leaves its notes."""
        return os.path.join(self.work, "notes")

    @property
    def may_write(self) -> list[str]:
        return [self.work, *self.writable, *self.downloads.values()]


@dataclasses.dataclass(frozen=True)
class KeeperResult:
    status: int = 0
    timed_out: bool = False
    stopped: Stop = ""
    unguarded: bool = False
    """True if the command was not run, because it needs a guard and the machine has none."""
    refused: str = ""
    """The last path that the command was not allowed to change, if that is known."""
    error: str = ""
    """Why the sandbox did not work."""


def copy_of(scratch: str, path: str) -> str:
    """Returns the path of a file's copy.

    Copies mirror the whole file system, so that a path like `../data` still works.
    """
    return os.path.normpath(os.path.join(scratch, "work", "root") + path)


def is_below(path: str, *folders: str) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)
