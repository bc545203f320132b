"""The Python code and the shell commands of a Jupyter notebook."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from provisioner.core.files import decode
from provisioner.project.code.syntax import parse

SUFFIX = ".ipynb"
_MOST_BYTES = 30_000_000
"""Saved pictures make up most of a notebook."""


class _Cell(msgspec.Struct):
    cell_type: str = ""
    source: str | list[str] = ""


class _Notebook(msgspec.Struct):
    cells: list[_Cell] = []


def notebook_code(file: Path) -> str:
    """Its code cells, one after another. A cell that is no Python is left out, and so are magics."""
    return "\n".join(_programs(_cells(file)))


def notebook_commands(file: Path) -> list[str]:
    """Its lines that start with `!` or `%`, without that sign. There are none if it cannot be read."""
    with contextlib.suppress(OSError, SyntaxError):
        lines = (line.lstrip() for cell in _cells(file) for line in cell.replace("\\\n", " ").splitlines())
        return [line[1:] for line in lines if line.startswith(("!", "%"))]
    return []


def _cells(file: Path) -> list[str]:
    with file.open("rb") as stream:
        text = decode(stream.read(_MOST_BYTES))
    try:
        cells = msgspec.json.decode(text, type=_Notebook).cells
    except (msgspec.DecodeError, RecursionError) as failure:
        raise SyntaxError("it is not a notebook") from failure
    return ["".join(cell.source) for cell in cells if cell.cell_type == "code"]


def _programs(cells: list[str]) -> Iterator[str]:
    for cell in cells:
        code = "\n".join(map(_without_magic, cell.splitlines()))
        with contextlib.suppress(SyntaxError):
            parse(code)
            yield code


def _without_magic(line: str) -> str:
    text = line.lstrip()
    return (
        f"{line.removesuffix(text)}pass" if text.startswith(("!", "%")) and text[1:2] not in "= (" else line
    )
