"""Picks, at the speed of bytes, the few lines of a long log that are worth reading."""

import bisect
import itertools
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property

_LONG_LINE = 2000
_REMEMBERED_BYTES = 1 << 23
_BYTES_PER_ENTRY = 100
# Lines that differ only in these (counters, times, hashes, padding, progress bars) are repeats.
_VARYING = b"0123456789abcdef .-+=#" + bytes(range(0x80, 0x100))
_AT_LINES = bytes.maketrans(b"\r", b"\n")
_AT_CLAUSES = bytes.maketrans(b"\r,;|]", b"\n" * 5)
# Text and phrases are compared in lower case, with every digit 0, and without these separators.
_FOLDED = bytes.maketrans(b"123456789", b"0" * 9).lower()
_UNSEEN = b" \t'\"`*\\=-_,;|]~" + bytes(range(0x80, 0x100))
_WORD, _STRIDE = 8, 4
_PIECE = _WORD + _STRIDE - 1
_SHORTEST, _LONGEST = 7, 16


class LineFilter:
    def __init__(self, phrases: Iterable[str]) -> None:
        self._phrases = phrases
        self._seen: set[bytes] = set()
        self._remembered = 0

    def new_lines(self, text: bytes) -> Iterator[tuple[int, int]]:
        """Where the lines are that hold a piece of a phrase, and are unlike those of earlier calls."""
        broken = text.translate(_AT_LINES)
        shapes = broken.translate(None, _VARYING).split(b"\n")
        if len(shapes) * _LONG_LINE < len(text):
            broken = text.translate(_AT_CLAUSES)
            shapes = broken.translate(None, _VARYING).split(b"\n")
        new = set(shapes) - self._seen
        if not new:
            return
        self._remember(new)
        lines = broken.split(b"\n")
        indexes = list(itertools.compress(range(len(lines)), map(new.__contains__, shapes)))
        folded = _fold(b"\n".join(map(lines.__getitem__, indexes)))
        joined = folded.replace(b"\n", b"")
        pieces = self._pieces_in(joined)
        if not pieces:
            return
        owners = list(itertools.accumulate(map(len, folded.split(b"\n"))))
        ends = list(itertools.accumulate(map(len, lines)))
        for index in {indexes[bisect.bisect_right(owners, at)] for at in _places(pieces, joined)}:
            yield ends[index] + index - len(lines[index]), ends[index] + index

    def _pieces_in(self, joined: bytes) -> list[bytes]:
        """Wherever a piece of _PIECE bytes or more lies, it covers a word that starts on a stride.

        Looking those words up is many times faster than searching for each piece.
        """
        candidates = set(self._short_pieces)
        for offset in range(0, _WORD, _STRIDE):
            count = max(len(joined) - offset, 0) // _WORD
            words = memoryview(joined)[offset : offset + count * _WORD].cast("Q")
            candidates.update(*map(self._by_word.__getitem__, self._by_word.keys() & words))
        return [piece for piece in candidates if piece in joined]

    @cached_property
    def _pieces(self) -> set[bytes]:
        """Both ends of each phrase, so that one is whole where a prefix interrupts a wrapped line."""
        phrases = [_fold(phrase.encode()) for phrase in self._phrases]
        return {end for one in phrases for end in (one[:_LONGEST], one[-_LONGEST:]) if len(end) >= _SHORTEST}

    @cached_property
    def _short_pieces(self) -> list[bytes]:
        return [piece for piece in self._pieces if len(piece) < _PIECE]

    @cached_property
    def _by_word(self) -> dict[int, list[bytes]]:
        index: dict[int, list[bytes]] = {}
        for piece in self._pieces.difference(self._short_pieces):
            for start in range(_STRIDE):
                index.setdefault(int.from_bytes(piece[start : start + _WORD], sys.byteorder), []).append(
                    piece
                )
        return index

    def _remember(self, shapes: set[bytes]) -> None:
        if self._remembered > _REMEMBERED_BYTES:
            self._seen, self._remembered = set(), 0
        self._seen |= shapes
        self._remembered += sum(map(len, shapes)) + _BYTES_PER_ENTRY * len(shapes)


def _fold(text: bytes) -> bytes:
    return text.translate(_FOLDED, _UNSEEN)


def _places(pieces: Iterable[bytes], text: bytes) -> Iterator[int]:
    for piece in pieces:
        at = -1
        while (at := text.find(piece, at + 1)) >= 0:
            yield at
