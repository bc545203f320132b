"""Tells a full disk from other failures in what a program said."""

import re

from provisioner.causes import Cause
from provisioner.errors import InstallFailed
from provisioner.redact import redact

# The last is all that libarchive says.
_FULL = re.compile(
    r"No space left on device|[Qq]uota exceeded \(os|Disk quota exceeded|libmamba Write failed"
)
_REMEDY = "Run `provision clean --cache`, or set PROVISION_HOME, PROVISION_CACHE or TMPDIR to a larger disk."


class DiskFull(InstallFailed):
    """Nothing may be concluded about the packages or their sources."""

    default_cause = Cause.DISK_FULL


def disk_full(said: str) -> DiskFull | None:
    found = next(filter(_FULL.search, said.splitlines()), None)
    return DiskFull(f"A disk is full: {redact(found.strip())}", _REMEDY) if found else None
