"""Copies a file, and tells a full disk from other failures in what a program said."""

import contextlib
import fcntl
import os
import re
import shutil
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
    with open(source, "rb", buffering=0) as old:
        found = os.fstat(old.fileno())
        with contextlib.suppress(FileNotFoundError):
            os.unlink(target)
        with open(target, "xb") as new:
            try:
                fcntl.ioctl(new, _FICLONE, old.fileno())
            except OSError:
                shutil.copyfileobj(old, new)
                new.flush()
            os.chmod(new.fileno(), stat.S_IMODE(found.st_mode))
            os.utime(new.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))
