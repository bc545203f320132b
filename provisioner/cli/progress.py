"""Progress on stderr, and the log of a command."""

import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from provisioner.core import ownership
from provisioner.core.redact import conceal
from provisioner.tools import process

_KEPT_LOGS = 100
_SCREEN_SECONDS, _LINE_SECONDS = 0.5, 15
_log = logging.getLogger("provisioner")
_log.addHandler(logging.NullHandler())


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return conceal(super().format(record))


@contextlib.contextmanager
def step(text: str) -> Iterator[None]:
    """A terminal shows the step while it lasts. In a pipe, each step has a line."""
    text = conceal(text)
    _log.info("%s", text)
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        print(f"{text} ...", file=sys.stderr, flush=True)
        with _reporting(_print_line, _LINE_SECONDS):
            yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(text)

        def show(now: str) -> None:
            progress.update(task, description=f"{text}\n{now[: console.width - 12]}".rstrip())

        with _reporting(show, _SCREEN_SECONDS):
            yield


def _print_line(now: str) -> None:
    if now:
        print(f"  {now}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _reporting(show: Callable[[str], None], seconds: float) -> Iterator[None]:
    """Shows what the running programs are busy with, whenever that has changed."""
    over = threading.Event()

    def watch() -> None:
        shown = ""
        while not over.wait(seconds):
            if (now := process.activity()) != shown:
                show(shown := now)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def keep_log(home: Path, name: str) -> None:
    """Starts writing this command's log.

    There is none if the user cannot write to `home`, as with an environment that belongs to someone else.
    """
    folder = home / "logs"
    ownership.stamp(home)
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        # Logs are private, because a program may print a secret that `conceal` misses.
        with contextlib.suppress(OSError):
            folder.chmod(0o700)
        for old in sorted(folder.glob("????????-??????-*.log"))[:-_KEPT_LOGS]:
            old.unlink(missing_ok=True)
        path = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-{os.getpid()}.log"
        path.touch(0o600)
        handler = logging.FileHandler(path, encoding="utf-8", errors="replace")
        handler.setFormatter(_Redacting("%(asctime)s %(message)s"))
        logging.raiseExceptions = False  # If the disk is full, the step that fails on it reports that.
        _log.addHandler(handler)
        _log.setLevel(logging.DEBUG)


def log_path() -> str | None:
    paths = (handler.baseFilename for handler in _log.handlers if isinstance(handler, logging.FileHandler))
    return next(filter(os.path.exists, paths), None)
