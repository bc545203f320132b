"""Refuses a build that the disk cannot hold, before gigabytes are downloaded."""

import contextlib
import shutil
from pathlib import Path

from provisioner import ownership
from provisioner.causes import Cause
from provisioner.errors import InstallFailed
from provisioner.lock.model import LockedStack

_UNPACKED = 2.5
"""How many times its download a package takes on disk, erring high for CUDA wheels."""
DOWNLOADED = "downloaded.txt"
"""In the cache: the hashes of the files that it should already hold."""


def check_space(stack: LockedStack, home: Path, cache: Path) -> None:
    sizes, known = _sizes(stack), downloaded(cache)
    needs = {cache: sum(size for sha256, size in sizes.items() if sha256 not in known)}
    for folder in (home, cache):
        ownership.stamp(folder)
        folder.mkdir(parents=True, exist_ok=True)
    if home.stat().st_dev != cache.stat().st_dev:  # Then files are copied, not linked.
        needs[home] = sum(sizes.values())
    for folder, size in needs.items():
        if (free := shutil.disk_usage(folder).free) < size * _UNPACKED:
            raise InstallFailed(
                f"{folder} has {readable(free)} free, and this needs about {readable(size * _UNPACKED)}.",
                "Run `provision clean`, or set PROVISION_HOME and PROVISION_CACHE to a larger disk.",
                cause=Cause.DISK_FULL,
            )


def note_downloads(stack: LockedStack, cache: Path) -> None:
    known = downloaded(cache)
    with contextlib.suppress(OSError), (cache / DOWNLOADED).open("a") as stream:
        stream.writelines(f"{sha256}\n" for sha256 in _sizes(stack) if sha256 not in known)


def readable(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def downloaded(cache: Path) -> set[str]:
    path = cache / DOWNLOADED
    return set(path.read_text().split()) if path.is_file() else set()


def _sizes(stack: LockedStack) -> dict[str, int]:
    return {p.sha256: p.size for p in stack.conda} | {p.sha256: p.size for p in stack.pip}
