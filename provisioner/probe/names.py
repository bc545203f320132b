"""Looks up the names that the project's code takes from other packages, such as `np.float`."""

from __future__ import annotations

import ast
import importlib
import re
import sys
import types
import warnings
from typing import Any, Iterator, Mapping

_GUARDS = re.compile(r"hasattr|getattr|TYPE_CHECKING|(?i:version)|PY[23]|platform|available")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def missing_names(trees: Mapping[str, ast.AST], is_installed: Any) -> Iterator[dict[str, Any]]:
    """Yields each use of a name that an installed package lacks.

    `trees` holds the parsed code by file. `is_installed` says whether a module belongs to an installed
    package.
    """
    # Some projects put a removed name back: `np.float = float`.
    patched = {
        node.attr
        for tree in trees.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and root_name(node) != "self"
    }
    known: dict[str, Any] = {}
    for file, tree in trees.items():
        for dotted, line, certain in _uses(tree, _bindings(tree, {}), True):
            if dotted not in known:
                known[dotted] = lacking(dotted, is_installed)
            if known[dotted] and known[dotted][1] not in patched:
                module, name = known[dotted]
                yield {"module": module, "name": name, "file": file, "line": line, "certain": certain}


def _bindings(scope: ast.AST, outer: Mapping[str, str]) -> dict[str, str]:
    """Maps names in this scope to what they import.

    A name that is also bound to something else is left out.
    """
    bound: dict[str, set[str | None]] = {}
    for node in _own_nodes(scope):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                bound.setdefault(alias.asname or top, set()).add(alias.name if alias.asname else top)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                target = None if node.level else f"{node.module}.{alias.name}"
                bound.setdefault(alias.asname or alias.name, set()).add(target)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            bound.setdefault(node.id, set()).add(None)
        elif isinstance(node, (ast.arg, ast.FunctionDef, ast.ClassDef, ast.ExceptHandler)):
            bound.setdefault(str(getattr(node, "arg", None) or getattr(node, "name", "")), set()).add(None)
    found = {name: target for name, target in outer.items() if name not in bound}
    found.update({name: one for name, each in bound.items() if len(each) == 1 for one in each if one})
    return found


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(scope):
        yield node
        if not isinstance(node, _SCOPES):
            yield from _own_nodes(node)


def _uses(node: ast.AST, bindings: Mapping[str, str], certain: bool) -> Iterator[tuple[str, int, bool]]:
    """Yields each use of an imported name: its dotted path, its line, and whether it runs unconditionally."""
    if isinstance(node, ast.Try):
        return
    if isinstance(node, (ast.If, ast.IfExp, ast.BoolOp)):
        test = getattr(node, "test", node)
        if any(_GUARDS.search(getattr(each, "id", getattr(each, "attr", ""))) for each in ast.walk(test)):
            return
        certain = certain and "__name__" in ast.dump(test)
    if isinstance(node, _SCOPES):
        bindings = _bindings(node, bindings)
    if isinstance(node, ast.ImportFrom) and not node.level:
        yield from (
            (f"{node.module}.{each.name}", node.lineno, certain) for each in node.names if each.name != "*"
        )
    elif isinstance(node, ast.Attribute) and root_name(node) in bindings and isinstance(node.ctx, ast.Load):
        yield _dotted(node, bindings), node.lineno, certain
        return
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns"):
                yield from _uses(child, bindings, certain)


def root_name(node: ast.AST) -> str | None:
    return root_name(node.value) if isinstance(node, ast.Attribute) else getattr(node, "id", None)


def _dotted(node: Any, bindings: Mapping[str, str]) -> str:
    return (
        f"{_dotted(node.value, bindings)}.{node.attr}"
        if isinstance(node, ast.Attribute)
        else bindings[node.id]
    )


def lacking(dotted: str, is_installed: Any, strict: bool = False) -> tuple[str, str] | None:
    """Returns (module, name) for the first part of `dotted` that is missing, or None.

    Only modules are inspected, because other objects may gain attributes at run time.
    """
    path, *rest = dotted.split(".")
    found: Any = sys.modules.get(path)
    if found is None or not is_installed(found):
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in rest:
            if not isinstance(found, types.ModuleType):
                break
            try:
                found = (
                    getattr(found, name)
                    if hasattr(found, name)
                    else importlib.import_module(f"{path}.{name}")
                )
            except Exception as failure:
                if isinstance(failure, ModuleNotFoundError) and f"{path}.{name}.".startswith(
                    f"{failure.name}."
                ):
                    return path, name
                if strict:
                    raise
                return None
            path = f"{path}.{name}"
    return None
