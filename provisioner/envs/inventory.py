"""What is installed in an environment, according to the packages' own records."""

import contextlib
import csv
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct
from packaging.direct_url import DirectUrl, DirectUrlValidationError

from provisioner.catalog.tables import Conda
from provisioner.core import versions

LARGE = 1 << 20
"""A binary file of at least this size stays hard-linked to the package cache. Smaller ones are copied."""


class RecordedFile(Struct, frozen=True):
    path: str
    """Relative to its package's `base`."""
    size: int | None = None
    sha256: str = ""
    """In hex for a conda package, and in URL-safe base64 for a wheel."""


class Package(Struct, frozen=True):
    name: str
    version: str
    base: Path
    record: Path
    """Its file under conda-meta, or its .dist-info or .egg-info."""

    def files(self) -> list[RecordedFile]:
        """Empty if the record is missing or unreadable."""
        try:
            return list((_conda_files if self.record.suffix == ".json" else _wheel_files)(self.record))
        except (OSError, ValueError, msgspec.DecodeError, csv.Error):
            return []

    def templates(self) -> list[RecordedFile]:
        """The cached originals of those files of a conda package that have the prefix written into them."""
        try:
            data = msgspec.json.decode(self.record.read_bytes(), type=_CondaRecord)
        except (OSError, msgspec.DecodeError):
            return []
        folder = data.extracted_package_dir or ""
        paths = data.paths_data.paths if data.paths_data and os.path.isabs(folder) else ()
        found = (
            RecordedFile(f"{folder}/{entry.path}", None, entry.sha256)
            for entry in paths
            if entry.path_type == "hardlink" and entry.sha256 and entry.sha256_in_prefix != entry.sha256
            if entry.prefix_placeholder or entry.sha256_in_prefix
        )
        return [file for file in found if os.path.exists(file.path)]

    def conda_dependencies(self) -> list[str]:
        try:
            return [spec.split()[0] for spec in json.loads(self.record.read_bytes())["depends"]]
        except (OSError, ValueError, KeyError):
            return []


def walk(folder: str | Path, skipping: Collection[str] = ()) -> Iterator[os.DirEntry[str]]:
    """Yields the files and links below `folder`, except in folders named in `skipping`. Follows no link."""
    pending = [str(folder)]
    while pending:
        entries = []
        with contextlib.suppress(OSError):
            entries = list(os.scandir(pending.pop()))
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                yield entry
            elif entry.name not in skipping:
                pending.append(entry.path)


def site_packages(prefix: Path) -> list[Path]:
    return sorted({path.resolve() for path in prefix.glob("lib/python3*/site-packages")})


def distributions(folders: Iterable[Path]) -> dict[str, Package]:
    """The distributions in these folders, by canonical name.

    If two have the same name, the one in the earlier folder is returned, because Python would import that.
    """
    found: dict[str, Package] = {}
    for folder in folders:
        for entry in sorted(os.listdir(folder)) if os.access(folder, os.R_OK) and folder.is_dir() else ():
            if named := re.fullmatch(r"(.+?)-(\d[^-]*)(?:-py.*)?\.(?:dist|egg)-info", entry):
                name = versions.canonical(named[1])
                found.setdefault(name, Package(name, named[2].replace("_", "+"), folder, folder / entry))
    return found


def installed(prefix: Path) -> dict[str, Package]:
    """The distributions in the prefix's own site-packages."""
    return distributions(site_packages(prefix))


def cuda_packages(prefix: Path, conda: Conda) -> list[Package]:
    """NVIDIA's wheels, and then the conda packages that belong to CUDA."""
    wheels = [package for package in installed(prefix).values() if package.name.startswith("nvidia-")]
    return wheels + [package for package in conda_packages(prefix).values() if conda.is_cuda(package.name)]


def conda_packages(prefix: Path) -> dict[str, Package]:
    records = ((path.stem.rsplit("-", 2), path) for path in sorted(prefix.glob("conda-meta/*-*-*.json")))
    return {name: Package(name, version, prefix, path) for (name, version, _), path in records}


def direct_url(package: Package) -> DirectUrl | None:
    """Where a package came from, if that was a folder, a repository or a URL (PEP 610)."""
    try:
        recorded = msgspec.json.decode((package.record / "direct_url.json").read_bytes(), type=dict)
        return DirectUrl.from_dict(recorded)
    except (OSError, ValueError, msgspec.DecodeError, DirectUrlValidationError):
        return None


def conda_owners(prefix: Path) -> dict[str, str]:
    """Python distribution -> the conda package that installed it."""
    return {
        versions.canonical(named[1]): package.name
        for package in conda_packages(prefix).values()
        for file in package.files()
        if (named := re.search(r"(?:^|/)site-packages/([^/]+?)-\d[^/]*\.(?:dist|egg)-info(?:/|$)", file.path))
    }


def _wheel_files(record: Path) -> Iterator[RecordedFile]:
    with (record / "RECORD").open(encoding="utf-8", errors="surrogateescape", newline="") as stream:
        for path, digest, size in (row for row in csv.reader(stream) if len(row) == 3):
            sha256 = digest[7:] if digest[:7] == "sha256=" else ""
            yield RecordedFile(path, int(size) if size.isdigit() else None, sha256)


class _CondaPath(Struct):
    path: str = msgspec.field(name="_path")
    path_type: str = ""
    prefix_placeholder: str | None = None
    sha256: str | None = None
    sha256_in_prefix: str | None = None
    size_in_bytes: int | None = None


class _CondaPaths(Struct):
    paths: tuple[_CondaPath, ...] = ()


class _CondaRecord(Struct):
    files: tuple[str, ...] = ()
    paths_data: _CondaPaths | None = None
    extracted_package_dir: str | None = None


def _conda_files(record: Path) -> Iterator[RecordedFile]:
    data = msgspec.json.decode(record.read_bytes(), type=_CondaRecord)
    paths = data.paths_data.paths if data.paths_data else ()
    if not paths:
        yield from map(RecordedFile, data.files)
    for entry in paths:
        original, installed = entry.sha256 or "", entry.sha256_in_prefix or ""
        if entry.path_type != "hardlink":
            yield RecordedFile(entry.path)
        elif entry.prefix_placeholder or original != (installed or original):
            yield RecordedFile(entry.path, None, installed)  # The prefix was written into it.
        else:
            yield RecordedFile(entry.path, entry.size_in_bytes, original)
