"""Parses the project's Python code."""

import ast
import warnings
from pathlib import Path

from provisioner.core.files import decode


def parse(text: str) -> ast.Module:
    """Raises only SyntaxError, and keeps the compiler's warnings about old code off the terminal."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(text)
        except (ValueError, RecursionError, MemoryError) as failure:
            raise SyntaxError("it nests too deeply or is not text") from failure


def call_end(file: Path, line: int) -> int:
    """The last line of the calls that begin on this one. That line itself if there are none."""
    try:
        nodes = ast.walk(parse(decode(file.read_bytes())))
    except (OSError, SyntaxError):
        return line
    calls = (node for node in nodes if isinstance(node, ast.Call) and node.lineno == line)
    return max((call.end_lineno or line for call in calls), default=line)
