"""Where the parts of an image lie.

generations/NAME/NAME-3/            the prefix. The image is mounted here; without it, there are two links:
    .provision -> ../NAME-3.image/state
    bin -> ../NAME-3.image/bin
generations/NAME/NAME-3.image/
    files.squashfs
    state/                          the record, the lock, the secrets, and a copy of the activation
    bin/                            python and the wheels' programs, as scripts that mount the image first
    mounts.py, lib/                 what those scripts mount it with
"""

from pathlib import Path

from provisioner.image import mounts

OWN = ".provision"


def folder(prefix: Path) -> Path:
    real = prefix.resolve()
    return real.parent / f"{real.name}{mounts.SUFFIX}"


def file(prefix: Path) -> Path:
    return folder(prefix) / mounts.IMAGE


def state(prefix: Path) -> Path:
    """The folder for what changes after the build, or is read without mounting."""
    return folder(prefix) / "state" if is_image(prefix) else prefix / OWN


def is_image(prefix: Path) -> bool:
    """Also true while it is being built."""
    return prefix.resolve().parent.parent.name == "generations" and folder(prefix).is_dir()


def needs_mount(prefix: Path) -> bool:
    """Whether `prefix` is an image whose files this process cannot see yet."""
    return (prefix / OWN).is_symlink() and is_image(prefix)
