"""Recognises the login node of a Slurm cluster that has GPUs."""

import functools
import os
import re
import shutil

from provisioner.tools import process

_TIME_LIMIT = 5


def gpu_partitions() -> tuple[str, ...] | None:
    """The partitions with GPU nodes. None if Slurm is installed and does not answer."""
    if shutil.which("sinfo") is None:
        return ()
    done = process.run(["sinfo", "--noheader", "-o", "%P %G"], timeout=_TIME_LIMIT)
    if not done.ok:
        return None
    lines = (line for line in done.stdout.splitlines() if re.search(r"[\s,|/]gpu:", line))
    return tuple(dict.fromkeys(re.split(r"[\s|*]", line.strip())[0] for line in lines))


@functools.cache
def is_login_node() -> bool:
    """Whether this is outside any job, on a cluster with GPU nodes."""
    return "SLURM_JOB_ID" not in os.environ and bool(gpu_partitions())
