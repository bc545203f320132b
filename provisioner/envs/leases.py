"""Tells whether a generation is in use, from the leases that activation leaves.

A lease is a file named `<pid>@<host>`. It holds the Slurm job's id, if there is one.
"""

import contextlib
import os
import re
import shutil
from pathlib import Path

from msgspec import Struct

from provisioner.core.errors import BadInput
from provisioner.tools import process

_NAME = re.compile(r"([1-9][0-9]{0,8})@(.*)")
_SQUEUE_TIME_LIMIT = 10


class Lease(Struct, frozen=True):
    host: str
    pid: int
    job: str | None
    path: Path

    def describe(self) -> str:
        where = f"process {self.pid} on {self.host}"
        return f"Slurm job {self.job} ({where})" if self.job else where


def live_leases(folder: Path) -> list[Lease]:
    """The leases that may still be in use. Those that are known to have ended are deleted, if permitted."""
    leases = _read(folder)
    here = os.uname().nodename
    ended = _ended_jobs({lease.job for lease in leases if lease.job and lease.host != here})
    live = []
    for lease in leases:
        if _is_running(lease.pid) if lease.host == here else lease.job not in ended:
            live.append(lease)
        else:
            with contextlib.suppress(OSError):
                lease.path.unlink()
    return live


def _read(folder: Path) -> list[Lease]:
    try:
        paths = sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as failure:
        raise BadInput(
            f"Cannot tell who uses the environment: {folder}: {failure.strerror}.", "Check its permissions."
        ) from failure
    named = ((path, _NAME.fullmatch(path.name)) for path in paths)
    return [Lease(name[2], int(name[1]), _job(path), path) for path, name in named if name]


def _job(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        if (text := path.read_bytes().strip()).isdigit():
            return text.decode()
    return None


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def _ended_jobs(jobs: set[str]) -> set[str]:
    ended: set[str] = set()
    if not jobs or shutil.which("squeue") is None:
        return ended
    # SQUEUE_PARTITION and its like would hide a running job.
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    for job in sorted(jobs):
        command = ["squeue", "--noheader", "--all", "--format=%T", f"--jobs={job}"]
        done = process.run(command, env=env, timeout=_SQUEUE_TIME_LIMIT)
        if "Invalid job id" in done.stderr or (done.ok and not done.stdout.strip()):
            ended.add(job)
        elif not done.ok:
            break
    return ended
