"""Turns SIGINT, SIGTERM and SIGHUP into an exception in the main thread."""

import contextlib
import signal
from collections.abc import Iterator
from types import FrameType

from provisioner.tools import process

# The exception is never raised inside these modules. They acquire a lock just before the `try` that releases
# it. An exception between the two would leave the lock held, and the threads that we then join would block on
# it.
_NOT_INSIDE = ("importlib._bootstrap", "_frozen_importlib", "logging")
_SOON = 0.005


class Interrupted(BaseException):
    """Not a KeyboardInterrupt, which typer would turn into an exit of its own."""


@contextlib.contextmanager
def caught() -> Iterator[None]:
    """Makes the signals raise `Interrupted` inside the block, even a Ctrl-C that was blocked before it.

    After the block, a signal simply ends the process.
    """
    kinds = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    numbers = [number for number in kinds if signal.getsignal(number) is not signal.SIG_IGN]
    try:
        for number in numbers:
            signal.signal(number, _on_signal)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _on_signal(number: int, frame: FrameType | None) -> None:
    signal.signal(number, signal.SIG_DFL)  # A second signal kills the process, even during cleanup.
    _raise_when_safe(number, frame)


def _raise_when_safe(number: int, frame: FrameType | None) -> None:
    if frame is None or frame.f_globals.get("__name__") not in _NOT_INSIDE:
        process.stop_all()
        raise Interrupted
    signal.signal(signal.SIGALRM, _raise_when_safe)
    signal.setitimer(signal.ITIMER_REAL, _SOON)
