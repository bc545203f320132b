"""File locks, also on a file system that has none, as Lustre and some NFS mounts do."""

import contextlib
import errno
import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from provisioner.core.errors import InUse

Waiting = Callable[[str], contextlib.AbstractContextManager[object]]

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)
"""The last is the kernel's own ENOTSUPP, which Cray's DVS answers."""


def has_locks(folder: Path) -> bool:
    """Whether the file system of `folder` locks files. One that cannot be written is taken to.

    The test needs a regular file, because the kernel locks a folder without asking the file system.
    """
    try:
        nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.isdir(each))
        with tempfile.TemporaryFile(dir=nearest, prefix=".provision-") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as failure:
        return failure.errno not in _NO_LOCKS
    return True


@contextlib.contextmanager
def exclusive(path: Path, subject: str, waiting: Waiting | None) -> Iterator[None]:
    """Holds the lock `path`, which guards `subject`.

    If another command has it, this waits, or raises `InUse` if `waiting` is None. The kernel releases the
    lock if its holder dies. Without locks, the holder keeps a file that names it, and only a command on the
    holder's own host can tell that it has died.
    """
    from filelock import FileLock, SoftFileLock, Timeout  # Imported late, because `run` must start fast.

    path.parent.mkdir(parents=True, exist_ok=True)
    marker = path.with_name(f"{path.name}.held")
    lock, advice = FileLock(path), ""
    if not has_locks(path.parent):
        lock, advice = SoftFileLock(marker), f" (if it was killed on another host, delete {marker})"
    try:
        # The first attempt may only clear away the file of a holder that has died.
        lock.acquire(timeout=0.2 if advice else 0)
    except Timeout:
        if waiting is None:
            raise InUse(f"Another provision command is working on {subject}{advice}.") from None
        with waiting(f"Waiting for another provision command on {subject}{advice}"):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()
