"""Reads what the code on the way from an entry point takes from outside the project. Nothing is run.

A function counts as reached if reached code mentions its name. Guarded code is passed over: that under a
test of a version, or under a `try` that goes on without it.
"""

import ast
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from provisioner.core.files import decode
from provisioner.project.code import notebooks
from provisioner.project.code.entries import Entry
from provisioner.project.code.syntax import parse

_MOST_FILES, _MOST_BYTES = 400, 500_000
_GUARDS = re.compile(r"hasattr|getattr|TYPE_CHECKING|(?i:version)|PY[23]|platform|available|which")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_OF_DRIFT = re.compile(r"(Base)?Exception|(Import|ModuleNotFound|Attribute|Type|Runtime|OS)Error")
"""What a missing or changed package raises."""
_ALWAYS_CALLED = ("__init__", "__call__", "__getitem__", "forward")
"""The methods for whose sake a class is used, and which no code calls by name."""
_STARTS_PROGRAM = re.compile(r"subprocess\.(run|call|check_call|check_output|Popen)|os\.(system|popen)")
_ENVIRONMENT_ID = re.compile(r"[\w/-]+-v\d+", re.ASCII)
"""As in `gym.make("CartPole-v1")`."""

UseKind = Literal["import", "name", "method", "program"]
Bindings = Mapping[str, str]
"""The dotted names that the names of a scope import."""


class Use(Struct, frozen=True):
    kind: UseKind
    text: str
    """A module, a dotted name, a call such as `yaml.load(_, Loader=_)`, a method's name, or a program."""
    file: str
    line: int
    certain: bool
    """Whether no condition stands between the entry point and this line."""

    @property
    def may_need_a_package(self) -> bool:
        return self.kind in ("import", "method") or "('" in self.text


def uses_of(root: Path, entries: Sequence[Entry], *, only_direct: bool = False) -> list[Use]:
    """Each once, the certain ones first. `only_direct` skips functions and modules with computed names."""
    found: dict[tuple[str, str], Use] = {}
    modules: dict[Path, _Scope] = {}
    every = [use for entry in entries for use in _Walk(root, entry, modules, only_direct).uses()]
    for use in sorted(every, key=lambda use: not use.certain):
        found.setdefault((use.kind, use.text), use)
    return list(found.values())


class _Scope(Struct, frozen=True):
    file: Path
    node: ast.AST
    bindings: Bindings


class _Walk:
    def __init__(self, root: Path, entry: Entry, modules: dict[Path, _Scope], only_direct: bool) -> None:
        self.root, self.entry, self.modules, self.only_direct = root, entry, modules, only_direct
        first = (root / entry.target).parent if entry.kind == "script" else root / entry.folder
        self.path = [first, root / entry.folder, *(root / each for each in entry.path), root, root / "src"]
        self.found: list[Use] = []
        self.pending: list[tuple[_Scope, bool]] = []
        self.entered: dict[object, bool] = {}
        self.defined: dict[str, list[_Scope]] = {}
        self.mentioned: dict[str, bool] = {}
        self.own: set[str] = set()
        """The project's modules. They hide an installed one of the same name, such as a stray `utils`."""
        self.patched: set[str] = set()
        """Some projects put a removed name back: `np.float = float`."""

    def uses(self) -> list[Use]:
        if self.entry.kind == "script":
            self._enter_file(self.root / self.entry.target, True)
        elif self.entry.kind != "code":
            self._enter_module(
                f"{self.entry.target}.__main__" if self.entry.kind == "module" else self.entry.target,
                self.path,
                True,
            )
        while self.pending:
            scope, certain = self.pending.pop()
            try:
                for child in getattr(scope.node, "body", ()):
                    self._visit(child, scope, certain)
            except RecursionError:
                continue
        names = ((use, use.text.partition("(")[0].split(".")) for use in self.found)
        return [
            use
            for use, (top, *inner) in names
            if self.patched.isdisjoint(inner) and not (use.kind == "name" and top in self.own)
        ]

    def _enter(self, scope: _Scope, certain: bool) -> None:
        if self.entered.get(scope.node, -1) < certain:
            self.entered[scope.node] = certain
            self.pending.append((scope, certain))

    def _enter_file(self, file: Path, certain: bool) -> None:
        if file not in self.modules and len(self.modules) < _MOST_FILES:
            try:
                tree = parse(_code_of(file))
            except (OSError, SyntaxError):
                return
            self.modules[file] = _Scope(file, tree, _bindings(tree, {}))
        if file in self.modules:
            self._enter(self.modules[file], certain)

    def _enter_module(self, module: str, path: Sequence[Path], certain: bool) -> bool:
        """Returns whether the module is the project's own."""
        parts = module.split(".")
        place = next((folder / parts[0] for folder in path if _leads_to_code(folder, parts)), None)
        for part in [*parts[1:], ""] if place else ():
            assert place is not None
            for file in (Path(f"{place}.py"), place / "__init__.py"):
                if os.path.isfile(file):
                    self._enter_file(file, certain)
            place = place / part
        self.own |= {parts[0]} if place and path is self.path else set()
        return place is not None

    def _mention(self, name: str, certain: bool) -> None:
        """A name that several functions have makes none of them certain."""
        self.mentioned[name] = certain or self.mentioned.get(name, False)
        for scope in (scopes := self.defined.get(name, [])):
            self._enter(scope, certain and len(scopes) == 1)

    def _define(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, scope: _Scope) -> None:
        is_method = isinstance(scope.node, ast.ClassDef)
        own = _Scope(
            scope.file,
            node,
            scope.bindings if isinstance(node, ast.ClassDef) else _bindings(node, scope.bindings),
        )
        if all(other.node is not node for other in self.defined.setdefault(node.name, [])):
            self.defined[node.name].append(own)
        if is_method or node.decorator_list:  # A framework may call it.
            self._enter(own, node.name in _ALWAYS_CALLED and self.entered[scope.node])
        if node.name in self.mentioned:
            self._mention(node.name, self.mentioned[node.name])

    def _add(
        self,
        kind: UseKind,
        text: str,
        node: ast.AST,
        scope: _Scope,
        certain: bool,
    ) -> None:
        self.found.append(
            Use(kind, text, os.path.relpath(scope.file, self.root), getattr(node, "lineno", 0), certain)
        )

    def _import(self, node: ast.Import | ast.ImportFrom, scope: _Scope, certain: bool) -> None:
        base, level = (node.module or "", node.level) if isinstance(node, ast.ImportFrom) else ("", 0)
        path = scope.file.parents[level - 1 : level] if level else self.path
        for alias in node.names:
            dotted = ".".join(filter(None, (base, alias.name.strip("*"))))
            if dotted and not self._enter_module(dotted, path, certain) and not level:
                self._add("import", base or dotted, node, scope, certain)
                self._add("name", dotted, node, scope, certain)
            if alias.asname:
                self._mention(alias.name, certain and self._is_main(scope.file))

    def _visit(self, node: ast.AST, scope: _Scope, certain: bool) -> None:
        if isinstance(node, ast.Try) and any(map(_hides_drift, node.handlers)):
            self._note_patches(node, scope)
            return
        if isinstance(node, ast.ExceptHandler):
            return
        if isinstance(node, ast.If | ast.IfExp | ast.BoolOp):
            test = getattr(node, "test", node)
            words = list(map(_last_name, ast.walk(test)))
            if any(map(_GUARDS.search, words)) or ("__name__" in words and not self._is_main(scope.file)):
                self._note_patches(node, scope)
                return
            certain = certain and "__name__" in words
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            if not self.only_direct:
                self._define(node, scope)
            for child in (*node.decorator_list, *getattr(node, "bases", ())):
                self._visit(child, scope, certain)
            return
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            self._add("method", node.func.attr, node, scope, certain)
        if isinstance(node, ast.Import | ast.ImportFrom):
            self._import(node, scope, certain)
        elif isinstance(node, ast.Call) and (called := _dotted(node.func, scope.bindings)):
            self._call(node, called, scope, certain)
        elif isinstance(node, ast.Name | ast.Attribute) and not isinstance(node.ctx, ast.Load):
            self._note_patches(node, scope)
        elif isinstance(node, ast.Name | ast.Attribute):
            self._mention(node.id if isinstance(node, ast.Name) else node.attr, certain)
            if isinstance(node, ast.Attribute) and (dotted := _dotted(node, scope.bindings)):
                self._add("name", dotted, node, scope, certain)
                return
        elif isinstance(node, ast.Lambda):
            scope = _Scope(scope.file, scope.node, _bindings(node, scope.bindings))
        for child in ast.iter_child_nodes(node):
            if child is not getattr(node, "annotation", None):
                self._visit(child, scope, certain)

    def _call(self, node: ast.Call, called: str, scope: _Scope, certain: bool) -> None:
        arguments = ["*_" if isinstance(each, ast.Starred) else "_" for each in node.args]
        if node.args and _ENVIRONMENT_ID.fullmatch(text := _leading_text(node.args[0], scope.node)):
            arguments[0] = repr(text)
        arguments += [f"{each.arg}=_" if each.arg else "**_" for each in node.keywords]
        self._add("name", f"{called}({', '.join(arguments)})", node, scope, certain)
        first = _first_word(node.args[0], scope.node) if node.args else ""
        if first and _STARTS_PROGRAM.fullmatch(called):
            self._add("program", first, node, scope, certain)
        elif first and called == "importlib.import_module" and isinstance(node.args[0], ast.Constant):
            self._import(ast.copy_location(ast.Import([ast.alias(first)]), node), scope, certain)
        elif node.args and called == "importlib.import_module" and not self.only_direct:
            self._enter_variants(re.split("[{%]", _leading_text(node.args[0], scope.node))[0], certain)

    def _enter_variants(self, start: str, certain: bool) -> None:
        """`import_module("models." + name)` takes whichever of the project's models the user asks for."""
        package, _, stem = start.rpartition(".")
        for base in self.path if re.fullmatch(r"\w+(\.\w+)*\.\w*", start) else ():
            for file in sorted((base / package.replace(".", "/")).glob(f"{stem}*.py")):
                self._enter_module(f"{package}.{file.stem}", [base], certain)

    def _note_patches(self, node: ast.AST, scope: _Scope) -> None:
        """Only a store into something imported counts. `weight.data = x` says nothing of torch.utils.data."""
        stores = (
            each
            for each in ast.walk(node)
            if isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store)
        )
        self.patched |= {each.attr for each in stores if _dotted(each, scope.bindings)}

    def _is_main(self, file: Path) -> bool:
        last = self.entry.target.rpartition(".")[2]
        return file == self.root / self.entry.target or (
            self.entry.kind == "module" and file.stem in (last, "__main__")
        )


def _code_of(file: Path) -> str:
    if file.suffix == notebooks.SUFFIX:
        return notebooks.notebook_code(file)
    with file.open("rb") as stream:
        return decode(stream.read(_MOST_BYTES))


def _hides_drift(handler: ast.ExceptHandler) -> bool:
    """Whether the program goes on after a package has failed it. One that only rewords the error does not."""
    caught = [_last_name(each) for each in ast.walk(handler.type)] if handler.type else ["Exception"]
    last = handler.body[-1]
    ends = isinstance(last, ast.Raise) or (
        isinstance(last, ast.Expr)
        and isinstance(last.value, ast.Call)
        and _last_name(last.value.func) == "exit"
    )
    return not ends and any(map(_OF_DRIFT.fullmatch, caught))


def _last_name(node: ast.AST) -> str:
    return str(getattr(node, "id", getattr(node, "attr", "")))


def _leads_to_code(folder: Path, parts: Sequence[str]) -> bool:
    """A namespace package may hold nothing but further folders."""
    place = folder / parts[0]
    if os.path.isfile(f"{place}.py") or _has_code(place):
        return True
    return bool(parts[1:]) and os.path.isdir(place) and _leads_to_code(place, parts[1:])


def _has_code(folder: Path) -> bool:
    return os.path.isdir(folder) and any(next(folder.glob(each), None) for each in ("*.py", "*/__init__.py"))


def _first_word(node: ast.AST, scope: ast.AST) -> str:
    """Of a command that is a list or a text."""
    found = re.match(r"\s*(\w[\w.+-]*)(\s|$)", _leading_text(node, scope))
    return found[1] if found else ""


def _leading_text(node: ast.AST | None, scope: ast.AST | None) -> str:
    """What a text or a list begins with, also through a variable that the scope sets."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.List(elts=[first, *_]) | ast.Tuple(elts=[first, *_]) | ast.JoinedStr(values=[first, *_]):
            return _leading_text(first, None)
        case ast.BinOp(left=first) | ast.Call(func=ast.Attribute(value=first, attr="format" | "split")):
            return _leading_text(first, scope)
        case ast.Name(id=name) if scope:
            assigned = (each for each in _own_nodes(scope) if isinstance(each, ast.Assign))
            value = next((a.value for a in assigned if getattr(a.targets[0], "id", "") == name), None)
            return _leading_text(value, None)
    return ""


def _dotted(node: ast.AST, bindings: Bindings) -> str:
    if isinstance(node, ast.Attribute):
        return (owner := _dotted(node.value, bindings)) and f"{owner}.{node.attr}"
    return bindings.get(getattr(node, "id", ""), "")


def _bindings(scope: ast.AST, outer: Bindings) -> dict[str, str]:
    """A name that is also bound to something else is left out."""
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
        elif isinstance(node, ast.arg | ast.FunctionDef | ast.ClassDef | ast.ExceptHandler):
            bound.setdefault(str(getattr(node, "arg", None) or getattr(node, "name", "")), set()).add(None)
    found = {name: target for name, target in outer.items() if name not in bound}
    return found | {name: one for name, each in bound.items() if len(each) == 1 for one in each if one}


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        yield (node := pending.pop())
        pending += () if isinstance(node, (*_FUNCTIONS, ast.Lambda)) else ast.iter_child_nodes(node)
