"""Keeps what setuptools writes beside a package's sources out of the user's checkout."""

import contextlib
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

_PRODUCTS = ("*.egg-info", "*/*.egg-info", ".eggs", "build")


@contextlib.contextmanager
def removed_afterwards(folders: Collection[Path]) -> Iterator[None]:
    """Deletes the products that appear in these packages' folders during the block. Earlier ones stay."""
    before = _products(folders)
    try:
        yield
    finally:
        for path in _products(folders) - before:
            if not any(path.rglob("*.so*")):  # The installed package may link to such a library.
                shutil.rmtree(path, ignore_errors=True)


def _products(folders: Collection[Path]) -> set[Path]:
    return {path for folder in folders for pattern in _PRODUCTS for path in folder.glob(pattern)}
