"""A folder of links to those of the environment's libraries that every wheel must find.

Python finds all of them by its own RPATH, but a wheel with a RUNPATH gets the system's, or none. Whichever
libstdc++ loads first serves the whole process, and conda's libraries fail on an older one than their own.
"""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from provisioner.catalog.native import native
from provisioner.core import versions
from provisioner.envs.store import OWN

SYSTEM_FOLDERS = ("/usr/lib*", "/usr/lib/*-linux-gnu")


def runtime_folder(prefix: Path) -> Path:
    """For LD_LIBRARY_PATH."""
    return prefix / OWN / "lib"


def link_runtime(prefix: Path, system: Iterable[str] = SYSTEM_FOLDERS) -> None:
    """Links the environment's libstdc++ into `runtime_folder`, unless the system's is newer.

    A newer one works for conda's libraries too, and the system's programs need it.
    """
    names = native().runtime.files
    theirs = [_release(path) for pattern in system for path in glob.glob(f"{pattern}/{names[0]}")]
    ours = prefix / "lib" / names[0]
    if ours.exists() and all(release <= _release(ours) for release in theirs):
        link_libraries(prefix, names)


def link_libraries(prefix: Path, names: Iterable[str]) -> None:
    folder = runtime_folder(prefix)
    for name in names:
        if (prefix / "lib" / name).exists() and not (folder / name).exists():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(os.path.relpath(prefix / "lib" / name, folder))


def _release(library: str | Path) -> tuple[int, ...]:
    """The soname is a link to the file, whose name ends in its release: libstdc++.so.6.0.30."""
    return versions.numbers(os.path.realpath(library).rpartition(".so.")[2])
