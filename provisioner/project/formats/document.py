"""A value in a TOML or YAML file that knows its line, and reports a wrong type instead of failing."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from provisioner.project.collector import Collector, one_line
from provisioner.project.model import Origin

Key = tuple[str | int, ...]


class Node(Struct, frozen=True):
    """A missing key gives a node whose value is None.

    Such a node behaves as an empty table, list or string.
    """

    collector: Collector
    path: Path
    file: str
    lines: dict[Key, int]
    value: object
    key: Key = ()

    @property
    def origin(self) -> Origin:
        keys = (self.key[:length] for length in range(len(self.key), -1, -1))
        return Origin(self.file, next((self.lines[key] for key in keys if key in self.lines), 1))

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, name: str) -> "Node":
        if isinstance(self.value, dict):
            return self._child(name, self.value.get(name))
        self._expect("a table of keys and values")
        return self._child(name, None)

    def entries(self) -> Iterator[tuple[str, "Node"]]:
        if isinstance(self.value, dict):
            yield from ((name, self._child(name, value)) for name, value in self.value.items())
        else:
            self._expect("a table of keys and values")

    def items(self) -> Iterator["Node"]:
        if isinstance(self.value, list):
            yield from (self._child(index, value) for index, value in enumerate(self.value))
        else:
            self._expect("a list")

    def one_or_more(self) -> list["Node"]:
        return list(self.items()) if isinstance(self.value, list) or not self else [self]

    def text(self) -> str:
        if isinstance(self.value, str):
            return self.value.strip()
        self._expect("a string")
        return ""

    def texts(self) -> list[str]:
        return [text for item in self.one_or_more() if (text := item.text())]

    def _child(self, step: str | int, value: object) -> "Node":
        return Node(self.collector, self.path, self.file, self.lines, value, (*self.key, step))

    def _expect(self, kind: str) -> None:
        if self:
            name = one_line(".".join(step for step in self.key if isinstance(step, str)))[:100]
            what = f"An entry of {name}" if self.key and isinstance(self.key[-1], int) else name
            self.collector.problem(self.origin, f"{what or 'The file'} must be {kind}.", "Correct the file.")
