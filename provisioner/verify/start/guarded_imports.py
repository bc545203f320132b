"""A package may define a name only if an optional import works, and keep quiet if it does not."""

import ast
import contextlib
from collections.abc import Container, Iterator
from pathlib import Path

from provisioner.core.files import decode
from provisioner.project.code.imports import block_imports
from provisioner.project.code.syntax import parse


def lacking_module(site: Path, module: str, name: str, unfound: Container[str]) -> str | None:
    """The one of `unfound` that kept the installed `module` from defining `name`."""
    stem = site / module.replace(".", "/")
    for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
        with contextlib.suppress(OSError, SyntaxError):
            blocks = (
                node.body for node in parse(decode(file.read_bytes())).body if isinstance(node, ast.Try)
            )
            needed = (each for block in blocks if name in _defined(block) for each, _ in block_imports(block))
            return next((each for each in needed if each in unfound), None)
    return None


def _defined(block: list[ast.stmt]) -> Iterator[str]:
    for node in block:
        if isinstance(node, ast.ImportFrom):
            yield from (alias.asname or alias.name for alias in node.names)
        elif isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield node.name
