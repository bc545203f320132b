"""Runs the steps that the caller lists. A step may kill the process, so each answer is sent at once."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys
import traceback
from typing import Any, Callable

from . import compilers, libraries, names, renderers
from .skip import Skipped


def interpreter() -> dict[str, Any]:
    return {"python": ".".join(map(str, sys.version_info[:3])), "path": sys.path}


def import_module(module: str) -> dict[str, Any]:
    """A failure also gives the `libraries` that ctypes last looked for in vain."""
    import ctypes.util

    find_library = ctypes.util.find_library
    unfound: list[str] = []

    def find_and_note(name: str) -> str | None:
        found = find_library(name)
        unfound[:] = [] if found else [*unfound, name]
        return found

    ctypes.util.find_library = find_and_note
    try:
        importlib.import_module(module)
    except Exception as failure:
        return {**_answer_of(failure), "libraries": unfound}
    finally:
        ctypes.util.find_library = find_library
    return {}


def find(modules: list[str]) -> dict[str, Any]:
    """Reports which of the modules are missing, without importing any."""
    return {
        "missing": [
            name for name in modules if name not in sys.modules and not importlib.util.find_spec(name)
        ]
    }


def describe(framework: str) -> dict[str, Any]:
    return dict(_support(framework).describe())


def preload(framework: str) -> dict[str, Any]:
    return {"faults": _support(framework).preload()}


def devices(framework: str, gpus: int) -> dict[str, Any]:
    return {"devices": [str(device) for device in _support(framework).devices(gpus)]}


def kernel(framework: str, name: str, gpus: int) -> dict[str, Any]:
    from . import kernels

    return kernels.run(_support(framework), name, gpus)


def _support(framework: str) -> Any:
    return importlib.import_module(f"{__package__}.with_{framework}")


_OPERATIONS: dict[str, Callable[..., dict[str, Any]]] = {
    "interpreter": interpreter,
    "import": import_module,
    "find": find,
    "look_up": names.fault,
    "describe": describe,
    "preload": preload,
    "load": libraries.load,
    "mapped": libraries.mapped,
    "devices": devices,
    "kernel": kernel,
    "compile": compilers.compile_for,
    "render": renderers.render,
}


def _answer_of(failure: BaseException) -> dict[str, Any]:
    summary = "".join(traceback.format_exception_only(type(failure), failure)).strip()
    return {"error": summary, "trace": traceback.format_exc()}


def main(steps_file: str) -> None:
    with open(steps_file, encoding="utf-8") as stream:
        steps = json.load(stream)
    # Libraries print to stdout too. Send that to stderr, and keep the real one for answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for operation, arguments in steps:
        try:
            answer = _OPERATIONS[operation](**arguments)
        except Skipped as reason:
            answer = {"skipped": str(reason)}
        except BaseException as failure:  # A module may call sys.exit when it is imported.
            answer = _answer_of(failure)
        answers.write(json.dumps(answer) + "\n")
        answers.flush()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # Frameworks are slow to shut down, and some hang.
