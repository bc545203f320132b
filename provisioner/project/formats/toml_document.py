"""Loads TOML together with the line of each value, which the parser does not keep."""

import re
from collections.abc import Iterator
from pathlib import Path

import tomli

from provisioner.errors import BadInput
from provisioner.project.formats.document import Key, Node
from provisioner.project.reading import Reading

_TOKEN = re.compile(
    r'''\#.*|"""(?:\\[\s\S]|[^\\])*?"{3,5}|\'{3}[\s\S]*?'{3,5}|"[^"\\]*(?:\\.[^"\\]*)*"|'[^']*'
    |[][{}=,.\n]|[^][{}=,.\s\#"']+''',
    re.VERBOSE,
)


def load_toml(reading: Reading, path: Path, text: str | None = None) -> Node:
    """`text` is the part of the file that is TOML, if not all of it is."""
    text, file = reading.text(path) if text is None else text, reading.relative(path)
    try:
        value = tomli.loads(text)
        return Node(reading, path, file, _Lines(text).found, value)
    except tomli.TOMLDecodeError as failure:
        message = f"{file}:{failure.lineno}: This is not valid TOML: {failure.msg}."
        raise BadInput(message, "Correct the file.") from failure
    except (RecursionError, ValueError) as failure:
        raise BadInput(f"{file} nests too deeply, or has a huge number.", "Correct the file.") from failure


class _Lines:
    """Follows the structure of valid TOML."""

    def __init__(self, text: str) -> None:
        self.found: dict[Key, int] = {}
        self._line = 1
        self._tokens = self._scan(text)
        self._counts: dict[Key, int] = {}
        table: Key = ()
        for token in self._tokens:
            if token == "[":
                table = self._header()
            elif token != "\n":
                self._pair(table, token)

    def _scan(self, text: str) -> Iterator[str]:
        for token in _TOKEN.findall(text):
            if token[0] != "#":
                yield token
                self._line += token.count("\n")

    def _names(self, token: str, end: str) -> list[str]:
        names = []
        while token not in (end, "\n"):
            if token != ".":
                names.append(token.strip("\"'"))
            token = next(self._tokens, end)
        return names

    def _header(self) -> Key:
        first = next(self._tokens, "]")
        names = self._names(next(self._tokens, "]") if first == "[" else first, "]")
        key: Key = ()
        for position, name in enumerate(names, 1):
            key = (*key, name)
            if first == "[" and position == len(names):
                self._counts[key] = self._counts.get(key, -1) + 1
                next(self._tokens, "")
            if key in self._counts:
                key = (*key, self._counts[key])
        self.found[key] = self._line
        return key

    def _pair(self, table: Key, first: str) -> str:
        key = table
        for name in self._names(first, "="):
            key = (*key, name)
            self.found.setdefault(key, self._line)
        return self._value(key, next(self._tokens, ""))

    def _value(self, key: Key, token: str) -> str:
        """Consumes a value and the token that ends it, which it returns."""
        self.found[key] = self._line
        if token in ("[", "{"):
            count = 0
            for inner in self._tokens:
                if inner not in ("\n", ",", "]", "}"):
                    inner = self._value((*key, count), inner) if token == "[" else self._pair(key, inner)
                    count += 1
                if inner in ("]", "}"):
                    break
        return next((token for token in self._tokens if token in ("\n", ",", "]", "}")), "")
