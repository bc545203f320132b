"""Usage: python setup_script.py SETUP.PY TOOLS. Prints what the script passes to `setup()`, and stops there.

TOOLS is a folder that holds setuptools. The last line of the output is JSON.
"""

from __future__ import annotations

import importlib
import json
import os
import runpy
import sys
from importlib.machinery import ModuleSpec
from typing import Any, Iterator

_KEYS = ("name", "python_requires", "install_requires", "extras_require")
_STUB_LIMIT = 50
_STUB_TEXT = "<not installed>"


class _Stub:
    """Stands in for a package that is not installed yet, such as torch, and for everything in it."""

    def __getattr__(self, name: str) -> _Stub:
        return self

    def __call__(self, *arguments: object, **options: object) -> _Stub:
        return self

    def __getitem__(self, key: object) -> _Stub:
        return self

    def __iter__(self) -> Iterator[object]:
        return iter(())

    def __bool__(self) -> bool:
        return False

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (type("Stub", (), {}),)

    def __repr__(self) -> str:
        return _STUB_TEXT


class _StubFinder:
    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name.partition(".")[0] in self.names else None

    def create_module(self, spec: ModuleSpec) -> _Stub:
        return _Stub()

    def exec_module(self, module: object) -> None:
        """A stub has no code."""


def _report(*_: object, **options: Any) -> None:
    """Replaces `setup()`. A requirement that was computed from a stub is not known, so that is an error."""
    found = {key: options[key] for key in _KEYS if options.get(key)}
    found["install_requires"] = _lines(found.get("install_requires", ()))
    found["extras_require"] = {str(k): _lines(v) for k, v in found.get("extras_require", {}).items()}
    text = json.dumps(found, default=str)
    if _STUB_TEXT in text:
        sys.exit("its requirements depend on a package that is not installed yet")
    sys.stdout.flush()
    os.write(1, f"\n{text}\n".encode())
    os._exit(0)


def _lines(value: Any) -> list[str]:
    """setuptools takes text, requirement objects, and lists of those."""
    if isinstance(value, (str, _Stub)) or not hasattr(value, "__iter__"):
        return str(value).splitlines()
    return [line for item in value for line in _lines(item)]


def main(script: str, tools: str) -> None:
    script = os.path.abspath(script)
    folder, finder = os.path.dirname(script), _StubFinder()
    sys.path[0] = tools
    for name in ("setuptools", "distutils.core"):
        vars(importlib.import_module(name))["setup"] = _report
    sys.path.insert(0, folder)
    sys.meta_path.append(finder)
    preloaded = {name: sys.modules[name] for name in ("os", "setuptools", "sys")}  # As under pip.
    # Stub a module only once its absence has stopped the script, so that `except ImportError` still works.
    for _ in range(_STUB_LIMIT):
        os.chdir(folder)
        sys.argv, loaded = ["setup.py", "egg_info"], set(sys.modules)
        try:
            runpy.run_path(script, preloaded, "__main__")
            break
        except ModuleNotFoundError as failure:
            if not failure.name or failure.name.partition(".")[0] in (*finder.names, *loaded):
                raise
            finder.names.add(failure.name.partition(".")[0])
            for name in set(sys.modules) - loaded:
                if str(getattr(sys.modules[name], "__file__", "")).startswith(folder + os.sep):
                    del sys.modules[name]
    sys.exit("it does not reach setup()")


if __name__ == "__main__":
    main(*sys.argv[1:])
