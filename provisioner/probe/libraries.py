"""Loads a CUDA library as a framework would, and asks it what it is. None of this needs a driver."""

from __future__ import annotations

import contextlib
import ctypes
import os
from typing import Any, Sequence


def mapped() -> dict[str, Any]:
    """The shared libraries in this process."""
    with open("/proc/self/maps", encoding="utf-8", errors="surrogateescape") as stream:
        rows = [line.rstrip("\n").split(None, 5) for line in stream]
    return {"files": sorted({row[5] for row in rows if len(row) == 6 and ".so" in os.path.basename(row[5])})}


def load(
    soname: str,
    before: Sequence[str],
    after: Sequence[str],
    only_if_loaded: bool,
    query: Sequence[str],
    cuda_symbol: str,
    self_checks: Sequence[str],
    lazy_parts: Sequence[str],
) -> dict[str, Any]:
    """Loads a library, and returns its path and version.

    `before` and `after` are the framework's RPATH and RUNPATH, which are searched before and after
    LD_LIBRARY_PATH. Both come before the system's folders.
    """
    library = _loaded(soname) if only_if_loaded else _open(soname, before, after)
    if library is None:
        return {"absent": True}
    path = _path_of(library)
    answer: dict[str, Any] = {
        "path": os.path.realpath(path),
        "version": _version(library, *query) if query else None,
    }
    if cuda_symbol:
        function = getattr(library, cuda_symbol)
        function.restype = ctypes.c_size_t
        answer["cuda"] = str(function() // 1000)
    for symbol in self_checks:
        status = getattr(library, symbol)() if hasattr(library, symbol) else 0
        if status:
            answer["fault"] = f"{symbol} returned {status}, so its parts are from different releases"
    for part in lazy_parts:
        _open(part, [], [os.path.dirname(path)])
    return answer


def _loaded(soname: str) -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        return ctypes.CDLL(soname, mode=os.RTLD_NOLOAD)
    return None


def _open(soname: str, before: Sequence[str], after: Sequence[str]) -> ctypes.CDLL:
    def found_in(folders: Sequence[str]) -> str | None:
        return next(filter(os.path.exists, (os.path.join(folder, soname) for folder in folders)), None)

    library = _loaded(soname)
    if library is not None:
        return library
    is_on_path = found_in(os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return ctypes.CDLL(found_in(before) or found_in(() if is_on_path else after) or soname)


def _path_of(library: ctypes.CDLL) -> str:
    class LinkMap(ctypes.Structure):  # What glibc's dlopen returns a pointer to.
        _fields_ = (("address", ctypes.c_void_p), ("name", ctypes.c_char_p))

    return os.fsdecode(LinkMap.from_address(library._handle).name)


def _version(library: ctypes.CDLL, symbol: str, style: str) -> str | None:
    """The library's version. None if it lacks the function or needs a driver, as CUDA 11's runtime does."""
    function = getattr(library, symbol, None)
    if function is None:
        return None
    parts = [ctypes.c_int() for _ in range(3)]
    if style == "property":
        failed = any(function(index, ctypes.byref(part)) for index, part in enumerate(parts))
        numbers = [part.value for part in parts]
    elif style == "pair":
        failed = function(ctypes.byref(parts[0]), ctypes.byref(parts[1]))
        numbers = [parts[0].value, parts[1].value]
    else:
        failed = function(ctypes.byref(parts[0]))
        value = parts[0].value
        if style == "cuda":
            numbers = [value // 1000, value % 1000 // 10]
        else:
            numbers = [int(part) for part in packed_version(value).split(".")]
    return None if failed or not numbers[0] else ".".join(map(str, numbers))


def packed_version(value: int) -> str:
    """Decodes a cuDNN or NCCL version number. Newer ones have more digits: 8907 is 8.9.7, 91002 is 9.10.2."""
    major = 10000 if value >= 10000 else 1000
    return f"{value // major}.{value % major // 100}.{value % 100}"
