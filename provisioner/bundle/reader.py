"""Unpacks a bundle, and trusts nothing in it.

tarfile only reads the headers. It never extracts, so a member's name, mode or link cannot make it write
anywhere.
"""

import contextlib
import hashlib
import os
import shutil
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from provisioner.bundle.manifest import MANIFEST, MICROMAMBA, REMEDY, BundleManifest, damaged, decode, is_safe
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, InstallFailed

_MANIFEST_LIMIT = 16 << 20
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")


def unpack(bundle: Path, folder: Path) -> BundleManifest:
    """Fills the empty `folder`. When this returns, every file there has the hash that the manifest lists."""
    if not bundle.is_file():
        raise BadInput(f"{bundle} is not a file.", "Give the file that `provision bundle` wrote.")
    with bundle.open("rb") as stream:
        entries = _entries(bundle, stream)
        listing = next((entry for entry in entries if entry.name == MANIFEST and _is_plain(entry)), None)
        if listing is None or listing.size > _MANIFEST_LIMIT:
            _check_safe(bundle, entries)
            raise damaged(bundle, f"it has no readable {MANIFEST}, so it is cut short or is no bundle")
        manifest = decode(b"".join(_blocks(stream, listing)), bundle)
        _check_safe(bundle, entries)
        _check_end(bundle, stream, entries[-1])
        entries.remove(listing)
        _check_listed(bundle, entries, manifest)
        _check_space(folder, sum(entry.size for entry in entries))
        for entry in entries:
            if _copy(stream, entry, folder / entry.name) != manifest.members[entry.name].sha256:
                raise damaged(bundle, f"{entry.name} does not have its recorded hash")
    return manifest


def is_bundle(path: Path) -> bool:
    with contextlib.suppress(BadInput), path.open("rb") as stream:
        return {MANIFEST, MICROMAMBA} <= {entry.name for entry in _entries(path, stream)}
    return False


def _entries(bundle: Path, stream: IO[bytes]) -> list[tarfile.TarInfo]:
    if stream.read(8).startswith(_COMPRESSED):
        raise BadInput(f"{bundle} is compressed, and a bundle is a plain tar file.", "Decompress it first.")
    stream.seek(0)
    entries: list[tarfile.TarInfo] = []
    try:
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            for entry in archive:
                if entry.size < 0:
                    raise ValueError("a negative size")
                entries.append(entry)
    except (tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError, IndexError) as failure:
        raise damaged(bundle, f"it is cut short or is no bundle ({failure})") from failure
    return entries


def _is_plain(entry: tarfile.TarInfo) -> bool:
    return entry.type == tarfile.REGTYPE and not entry.issparse()


def _check_safe(bundle: Path, entries: Sequence[tarfile.TarInfo]) -> None:
    folders = {str(parent) for entry in entries for parent in PurePosixPath(entry.name).parents}
    seen: set[str] = set()
    for entry in entries:
        if not is_safe(entry.name):
            raise _unsafe(bundle, entry, "is not a plain relative path")
        if not _is_plain(entry):
            raise _unsafe(bundle, entry, "is not a regular file")
        if entry.name in seen or entry.name in folders:
            raise _unsafe(bundle, entry, "occurs twice")
        seen.add(entry.name)


def _check_end(bundle: Path, stream: IO[bytes], last: tarfile.TarInfo) -> None:
    """Checks that the archive really ends after `last`.

    tarfile would silently treat a missing or unreadable header as the end.
    """
    end = stream.seek(last.offset_data + last.size + -last.size % tarfile.BLOCKSIZE)
    while block := stream.read(1 << 20):
        if any(block):
            raise damaged(bundle, f"what follows {last.name} is unreadable")
    if stream.tell() - end < 2 * tarfile.BLOCKSIZE:
        raise damaged(bundle, "it is cut short")


def _check_listed(bundle: Path, entries: Sequence[tarfile.TarInfo], manifest: BundleManifest) -> None:
    for entry in entries:
        if entry.name not in manifest.members:
            raise _unsafe(bundle, entry, f"is not listed in {MANIFEST}")
        if entry.size != manifest.members[entry.name].size:
            raise damaged(bundle, f"{entry.name} does not have its recorded size")
    if missing := manifest.members.keys() - {entry.name for entry in entries}:
        raise damaged(bundle, f"{min(missing)!r} is missing")


def _check_space(folder: Path, size: int) -> None:
    if (free := shutil.disk_usage(folder).free) < size:
        raise InstallFailed(
            f"{folder} has {free / 1e6:.0f} MB free; unpacking the bundle needs {size / 1e6:.0f} MB.",
            "Run `provision clean`, or set PROVISION_HOME to a larger disk.",
            cause=Cause.DISK_FULL,
        )


def _copy(stream: IO[bytes], entry: tarfile.TarInfo, path: Path) -> str:
    digest = hashlib.sha256()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as copy:
        for block in _blocks(stream, entry):
            digest.update(block)
            copy.write(block)
    if entry.name == MICROMAMBA:
        os.chmod(path, 0o755)
    return digest.hexdigest()


def _blocks(stream: IO[bytes], entry: tarfile.TarInfo) -> Iterator[bytes]:
    stream.seek(entry.offset_data)
    left = entry.size
    while block := stream.read(min(left, 1 << 20)):
        left -= len(block)
        yield block


def _unsafe(bundle: Path, entry: tarfile.TarInfo, why: str) -> BadInput:
    return BadInput(f"{bundle} is unsafe: its member {entry.name!r} {why}.", REMEDY)
