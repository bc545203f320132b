"""The files of a local package that its build may read, found without walking the project's data."""

import itertools
import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

NATIVE = re.compile(
    r".+\.(c|cc|cpp|cxx|c\+\+|cu|cuh|h|hh|hpp|hxx|inl|inc|tpp|ipp|hip|pyx|pxd|pxi|rs|go|zig|i|s|asm"
    r"|f|for|f77|f90|f95|f03|pyf)(\.in|\.tp)?",
    re.IGNORECASE,
)
BUILD_SCRIPT = re.compile(
    r"(setup.*|(.*_)?build(_.*)?)\.py|setup\.cfg|pyproject\.toml|CMakeLists\.txt|.+\.(cmake|mk)|Makefile"
    r"|meson\.(build|options)|meson_options\.txt|Cargo\.toml"
)
BINARY = re.compile(r".+\.(so(\.\d+)*|a|o)")

_CODE = re.compile(rf"{NATIVE.pattern}|{BUILD_SCRIPT.pattern}|{BINARY.pattern}|.+\.py", re.IGNORECASE)
_LEFT_BY_BUILDS = re.compile(
    r"(.*/)?(__pycache__|[^/]+\.egg-info|\.eggs|build/(lib|(lib|temp|bdist)\.[^/]+))"
)
_BUILD_FOLDER = ("CMakeCache.txt", "meson-info", "CACHEDIR.TAG")
_INSTALLATION = ("pyvenv.cfg", "conda-meta", ".made-by-provision")
_SEARCHED, _FEW = 2000, 100
"""At most `_SEARCHED` entries of a folder are searched for code.

A folder with no code counts as data if it has more than `_FEW` entries.
"""


def is_code(name: str) -> bool:
    return bool(_CODE.fullmatch(name))


def entries(root: Path) -> Iterator[tuple[os.DirEntry[str], bool]]:
    """Yields each entry, shallowest first, and whether it is a folder that will be entered.

    Data folders, hidden folders and environments are not entered. Leftovers of earlier builds are not listed.
    """
    pending = deque([str(root)])
    while pending:
        for entry in sorted(_listing(pending.popleft()), key=lambda entry: entry.name):
            is_folder = entry.is_dir(follow_symlinks=False)
            if entry.name == "CMakeCache.txt" or (is_folder and _is_left_by_a_build(entry.path)):
                continue
            enter = is_folder and entry.name[0] != "." and not _is_data(entry.path)
            pending += [entry.path] if enter else []
            yield entry, enter


def files_in(root: Path) -> dict[str, os.DirEntry[str]]:
    """By their paths from `root`."""
    start = len(os.path.join(root, ""))
    return {entry.path[start:]: entry for entry, _ in entries(root) if os.path.isfile(entry)}


def _is_left_by_a_build(folder: str) -> bool:
    built_in = _has(folder, _BUILD_FOLDER) and not _has(folder, ("CMakeLists.txt",))
    return built_in or bool(_LEFT_BY_BUILDS.fullmatch(folder))


def _is_data(folder: str) -> bool:
    if _has(folder, _INSTALLATION):
        return True
    pending, count = deque([folder]), 0
    while pending and count < _SEARCHED:
        for entry in _listing(pending.popleft(), _SEARCHED - count):
            count += 1
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            elif is_code(entry.name):
                return False
    return count > _FEW


def _has(folder: str, names: tuple[str, ...]) -> bool:
    return any(os.path.lexists(f"{folder}/{name}") for name in names)


def _listing(folder: str, most: int | None = None) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return list(itertools.islice(found, most))
    except OSError:
        return []
