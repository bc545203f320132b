"""Parses the project's Python code."""

import ast
import warnings


def parse(text: str) -> ast.Module:
    """Raises only SyntaxError, and keeps the compiler's warnings about old code off the terminal."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(text)
        except (ValueError, RecursionError, MemoryError) as failure:
            raise SyntaxError("it nests too deeply or is not text") from failure
