"""Gathers an environment's CUDA files into one folder of links, laid out like a toolkit.

Only that folder's lib/ goes on LD_LIBRARY_PATH. Putting the prefix's whole lib/ there would break the
system's ssh.
"""

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import matches
from provisioner.core import files, versions
from provisioner.core.render import render
from provisioner.envs import inventory
from provisioner.envs.store import OWN

_LIBRARY = re.compile(r"(^|/)lib(64)?/([^/]+\.so[.\d]*|libcuda(devrt|rt_static)\.a)$")
# The driver's own libraries. A toolkit holds only stubs of them, which would hide the real ones.
_DRIVER = ("libcuda.so*", "libnvidia-ml.so*")


def toolkit_folder(prefix: Path) -> Path:
    return prefix / OWN / "cuda"


def link_toolkit(prefix: Path, catalog: Catalog) -> None:
    folder = toolkit_folder(prefix)
    for name in ("bin", "lib"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "lib64").symlink_to("lib")
    _link(folder, _parts(prefix, catalog))
    if (prefix / "bin/nvcc").exists():
        files.write_text(folder / "bin/nvcc", render("nvcc.sh", nvcc=prefix / "bin/nvcc"))
        (folder / "bin/nvcc").chmod(0o755)
    # Link ptxas into the prefix's bin/ too, for users who put only that folder on PATH.
    if (folder / "bin/ptxas").exists() and not os.path.lexists(prefix / "bin/ptxas"):
        (prefix / "bin/ptxas").symlink_to(os.path.relpath(folder / "bin/ptxas", prefix / "bin"))


def hide_system_nvcc(prefix: Path, cuda: str) -> None:
    """Puts a script that explains the lack of nvcc on PATH, unless the environment has a real nvcc."""
    path = toolkit_folder(prefix) / "bin/nvcc"
    if not path.exists():
        files.write_text(path, render("no-nvcc.sh", cuda=versions.first(cuda, 2), major=versions.major(cuda)))
        path.chmod(0o755)


def _link(folder: Path, parts: Iterable[tuple[str, str]]) -> None:
    """Makes the links. There are thousands of headers, so for speed this uses strings and not `Path`, and
    computes each relative path once for each pair of folders.
    """

    @functools.cache
    def way(inside: str, source: str) -> str:
        os.makedirs(folder / inside, exist_ok=True)
        return os.path.relpath(source, folder / inside)

    for place, path in parts:
        if os.path.exists(path):
            source, _, name = path.rpartition("/")
            with contextlib.suppress(FileExistsError):
                os.symlink(f"{way(place.rpartition('/')[0], source)}/{name}", f"{folder}/{place}")


def _parts(prefix: Path, catalog: Catalog) -> Iterator[tuple[str, str]]:
    """Yields (place in the toolkit, file). The first file for a place is used, so wheels are listed first."""
    for package in inventory.cuda_packages(prefix, catalog.conda):
        for file in package.files():
            name, path = file.path.rpartition("/")[2], f"{package.base}/{file.path}"
            # A library finds its siblings through the link's folder, so all of them must be there.
            if _LIBRARY.search(file.path) and not matches(name, _DRIVER):
                yield from _with_aliases(path, catalog)
            elif re.search(r"(^|/)bin/(ptxas|nvlink)$", file.path):
                yield f"bin/{name}", path
            elif re.fullmatch(r"libdevice.*\.bc", name):
                yield f"nvvm/libdevice/{name}", path
            elif header := re.search(r"(?:^|/)include/(.+)(?<!\.py)(?<!\.pyc)$", file.path):
                yield f"include/{header[1]}", path
    # Link the libraries that some frameworks bundle, or a cluster module's copies would be loaded instead.
    patterns = tuple(pattern for library in catalog.libraries.values() for pattern in library.files)
    patterns += tuple(pattern for some in catalog.library_aliases.values() for pattern in some)
    for package in (p for p in inventory.installed(prefix).values() if catalog.framework_of(p.name)):
        for file in package.files():
            if ".so" in file.path and matches(file.path.rpartition("/")[2], patterns):
                yield from _with_aliases(f"{package.base}/{file.path}", catalog)


def _with_aliases(path: str, catalog: Catalog) -> Iterator[tuple[str, str]]:
    name = path.rpartition("/")[2]
    aliases = (alias for alias, patterns in catalog.library_aliases.items() if matches(name, patterns))
    return ((f"lib/{each}", path) for each in (name, *aliases))
