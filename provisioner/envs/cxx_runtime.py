"""Makes the environment's libstdc++ the one that loads.

Python finds it by its own RPATH, but a wheel with a RUNPATH gets the system's. Whichever loads first serves
the whole process, and conda's libraries fail on one that is older than their own.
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
    names, folder = native().runtime.files, runtime_folder(prefix)
    theirs = [_release(path) for pattern in system for path in glob.glob(f"{pattern}/{names[0]}")]
    ours = prefix / "lib" / names[0]
    if ours.exists() and all(release <= _release(ours) for release in theirs):
        folder.mkdir(parents=True, exist_ok=True)
        for name in (name for name in names if (prefix / "lib" / name).exists()):
            (folder / name).symlink_to(os.path.relpath(prefix / "lib" / name, folder))


def _release(library: str | Path) -> tuple[int, ...]:
    """The soname is a link to the file, whose name ends in its release: libstdc++.so.6.0.30."""
    return versions.numbers(os.path.realpath(library).rpartition(".so.")[2])
