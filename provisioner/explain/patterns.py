"""Compiles the catalog's message patterns, to be matched in squeezed text."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

from provisioner.explain.text import squeeze

_SYNTAX = re.compile(r"(\.\.\.|<[a-z_]+>|\{[^{}]*\})")
_GAP = ".{0,200}?"


class Pattern:
    def __init__(self, text: str, blanks: Mapping[str, str]) -> None:
        self.starts_line = text.startswith("^")
        self._parts, self._blanks = _SYNTAX.split(text.removeprefix("^")), blanks
        self._anchors = self._longest_stretch(squeeze)

    def phrases(self) -> list[str]:
        """Every match holds one of these: the longest stretch with no blank or gap, in each of its forms."""
        return self._longest_stretch(str)

    def matches(self, squeezed: str) -> Iterator[re.Match[str]]:
        return self._regex.finditer(squeezed) if any(map(squeezed.__contains__, self._anchors)) else iter(())

    def _longest_stretch(self, written: Callable[[str], str]) -> list[str]:
        stretches = [[""]]
        for index, part in enumerate(self._parts):
            if index % 2 and not part.startswith("{"):
                stretches.append([""])
            else:
                choices = part[1:-1].split("|") if index % 2 else [part]
                stretches[-1] = [start + written(choice) for start in stretches[-1] for choice in choices]
        return max(stretches, key=lambda forms: min(map(len, forms)))

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        pieces = (
            self._special(part) if index % 2 else re.escape(squeeze(part))
            for index, part in enumerate(self._parts)
        )
        return re.compile("".join(pieces))

    def _special(self, part: str) -> str:
        inside = part[1:-1]
        if part.startswith("{"):
            return f"(?:{'|'.join(re.escape(squeeze(choice)) for choice in inside.split('|'))})"
        if part.startswith("<"):
            shape = self._blanks[inside]
            return f"(?:{shape})" if inside.startswith("any") else f"(?P<{inside}>{shape})"
        return _GAP
