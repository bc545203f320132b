"""Decides whether provision filled a home or cache on this machine, or whether it came with a project."""

import contextlib
import os
import stat
import subprocess
from pathlib import Path

_STAMP = ".provision-stamp"
_WITHOUT_PROGRAMS = ("catalog", "targets", "locks", "logs")
_PARTS = (
    *_WITHOUT_PROGRAMS,
    *("envs", "generations", "projects", "unpacked", "cache"),
    *("conda", "uv", "pythons", "tools", "pip", "pip-tools", "downloaded.txt"),
)
"""The entries of a home or a cache that provision reads or writes."""
_PREFIXES = ("generations/*/*", "pythons/*", "cache/pythons/*")
_GIT_SECONDS = 60


def stamp(folder: Path) -> None:
    """Marks `folder` as provision's own, if it is still unused or an environment was built in it here."""
    with contextlib.suppress(OSError):
        if not _is_stamped(folder) and (not _parts(folder) or _was_built_in(folder, checkout=False)):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _STAMP).unlink(missing_ok=True)  # It may be a link that came with the project.
            with (folder / _STAMP).open("x") as stream:
                stream.write(_inodes(folder))


def is_own(folder: Path, pyproject: Path) -> bool:
    """Whether provision can trust `folder`: nothing in it can have come with the project of `pyproject`."""
    parts = _parts(folder)
    if not parts:
        return True
    if is_tracked(folder, *parts):
        return False
    if _is_stamped(folder):
        return True
    # Release 0.1.0 left no stamp. In a checkout, what git does not track did not come with the clone.
    same_repository = repository(folder) == repository(pyproject.parent)
    checkout = same_repository and is_tracked(pyproject.parent, pyproject.name)
    return _was_built_in(folder, checkout=checkout) or (checkout and set(parts) <= set(_WITHOUT_PROGRAMS))


def is_private(folder: Path) -> bool:
    """Whether only this user can write in `folder`. In /tmp, anybody could have made a folder of its name."""
    with contextlib.suppress(OSError):
        found = folder.lstat()
        return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o022
    return False


def repository(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def is_tracked(folder: Path, *names: str) -> bool:
    """Whether git tracks any of `names` in `folder`.

    Only git's index is read, so no program that the repository configures is started.
    """
    if (top := repository(folder)) is None:
        return False
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    options = ("--literal-pathspecs", "-c", "core.fsmonitor=", "--git-dir=.git", "--work-tree=.")
    try:
        done = subprocess.run(
            ["git", *options, "ls-files", "--", *((folder / name).relative_to(top) for name in names)],
            env=env | {"GIT_ALLOW_PROTOCOL": ""},
            cwd=top,
            capture_output=True,
            timeout=_GIT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return bool(done.stdout)


def _parts(folder: Path) -> list[str]:
    return [name for name in _PARTS if os.path.lexists(folder / name)]


def _inodes(folder: Path) -> str:
    """The text of a stamp. It holds inode numbers, because a clone or an archive cannot forge those."""
    return f"{folder.stat().st_ino} {(folder / _STAMP).lstat().st_ino}\n"


def _is_stamped(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        return _start(folder / _STAMP) == _inodes(folder).encode()
    return False


def _was_built_in(folder: Path, *, checkout: bool) -> bool:
    """Whether an environment in `folder` was built at this very path, and was not unpacked there.

    conda's history file records the prefix. If that file came out of an archive, its mtime differs from its
    ctime. The times are not compared in a `checkout`.
    """
    for prefix in (prefix for pattern in _PREFIXES for prefix in folder.glob(pattern)):
        with contextlib.suppress(OSError):
            about = (history := prefix / "conda-meta" / "history").stat()
            written_here = checkout or about.st_mtime_ns == about.st_ctime_ns
            if written_here and os.fsencode(f" --prefix {prefix} ") in _start(history):
                return True
    return False


def _start(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as stream:
        return stream.read(8192)
