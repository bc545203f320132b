"""Finds a wheel in uv's cache, and takes a damaged one out.

`--refresh` does not: uv keeps its unpacked files whenever the server says that the wheel is unchanged.
`uv cache clean NAME` would take every release of the package, and every wheel compiled from it.
"""

import contextlib
import glob
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from provisioner.core.files import matching


def evict(cache: Path, dist_info: str, is_damaged: Callable[[Path], bool]) -> bool:
    """Deletes each damaged wheel that has this `dist_info` folder.

    Returns False if none was found, or one could not be deleted.
    """
    damaged = [folder for root in _roots(cache) for folder in _evict(root, dist_info, is_damaged)]
    return bool(damaged) and not any(map(Path.exists, damaged))


def is_unpacked_since(cache: Path, dist_info: str, paths: Sequence[Path], since: float) -> bool:
    """Whether every wheel with this `dist_info` folder was unpacked after that time, these files included."""
    folders = [folder for root in _roots(cache) for folder in _unpacked(root, dist_info)]
    try:
        dates = [(folder / path).stat().st_mtime for folder in folders for path in (Path(dist_info), *paths)]
    except OSError:
        return False
    return bool(dates) and min(dates) >= since


def _roots(cache: Path) -> set[Path]:
    inner = (tag.parent for tag in matching(cache, "uv/*/*/CACHEDIR.TAG"))  # For projects' own sources.
    return {root.resolve() for root in (Path(os.environ.get("UV_CACHE_DIR") or cache / "uv"), *inner)}


def _unpacked(root: Path, dist_info: str) -> list[Path]:
    return [path.parent for path in matching(root, f"archive-v*/*/{glob.escape(dist_info)}")]


def _evict(root: Path, dist_info: str, is_damaged: Callable[[Path], bool]) -> set[Path]:
    damaged = set(filter(is_damaged, _unpacked(root, dist_info)))
    for link in root.glob("wheels-v*/**/*"):
        # For a local wheel, uv keeps a note that it is unpacked. Delete that note too.
        if link.is_symlink() and link.resolve() in damaged and os.access(link.parent, os.W_OK):
            link.with_name(f"{link.name}.rev").unlink(missing_ok=True)
    # uv keeps one copy of each large file, and would link a new download to the damaged one.
    inodes = {path.lstat().st_ino for folder in damaged for path in folder.rglob("*")}
    for path in matching(root, "files-v*/*/*"):
        with contextlib.suppress(OSError):
            if path.lstat().st_ino in inodes:
                path.unlink()
    for folder in damaged:
        shutil.rmtree(folder, ignore_errors=True)
    return damaged
