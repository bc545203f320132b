"""Loads TOML. tomli gives the values, and tree-sitter gives the line of each, which tomli does not keep."""

from pathlib import Path
from typing import TYPE_CHECKING

import tomli

from provisioner.core.errors import BadInput
from provisioner.project.collector import Collector
from provisioner.project.formats.document import Key, Node

if TYPE_CHECKING:
    import tree_sitter


def load_toml(collector: Collector, path: Path, text: str | None = None) -> Node:
    """Loads a TOML file. Give `text` if only a part of the file is TOML, as in a script's header."""
    text, file = collector.text(path) if text is None else text, collector.relative(path)
    try:
        value = tomli.loads(text)
        return Node(collector, path, file, _lines(text), value)
    except tomli.TOMLDecodeError as failure:
        message = f"{file}:{failure.lineno}: This is not valid TOML: {failure.msg}."
        raise BadInput(message, "Correct the file.") from failure
    except (RecursionError, ValueError) as failure:
        raise BadInput(f"{file} nests too deeply, or has a huge number.", "Correct the file.") from failure


def _lines(text: str) -> dict[Key, int]:
    import tree_sitter_toml
    from tree_sitter import Language, Parser

    document = Parser(Language(tree_sitter_toml.language())).parse(text.encode()).root_node
    lines: dict[Key, int] = {}
    last_index: dict[Key, int] = {}
    for node in document.named_children:
        key: Key = ()
        names = _names(node.named_children[0]) if node.type in ("table", "table_array_element") else []
        for position, name in enumerate(names, 1):
            key = (*key, name)
            if node.type == "table_array_element" and position == len(names):
                last_index[key] = last_index.get(key, -1) + 1
            key = (*key, last_index[key]) if key in last_index else key
        _add_lines(node, key, lines)
    return lines


def _add_lines(node: "tree_sitter.Node", key: Key, lines: dict[Key, int]) -> None:
    line, children = node.start_point[0] + 1, [child for child in node.named_children if not child.is_extra]
    if node.type == "pair":
        for name in _names(children[0]):
            lines.setdefault(key := (*key, name), line)
        _add_lines(children[-1], key, lines)
        return
    lines[key] = line
    for index, child in enumerate(children):
        if node.type == "array" or child.type == "pair":
            _add_lines(child, (*key, index) if node.type == "array" else key, lines)


def _names(key: "tree_sitter.Node") -> list[str]:
    if key.type == "dotted_key":
        return [name for part in key.named_children for name in _names(part)]
    return [(key.text or b"").decode().strip("\"'")]
