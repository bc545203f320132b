"""Copies a file, and tells a full disk from other failures in what a program said."""

import contextlib
import fcntl
import os
import re
import stat
from pathlib import Path

from provisioner.core.causes import Cause
from provisioner.core.errors import InstallFailed
from provisioner.core.redact import redact

_FICLONE = 0x40049409
# The last pattern is the only message that libarchive gives for a full disk.
_FULL = re.compile(
    r"No space left on device|[Qq]uota exceeded \(os|Disk quota exceeded|libmamba Write failed"
)
_REMEDY = "Run `provision clean --cache`, or set PROVISION_HOME, PROVISION_CACHE or TMPDIR to a larger disk."
QUOTA_REMEDY = (
    "`quota -s` or `lfs quota` shows which. Run `provision clean --cache`. "
    "If it is the files, add --image to `provision create`."
)


class DiskFull(InstallFailed):
    """A disk is full. This says nothing about the packages or their sources, so no repair is tried."""

    default_cause = Cause.DISK_FULL


def disk_full(said: str) -> DiskFull | None:
    found = next(filter(_FULL.search, said.splitlines()), None)
    if found and "uota exceeded" in found:
        return DiskFull(f"A quota on bytes or on files is used up: {redact(found.strip())}", QUOTA_REMEDY)
    return DiskFull(f"A disk is full: {redact(found.strip())}", _REMEDY) if found else None


def copy_file(source: str | Path, target: str | Path) -> None:
    """Copies a file with its mode and times, by reflink if the disk supports that.

    `target` may be `source` itself.
    """
    # Bare descriptors take half the time of file objects, and an environment has 20,000 files.
    old = os.open(source, os.O_RDONLY)
    try:
        found = os.fstat(old)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(target)
        new = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            _copy_contents(old, new, found.st_size)
            os.chmod(new, stat.S_IMODE(found.st_mode))
            os.utime(new, ns=(found.st_atime_ns, found.st_mtime_ns))
        finally:
            os.close(new)
    finally:
        os.close(old)


def _copy_contents(old: int, new: int, size: int) -> None:
    try:
        fcntl.ioctl(new, _FICLONE, old)
    except OSError:
        done = 0
        while done < size and (block := os.pread(old, min(size - done, 1 << 20), done)):
            done += os.write(new, block)
