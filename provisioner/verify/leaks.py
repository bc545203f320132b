"""Finds CUDA files that an environment takes from outside itself."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import matches
from provisioner.envs import inventory
from provisioner.stack.model import Stack


def outside(
    prefix: Path, stack: Stack, mapped: Iterable[str], catalog: Catalog
) -> Iterator[tuple[str, Path]]:
    """Yields each component that uses a file outside `prefix`, with that file."""
    root = prefix.resolve()
    used = [(component.name, Path(component.path)) for component in stack.components if component.path]
    used += [(name, Path(path)) for path in mapped if (name := _library_of(os.path.basename(path), catalog))]
    return iter(dict.fromkeys((name, path) for name, path in used if not path.is_relative_to(root)))


def own_copies(prefix: Path, catalog: Catalog) -> dict[str, Path]:
    """The environment's own CUDA libraries and ptxas, by the name that they are looked up by."""
    found: dict[str, Path] = {}
    for package in inventory.cuda_packages(prefix, catalog.conda):
        for file in package.files():
            name = file.path.rpartition("/")[2]
            if (name == "ptxas" or _library_of(name, catalog)) and "/stubs/" not in file.path:
                found.setdefault(name, package.base / file.path)
    return {name: path for name, path in found.items() if path.exists()}


def shadowed_by(path: Path, own: Mapping[str, Path]) -> Path | None:
    """Returns the environment's own library that `path` shadows.

    A real file's name may be longer than its soname.
    """
    names = [name for name in own if f"{path.name}.".startswith(f"{name}.") and not name.endswith(".so")]
    return own[max(names, key=len)] if names else None


def rivals(folders: str, prefix: Path, own: Mapping[str, Path]) -> list[Path]:
    """The files on a search path that have the name of one of the environment's own."""
    names, root = [name for name in own if not name.endswith(".so")], prefix.resolve()
    paths = (Path(folder, name) for folder in folders.split(":") if folder for name in names)
    return [path for path in paths if os.path.exists(path) and not path.resolve().is_relative_to(root)]


def _library_of(file: str, catalog: Catalog) -> str | None:
    if not file.startswith("lib"):
        return None
    return next((name for name, library in catalog.libraries.items() if matches(file, library.files)), None)
