"""Keeps the bytecode that Python compiled from each wheel, so that the next build starts the project sooner.

Each wheel has one zip file, named by the wheel's hash and the Python. An environment gets copies, and Python
compares each with its source file as usual.
"""

import contextlib
import os
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path

from provisioner.core import files, sources
from provisioner.envs import inventory
from provisioner.envs.inventory import Package
from provisioner.lock.model import LockedStack

_STAMP = slice(8, 16)
"""Where a .pyc file records its source's time and size (PEP 552)."""


class BytecodeCache:
    """It only saves time, so whatever cannot be read or written is passed over."""

    def __init__(self, cache: Path, prefix: Path) -> None:
        self._folder, self._prefix = cache / "uv" / "provision-bytecode", prefix
        self._stored: dict[Path, set[str]] = {}
        """For each zip file, the members that fit this prefix."""

    def restore(self, stack: LockedStack) -> None:
        for package, archive in self._archives(stack):
            stored = self._stored[archive] = set()
            # zipfile raises many kinds of error for a damaged file.
            with contextlib.suppress(Exception), zipfile.ZipFile(archive) as members:
                wanted = _compiled_names(package, stack)
                for name in filter(wanted.__contains__, members.namelist()):
                    target = package.base / name
                    if not target.exists():
                        data = members.read(name)  # This checks its CRC.
                        if data[_STAMP] != _stamp(package.base / wanted[name]):
                            continue
                        _write(target, data)
                    stored.add(name)

    def save(self, stack: LockedStack) -> None:
        """Call it only on a prefix that is still being built, which nobody can have edited."""
        for package, archive in self._archives(stack):
            names = _compiled_names(package, stack)
            present = {name for name in names if os.path.exists(f"{package.base}/{name}")}
            if present <= self._stored.get(archive, set()):
                continue
            with contextlib.suppress(OSError):
                self._folder.mkdir(exist_ok=True)
                with (
                    files.replacing(archive) as stream,
                    zipfile.ZipFile(stream, "w", strict_timestamps=False) as members,
                ):
                    for name in sorted(present):
                        members.write(package.base / name, name)
                self._stored[archive] = present

    def _archives(self, stack: LockedStack) -> Iterator[tuple[Package, Path]]:
        installed = inventory.installed(self._prefix)
        python = next((each.version for each in stack.conda if each.name == "python"), "")
        for wheel in stack.pip:
            if wheel.file.endswith(".whl") and wheel.sha256 and wheel.name in installed:
                yield installed[wheel.name], self._folder / f"{sources.digest(wheel.sha256, python)}.zip"


def _compiled_names(package: Package, stack: LockedStack) -> dict[str, str]:
    """The path of each module's bytecode, with that of its source."""
    suffix = f".cpython-{stack.entry.plan.python.replace('.', '')}.pyc"
    paths = (file.path for file in package.files() if file.path.endswith(".py") and file.path[0] not in "./")
    return {
        f"{folder}{slash}__pycache__/{name[:-3]}{suffix}": path
        for path in paths
        for folder, slash, name in [path.rpartition("/")]
    }


def _stamp(source: Path) -> bytes:
    found = source.stat()
    return struct.pack("<II", int(found.st_mtime) & 0xFFFFFFFF, found.st_size & 0xFFFFFFFF)


def _write(target: Path, data: bytes) -> None:
    """Half a file would break the import, so a full disk must leave none."""
    target.parent.mkdir(exist_ok=True)
    try:
        target.write_bytes(data)
    except OSError:
        target.unlink(missing_ok=True)
        raise
