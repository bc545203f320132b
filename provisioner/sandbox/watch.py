"""Decides when the keeper stops a command that has not ended."""

import contextlib
import os
import re
import select
import shutil
import time
from pathlib import Path

from provisioner.sandbox import processes
from provisioner.sandbox.spec import KeeperResult, Spec, Stop

_TICK, _MEASURE_EVERY = 0.1, 1.0
_MEMORY_SHARE = 0.8
"""How much of the memory that was free at the start a watched command may take."""
_SPACE_SHARE, _MOST_SPACE = 0.5, 20 << 30
_OWN_IMPORT_SECONDS = 20.0
"""How long importing the project's own modules is free. Beyond that, one of them may be doing the work."""
_DYING_SECONDS = 10.0
"""How long to wait for a process that an exception has ended."""
_BUSY_TICKS = 5
"""The processor time per second, in hundredths, above which a command counts as computing."""


def wait(spec: Spec, endings: list[int]) -> KeeperResult | None:
    """Returns None as soon as one of these pipes closes."""
    watch, deadline = _Watch(spec) if spec.work_seconds else None, time.monotonic() + spec.seconds
    while (left := deadline - time.monotonic()) > 0:
        if select.select(endings, [], [], min(left, _TICK) if watch else left)[0]:
            return None
        if watch and (stop := watch.reason_to_stop()):
            return KeeperResult(stopped=stop)
    return KeeperResult(status=-9, timed_out=True)


class _Watch:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.worked = spec, 0.0
        self.free = {"importing": float("inf"), "dying": _DYING_SECONDS, "importing-own": _OWN_IMPORT_SECONDS}
        """By the observer's mark, the seconds that are left before that state counts as work."""
        self.looked = self.measured = self.active = time.monotonic()
        self.ticks = self.printed = 0
        free = re.search(rb"MemAvailable: *(\d+)", Path("/proc/meminfo").read_bytes())
        self.most_memory = int(free[1]) * 1024 * _MEMORY_SHARE if free else float("inf")
        self.free_space = shutil.disk_usage(spec.scratch).free

    def reason_to_stop(self) -> Stop:
        spec, now = self.spec, time.monotonic()
        if os.path.exists(f"{spec.notes}/stepped"):
            return "steps"
        marked = (mark for mark, left in self.free.items() if left > 0 and os.listdir(f"{spec.notes}/{mark}"))
        if mark := next(marked, None):
            self.free[mark] -= now - self.looked
        else:
            self.worked += now - self.looked
        self.looked = now
        if self.worked >= spec.work_seconds:
            return "time"
        return self._measure(now) if now - self.measured >= _MEASURE_EVERY else ""

    def _measure(self, now: float) -> Stop:
        usage, printed = processes.usage_of_descendants(), os.fstat(1).st_size + os.fstat(2).st_size
        if usage.is_running or usage.ticks - self.ticks > _BUSY_TICKS or printed != self.printed:
            self.active = now
        self.measured, self.ticks, self.printed = now, usage.ticks, printed
        if usage.memory > self.most_memory:
            return "memory"
        most = min(self.free_space * _SPACE_SHARE, _MOST_SPACE)
        # Others write to this disk too, so a drop in free space is only a reason to count.
        if (
            self.free_space - shutil.disk_usage(self.spec.scratch).free > most
            and _size(self.spec.work) > most
        ):
            return "space"
        return "idle" if 0 < self.spec.idle_seconds < now - self.active else ""


def _size(folder: str) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total
