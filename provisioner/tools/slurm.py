"""Slurm, by subprocess: runs short jobs side by side, and leaves none behind.

Jobs go through srun, which brings their output back, so no folder has to be both shared and writable.
"""

import contextlib
import os
import re
import secrets
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal

from msgspec import Struct

from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.settings import Slurm
from provisioner.tools import process

Ending = Literal["ended", "queued", "interrupted"]

_QUERY_TIME_LIMIT = 60
_PROLOG_TIME = 600
"""The seconds that a node may take to boot and clean up, beyond the job's own time limit."""
# Inside an allocation, the SLURM_ variables would make our jobs steps of it. The others change the commands'
# output.
_IGNORED = re.compile(r"(SINFO|SQUEUE|SCANCEL|SRUN)_|SLURM_(?!(CONF|CONF_SERVER|JWT|ACCOUNT|QOS)$)")
# Cancels the named jobs when its input closes. process.run would refuse to start scancel after an
# interruption.
_CANCELLER = 'read -r _; for name; do scancel --quiet --user="$(id -u)" --name="$name"; done'


class Job(Struct, frozen=True):
    options: tuple[str, ...]
    """The options for srun."""
    script: str


class JobResult(Struct, frozen=True):
    ending: Ending
    done: process.Completed = process.Completed(1, "", "")
    reason: str = ""
    """Why it was still queued, in Slurm's words."""


def flags(options: Slurm) -> dict[str, str]:
    """The options that are set, by the names that srun and sbatch have for them."""
    given = {name: value for name in options.__struct_fields__ if (value := getattr(options, name))}
    for name, value in given.items():
        if not value.isprintable():
            raise BadInput(f"The Slurm {name} {value!r} holds a control character.", "Remove it.")
    if options.time:
        seconds(options.time)
    return given


def ask(program: str, *words: str) -> str:
    for needed in (program, "srun", "scancel"):
        if shutil.which(needed) is None:
            raise BadInput(
                f"Slurm's {needed} is not on PATH.",
                "Run this on a login node. Without Slurm, give a command that reaches a GPU node, such as "
                "--via 'ssh gpu01'.",
            )
    done = _query(program, *words)
    if not done.ok:
        raise BadInput(
            f"{program} {done.ending()}. {done.tail(3)}".strip(),
            f"Try again when `{program}` answers.",
            cause=Cause.SLURM_UNAVAILABLE,
        )
    return done.stdout


def run_jobs(jobs: Sequence[Job], options: Slurm, patience: float) -> list[JobResult]:
    """One result for each job. Those still queued after `patience` seconds are cancelled.

    An interruption cancels the unfinished jobs and shows in their results; it is not raised.
    """
    names = [f"provision-{secrets.token_hex(4)}" for _ in jobs]
    common = ["--nodes=1", "--ntasks=1", "--export=ALL", "--chdir=/"]
    common += [f"--{name}={value}" for name, value in flags(options).items()]
    allowed = seconds(options.time or "0")
    futures: dict[str, Future[process.Completed]] = {}
    queued: dict[str, str] = {}
    with _cancelling(names), ThreadPoolExecutor(len(jobs) or 1) as pool:
        try:
            for name, job in zip(names, jobs, strict=True):
                futures[name] = pool.submit(
                    process.run,
                    ["srun", *common, *job.options, f"--job-name={name}", "/bin/sh", "-c", job.script],
                    env=_environment(),
                    timeout=patience + allowed + _PROLOG_TIME if allowed else None,
                )
            timeout = patience
            # Keep checking: a busy controller may register a job late, or miss a cancellation.
            while not process.finished(futures.values(), timeout):
                queued |= _cancel_queued([name for name, future in futures.items() if not future.done()])
                timeout = min(2 * timeout + 1, _QUERY_TIME_LIMIT)
        except BaseException as failure:
            process.stop_all()
            if isinstance(failure, Exception):
                raise
    return [result_of(futures.get(name), queued.get(name)) for name in names]


def result_of(future: Future[process.Completed] | None, reason: str | None = None) -> JobResult:
    """`reason` says why the job was still queued, if it was cancelled for that."""
    if future is None or isinstance(future.exception(), KeyboardInterrupt):
        return JobResult("interrupted")
    done = future.result()
    # A job that printed anything must have started just before it was to be cancelled.
    return JobResult("ended", done) if reason is None or done.stdout else JobResult("queued", done, reason)


def _cancel_queued(names: Sequence[str]) -> dict[str, str]:
    """Cancels the jobs that are still queued. Returns the reason why each was waiting."""
    ours = (f"--user={os.getuid()}", f"--name={','.join(names)}", "--states=PENDING")
    listed = _query("squeue", "--noheader", "--all", "--format=%i|%j|%r", *ours)
    rows = [line.split("|", 2) for line in listed.stdout.splitlines() if line.count("|") >= 2]
    if rows:
        _query("scancel", "--state=PENDING", *(number for number, _, _ in rows))
    return {name: reason for _, name, reason in rows}


@contextlib.contextmanager
def _cancelling(names: Sequence[str]) -> Iterator[None]:
    """Cancels the jobs when the block ends, or when provision dies, even by `kill -9`."""
    canceller = subprocess.Popen(
        ["/bin/sh", "-c", _CANCELLER, "sh", *names],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=_environment(),
        start_new_session=True,
    )
    try:
        yield
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            canceller.communicate(timeout=_QUERY_TIME_LIMIT)


def _query(*words: str) -> process.Completed:
    return process.run(words, env=_environment(), timeout=_QUERY_TIME_LIMIT)


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _IGNORED.match(name)}


def seconds(time: str) -> int:
    """Converts a Slurm time limit to seconds. 0 means no limit."""
    if time.lower() in ("infinite", "unlimited"):
        return 0
    found = re.fullmatch(r"(?:([0-9]{1,3})-)?([0-9]{1,6}(?::[0-9]{1,6}){0,2})", time)
    if not found:
        raise BadInput(f"{time!r} is not a Slurm time limit.", "Write minutes, H:MM:SS or DAYS-HOURS.")
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    return 86400 * int(found[1] or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))
