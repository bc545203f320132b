"""Takes a damaged wheel out of uv's cache.

`--refresh` does not: uv keeps its unpacked files whenever the server says that the wheel is unchanged.
`uv cache clean NAME` would take every release of the package, and every wheel compiled from it.
"""

import contextlib
import glob
import os
import shutil
from collections.abc import Callable
from pathlib import Path


def evict(cache: Path, dist_info: str, is_damaged: Callable[[Path], bool]) -> bool:
    """Deletes each damaged wheel that has this `dist_info` folder.

    Returns False if none was found, or one could not be deleted.
    """
    # The separate caches for projects' own sources.
    inner = (tag.parent for tag in cache.glob("uv/*/*/CACHEDIR.TAG"))
    roots = {Path(os.environ.get("UV_CACHE_DIR") or cache / "uv"), *inner}
    damaged = [folder for root in roots for folder in _evict(root.resolve(), dist_info, is_damaged)]
    return bool(damaged) and not any(map(Path.exists, damaged))


def _evict(root: Path, dist_info: str, is_damaged: Callable[[Path], bool]) -> set[Path]:
    found = (path.parent for path in root.glob(f"archive-v*/*/{glob.escape(dist_info)}"))
    damaged = set(filter(is_damaged, found))
    for link in root.glob("wheels-v*/**/*"):
        # For a local wheel, uv keeps a note that it is unpacked. Delete that note too.
        if link.is_symlink() and link.resolve() in damaged and os.access(link.parent, os.W_OK):
            link.with_name(f"{link.name}.rev").unlink(missing_ok=True)
    # uv keeps one copy of each large file, and would link a new download to the damaged one.
    inodes = {path.lstat().st_ino for folder in damaged for path in folder.rglob("*")}
    for path in root.glob("files-v*/*/*"):
        with contextlib.suppress(OSError):
            if path.lstat().st_ino in inodes:
                path.unlink()
    for folder in damaged:
        shutil.rmtree(folder, ignore_errors=True)
    return damaged
