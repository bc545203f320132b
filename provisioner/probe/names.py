"""Checks what the project's code takes from installed packages: names such as `np.float`, and calls."""

from __future__ import annotations

import ast
import importlib
import inspect
import types
import warnings
from typing import Any


def fault(use: str) -> dict[str, Any]:
    """`use` is a dotted name, or a call with placeholders such as `yaml.load(_, Loader=_)`.

    The answer's `missing` is the first part that is not there, or the call if its arguments do not fit.
    """
    dotted, is_call, arguments = use.partition("(")
    path, *rest = dotted.split(".")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found: Any = importlib.import_module(path)
        _load_environment(found, arguments)
        for name in rest:
            # Other objects may gain attributes at run time.
            if not isinstance(found, types.ModuleType):
                return _lacking(found)
            path = f"{path}.{name}"
            try:
                found = getattr(found, name) if hasattr(found, name) else importlib.import_module(path)
            except ModuleNotFoundError as failure:
                if not f"{path}.".startswith(f"{failure.name}."):
                    raise
                # A module that no import made is a registry, which the project may fill as it runs.
                return {"missing": path} if vars(found).get("__spec__") else {}
        why = _misfit(found, use) if is_call else ""
    return {"missing": use, "why": why} if why else _lacking(found)


def _load_environment(package: Any, arguments: str) -> None:
    """gym imports an environment's code, and what that needs, only when the environment is made."""
    try:
        module = package.spec(arguments.split("'")[1]).entry_point.partition(":")[0]
    except Exception:  # It is another call, or the project registers that environment itself.
        return
    importlib.import_module(module)


def _lacking(found: Any) -> dict[str, Any]:
    """For a class whose dependencies are absent, Hugging Face's packages offer one that lists them."""
    return {"lacks": list(map(str, found._backends))} if type(found).__name__ == "DummyObject" else {}


def _misfit(function: Any, use: str) -> str:
    """Only Python's own signatures are trusted. A decorator may accept more than what it wraps."""
    if inspect.isclass(function):
        has_own_call = inspect.isfunction(type(function).__call__)
        function, own = None if has_own_call else function.__init__, [None]
    else:
        own = []
    # A proxy, such as wrapt's, passes `isinstance` for a function.
    if type(function) is not types.FunctionType or hasattr(function, "__signature__"):
        return ""
    call: Any = ast.parse(use, mode="eval").body
    signature = inspect.signature(function, follow_wrapped=False)
    plain = [each for each in call.args if not isinstance(each, ast.Starred)]
    keywords = {each.arg: None for each in call.keywords if each.arg}
    is_whole = len(plain) + len(keywords) == len(call.args) + len(call.keywords)
    try:
        (signature.bind if is_whole else signature.bind_partial)(*own, *plain, **keywords)
    except TypeError as failure:
        return str(failure)
    return ""
