"""The user's folder on a local disk, which holds the small files of an image's build and its cache."""

import contextlib
import os
import tempfile
from pathlib import Path

from provisioner.core import ownership
from provisioner.core.errors import BadInput


def path() -> Path:
    return Path(os.path.realpath(tempfile.gettempdir()), f"provision-of-{os.geteuid()}")


def is_ours() -> bool:
    return ownership.is_private(path())


def made() -> Path:
    with contextlib.suppress(FileExistsError):
        path().mkdir(0o700)
    if not is_ours():
        raise BadInput(
            f"Images are built in {path()}, but that is not a folder which only you can write.",
            "Set TMPDIR to another folder on a local disk.",
        )
    return path()


def build_folder() -> Path:
    """Where this process builds."""
    return made() / "builds" / os.uname().nodename / str(os.getpid())


def abandoned() -> list[Path]:
    """The build folders of commands that were killed."""
    folders = build_folder().parent.glob("[0-9]*") if is_ours() else ()
    return [folder for folder in folders if not os.path.exists(f"/proc/{folder.name}")]
