"""Keeps `--output` from replacing a file of the user's."""

from collections.abc import Callable
from pathlib import Path

from provisioner.core.errors import BadInput


def check_output(path: Path, is_ours: Callable[[Path], bool], *, force: bool) -> None:
    """`is_ours` tells whether this command wrote the file. An empty one, as mktemp makes, holds nothing."""
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is not a regular file.", "Give --output the name of a file.")
    if path.exists() and path.stat().st_size and not force and not is_ours(path):
        raise BadInput(
            f"{path} is not a file that this command wrote, or it was edited since. It is left as it is.",
            "Give another --output, or add --force to replace it.",
        )
