"""The processes that this one has started, directly or not."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

_NICENESS = 3


def fork(work: Callable[[], int | None]) -> int:
    """Runs `work` in a child process and returns its id.

    The child exits with the result of `work`, or with 1 if `work` raises.
    """
    if pid := os.fork():
        return pid
    status = 1
    try:
        status = work() or 0
    finally:
        os._exit(status)


def wait(pid: int) -> int:
    """Waits for a child, and returns its exit status or the negated number of the signal that killed it.

    Adopted children that end meanwhile are reaped.
    """
    while (ended := os.wait())[0] != pid:
        pass
    return os.waitstatus_to_exitcode(ended[1])


def become(command: list[str], environ: dict[str, str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execve(command[0], command, environ)
    except OSError as failure:
        os.write(2, os.fsencode(f"{command[0]}: {failure.strerror}\n"))
        os._exit(127)


def lower_priority() -> None:
    """Where Linux shares the processor between sessions, only the session's niceness counts."""
    os.nice(_NICENESS)
    with contextlib.suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(_NICENESS))


def end_descendants() -> None:
    """Kills every descendant.

    All are stopped first. A command that outlived its supervisor would see its calls fail, and print errors
    that are not its own. The caller must have called `adopt_orphans`, so that grandchildren become its
    children.
    """
    for pid in _descendants():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP)
    with contextlib.suppress(ChildProcessError):
        while True:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            for pid, parent, _ in _everyone():
                if parent == os.getpid():
                    os.kill(pid, signal.SIGKILL)
            os.wait()


def is_descendant(pid: int) -> bool:
    while pid and (pid := _family(pid)[0]) != os.getpid():
        pass
    return bool(pid)


def has_foreign_member(group: int) -> bool:
    return any(its_group == group and not is_descendant(pid) for pid, _, its_group in _everyone())


class Usage(NamedTuple):
    is_running: bool
    ticks: int
    """The processor time so far, in hundredths of a second."""
    memory: int
    """In bytes, without mapped files."""


def usage_of_descendants() -> Usage:
    is_running, ticks, pages = False, 0, 0
    for pid in _descendants():
        with contextlib.suppress(OSError):
            state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            _, resident, mapped, *_ = map(int, Path(f"/proc/{pid}/statm").read_bytes().split())
            is_running |= state in (b"R", b"D")
            ticks, pages = ticks + sum(map(int, fields[10:14])), pages + resident - mapped
    return Usage(is_running, ticks, pages * os.sysconf("SC_PAGE_SIZE"))


def _descendants() -> list[int]:
    """Parents first."""
    children: dict[int, list[int]] = {}
    for pid, parent, _ in _everyone():
        children.setdefault(parent, []).append(pid)
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, ())
    return found


def _everyone() -> Iterator[tuple[int, int, int]]:
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            yield pid, *_family(pid)


def _family(pid: int) -> tuple[int, int]:
    """Returns the ids of a process's parent and of its process group."""
    _, parent, group, *_ = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return int(parent), int(group)
