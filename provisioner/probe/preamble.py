"""Runs a script's import statements, and the harmless statements that set up its `sys.path`."""

from __future__ import annotations

import ast
import contextlib
import inspect
import os
import pathlib
import site
import sys
from typing import Any, Iterator, Sequence

from .names import root_name

_GUARD = "_provision_call"
_PURE = {
    *(str, len, range, os.getcwd, os.getenv, os.fspath, inspect.getfile, inspect.getsourcefile),
    *(pathlib.Path, pathlib.PurePath, pathlib.PosixPath, site.addsitedir, os.chdir),
}
_PATH_METHODS = {"resolve", "absolute", "as_posix", "joinpath", "expanduser", "cwd", "exists", "is_dir"}
# Calls that are also allowed. rootutils exists to put a project's root on the path, and `matplotlib.use` must
# run before pyplot is imported.
_KNOWN = {("rootutils", "setup_root"), ("pyrootutils", "setup_root"), ("matplotlib", "use")}


class _Refused(Exception):
    pass


def _checked(function: Any) -> Any:
    """The function, if calling it can do no more than compute a path or set a variable."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    module = getattr(function, "__module__", None) or ""
    is_path = isinstance(owner, pathlib.PurePath) or owner is pathlib.Path
    if (
        any(function is pure for pure in _PURE)
        or module in ("posixpath", "genericpath")
        or function is getattr(os.path, name, None)
        or owner is sys.path
        or owner is os.environ
        or type(owner) is str
        or (is_path and name in _PATH_METHODS)
        or (module.partition(".")[0], name) in _KNOWN
    ):
        return function
    if function is inspect.currentframe:
        return lambda: sys._getframe(1)
    raise _Refused


class _Guarded(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        node.func = ast.Call(ast.Name(_GUARD, ast.Load()), [node.func], [])
        return node


class Preamble:
    def __init__(self, file: str, package: str | None) -> None:
        self.file = file
        self.names: dict[str, Any] = {"__name__": "__main__", "__file__": file, "__package__": package}
        self.names[_GUARD] = _checked
        self.path_unknown = False
        """Whether something that changes `sys.path` could not be run."""

    def run(self, tree: ast.Module) -> None:
        """Runs the script's top-level imports, and then those at the top level of the functions it calls."""
        self._block(tree.body)
        functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
        for name in dict.fromkeys(_called(tree.body)):
            if name in functions:
                self._block([node for node in functions[name].body if _is_import(node)])

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            if isinstance(node, ast.ImportFrom) and node.module == "__future__":
                continue
            if _is_import(node):
                self._execute(node)
            elif isinstance(node, ast.Try):
                self._try(node)
            elif isinstance(node, ast.With):
                # The real context manager is not run, and it might suppress errors.
                with contextlib.suppress(Exception):
                    self._block(node.body)
            elif isinstance(node, ast.If):
                self._if(node)
            elif self._is_setting(node):
                self._execute(node)
            elif isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr)):
                self._harmless(node)
            elif not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                self._skip(node)

    def _is_setting(self, node: ast.stmt) -> bool:
        """Whether it sets a module's option, as in `torch.backends.cudnn.benchmark = True`.

        Such a statement is run, because it fails if the installed release lacks the option.
        """
        if (
            not isinstance(node, ast.Assign)
            or len(node.targets) > 1
            or not isinstance(node.targets[0], ast.Attribute)
        ):
            return False
        try:
            ast.literal_eval(node.value)
        except (ValueError, TypeError):
            return False
        return inspect.ismodule(self.names.get(root_name(node.targets[0]) or ""))

    def _try(self, node: ast.Try) -> None:
        try:
            self._block(node.body)
        except Exception:
            if not node.handlers or any(_gives_up(each) for each in node.handlers[0].body):
                raise
            self._block(node.handlers[0].body)
        else:
            self._block(node.orelse)

    def _if(self, node: ast.If) -> None:
        try:
            test = ast.fix_missing_locations(ast.Expression(_Guarded().visit(node.test)))
            holds = bool(eval(compile(test, self.file, "eval"), self.names))
        except Exception:
            self._skip(node)
        else:
            self._block(node.body if holds else node.orelse)

    def _harmless(self, node: ast.stmt) -> None:
        parts = list(ast.walk(node))
        stores = [each for each in parts if isinstance(getattr(each, "ctx", None), ast.Store)]
        plain = all(
            isinstance(each, (ast.Name, ast.Tuple)) or _mentions(each, "path", "environ") for each in stores
        )
        # Iterating over an imported object could read data.
        if not plain or any(isinstance(each, (ast.comprehension, ast.Starred)) for each in parts):
            self._skip(node)
            return
        try:
            self._execute(_Guarded().visit(node))
        except Exception:
            self._skip(node)

    def _skip(self, node: ast.stmt) -> None:
        self.path_unknown = self.path_unknown or (_mentions(node, "sys") and _mentions(node, "path"))

    def _execute(self, node: ast.stmt) -> None:
        module = ast.parse("")
        module.body = [node]
        exec(compile(ast.fix_missing_locations(module), self.file, "exec", dont_inherit=True), self.names)


def _is_import(node: ast.AST) -> bool:
    return isinstance(node, (ast.Import, ast.ImportFrom))


def _mentions(node: ast.AST, *words: str) -> bool:
    return any(getattr(each, "id", getattr(each, "attr", None)) in words for each in ast.walk(node))


def _gives_up(node: ast.stmt) -> bool:
    return isinstance(node, ast.Raise) or (isinstance(node, ast.Expr) and _mentions(node, "exit", "quit"))


def _called(statements: Sequence[ast.stmt]) -> Iterator[str]:
    """The names in the script's unconditional calls, as in `main()` and `app.run(main)`."""
    for node in statements:
        if isinstance(node, ast.If) and _mentions(node.test, "__name__"):
            yield from _called(node.body)
        elif isinstance(node, (ast.Expr, ast.Raise)):
            yield from (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
