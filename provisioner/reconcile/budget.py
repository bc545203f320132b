"""The time that mending may take."""

import contextlib
import time
from collections.abc import Iterator

_RESERVE = 0.2
"""The share that blind searches leave for failures whose cause is known."""


class Budget:
    """Counts only the time of trials, so a slow first build leaves it whole."""

    def __init__(self, seconds: float) -> None:
        self._left, self._reserve, self._withheld = seconds, _RESERVE * seconds, 0.0
        self._since: float | None = None

    def __str__(self) -> str:
        return (
            f"{max(0, self.left) / 60:.0f} min left" if self.left > 90 else f"{max(0, self.left):.0f} s left"
        )

    @property
    def left(self) -> float:
        return self._left - self._withheld - (0 if self._since is None else time.monotonic() - self._since)

    @property
    def is_spent(self) -> bool:
        return self.left <= 0

    @contextlib.contextmanager
    def limited(self, *, is_blind: bool) -> Iterator[None]:
        """A search that may be hopeless must not cost the user a package that is plainly missing."""
        before = self._withheld
        self._withheld = self._reserve if is_blind else before
        try:
            yield
        finally:
            self._withheld = before

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        """A trial within a trial is counted once."""
        if self._since is not None:
            yield
            return
        self._since = started = time.monotonic()
        try:
            yield
        finally:
            self._left -= time.monotonic() - started
            self._since = None
