"""What earlier builds found out about the package cache's files, so that no later build must."""

import contextlib
import hashlib
import os
from pathlib import Path

LEDGER = "checked.txt"
"""In the cache: one digest for each fact. Deleting it loses nothing but time."""


class Ledger:
    def __init__(self, cache: Path) -> None:
        self._path = cache / LEDGER
        self._known: set[bytes] = set()
        with contextlib.suppress(OSError):
            self._known = set(self._path.read_bytes().split())

    def has(self, *fact: object) -> bool:
        return _digest(fact) in self._known

    def add(self, *fact: object) -> None:
        if (digest := _digest(fact)) not in self._known:
            self._known.add(digest)
            with contextlib.suppress(OSError), self._path.open("ab") as stream:  # It may be read-only.
                stream.write(digest + b"\n")


def _digest(fact: tuple[object, ...]) -> bytes:
    return hashlib.sha256(os.fsencode(repr(fact))).hexdigest().encode()
