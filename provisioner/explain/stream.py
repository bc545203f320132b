"""Reads a log of any size in bounded memory, and yields only the parts that may say something new."""

import codecs
import itertools
from collections.abc import Iterable, Iterator

from provisioner.explain.line_filter import LineFilter

BLOCK = 1 << 18
_CONTEXT = 1500
_LONG_LINE = 2000


def excerpts(chunks: Iterable[bytes], phrases: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Runs of text, each with the number of its first line.

    The first block is given whole, and of the rest what surrounds a new line with one of the phrases.
    """
    sieve, line, tail, unfinished = LineFilter(phrases), 1, b"", False
    for block in _blocks(_utf8(chunks)):
        if not tail and b"\n" not in block and len(block) < BLOCK:
            block = block.replace(b"\r", b"\n")
        text = tail + block
        seam = [(len(tail), len(tail))] if unfinished else []
        spans = _spans(text, sorted([*seam, *sieve.new_lines(text)])) if tail else [(0, len(text))]
        number, position = line, 0
        for start, end in spans:
            number += text.count(b"\n", position, start)
            position = start
            yield number, text[start:end].decode(errors="replace")
        unfinished = bool(spans) and spans[-1][1] == len(text)
        kept = _line_start(text, len(text) - _CONTEXT)
        line += text.count(b"\n", 0, kept)
        tail = text[kept:]


def _spans(text: bytes, lines: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """The lines with their surroundings, joined where they touch."""
    spans: list[tuple[int, int]] = []
    for start, end in lines:
        start, end = _line_start(text, start - _CONTEXT), _line_end(text, end + _CONTEXT)
        if spans and start <= spans[-1][1]:
            start = spans.pop()[0]
        spans.append((start, end))
    return spans


def _line_start(text: bytes, position: int) -> int:
    """The start of the line, if that is near."""
    if position <= 0:
        return 0
    return text.rfind(b"\n", max(position - _LONG_LINE, 0), position) + 1 or position


def _line_end(text: bytes, position: int) -> int:
    found = text.find(b"\n", position, position + _LONG_LINE)
    return found if found >= 0 else min(position, len(text))


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Blocks of about one size that end with a line, where there are lines."""
    pending = b""
    for chunk in chunks:
        pending += chunk
        while len(pending) > BLOCK + _LONG_LINE:
            end = _line_end(pending, BLOCK) + 1
            yield pending[:end]
            pending = pending[end:]
    if pending:
        yield pending


def _utf8(chunks: Iterable[bytes]) -> Iterator[bytes]:
    chunks = iter(chunks)
    head = next(chunks, b"")
    encoding = _wide_encoding(head)
    decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
    for chunk in itertools.chain([head], chunks):
        # Dropping NULs also recovers wide text that was appended to a narrow log.
        yield (decoder.decode(chunk).encode() if decoder else chunk).replace(b"\0", b"")


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else None
