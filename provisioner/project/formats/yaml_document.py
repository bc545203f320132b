"""Loads YAML with every scalar as text, so that 3.10 stays 3.10, and with limits on its size."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from provisioner.core.errors import BadInput
from provisioner.project.collector import DEPTH_LIMIT, Collector
from provisioner.project.formats.document import Key, Node

_EXPANSION_LIMIT = 100_000


def load_yaml(collector: Collector, path: Path, language: str = "YAML") -> Node:
    import yaml

    text, file = collector.text(path).expandtabs(4), collector.relative(path)
    builder = _Builder(file, yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
    try:
        return Node(collector, path, file, builder.lines, builder.document())
    except yaml.MarkedYAMLError as failure:
        line = failure.problem_mark.line + 1 if failure.problem_mark else 1
        message = f"{file}:{line}: This is not valid {language}: {failure.problem}."
        raise BadInput(
            message, "Check the indentation, and quote entries with special characters."
        ) from failure
    except yaml.YAMLError as failure:
        line = next((n for n, row in enumerate(text.split("\n"), 1) if not row.isprintable()), 1)
        raise BadInput(
            f"{file}:{line}: {language} allows no control characters.", "Remove them."
        ) from failure


class _Builder:
    def __init__(self, file: str, events: Iterator[Any]) -> None:
        self.lines: dict[Key, int] = {}
        self._file = file
        self._events = events
        self._anchors: dict[str, tuple[object, int]] = {}
        self._size = 0
        self._expanded = 0

    def document(self) -> object:
        nodes = (event for event in self._events if hasattr(event, "anchor"))
        first = next(nodes, None)
        return self._value(first, ()) if first else None

    def _value(self, event: Any, key: Key) -> object:
        line = self.lines[key] = event.start_mark.line + 1
        kind, before = type(event).__name__, self._size
        if len(key) > DEPTH_LIMIT:
            raise BadInput(
                f"{self._file}:{line}: Values are nested over {DEPTH_LIMIT} deep.", "Flatten them."
            )
        if kind == "AliasEvent":
            return self._alias(event.anchor, line)
        self._size += 1
        value: object
        if kind == "ScalarEvent":
            value = None if not event.style and re.fullmatch("|~|null", event.value) else event.value
        elif kind == "SequenceStartEvent":
            value = [self._value(item, (*key, index)) for index, item in enumerate(self._members())]
        else:
            value = self._mapping(key)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._size - before)
        return value

    def _members(self) -> Iterator[Any]:
        while hasattr(event := next(self._events), "anchor"):
            yield event

    def _mapping(self, key: Key) -> dict[str, object]:
        table: dict[str, object] = {}
        for event in self._members():
            label = self._value(event, (*key, ""))
            name = label.strip() if isinstance(label, str) else ""
            value = self._value(next(self._events), (*key, name))
            if name == "<<" and isinstance(value, dict):
                table = value | table
            else:
                table[name] = value
        return table

    def _alias(self, anchor: str, line: int) -> object:
        if anchor not in self._anchors:
            raise BadInput(f"{self._file}:{line}: The alias *{anchor} is not defined.", "Define or quote it.")
        value, size = self._anchors[anchor]
        self._size += size
        self._expanded += size
        if self._expanded > _EXPANSION_LIMIT:
            message = f"{self._file}:{line}: Aliases expand to more than {_EXPANSION_LIMIT:,} values."
            raise BadInput(message, "Write the entries out.")
        return value
