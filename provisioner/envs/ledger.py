"""Remembers what earlier builds checked in the package cache, so that later builds can skip the checks."""

import contextlib
import hashlib
import os
from pathlib import Path

LEDGER = "checked.txt"
"""A file in the cache, with one digest for each fact. Deleting it only makes the next build slower."""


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
