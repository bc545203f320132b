"""A kernel for Triton. It has its own module, because Triton reads a kernel's source file and globals."""

import importlib
from typing import Any

triton: Any = importlib.import_module("triton")
tl: Any = importlib.import_module("triton.language")


def _sine(x):  # type: ignore[no-untyped-def]  # Triton would read an annotation.
    at = x + tl.arange(0, 128)
    tl.store(at, tl.sin(tl.load(at)))


kernel = triton.jit(_sine)
