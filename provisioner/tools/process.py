"""The one way to run an outside program: logged, limited in time, and never left behind."""

import contextlib
import logging
import math
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import IO, TypeVar

from msgspec import Struct

from provisioner.core.errors import InstallFailed
from provisioner.core.redact import conceal

T = TypeVar("T")

log = logging.getLogger(__name__)

# This shell wrapper leads the child's process group, and kills the group when its input closes. The kernel
# closes that pipe however provision dies, so not even `kill -9` leaves an installer running.
_WARDEN = ("/bin/sh", "-c", 'exec 3<&0; (read -r _ <&3; kill -9 0) & exec "$@" </dev/null 3<&-', "sh")
_OUTPUT_LIMIT, _TAIL_LIMIT = 64 << 20, 1 << 20
_WAKE_SECONDS = 0.2


class _Children:
    """Running programs that can be ended together, after which no more are started."""

    def __init__(self) -> None:
        self.groups: set[int] = set()
        self.stopped = False

    def add(self, group: int) -> None:
        self.groups.add(group)
        if self.stopped:
            _kill(group)

    def stop(self) -> None:
        self.stopped = True
        for group in tuple(self.groups):
            _kill(group)


_everyone = _Children()


class _Thread(threading.local):
    owners: tuple[_Children, ...] = (_everyone,)


_thread = _Thread()
_deadlines: list[float] = []
_watched: dict[int, Callable[[], str]] = {}


class Completed(Struct, frozen=True):
    status: int
    stdout: str
    stderr: str
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def crashed(self) -> bool:
        """Whether it was killed. A shell reports that as a status above 128."""
        return self.timed_out or self.status < 0 or 128 < self.status <= 128 + signal.NSIG

    def tail(self, lines: int = 12) -> str:
        """The end of what the program said, without credentials."""
        said = (self.stderr.strip() or self.stdout.strip())[-_TAIL_LIMIT:]
        return "\n".join(conceal(said).splitlines()[-lines:])

    def ending(self) -> str:
        if self.timed_out:
            return "ran out of time"
        if self.status < 0:
            return f"was killed by signal {-self.status} ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}"


def run(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float | None = None,
    log_stdout: bool = True,
    summarise: Callable[[str], str] | None = None,
) -> Completed:
    """Runs `command` to its end. A missing program gives status 127, as in a shell.

    `summarise` turns the stderr so far into a few words for `activity`.
    """
    words = [str(word) for word in command]
    log.debug("$ %s", conceal(shlex.join(words)))
    _raise_if_stopped()
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            child = subprocess.Popen(
                [*_WARDEN, *words],
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        except OSError as failure:
            raise InstallFailed(f"Cannot start {words[0]}: {failure}.") from failure
        try:
            if summarise:
                _watched[child.pid] = lambda: summarise(_read(stderr))
            left = [deadline - time.monotonic() for deadline in _deadlines]
            timed_out = _wait(child, min((*left, *([] if timeout is None else [timeout])), default=None))
        finally:
            _watched.pop(child.pid, None)
        done = Completed(child.returncode, _read(stdout), _read(stderr), timed_out)
    _raise_if_stopped()
    if timed_out and any(time.monotonic() >= deadline for deadline in _deadlines):
        raise InstallFailed(f"The time ran out while {Path(words[0]).name} was running.")
    said = (done.stdout if log_stdout or not done.ok else "") + done.stderr
    log.debug("%s%s %s", conceal(said.replace("\0", "\n")), Path(words[0]).name, done.ending())
    return done


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A folder for the files that a program reads and writes, gone after the block."""
    with tempfile.TemporaryDirectory(prefix="provision-") as folder:
        yield Path(folder)


@contextlib.contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """During the block, a program that is still running after this time is ended, and `run` raises."""
    _deadlines.append(time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadlines.pop()


def environ_without(*names: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in names}


def activity() -> str:
    """Returns a few words on what the running programs are doing. It is safe to call from any thread."""
    with contextlib.suppress(OSError, ValueError):  # A program may end meanwhile.
        return conceal(next(filter(None, (ask() for ask in tuple(_watched.values()))), ""))
    return ""


def stop_all() -> None:
    """Ends the children of every thread, and refuses new ones. For a command that is being interrupted."""
    _everyone.stop()


@contextlib.contextmanager
def beside(work: Callable[[], T]) -> Iterator[Future[T]]:
    """Does `work` in a thread during the block. Leaving the block ends the programs that it still runs."""
    own = _Children()
    owners = (*_thread.owners, own)

    def owned() -> T:
        _thread.owners = owners
        return work()

    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(owned)
        finally:
            own.stop()


def finished(futures: Collection[Future[T]], seconds: float = math.inf) -> bool:
    """Waits for `futures`, and says whether all of them ended in time.

    It wakes often, since Python acts on a signal that came just before a wait only when the wait is over.
    """
    end = time.monotonic() + seconds
    while wait(futures, min(_WAKE_SECONDS, max(0, end - time.monotonic()))).not_done:
        if time.monotonic() >= end:
            return False
    return True


def _raise_if_stopped() -> None:
    if any(owner.stopped for owner in _thread.owners):
        raise KeyboardInterrupt


def _wait(child: "subprocess.Popen[bytes]", timeout: float | None) -> bool:
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        _kill(child.pid)

    timer = threading.Timer(timeout or 0, expire)
    try:
        for owner in _thread.owners:
            owner.add(child.pid)
        if timeout is not None:
            timer.start()
        child.wait()
    finally:
        timer.cancel()
        _kill(child.pid)
        for owner in _thread.owners:
            owner.groups.discard(child.pid)
        child.communicate()
    return expired.is_set()


def _kill(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _read(stream: IO[bytes]) -> str:
    """Reads the output without moving the file's position, which the child shares and writes at."""
    size = os.fstat(stream.fileno()).st_size
    data = os.pread(stream.fileno(), min(size, _OUTPUT_LIMIT), max(0, size - _OUTPUT_LIMIT))
    return data.decode(errors="replace")
