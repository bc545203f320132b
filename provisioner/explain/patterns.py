"""Compiles the catalog's message patterns. They are matched against text that `squeeze` has normalised."""

import re
from collections.abc import Iterator, Mapping

from provisioner.explain.text import squeeze

_SYNTAX = re.compile(r"(\.\.\.|<[a-z_]+>|\{[^{}]*\})")
_GAP = ".{0,200}?"


def matches(pattern: str, blanks: Mapping[str, str], squeezed: str) -> Iterator[re.Match[str]]:
    parts = _SYNTAX.split(pattern.removeprefix("^"))
    # Most patterns are ruled out by their plain words, which is far cheaper than compiling them.
    if not all(squeeze(words) in squeezed for words in parts[::2]):
        return iter(())
    pieces = (_special(part, blanks) if at % 2 else re.escape(squeeze(part)) for at, part in enumerate(parts))
    return re.finditer("".join(pieces), squeezed)


def _special(part: str, blanks: Mapping[str, str]) -> str:
    inside = part[1:-1]
    if part.startswith("{"):
        return f"(?:{'|'.join(re.escape(squeeze(choice)) for choice in inside.split('|'))})"
    if part.startswith("<"):
        return f"(?:{blanks[inside]})" if inside.startswith("any") else f"(?P<{inside}>{blanks[inside]})"
    return _GAP
