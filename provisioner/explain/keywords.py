"""The gist of an error line that no signature knows: which part it names, and which kind of trouble."""

import functools
import itertools
import re
from collections.abc import Container, Iterator

from provisioner.catalog.signatures import Gist, load_signatures
from provisioner.explain.text import Passage, Quote

_MOST_ROWS = 200
_LONGEST_ROW = 600
_PLACES = re.compile(r"(?<!\S)(?:\S*\.(?:cc|cpp|cu|h|py):\d+|\S*[/\\](?=\S))")
# Warnings, notes, frames of a traceback and the source that they quote.
_NO_ERROR = re.compile(
    r"(?i:warn|\binfo\b|\bnote:|ignor|^\s*(?:file \"|raise |assert |if |print|#|-*> ?\d|\d+  ))"
    r"|(?:^|: )[IW](?:\d{4})? "
)


def gists_in(passage: Passage, known_rows: Container[int]) -> Iterator[tuple[Gist, Quote]]:
    """For each other row, the catalog's first gist that fits it."""
    table = load_signatures().gists
    starts = itertools.accumulate((len(row) + 1 for row in passage.rows), initial=0)
    numbered = enumerate(zip(starts, passage.rows, strict=False))
    rows = ((start, row[:_LONGEST_ROW]) for index, (start, row) in numbered if index not in known_rows)
    errors = ((start, row) for start, row in rows if _words(table.alarms).search(row.lower()))
    for start, row in itertools.islice(errors, _MOST_ROWS):
        if _NO_ERROR.search(row):
            continue
        text = _PLACES.sub("", row).lower()
        parts = {name for name, words in table.parts.items() if _words(words).search(text)}
        troubles = {name for name, words in table.troubles.items() if parts and _words(words).search(text)}
        fitting = (one for one in table.meanings if one.part in parts and one.trouble in troubles)
        if gist := next(fitting, None):
            yield gist, passage.quote(start)


@functools.cache
def _words(words: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(words))
