"""Where things are in a repository, found without walking all of it."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_README = re.compile(r"readme(\.(md|rst|txt|markdown))?", re.IGNORECASE)
LIST_FOLDERS = {"requirements", "reqs"}
SETUP_FOLDERS = LIST_FOLDERS | {
    *("env", "envs", "environment", "environments", "conda", "conda_envs", "install", "installation"),
    *("setup", "scripts", "docker", "config", "configs", "deps"),
}
VENDORED = {
    "third_party",
    "third-party",
    "thirdparty",
    "3rdparty",
    "external",
    "extern",
    "submodules",
    "vendor",
}
_FOREIGN = VENDORED | {"node_modules", "site-packages", "__pycache__", "build", "dist", "vendored", "_vendor"}
_WALKED_ENTRIES = 500
_ROOT_SIGNS = ("pyproject.toml", "setup.py", ".git")


def is_inside(path: str) -> bool:
    """Whether a normalised path, relative to the root, stays inside the project."""
    return path.isprintable() and not path.startswith(("..", "/"))


def listing(folder: Path, limit: int = 100_000) -> tuple[list[Path], list[Path]]:
    """The files and the project's own subfolders among the first `limit` entries, sorted."""
    files, folders = [], []
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in itertools.islice(entries, limit):
            if not entry.name.isprintable():
                continue
            if entry.is_file(follow_symlinks=False) or (entry.is_symlink() and os.path.isfile(entry)):
                files.append(entry.name)
            elif (
                entry.is_dir(follow_symlinks=False)
                and entry.name[0] != "."
                and entry.name.lower() not in _FOREIGN
            ):
                folders.append(entry.name)
    return [folder / name for name in sorted(files)], [folder / name for name in sorted(folders)]


def readmes(files: Iterable[Path]) -> list[Path]:
    return [path for path in files if _README.fullmatch(path.name)]


def walk(root: Path, *, depth: int, folders: int) -> Iterator[list[Path]]:
    """The files of each folder, shallowest first, outside environments and nested repositories."""
    level = [root]
    for _ in range(depth + 1):
        following: list[Path] = []
        for folder in sorted(level, key=lambda path: path.name.lower() not in SETUP_FOLDERS):
            if (folders := folders - 1) < 0:
                return
            if folder == root or not any(
                os.path.exists(folder / sign) for sign in ("pyvenv.cfg", "conda-meta", ".git")
            ):
                files, inner = listing(folder, _WALKED_ENTRIES)
                following += inner
                yield files
        level = following


def enclosing_root(file: Path) -> Path:
    """Returns the root folder of the project that a dependency file belongs to."""
    folders = list(file.parents)
    top = next((folder for folder in folders if os.path.exists(folder / ".git")), None)
    for folder in folders:
        if any(os.path.exists(folder / sign) for sign in _ROOT_SIGNS):
            return folder
        if folder.name.lower() not in SETUP_FOLDERS:
            names = [path.name.lower() for path in listing(folder)[0]]
            if any(name.startswith("readme") or name == ".python-version" for name in names):
                return folder
            if top is None:
                break
    return file.parent
