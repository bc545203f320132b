"""Reaches nodes through commands of the user's, such as `ssh gpu01` or `qrsh -l gpu=1`.

A command gets `/bin/sh` as its last word and the script on its input. The script cannot be an argument: ssh
hands its arguments to a shell of the user's choice, and other commands hand them to none.
"""

import os
import shlex
import shutil
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from provisioner.core import files, sources
from provisioner.core.errors import BadInput
from provisioner.tools import process, slurm

_FEEDING = ("/bin/sh", "-c", 'exec "$@" <"$0"')
_EXAMPLE = "Write it as --via 'ssh gpu01'."


def host_name(command: str) -> str:
    """The name of the command's node in a target. Names go into locks, so it tells nothing of the command."""
    return f"via-{sources.digest(*_words(command))[:6]}"


def run_jobs(commands: Sequence[str], script: str, timeout: float | None) -> list[slurm.JobResult]:
    """Runs `script` through each command, side by side. An interruption shows in the results."""
    lines = [_words(command) for command in commands]
    futures: dict[int, Future[process.Completed]] = {}
    with process.scratch() as folder, ThreadPoolExecutor(len(lines)) as pool:
        files.write_text(folder / "job.sh", script)
        try:
            for index, words in enumerate(lines):
                command = [*_FEEDING, str(folder / "job.sh"), *words, "/bin/sh"]
                futures[index] = pool.submit(process.run, command, timeout=timeout)
            process.finished(futures.values())
        except BaseException as failure:
            process.stop_all()
            if isinstance(failure, Exception):
                raise
    return [slurm.result_of(futures.get(index)) for index in range(len(lines))]


def _words(command: str) -> list[str]:
    try:
        program, *rest = shlex.split(command) or [""]
    except ValueError as failure:
        raise BadInput(f"--via {command!r} is not a command: {failure}.", _EXAMPLE) from None
    if shutil.which(program := os.path.expanduser(program)) is None:
        raise BadInput(f"--via {command!r} does not start with a program that is on PATH.", _EXAMPLE)
    return [program, *rest]
