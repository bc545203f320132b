"""The Python code of a Jupyter notebook."""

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
    with file.open("rb") as stream:
        text = decode(stream.read(_MOST_BYTES))
    try:
        return "\n".join(_programs(msgspec.json.decode(text, type=_Notebook)))
    except (msgspec.DecodeError, RecursionError) as failure:
        raise SyntaxError("it is not a notebook") from failure


def _programs(notebook: _Notebook) -> Iterator[str]:
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        code = "\n".join(map(_without_magic, "".join(cell.source).splitlines()))
        with contextlib.suppress(SyntaxError):
            parse(code)
            yield code


def _without_magic(line: str) -> str:
    text = line.lstrip()
    return (
        f"{line.removesuffix(text)}pass" if text.startswith(("!", "%")) and text[1:2] not in "= (" else line
    )
