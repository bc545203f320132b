"""The values of secret variables: one file for each, in a folder that only its owner can read."""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from provisioner.core import files
from provisioner.core.redact import is_secret, remember_secrets
from provisioner.envs.store import Store, remove_tree
from provisioner.image.layout import state
from provisioner.lock.variables import placeholder


def of_generation(prefix: Path) -> Path:
    return state(prefix) / "secrets"


def for_next_build(store: Store, name: str, lock: Path) -> Path:
    """The folder where `lock --env` keeps secret values until an environment is built from that lock."""
    return store.folder(name) / f"secrets-{hashlib.sha256(os.fsencode(lock.resolve())).hexdigest()[:16]}"


def write(folder: Path, variables: Mapping[str, str]) -> None:
    """Keeps those of the variables that are secrets and have a value."""
    remove_tree(folder)
    for name, value in variables.items():
        if is_secret(name, value) and value != placeholder(name):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            files.write_text(folder / name, value, private=True)


def read(folder: Path) -> dict[str, str]:
    """The stored secrets. Empty for another user's environment, whose folder cannot be read."""
    found = {}
    with contextlib.suppress(OSError):
        found = {path.name: os.fsdecode(path.read_bytes()) for path in folder.iterdir()}
    remember_secrets(found)
    return found
