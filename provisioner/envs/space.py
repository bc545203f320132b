"""Refuses a build that the disk or the quota on files cannot hold, before gigabytes are downloaded."""

import contextlib
import hashlib
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from provisioner.core import ownership
from provisioner.core.causes import Cause
from provisioner.core.errors import InstallFailed
from provisioner.lock.model import LockedStack, PipPackage
from provisioner.tools import quota

_UNPACKED = 2.5
"""A package's size on disk, as a multiple of its download. This errs high for CUDA wheels."""
_MOST_COPIED = 20_000_000
"""The most bytes of one download that are assumed to be copied into each environment and not linked."""
_PACKED = 0.7
"""The size of an image, as a multiple of its files'."""
_FILES_OF_PYTHON, _BYTES_PER_FILE, _MOST_FILES = 6000, 8000, 1000
"""A lock does not say how many files a package has, so that is guessed from its size, up to a limit."""
DOWNLOADED = "downloaded.txt"
"""A file in the cache that lists the keys of the downloads that the package caches should hold."""


class _Download(Struct):
    sha256: str
    size: int
    elsewhere: str
    """The user's own package cache, if this file is stored there and not in provision's."""

    @property
    def key(self) -> str:
        """The key includes the user's cache, because a file in one cache may be absent from another."""
        if not self.elsewhere:
            return self.sha256
        return hashlib.sha256(os.fsencode(os.path.abspath(self.elsewhere)) + self.sha256.encode()).hexdigest()


def check_space(stack: LockedStack, home: Path, cache: Path, local: Path | None = None) -> None:
    """`local` is where an image is built, before it is packed into the home."""
    for folder in (home, cache):
        ownership.stamp(folder)
        folder.mkdir(parents=True, exist_ok=True)
    known, needs, disks = _known(cache), Counter[Path](), {cache.stat().st_dev: cache}
    for file in _downloads(stack):
        folder = _nearest(file.elsewhere) if file.elsewhere else cache
        disk = folder.stat().st_dev
        if file.key not in known:
            needs[disks.setdefault(disk, folder)] += file.size
        # On the same disk large binaries are linked, and they are nearly all of a large package.
        # An image is built under a mount of its own, which no link can cross.
        copied = min(file.size, _MOST_COPIED) if disk == home.stat().st_dev and not local else file.size
        needs[disks.setdefault(home.stat().st_dev, home)] += int(copied * (_PACKED if local else 1))
        if local:
            needs[disks.setdefault(local.stat().st_dev, local)] += copied
    for folder, size in needs.items():
        if (free := shutil.disk_usage(folder).free) < size * _UNPACKED:
            raise InstallFailed(
                f"{folder} has {readable(free)} free, and this needs about {readable(size * _UNPACKED)}.",
                "Set TMPDIR to a larger local disk."
                if local and folder.is_relative_to(local)
                else "Run `provision clean`, or set PROVISION_HOME and PROVISION_CACHE to a larger disk."
                if folder in (home, cache)
                else "Set UV_CACHE_DIR and CONDA_PKGS_DIRS to a larger disk, or unset them.",
                cause=Cause.DISK_FULL,
            )


def check_files(stack: LockedStack, prefix: Path, cache: Path, *, is_image: bool) -> None:
    """`prefix` is where the small files of the build go."""
    known, needs, disks = _known(cache), Counter[Path](), dict[int, Path]()

    def add(folder: str | Path, count: int) -> None:
        needs[disks.setdefault(_nearest(folder).stat().st_dev, _nearest(folder))] += count

    add(prefix, _FILES_OF_PYTHON)
    for file in _downloads(stack):
        count = min(_MOST_FILES, file.size // _BYTES_PER_FILE)
        add(prefix, count)
        if file.key not in known:
            add(file.elsewhere or cache, count)
    for folder, count in needs.items():
        if (room := quota.room_for_files(folder)) and room.files < count:
            raise InstallFailed(
                f"In {folder}, {room.limit} allows {room.files:,} more files, "
                f"and this needs about {round(count, -3):,}.",
                "Set TMPDIR and PROVISION_CACHE to a local disk that has room for them."
                if is_image
                else "Add --image to `provision create`, which keeps the environment in one file. "
                "Or run `provision clean --cache`.",
                cause=Cause.DISK_FULL,
            )


def note_downloads(stack: LockedStack, cache: Path) -> None:
    known = _known(cache)
    with contextlib.suppress(OSError), (cache / DOWNLOADED).open("a") as stream:
        stream.writelines(f"{file.key}\n" for file in _downloads(stack) if file.key not in known)


def uncached(wheels: list[PipPackage], cache: Path) -> list[PipPackage]:
    known = _known(cache)
    return [wheel for wheel in wheels if _of_wheel(wheel).key not in known]


def readable(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def _known(cache: Path) -> set[str]:
    path = cache / DOWNLOADED
    return set(path.read_text().split()) if path.is_file() else set()


def _downloads(stack: LockedStack) -> Iterator[_Download]:
    elsewhere = os.environ.get("CONDA_PKGS_DIRS", "").partition(",")[0]
    yield from (_Download(package.sha256, package.size, elsewhere) for package in stack.conda)
    yield from map(_of_wheel, stack.pip)


def _of_wheel(package: PipPackage) -> _Download:
    return _Download(package.sha256, package.size, os.environ.get("UV_CACHE_DIR", ""))


def _nearest(folder: str | Path) -> Path:
    """The folder, or its nearest parent that exists."""
    path = Path(folder).absolute()
    return next(each for each in (path, *path.parents) if os.path.exists(each))
