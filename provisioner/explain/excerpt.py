"""Cuts a log of any size down to the lines that are worth reading, in bounded memory."""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from provisioner.explain.keywords import sounds_like_error

PART = 1 << 18
_MOST_REMEMBERED = 50_000
_LINE = re.compile(r"[^\r\n]{1,2000}(?:\r?\n|\r)?|[\r\n]")
# Lines that differ only in these (counters, times, hashes, padding, progress bars) are repeats.
_VARYING = b"0123456789abcdef .-+=#" + bytes(range(0x80, 0x100))


def excerpt(chunks: Iterable[str]) -> list[tuple[int, str]]:
    """The numbered lines to read: the start of the log, the errors after that, and its end.

    Repeated lines are kept only near the start.
    """
    kept: list[tuple[int, str]] = []
    end: deque[tuple[int, str]] = deque()
    seen: set[int] = set()
    kept_size = end_size = 0
    for number, line in _lines(chunks):
        shape = hash(line.encode(errors="replace").translate(None, _VARYING))
        if shape in seen and kept_size > PART:
            continue
        if len(seen) > _MOST_REMEMBERED:
            seen.clear()
        seen.add(shape)
        if kept_size < 2 * PART:
            kept.append((number, line))
            kept_size += len(line)
            continue
        end.append((number, line))
        end_size += len(line)
        while end_size > PART:
            oldest = end.popleft()
            end_size -= len(oldest[1])
            if kept_size < 3 * PART and sounds_like_error(oldest[1]):
                kept.append(oldest)
                kept_size += len(oldest[1])
    return [*kept, *end]


def _lines(chunks: Iterable[str]) -> Iterator[tuple[int, str]]:
    """A very long line, or one that a progress bar rewrites, comes in pieces that share its number."""
    number, unfinished = 1, ""
    for chunk in chunks:
        *lines, unfinished = _LINE.findall(unfinished + chunk) or [""]
        for line in lines:
            yield number, line
            number += line.endswith("\n")
    yield number, unfinished
