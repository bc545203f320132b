"""Checks with a few `stat` calls that a generation's project files and lock have not changed."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from provisioner.image import layout

_FORMAT = 1
State = tuple[int, int] | None
"""When a file was modified, and its size. None if there is no such file."""


class _Watched(msgspec.Struct):
    format: int
    files: dict[str, State]


def watch(prefix: Path, paths: Iterable[Path], read_at: int) -> None:
    """Records that these files match the generation. Does nothing if one was modified after `read_at`."""
    states = {str(path): _state(str(path)) for path in paths}
    # Others may use an environment that they cannot write.
    with contextlib.suppress(OSError, UnicodeError):
        if all(state is None or state[0] <= read_at for state in states.values()):
            _path(prefix).write_bytes(msgspec.json.encode(_Watched(_FORMAT, states)))


def is_untouched(prefix: Path) -> bool:
    try:
        watched = msgspec.json.decode(_path(prefix).read_bytes(), type=_Watched)
    except (OSError, msgspec.DecodeError):
        return False
    return watched.format == _FORMAT and all(_state(path) == state for path, state in watched.files.items())


def _state(path: str) -> State:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size


def _path(prefix: Path) -> Path:
    return layout.state(prefix) / "watched.json"
