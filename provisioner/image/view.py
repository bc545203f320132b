"""Makes an image look like an ordinary prefix, for this command or for one that takes its place."""

import contextlib
import os
import struct
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.image import layout, mounts

# The start of a squashfs file: its magic number, and at byte 40 how long it is.
_HEADER, _MAGIC = struct.Struct("<4s36xQ"), b"hsqs"


def show(prefix: Path, *, may_restart: bool = False) -> None:
    """Mounts `prefix` for the rest of this command, if it is an image.

    Apptainer can mount only for a command that it starts. With `may_restart`, this command is started again
    under it, so it must hold no lock and have changed nothing.
    """
    if not layout.needs_mount(prefix):
        return
    with _explaining(prefix):
        try:
            mounts.mount(os.path.realpath(prefix))
        except mounts.Refused:
            if not may_restart:
                raise
            sys.stdout.flush()
            become(prefix, [sys.executable, *sys.orig_argv[1:]])


def become(prefix: Path, command: Sequence[str]) -> None:
    """If `prefix` must be mounted, replaces this process with `command`, for which it is."""
    if layout.needs_mount(prefix):
        with _explaining(prefix):
            mounts.become(os.path.realpath(prefix), command)


def hide(prefix: Path) -> None:
    if layout.is_image(prefix):
        mounts.unmount(os.path.realpath(prefix))


def fault(prefix: Path) -> str | None:
    """What is wrong with the image's file, as far as its first bytes and its size tell."""
    try:
        with layout.file(prefix).open("rb") as stream:
            magic, size = _HEADER.unpack(stream.read(_HEADER.size).ljust(_HEADER.size))
            whole = magic == _MAGIC and size <= os.fstat(stream.fileno()).st_size
    except OSError:
        return "is missing or cannot be read"
    if not (layout.folder(prefix) / mounts.SERVER).is_file():
        return "has lost the program that mounts it"
    return None if whole else "is cut short"


@contextlib.contextmanager
def _explaining(prefix: Path) -> Iterator[None]:
    try:
        yield
    except (mounts.Refused, mounts.Unreadable) as failure:
        message, remedy = mounts.explained(failure, os.path.realpath(prefix))
        cause = Cause.FILES_DAMAGED if isinstance(failure, mounts.Unreadable) else Cause.CANNOT_MOUNT
        raise BadInput(message, remedy, cause=cause) from failure
