"""Finds the project that a folder belongs to, by its environments and locks. It must be fast, for `run`."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from provisioner.core.errors import BadInput
from provisioner.core.names import is_name
from provisioner.envs.store import Store
from provisioner.image.layout import state

LOCK_FOLDERS = ("lockfiles", ".lockfiles")
"""Where a project keeps its locks. The second is for projects whose packaging the first would break."""


class Located(msgspec.Struct, frozen=True):
    root: Path
    environments: tuple[str, ...] = ()
    locks: tuple[str, ...] = ()


class _Owned(msgspec.Struct):
    project: str | None


def owners(store: Store) -> dict[str, Path | None]:
    """The project of each environment."""
    found = {}
    for name in store.names():
        with contextlib.suppress(BadInput, OSError, msgspec.DecodeError):
            if prefix := store.current(name) or store.previous(name):
                project = msgspec.json.decode(
                    (state(prefix) / "record.json").read_bytes(), type=_Owned
                ).project
                found[name] = Path(project) if project else None
    return found


def upwards(folder: Path, signs: Iterable[str] = ()) -> Iterator[Path]:
    """Yields `folder` and its parents, up to the top of its repository or the first with one of `signs`."""
    for each in (folder, *folder.parents):
        yield each
        if any(os.path.lexists(each / sign) for sign in (".git", *signs)):
            return


def nearest(store: Store, folders: Iterable[Path]) -> Located | None:
    """The first of the folders that has an environment or a lock."""
    projects = owners(store)
    for folder in folders:
        environments = tuple(name for name, root in projects.items() if root == folder)
        locks = sorted(
            {path.parent.name for each in LOCK_FOLDERS for path in folder.glob(f"{each}/*/lock.toml")}
        )
        if environments or locks:
            return Located(folder, environments, tuple(filter(is_name, locks)))
    return None


def settings_folder() -> Path:
    """The folder whose settings a command without NAME reads first, because they may name another home."""
    here = Path.cwd()
    return next((folder for folder in upwards(here) if os.path.isfile(folder / "pyproject.toml")), here)
