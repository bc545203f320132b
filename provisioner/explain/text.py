"""Undoes what terminals, launchers and mail programs do to a log, and quotes from the result."""

import bisect
import html
import itertools
import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from provisioner.core.redact import redact

_ESCAPES = re.compile(
    r"(?:\x1b|\\x1b|\\033|\\u001b|\^\[|\ufffd|\u241b)\[[0-9;?]{0,40}[A-Za-z]"
    r"|\x1b\][^\x07\x1b\n]{0,400}(?:\x07|\x1b\\)"
    r"|\[[0-9]{1,2}(?:;[0-9]{1,3}){0,6}m(?![a-z]*\])"
    r"|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufeff\u200b-\u200f\u202a-\u202e]"
)
_ENTITY = re.compile(r"&(?:[lg]t|amp|quot|nbsp|#\d{2,3}|#x\w\w);")
_CLOCK = r"(?:\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_MARKS = (
    r"[>\u2500-\u257f]+|#(?:\d+ \d+\.\d+)?(?=\s)|E(?= {3})",  # quoting, boxes, docker build, pytest
    r"\[(?:rank ?|default)\d+\]:?|\[\d+(?:,\d+)?\](?! Call to cu)(?:<std\w+>)?:?",  # torchrun, mpirun
    r"\([\w.: -]{0,40}pid=\d+[^)]{0,40}\)|[\w.-]{1,40}[_-]\d+ +\|(?=\s)",  # Ray, docker compose
    rf"\[{_CLOCK}\]:?|{_CLOCK}:?(?=\s|$)|\[ *\d+\.\d+\]",
)
# srun and pdsh. The end of a wrapped line can look the same, so one alone is not taken for a label.
_LABEL = r"(?:\d{1,4}|(?!cuda|cudnn|lib|python)[a-z][a-z-]{1,30}\d[\w-]{0,30}):(?= )"
_LABELLED_LINE = re.compile(rf"[ >]{{0,20}}{_LABEL}")
_PREFIX = re.compile(rf"(?:\s*(?:{'|'.join(_MARKS)}))+")
_LABELLED_PREFIX = re.compile(rf"(?:\s*(?:{'|'.join((*_MARKS, _LABEL))}))+")
_IGNORED = re.compile(r"[\s'\"`*\\\u2018-\u201d\u2500-\u257f\ufffd]+")
_IGNORED_ASCII = b" \t\n'\"`*\\"
_BETWEEN_NUMBERS = re.compile(r"(\d\.?)[ \t]+(?=\d)")
_ENDS_IN_NUMBER = re.compile(r"\d\.?$")
_SECRET = re.compile(
    r"((?:token|secret|passw(?:or)?d|api[_-]?key|access[_-]?key|credential|authorization)[\w-]{0,20}['\"]?"
    r" ?[=:] ?['\"]?(?:Bearer |Basic )?|\bBearer |--[\w-]{0,20}(?:token|secret|password|key) )[^\s'\",&]+"
    r"|\b(?:hf_|gh[opsu]_|github_pat_|glpat-|sk-|AKIA)[\w-]{16,}",
    re.IGNORECASE,
)
_BULLET = re.compile(r"[-+#|\u2022]{0,4}")
_TERMINAL_WIDTHS = range(30, 300)
_ALIKE = 5
_ENTRY = re.compile(r"[A-Za-z_][\w.\[\]-]{1,40}(?: version)?(?:(?:==?|:? +)\d+\.\d|: \d+$)")
_QUOTE_WIDTH = 240
_QUOTE_LEAD = 60


class Quote(Struct, frozen=True, order=True):
    line: int
    text: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.text}"


def squeeze(text: str) -> str:
    """Lower-cases text and removes its quotes and spaces, so that line wrapping does not affect matching.

    A "~" is left between two numbers, which would otherwise run together.
    """
    text = _BETWEEN_NUMBERS.sub("\\1~", text).lower()
    if text.isascii():
        return text.encode().translate(None, _IGNORED_ASCII).decode()
    return _IGNORED.sub("", text)


class Passage:
    """Some lines of a log. `text` has them without colours and prefixes, and patterns match `squeezed`."""

    def __init__(self, lines: Iterable[tuple[int, str]]) -> None:
        rows = list(_unwrapped(list(_lines(lines))))
        self._numbers = [number for number, _ in rows]
        self.rows = [row for _, row in rows]
        self.text = "\n".join(self.rows)
        pieces = list(map(squeeze, self.rows))
        for index, (piece, following) in enumerate(itertools.pairwise(pieces)):
            if following[:1].isdigit() and _ENDS_IN_NUMBER.search(piece[-2:]):
                pieces[index] += "~"
        self.squeezed = "".join(pieces)
        self._squeezed_starts = [0, *itertools.accumulate(map(len, pieces))]
        self._starts = [0, *itertools.accumulate(len(row) + 1 for row in self.rows)]

    def rows_of(self, start: int, end: int) -> range:
        """The rows that this stretch of `squeezed` touches."""
        first, last = (bisect.bisect_right(self._squeezed_starts, at) - 1 for at in (start, end - 1))
        return range(first, last + 1)

    def starts_row(self, position: int) -> bool:
        """Whether nothing but a bullet comes before this position of `squeezed` in its row."""
        start = self._squeezed_starts[bisect.bisect_right(self._squeezed_starts, position) - 1]
        return bool(_BULLET.fullmatch(self.squeezed, start, position))

    def quote(self, position: int) -> Quote:
        """The row at this position of `text`."""
        index = bisect.bisect_right(self._starts, position) - 1
        return self.quoted(index, index, position - self._starts[index])

    def quote_squeezed(self, start: int, end: int) -> Quote:
        rows = self.rows_of(start, end)
        first, last = rows[0], rows[-1]
        row, wanted = self.rows[first], start - self._squeezed_starts[first]
        column = bisect.bisect_left(range(len(row)), wanted, key=lambda at: len(squeeze(row[:at])))
        return self.quoted(first, last, column)

    def quoted(self, first: int, last: int, column: int) -> Quote:
        """Quotes these rows. Secrets are removed before the text is cut, or half a URL would be missed."""
        whole = " ".join(self.rows[first : last + 1])
        start, end = max(column - 8 * _QUOTE_WIDTH, 0), column + 8 * _QUOTE_WIDTH
        text, before = _shown(whole[start:end]), _shown(whole[start:column])
        if len(text) > _QUOTE_WIDTH and len(before) > _QUOTE_LEAD:
            text = "..." + text[len(before) - _QUOTE_LEAD :]
        return Quote(self._numbers[first], text[:_QUOTE_WIDTH] + "..." * (len(text) > _QUOTE_WIDTH))


def plain_lines(raw: str) -> list[str]:
    """The lines that are not blank, without colours and prefixes. Their indentation is kept."""
    return [text for _, _, text in _lines(enumerate(raw.split("\n")))]


def _shown(text: str) -> str:
    return _SECRET.sub(lambda found: f"{found[1] or ''}REDACTED", redact(" ".join(text.split())))


def _lines(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, int, str]]:
    """Each line's number, its width as it was printed, and its text."""
    lines = [
        (at, _ENTITY.sub(lambda found: html.unescape(found[0]), _ESCAPES.sub("", raw))) for at, raw in lines
    ]
    labelled = sum(1 for _, line in lines if _LABELLED_LINE.match(line))
    prefixes = _LABELLED_PREFIX if labelled > 1 else _PREFIX
    for number, line in lines:
        for part in line.rstrip("\n").replace("\\n", "\r").split("\r"):
            prefix = prefixes.match(part)
            text = part[prefix.end() :].removeprefix(" ") if prefix else part
            if text.strip():
                yield number, len(part), text


def _unwrapped(lines: list[tuple[int, int, str]]) -> Iterator[tuple[int, str]]:
    """Joins the lines that a terminal broke at its edge, or an editor at a hyphen."""
    edge = _edge(lines)
    start, parts = 0, list[str]()
    for (number, width, text), following in itertools.zip_longest(lines, lines[1:]):
        start = start if parts else number
        parts.append(text)
        broken = width == edge or (text.endswith("-") and text[-2:-1].isalnum())
        if not broken or not following or following[0] > number + 1 or not _runs_on(text, following[2]):
            yield start, "".join(parts)
            parts = []


def _edge(lines: list[tuple[int, int, str]]) -> int | None:
    """The width at which a terminal wrapped the text, or None.

    This is the greatest line width, if it is a round number or if lines that start differently share it.
    """
    edge = max((width for _, width, _ in lines), default=0)
    starts = {text[:_ALIKE] for _, width, text in lines if width == edge}
    return edge if edge in _TERMINAL_WIDTHS and (len(starts) > 1 or edge % 10 == 0) else None


def _runs_on(text: str, following: str) -> bool:
    boxed = text.endswith(("|", "+")) and following.startswith(("|", "+"))
    return not boxed and not _ENTRY.match(following) and following[:_ALIKE] != text[:_ALIKE]
