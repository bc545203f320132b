"""Works out the values in a setup.py from its syntax tree, as far as that can be done without running it."""

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from provisioner.project.collector import DEPTH_LIMIT

_STEP_LIMIT = 200_000
_LIST_NAME = re.compile(r"\.(?:txt|in|pip)$")


class Text(Struct, frozen=True):
    text: str
    line: int


class File(Struct, frozen=True):
    """The lines of a requirements file."""

    path: Path
    line: int


class Opaque(Struct, frozen=True):
    line: int


Value = Text | File | Opaque | list["Value"] | dict[str, "Value"]


class Evaluator:
    """Follows assignments in order.

    At an `if` it takes the branch for Linux, or the `else` branch if it cannot tell.
    """

    def __init__(self, folder: Path) -> None:
        self.arguments: dict[str, Value] | None = None
        """The keyword arguments of the `setup()` call."""
        self._folder = folder
        self._names: dict[str, Value] = {}
        self._functions: dict[str, ast.FunctionDef] = {}
        self._steps = 0
        self._depth = 0

    def run(self, body: list[ast.stmt]) -> Value | None:
        """Evaluates the statements, and returns the value of the first `return` that it reaches."""
        for statement in body:
            if (result := self._statement(statement)) is not None:
                return result
        return None

    def _statement(self, node: ast.stmt) -> Value | None:
        match node:
            case ast.FunctionDef():
                self._functions[node.name] = node
            case ast.Return(value=ast.expr() as value):
                return self._value(value)
            case ast.Assign():
                result = self._value(node.value)
                for target in node.targets:
                    self._assign(target, result)
            case ast.AnnAssign(value=ast.expr() as value):
                self._assign(node.target, self._value(value))
            case ast.AugAssign():
                self._assign(
                    node.target, _sum(self._value(node.target), self._value(node.value), node.lineno)
                )
            case ast.Expr():
                self._value(node.value)
            case ast.If():
                return self._branch(node)
            case ast.Try():
                return self.run(node.body + node.orelse + node.finalbody)
            case ast.With():
                for item in node.items:
                    if item.optional_vars:
                        self._assign(item.optional_vars, self._value(item.context_expr))
                return self.run(node.body)
            case ast.For():
                for element in self._elements(node.iter):
                    self._assign(node.target, element)
                    self.run(node.body)
        return None

    def _branch(self, node: ast.If) -> Value | None:
        taken = _decide(node.test)
        # The condition tests a line of a requirements file. Take both branches, so that the file is kept.
        if taken is None and any(_files(self._names.get(name, [])) for name in _names_in(node.test)):
            return self.run(node.body + node.orelse)
        if taken is None and not node.orelse and any(map(is_setup, ast.walk(node))):
            taken = True
        return self.run(node.body if taken else node.orelse)

    def _assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name():
                self._names[target.id] = value
            case ast.Tuple():
                paired = isinstance(value, list) and len(value) == len(target.elts)
                for index, element in enumerate(target.elts):
                    self._assign(element, value[index] if isinstance(value, list) and paired else value)
            case ast.Subscript():
                table, key = self._value(target.value), self._value(target.slice)
                if isinstance(table, dict) and isinstance(key, Text):
                    table[key.text] = value

    def _elements(self, node: ast.expr) -> list[Value]:
        value = self._value(node)
        self._steps += len(value) if isinstance(value, list | dict) else 0
        if isinstance(value, dict):
            return [Text(key, node.lineno) for key in value]
        return list(value) if isinstance(value, list) else [value]

    def _value(self, node: ast.expr) -> Value:
        if self._steps > _STEP_LIMIT:
            return Opaque(node.lineno)
        value = self._evaluate(node)
        self._steps += 1 + (len(value) // 20 if isinstance(value, list) else 0)
        return value

    def _evaluate(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=str() as text):
                return Text(text, node.lineno)
            case ast.Name():
                return self._names.get(node.id, Opaque(node.lineno))
            case ast.List() | ast.Tuple() | ast.Set():
                return [
                    value
                    for item in node.elts
                    for value in (
                        self._elements(item.value) if isinstance(item, ast.Starred) else [self._value(item)]
                    )
                ]
            case ast.Dict():
                return self._table(
                    [
                        (self._value(key) if key else None, value)
                        for key, value in zip(node.keys, node.values, strict=True)
                    ]
                )
            case ast.BinOp(op=ast.Div()):
                return _joined([self._value(node.left), self._value(node.right)], node.lineno)
            case ast.BinOp(op=ast.Add() | ast.BitOr()):
                return _sum(self._value(node.left), self._value(node.right), node.lineno)
            case ast.IfExp():
                return self._value(node.body if _decide(node.test) else node.orelse)
            case ast.JoinedStr():
                parts = [
                    self._value(part.value if isinstance(part, ast.FormattedValue) else part)
                    for part in node.values
                ]
                whole: Value = Text("", node.lineno)
                for part in parts:
                    whole = _sum(whole, part, node.lineno)
                return whole
            case ast.Subscript():
                table, key = self._value(node.value), self._value(node.slice)
                if isinstance(table, dict) and isinstance(key, Text):
                    return table.get(key.text, Opaque(node.lineno))
                return _files(table) or Opaque(node.lineno)
            case ast.Attribute():
                return _files(self._value(node.value)) or Opaque(node.lineno)
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp():
                return [self._value(node.elt) for _ in self._rounds(node.generators)]
            case ast.DictComp():
                pairs = (
                    (self._value(node.key), self._value(node.value)) for _ in self._rounds(node.generators)
                )
                computed = {key.text: value for key, value in pairs if isinstance(key, Text)}
                return computed or self._by_name(node.generators[0].iter)
            case ast.Call():
                return self._call(node)
        return Opaque(node.lineno)

    def _rounds(self, loops: list[ast.comprehension]) -> Iterator[None]:
        if not loops:
            yield None
            return
        for element in self._elements(loops[0].iter):
            self._assign(loops[0].target, element)
            yield from self._rounds(loops[1:])

    def _by_name(self, source: ast.expr) -> dict[str, Value]:
        """Guesses that a dict comprehension over requirements files each one under its package's name."""
        lists = (self._names.get(name) for name in _names_in(source))
        texts = [
            leaf
            for found in lists
            if isinstance(found, list)
            for leaf in leaves(found)
            if isinstance(leaf, Text)
        ]
        self._steps += len(texts)
        return {
            re.split(end, leaf.text)[0]: leaf for end in (r"[\s<>=!~;@\[]", r"[\s<>=!~;@]") for leaf in texts
        }

    def _table(self, pairs: list[tuple[Value | None, ast.expr]]) -> dict[str, Value]:
        table: dict[str, Value] = {}
        for key, node in pairs:
            value = self._value(node)
            if isinstance(key, Text):
                table[key.text] = value
            elif key is None and isinstance(value, dict):
                table |= value
        return table

    def _call(self, node: ast.Call) -> Value:
        name, line = _called(node), node.lineno
        keywords = self._table(
            [(Text(word.arg, line) if word.arg else None, word.value) for word in node.keywords]
        )
        arguments = [self._value(argument) for argument in node.args]
        if isinstance(node.func, ast.Name) and name in self._functions:
            result = self._enter(self._functions[name], arguments, keywords)
            if result is not None and _is_known(result):
                return result
        elif name == "setup":
            self.arguments = (self.arguments or {}) | keywords
        elif name == "dict":
            if node.args and isinstance(node.args[0], ast.GeneratorExp | ast.ListComp):
                return self._by_name(node.args[0].generators[0].iter) | keywords
            return (arguments[0] if arguments and isinstance(arguments[0], dict) else {}) | keywords
        elif name in ("list", "tuple", "set", "sorted", "str") and arguments:
            return arguments[0]
        elif name in ("join", "Path", "joinpath"):
            return _joined(arguments, line)
        receiver = self._value(node.func.value) if isinstance(node.func, ast.Attribute) else Opaque(line)
        if isinstance(receiver, dict):
            if name == "get" and arguments and isinstance(arguments[0], Text):
                return receiver.get(arguments[0].text, Opaque(line))
            if name == "items":
                return [[Text(key, line), value] for key, value in receiver.items()]
        if (result := _method(receiver, name, arguments, keywords)) is not None:
            return result
        return self._files_named([receiver, *arguments, *keywords.values()]) or Opaque(line)

    def _enter(
        self, function: ast.FunctionDef, arguments: list[Value], keywords: dict[str, Value]
    ) -> Value | None:
        if self._depth >= DEPTH_LIMIT // 4:
            return None
        names = [parameter.arg for parameter in function.args.args]
        defaults = zip(reversed(names), map(self._value, reversed(function.args.defaults)), strict=False)
        outer = self._names
        self._names = outer | dict(defaults) | dict(zip(names, arguments, strict=False)) | keywords
        if function.args.vararg:
            self._names[function.args.vararg.arg] = arguments[len(names) :]
        self._depth += 1
        result = self.run(function.body)
        if result is None or not _is_known(result):
            literals = (node for node in ast.walk(function) if isinstance(node, ast.Constant))
            given = [self._names[name] for name in names if name in self._names]
            result = self._files_named(given) or self._files_named([*map(self._value, literals)]) or result
        self._depth -= 1
        self._names = outer
        return result

    def _files_named(self, values: list[Value]) -> list[Value]:
        """Returns the requirements files among a call's arguments.

        The call is assumed to return their lines.
        """
        found: list[Value] = []
        for value in values:
            if isinstance(value, Text) and _LIST_NAME.search(value.text):
                path = self._folder / value.text.lstrip("/")
                found += [File(path, value.line)] if os.path.isfile(path) else []
            else:
                found += _files(value)
        return found


def leaves(value: Value, depth: int = 4) -> Iterator[Text | File | Opaque]:
    if isinstance(value, Text | File | Opaque):
        yield value
    elif isinstance(value, list) and depth:
        for item in value[:10_000] if depth > 2 else value[:20]:
            yield from leaves(item, depth - 1)


def _files(value: Value) -> list[Value]:
    return list(dict.fromkeys(leaf for leaf in leaves(value) if isinstance(leaf, File)))


def _is_known(value: Value) -> bool:
    return isinstance(value, dict) or any(not isinstance(leaf, Opaque) for leaf in leaves(value))


def _method(receiver: Value, name: str, arguments: list[Value], keywords: dict[str, Value]) -> Value | None:
    match receiver, name, arguments:
        case list() as items, "append" | "add" | "insert", [*_, item]:
            items.append(item)
        case list() as items, "extend", [item]:
            items.extend(item[:10_000] if isinstance(item, list) else [item])
        case dict() as table, "update", _:
            table.update(arguments[0] if arguments and isinstance(arguments[0], dict) else keywords)
        case dict() as table, "values", []:
            return list(table.values())
        case Text() as text, "strip" | "splitlines" | "split", [] | [Text(text="\n")]:
            return text
        case _:
            return None
    return receiver


def _sum(left: Value, right: Value, line: int) -> Value:
    if isinstance(left, Text) and isinstance(right, Text):
        return Text((left.text + right.text)[:10_000], left.line)
    if isinstance(left, dict) and isinstance(right, dict):
        return left | right
    if isinstance(left, list) or isinstance(right, list):
        return [item for side in (left, right) for item in (side if isinstance(side, list) else [side])]
    if isinstance(right, Text) and _LIST_NAME.search(right.text):
        return right
    return Opaque(line)


def _joined(parts: list[Value], line: int) -> Value:
    """Joins the parts of a path. Unknown parts are assumed to be the folder of setup.py, and are dropped."""
    texts = [part.text for part in parts if isinstance(part, Text)]
    return Text("/".join(texts)[:10_000], line) if texts else Opaque(line)


def _called(node: ast.Call) -> str:
    return getattr(node.func, "id", None) or getattr(node.func, "attr", "")


def is_setup(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and _called(node) == "setup"


def _names_in(node: ast.expr) -> list[str]:
    return [inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)]


def _decide(test: ast.expr) -> bool | None:
    """Evaluates a condition on `__name__` or the platform, as on Linux.

    Returns None for any other condition.
    """
    known = {
        "__name__": "__main__",
        "sys.platform": "linux",
        "platform.system()": "Linux",
        "os.name": "posix",
    }
    match test:
        case ast.UnaryOp(op=ast.Not()):
            inner = _decide(test.operand)
            return None if inner is None else not inner
        case ast.Compare(ops=[ast.Eq() | ast.NotEq() as operator], comparators=[ast.Constant(value=wanted)]):
            if actual := known.get(ast.unparse(test.left)):
                return (actual == wanted) == isinstance(operator, ast.Eq)
        case ast.Call(
            func=ast.Attribute(attr="startswith", value=subject), args=[ast.Constant(value=str() as start)]
        ):
            if actual := known.get(ast.unparse(subject)):
                return actual.startswith(start)
    return None
