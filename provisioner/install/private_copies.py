"""Replaces a new prefix's hard links into the package cache with copies.

Editing a file in one environment then changes neither the cache nor another environment.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from provisioner.envs import inventory
from provisioner.tools.disk import copy_file

_THREADS = 2
"""With more, they spend their time waiting for each other."""


def make_private(prefix: Path) -> None:
    """Large binaries stay linked. So does bytecode, which Python replaces and never writes into."""
    folders: dict[str, list[str]] = {}
    for entry in inventory.walk(prefix):
        if not entry.name.endswith(".pyc") and entry.is_file(follow_symlinks=False):
            folders.setdefault(os.path.dirname(entry.path), []).append(entry.path)
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(_copy_linked, folders.values()))


def _copy_linked(paths: list[str]) -> None:
    for path in paths:
        found = os.lstat(path)
        if found.st_nlink > 1 and (found.st_size < inventory.LARGE or not _is_binary(path)):
            copy_file(path, path)


def _is_binary(path: str) -> bool:
    with open(path, "rb") as stream:
        return b"\0" in stream.read(8192)
