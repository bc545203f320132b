"""Adds a requirement to a dependency file, or takes one out, and leaves the rest as it was written."""

import json
import re
from collections.abc import Callable
from typing import Any

import tomlkit
import webencodings
import yaml
from packaging.requirements import Requirement

from provisioner.core.versions import canonical


class NotEditable(ValueError):
    """The file cannot be edited. The message completes a sentence that starts with the file's name."""


Edit = Callable[[str, str, str | None], str]
"""Takes a file's text, a package's canonical name, and its new requirement or None to take it out."""


def edited(data: bytes, edit: Edit, name: str, spec: str | None) -> bytes:
    """Applies `edit` to a file's bytes, and keeps its encoding and line ends."""
    encoding = webencodings.decode(data, "utf-8")[1].name
    text = data.decode(encoding, "surrogateescape")
    mark, newline = "\ufeff" * text.startswith("\ufeff"), "\r\n" if "\r\n" in text else "\n"
    text = text.removeprefix(mark).replace("\r\n", "\n").replace("\r", "\n")
    text += "\n" if text and not text.endswith("\n") else ""
    return (mark + edit(text, name, spec).replace("\n", newline)).encode(encoding, "surrogateescape")


def in_requirements(text: str, name: str, spec: str | None) -> str:
    if re.search(r"\s--hash[ =]", text):
        raise NotEditable("holds hashes, so the tool that compiled it has to write it")
    rows = re.findall(r"(?:[^#\n]*\\\n)*.*\n", text)
    found = [n for n, row in enumerate(rows) if _name(row) == name]
    for n in found:
        indent, old, comment = _parts(r"(\s*)(.*?)((?:\s+#.*|\s*)\n)", rows[n].replace("\\\n", ""))
        rows[n] = f"{indent}{_merged(old, spec)}{comment}" if spec else ""
    return "".join(rows) + (f"{spec}\n" if spec and not found else "")


def in_pyproject(text: str, name: str, spec: str | None) -> str:
    document: Any = tomlkit.parse(text)
    project, poetry = document.get("project"), document.get("tool", {}).get("poetry", {})
    if "dependencies" in poetry and not (project and "dependencies" in project):
        _in_table(poetry["dependencies"], name, spec)
    elif project is None or "dependencies" in project.get("dynamic", ()):
        raise NotEditable("does not list the dependencies itself")
    else:
        array = project.setdefault("dependencies", [])
        found = [n for n, entry in enumerate(array) if _name(entry) == name]
        for n in reversed(found):
            if spec:
                array[n] = _merged(array[n], spec)
            else:
                del array[n]
        if spec and not found:
            array.append(spec)
    return tomlkit.dumps(document)


def in_pipfile(text: str, name: str, spec: str | None) -> str:
    document = tomlkit.parse(text)
    _in_table(document.setdefault("packages", {}), name, spec)
    return tomlkit.dumps(document)


def in_conda_section(text: str, name: str, spec: str | None) -> str:
    return _in_list(text, _dependencies(text), name, spec, lambda old, new: new)


def in_pip_section(text: str, name: str, spec: str | None) -> str:
    outer, rows = _dependencies(text), text.splitlines(keepends=True)
    sections = [entry for entry in outer.value if isinstance(entry, yaml.MappingNode)]
    if not sections:
        dash, end = _dash(rows, outer.value[-1]), outer.value[-1].end_mark.line + 1
        has_pip = any(_name(entry.value) == "pip" for entry in outer.value)
        new = f"{dash}pip\n" * (not has_pip) + f"{dash}pip:\n{' ' * len(dash)}- {_scalar(spec or '')}\n"
        return "".join([*rows[:end], new, *rows[end:]]) if spec else text
    inner = _block_list(sections[0].value[0][1])
    if not spec and all(_name(entry.value) == name for entry in inner.value):
        rows[sections[0].start_mark.line] = ""
        gone = {entry.start_mark.line for entry in inner.value}
        return "".join(row for n, row in enumerate(rows) if n not in gone)
    return _in_list(text, inner, name, spec, _merged)


def _in_table(table: Any, name: str, spec: str | None) -> None:
    key = next((key for key in table if canonical(key) == name), name)
    if not spec:
        table.pop(key, None)
        return
    parsed = Requirement(spec)
    if parsed.url or parsed.marker:
        raise NotEditable("has its own way to write a URL or a marker")
    details = {"version": str(parsed.specifier) or "*"} | (
        {"extras": sorted(parsed.extras)} if parsed.extras else {}
    )
    if isinstance(table.get(key), dict):
        table[key].update(details)
    elif parsed.extras:
        (inline := tomlkit.inline_table()).update(details)
        table[key] = inline
    else:
        table[key] = details["version"]


def _dependencies(text: str) -> yaml.SequenceNode:
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as failure:
        raise NotEditable("is not plain YAML in UTF-8") from failure
    assert root  # The file has already been read as an environment file, so it is not empty.
    return _block_list(next(value for key, value in root.value if key.value == "dependencies"))


def _block_list(node: yaml.Node) -> yaml.SequenceNode:
    if not isinstance(node, yaml.SequenceNode) or node.flow_style:
        raise NotEditable("does not list its packages one to a line")
    return node


def _in_list(
    text: str, node: yaml.SequenceNode, name: str, spec: str | None, merge: Callable[[str, str], str]
) -> str:
    rows, plain = text.splitlines(keepends=True), [e for e in node.value if isinstance(e, yaml.ScalarNode)]
    found = [entry for entry in plain if _name(entry.value.rpartition("::")[2]) == name]
    for entry in found:
        row, start, end = rows[entry.start_mark.line], entry.start_mark.column, entry.end_mark.column
        rows[entry.start_mark.line] = (
            row[:start] + _scalar(merge(entry.value, spec)) + row[end:] if spec else ""
        )
    if spec and not found:
        line = plain[-1].end_mark.line + 1 if plain else node.start_mark.line
        rows.insert(line, f"{_dash(rows, (plain or node.value)[-1])}{_scalar(spec)}\n")
    return "".join(rows)


def _dash(rows: list[str], entry: yaml.Node) -> str:
    return rows[entry.start_mark.line][: entry.start_mark.column]


def _scalar(text: str) -> str:
    return json.dumps(text) if re.search(r": | #|:$", text) else text


def _name(text: object) -> str:
    found = re.match(r"\s*(\w[\w.-]*)(?![\w.+:/-])", text) if isinstance(text, str) else None
    return canonical(found[1]) if found else ""


def _merged(old: str, new: str) -> str:
    """The new requirement, with the extras and the marker of the old one unless it has its own."""
    parsed, marker = Requirement(new), old.partition(";")[2]
    extras = re.match(r"[\w.-]+\s*(\[.*?\])", old)
    if extras and not parsed.extras:
        new = new.replace(parsed.name, parsed.name + extras[1], 1)
    return f"{new}{' ' * bool(parsed.url)};{marker}" if marker and not parsed.marker else new


def _parts(pattern: str, text: str) -> tuple[str, ...]:
    found = re.fullmatch(pattern, text, re.DOTALL)
    assert found
    return found.groups()
