"""Tells whether a generation is in use, from the leases that activation leaves.

A lease is a file named `<pid>@<host>`, or `<pid>@<host>@<uid>` if another user's lease has that name. It
holds the Slurm job's id, if there is one. Anyone may write to the folder, so its entries may be of any kind.
"""

import contextlib
import os
import pwd
import re
import shutil
import stat
from pathlib import Path

from msgspec import Struct

from provisioner.core import files
from provisioner.core.errors import BadInput
from provisioner.tools import process

_NAME = re.compile(r"([1-9][0-9]{0,8})@([^@]*)(@[0-9]+)?")
_SLURM_TIME_LIMIT = 10


class Lease(Struct, frozen=True):
    host: str
    pid: int
    job: str | None
    path: Path
    uid: int

    def describe(self) -> str:
        where = f"process {self.pid} on {self.host}"
        what = f"Slurm job {self.job} ({where})" if self.job else where
        if self.uid == os.geteuid():
            return what
        try:
            return f"{pwd.getpwuid(self.uid).pw_name}'s {what}"
        except KeyError:
            return f"user {self.uid}'s {what}"


def live_leases(folder: Path) -> list[Lease]:
    """The leases that may still be in use. Those that are known to have ended are deleted, if permitted."""
    leases = _read(folder)
    here = os.uname().nodename
    far = [lease for lease in leases if lease.job and lease.host != here]
    if any(lease.uid != os.geteuid() for lease in far) and not _sees_all_jobs():
        far = [lease for lease in far if lease.uid == os.geteuid()]
    ended = _ended_jobs({lease.job for lease in far if lease.job})
    idle = {lease for lease in far if lease.job in ended}
    live = []
    for lease in leases:
        if _is_running(lease.pid) if lease.host == here else lease not in idle:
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
    leases = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):  # Its shell has just deactivated.
            if (name := _NAME.fullmatch(path.name)) and stat.S_ISREG((about := path.lstat()).st_mode):
                leases.append(Lease(name[2], int(name[1]), _job(path), path, about.st_uid))
    return leases


def _job(path: Path) -> str | None:
    with contextlib.suppress(BadInput):
        if re.fullmatch("[0-9]{1,20}", text := files.read_text(path).strip()):
            return text
    return None


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def _sees_all_jobs() -> bool:
    """Whether squeue shows other users' jobs. Where it hides them, a running job looks like an ended one."""
    shown = process.run(["scontrol", "show", "config"], timeout=_SLURM_TIME_LIMIT, log_stdout=False).stdout
    private = re.search(r"^PrivateData *= *(.*)", shown, re.MULTILINE)
    return private is not None and "jobs" not in private[1]


def _ended_jobs(jobs: set[str]) -> set[str]:
    ended: set[str] = set()
    if not jobs or shutil.which("squeue") is None:
        return ended
    # SQUEUE_PARTITION and its like would hide a running job.
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    for job in sorted(jobs):
        command = ["squeue", "--noheader", "--all", "--format=%T", f"--jobs={job}"]
        done = process.run(command, env=env, timeout=_SLURM_TIME_LIMIT)
        if "Invalid job id" in done.stderr or (done.ok and not done.stdout.strip()):
            ended.add(job)
        elif not done.ok:
            break
    return ended
