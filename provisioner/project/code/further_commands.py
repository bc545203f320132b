"""Chooses which of the docs' commands to try besides the run."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from provisioner.project.code.entries import Entry

_MOST = 5
_WORD = re.compile(r"[A-Za-z][\w-]*")


def further_commands(entries: Sequence[Entry], run: str) -> list[Entry]:
    """Those that differ most from the run and from each other. One that only has other numbers is left out.

    Another algorithm or simulator takes another way through the code, and may need other packages.
    """
    left = [
        replace(entry, name=command, command=command)
        for entry in entries
        if not entry.is_side_work
        for command in entry.commands
    ]
    seen = set(_WORD.findall(run))

    def new_words(entry: Entry) -> set[str]:
        return set(_WORD.findall(entry.name)) - seen

    chosen: list[Entry] = []
    while len(chosen) < _MOST and (left := list(filter(new_words, left))):
        chosen.append(max(left, key=lambda entry: (entry.is_main_work, len(new_words(entry)))))
        seen |= new_words(chosen[-1])
    return chosen
