"""Guesses at an error line that no signature knows, from the part and the kind of trouble that it names."""

import functools
import re

from provisioner.catalog.signatures import Guess, load_signatures

_LONGEST_ROW = 600
_PLACES = re.compile(r"(?<!\S)(?:\S*\.(?:cc|cpp|cu|h|py):\d+|\S*[/\\](?=\S))")
# Warnings, notes, frames of a traceback and the source that they quote.
_NO_ERROR = re.compile(
    r"(?i:warn|\binfo\b|\bnote:|ignor|^\s*(?:file \"|raise |assert |if |print|#|-*> ?\d|\d+  ))"
    r"|(?:^|: )[IW](?:\d{4})? "
)


def sounds_like_error(row: str) -> bool:
    """Whether it is an exception, or complains of a part of the environment."""
    table, lowered = load_signatures().keywords, row.lower()
    if not any(map(lowered.__contains__, table.alarms)):
        return False
    return "Error: " in row or any(_words(words).search(lowered) for words in table.parts.values())


def guess(row: str) -> Guess | None:
    table, row = load_signatures().keywords, row[:_LONGEST_ROW]
    if not sounds_like_error(row) or _NO_ERROR.search(row):
        return None
    text = _PLACES.sub("", row).lower()
    parts = {name for name, words in table.parts.items() if _words(words).search(text)}
    troubles = {name for name, words in table.troubles.items() if parts and _words(words).search(text)}
    return next((one for one in table.meanings if one.part in parts and one.trouble in troubles), None)


@functools.cache
def _words(words: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(words))
