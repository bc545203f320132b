"""Takes the author's paths and secrets out of a lock's reasons and notes, which quote error messages."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from provisioner.core.redact import conceal
from provisioner.lock.model import StackEntry

_PATH = re.compile(
    r"""(?:file://|(?<![^\s'"`(\[=,]))"""
    r"""(?!/(?:usr|etc|dev|proc|sys|bin|lib|lib64)/)/(?:[^\s/'"`(),]+/)+[^\s'"`(),]*"""
)
"""An absolute path, unless it is one that every machine has."""


def shareable(entry: StackEntry) -> StackEntry:
    """Shortens each absolute path to the part inside site-packages, or else to the file's name."""

    def shortened(found: re.Match[str]) -> str:
        _, in_site, inner = found[0].rpartition("/site-packages/")
        return inner if in_site else f".../{Path(found[0]).name}"

    return _reworded(entry, lambda text: _PATH.sub(shortened, text))


def from_this_machine(entry: StackEntry, root: Path, folders: Iterable[Path]) -> StackEntry:
    """Like `shareable`, for an entry that was just made here. It also removes secrets.

    Paths under `root` become relative. `folders` are replaced by exact match, because they may contain
    spaces.
    """
    names = {str(form): "/folder" for folder in folders for form in (folder, folder.resolve())}
    names |= {str(root): "."}

    def reworded(text: str) -> str:
        for path in sorted(names.keys() - {"/"}, key=len, reverse=True):
            text = re.sub(rf"(?:file://|(?<![\w./-])){re.escape(path)}(?![\w-])", names[path], text)
        return conceal(text)

    return shareable(_reworded(entry, reworded))


def _reworded(entry: StackEntry, change: Callable[[str], str]) -> StackEntry:
    return replace(
        entry,
        amendments=tuple(replace(each, reason=change(each.reason)) for each in entry.amendments),
        notes=tuple(replace(n, message=change(n.message), remedy=change(n.remedy)) for n in entry.notes),
    )
