"""Writes a bundle: a plain tar file whose last member lists the others."""

import contextlib
import hashlib
import os
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

from provisioner.bundle.manifest import (
    FORMAT,
    MANIFEST,
    MICROMAMBA,
    BundledStack,
    BundleManifest,
    Member,
    encode,
    is_safe,
)
from provisioner.core import files
from provisioner.core.errors import BadInput, InstallFailed


class WrongHash(InstallFailed):
    """What was read is not what the lock describes."""


class Writer:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.members: dict[str, Member] = {}

    def add(self, name: str, blocks: Iterable[bytes], expected: str = "") -> None:
        """Copies `blocks` as they arrive. `expected` is a sha256 or an md5. A failure adds nothing."""
        if not is_safe(name):
            raise BadInput(f"{name!r} cannot be the name of a file in a bundle.", "Lock the project again.")
        stream, start = self._stream, self._stream.tell()
        sha256, md5, size = hashlib.sha256(), hashlib.md5(usedforsecurity=False), 0
        try:
            stream.write(_header(name, 0))
            for block in blocks:
                size += stream.write(block)
                sha256.update(block)
                if len(expected) == 2 * md5.digest_size:
                    md5.update(block)
            if expected not in ("", sha256.hexdigest(), md5.hexdigest()):
                raise WrongHash(
                    f"{name.rpartition('/')[2]} does not have the hash that the lock records.",
                    "Try again. If the source has changed the file, use --mirror or lock again.",
                )
        except BaseException:
            stream.truncate(stream.seek(start))
            raise
        stream.write(bytes(-size % tarfile.BLOCKSIZE))
        stream.seek(start)
        stream.write(_header(name, size))
        stream.seek(0, os.SEEK_END)
        self.members[name] = Member(sha256.hexdigest(), size)

    def add_file(self, name: str, path: Path) -> None:
        with path.open("rb") as source:
            self.add(name, iter(lambda: source.read(1 << 20), b""))

    def finish(self, arch: str, stacks: Mapping[str, BundledStack]) -> None:
        manifest = BundleManifest(format=FORMAT, arch=arch, stacks=dict(stacks), members=self.members)
        self.add(MANIFEST, [encode(manifest)])
        self._stream.write(bytes(2 * tarfile.BLOCKSIZE))


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Writer]:
    """Yields a writer. `path` is created or replaced only if the block raises no exception."""
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is not a regular file.", "Give --output the name of a file to write.")
    with files.replacing(Path(os.path.realpath(path))) as stream:
        yield Writer(stream)


def _header(name: str, size: int) -> bytes:
    """Uses GNU's format, whose header has the same length for any file size.

    `add` can therefore overwrite the header once it knows the size.
    """
    info = tarfile.TarInfo(name)
    info.size, info.mode = size, 0o755 if name == MICROMAMBA else 0o644
    return info.tobuf(tarfile.GNU_FORMAT)
