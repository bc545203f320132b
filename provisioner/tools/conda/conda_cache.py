"""Finds the packages that mamba has unpacked in its caches."""

import contextlib
import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from provisioner.tools.conda.mamba import SUBDIRS, Mamba

T = TypeVar("T")


class _Record(Struct):
    name: str
    version: str
    build_number: int = 0
    sha256: str = ""
    md5: str = ""


class _File(Struct):
    path: str = msgspec.field(name="_path")
    path_type: str = ""
    size_in_bytes: int | None = None


class _Files(Struct):
    paths: tuple[_File, ...]


class CachedPackage(Struct):
    folder: Path
    record: _Record
    files: tuple[_File, ...]

    @property
    def script(self) -> str:
        return f"bin/.{self.record.name}-post-link.sh"


def cached_packages(mamba: Mamba, urls: Sequence[str]) -> list[CachedPackage] | None:
    """Returns the unpacked packages, or None if any is missing or damaged."""
    places = cache(partial(_places, mamba.caches_for(urls)))
    packages = [each for url in urls if (each := _extracted(url, places))]
    return packages if len(packages) == len(urls) and all(map(_is_whole, packages)) else None


def _places(caches: Sequence[Path], scheme: str, inner: str) -> list[Path]:
    """The folders that may hold a channel's packages. The cache's layout depends on mamba's release."""
    places = list(caches)
    for root in caches:
        for folder, below, _ in os.walk(root / scheme):
            if folder.endswith(f"/{inner}"):
                places.append(Path(folder))
            if os.path.basename(folder) in (*SUBDIRS.values(), "noarch"):
                below.clear()
    return places


def _extracted(url: str, places: Callable[[str, str], list[Path]]) -> CachedPackage | None:
    """Where mamba has unpacked a file with this hash."""
    address = urlsplit(url)
    *_, channel, subdir, file = f"//{address.path}".split("/")
    stem = file.removesuffix(".conda").removesuffix(".tar.bz2")
    for folder in (place / stem for place in places(address.scheme, f"{channel}/{subdir}")):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            record = _read(folder / "info/repodata_record.json", _Record)
            if address.fragment and address.fragment in (record.sha256, record.md5):
                return CachedPackage(
                    folder.absolute(), record, _read(folder / "info/paths.json", _Files).paths
                )
    return None


def _read(path: Path, kind: type[T]) -> T:
    return msgspec.json.decode(path.read_bytes(), type=kind)


def _is_whole(package: CachedPackage) -> bool:
    """Whether every file is there with its recorded size.

    An edit in an environment changes the cache through a hard link, and scratch disks purge old files.
    """
    folder = str(package.folder)
    try:
        return all(
            os.lstat(f"{folder}/{file.path}").st_size == file.size_in_bytes or file.path_type != "hardlink"
            for file in package.files
        )
    except OSError:
        return False
