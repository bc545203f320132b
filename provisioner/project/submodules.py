"""The git submodules of a checkout, which a plain clone leaves empty."""

import glob
import logging
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from provisioner.core.errors import SourceUnavailable
from provisioner.core.files import read_text
from provisioner.core.versions import canonical
from provisioner.tools import git

log = logging.getLogger(__name__)


def submodules(root: Path) -> list[str]:
    """Returns the folders of the submodules, relative to the root."""
    file = root / ".gitmodules"
    written = re.findall(r"(?m)^[ \t]*path *= *(.+)", read_text(file)) if os.path.isfile(file) else []
    paths = (os.path.normpath(path.strip().strip('"')) for path in written)
    return [path for path in paths if path.isprintable() and not path.startswith((".", "/"))]


def empty_submodules(root: Path) -> list[str]:
    return [path for path in submodules(root) if not any(glob.iglob("*", root_dir=root / path))]


def submodule_of(path: str, folders: Iterable[str]) -> str | None:
    """Returns the folder among `folders` that contains `path`."""
    return next((folder for folder in folders if Path(path).is_relative_to(folder)), None)


def fill_command(root: Path, *folders: str) -> str:
    return shlex.join(
        ["git", "-C", str(root), "submodule", "update", "--init", "--recursive", "--", *folders]
    )


def is_skipped(folder: str, without: Iterable[str]) -> bool:
    """Whether --without names the submodule, by its path or by the last part of its path."""
    return not {canonical(folder), canonical(Path(folder).name)}.isdisjoint(map(canonical, without))


def fetch_submodules(clone: Path, without: Sequence[str]) -> None:
    """Fetches the empty submodules. One that cannot be fetched stays empty, and the plan warns about it."""
    for folder in empty_submodules(clone):
        try:
            if not is_skipped(folder, without):
                git.fill_submodule(clone, folder)
        except SourceUnavailable as failure:
            log.debug("%s", failure)
