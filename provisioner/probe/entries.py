"""Starts a project's entry points, one after another in this process."""

from __future__ import annotations

import ast
import faulthandler
import importlib
import importlib.util
import os
import sys
import tokenize
import traceback
from typing import Any, Iterator

from .names import missing_names
from .preamble import Preamble

_PATH = list(sys.path)
_ROOT = os.getcwd()  # The sandbox starts us in its copy of the project.
_looked_up: set[str] = set()


def start(kind: str, target: str, folder: str, path: list[str], seconds: float) -> dict[str, Any]:
    root = _ROOT
    os.chdir(os.path.join(root, folder))
    script = os.path.join(root, target)
    first = os.path.dirname(os.path.realpath(script)) if kind == "script" else os.getcwd()
    sys.path[:] = [first, *(os.path.join(root, entry) for entry in path), *_PATH]
    sys.argv[:] = [script]
    _forget_others(root)
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        trees = _run(kind, target, script)
        if trees is None:
            return {"path_unknown": True}
        reached = {file: _parsed(file) for file in _own_files(root).values() if file not in _looked_up}
        _looked_up.update(reached)
        lacking = missing_names({**reached, **trees}, _is_installed)
        names = [dict(each, certain=each["certain"] and each["file"] in trees) for each in lacking]
        loaded = [
            name for name, module in list(sys.modules.items()) if "." not in name and _is_installed(module)
        ]
        return {"names": names, "loaded": loaded}
    except ModuleNotFoundError as failure:
        said = {"error": f"ModuleNotFoundError: {failure}", "trace": traceback.format_exc()}
        files = (frame.filename for frame in traceback.extract_tb(failure.__traceback__))
        return {**said, "next": [each for file in files if _is_own(file, root) for each in _unfound(file)]}
    finally:
        faulthandler.cancel_dump_traceback_later()


def _run(kind: str, target: str, script: str) -> dict[str, ast.AST] | None:
    """Runs the entry point's imports, and returns the parsed code by file.

    Returns None if the imports depend on a change to `sys.path` that could not be run.
    """
    package = None
    if kind in ("package", "module"):
        spec = importlib.util.find_spec(target)
        if kind == "package" or spec is None or spec.submodule_search_locations is not None:
            importlib.import_module(target)
            spec = importlib.util.find_spec(f"{target}.__main__") if kind == "module" else None
        if spec is None or not str(spec.origin).endswith(".py"):
            return {}
        script, package = str(spec.origin), spec.parent
    file = "<README>" if kind == "code" else script
    tree = ast.parse(target, file) if kind == "code" else _parsed(file)
    preamble = Preamble(file, package)
    try:
        preamble.run(ast.parse(target, file) if kind == "code" else _parsed(file))
    except ModuleNotFoundError as failure:
        if preamble.path_unknown and _is_somewhere(str(failure.name).partition(".")[0]):
            return None
        raise
    return {file: tree}


def _unfound(file: str) -> Iterator[tuple[str, str, int]]:
    """Yields (module, file, line) for each top-level import in `file` that cannot be found."""
    for node in _parsed(file).body if os.path.isfile(file) else ():
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        names += [str(node.module)] if isinstance(node, ast.ImportFrom) and not node.level else []
        for top in (name.partition(".")[0] for name in names):
            if top not in sys.modules and not importlib.util.find_spec(top):
                yield top, file, node.lineno


def _parsed(file: str) -> ast.Module:
    with tokenize.open(file) as stream:
        return ast.parse(stream.read(), file)


def _is_somewhere(name: str) -> bool:
    return any(name in folders or f"{name}.py" in files for _, folders, files in os.walk("."))


def _is_installed(module: Any) -> bool:
    about = getattr(module, "__dict__", {})
    return "site-packages" in str(about.get("__file__") or about.get("__path__"))


def _own_files(root: str) -> dict[str, str]:
    """The project's files that are loaded, by module. The environment is excluded even if it is inside."""
    files = {
        name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())
    }
    return {
        name: file
        for name, file in files.items()
        if isinstance(file, str) and file.endswith(".py") and _is_own(file, root) and os.path.isfile(file)
    }


def _is_own(file: str, root: str) -> bool:
    return file.startswith(root + os.sep) and not file.startswith(sys.prefix) and "site-packages" not in file


def _forget_others(root: str) -> None:
    """Unloads project modules whose names now mean other files. Two entry points may each have a `utils`."""
    for top in {name.partition(".")[0] for name in _own_files(root)} & set(sys.modules):
        module = sys.modules.pop(top)
        spec, had = importlib.util.find_spec(top), getattr(module, "__spec__", None)
        if spec and had and spec.origin and spec.origin == had.origin:
            sys.modules[top] = module
        else:
            for name in [name for name in sys.modules if name.startswith(f"{top}.")]:
                del sys.modules[name]
