"""The package cache: where it is, which of its folders provision made, and whether they are in use."""

import contextlib
import fcntl
import os
import re
import tempfile
from pathlib import Path

from provisioner.core import locking, ownership, sources
from provisioner.core.errors import BadInput, InUse
from provisioner.envs.ledger import LEDGER
from provisioner.envs.space import DOWNLOADED
from provisioner.envs.store import remove_tree

_LOCK, _TAG, _DOOMED = ".provision-lock", ".made-by-provision", ".provision-deleting"
_FOLDERS = ("conda", "uv", "pythons")
_OF_THE_TOOLS = ("UV_CACHE_DIR", "CONDA_PKGS_DIRS")
_LOCAL_DISKS = ("/var/tmp", "/tmp")


def usable(cache: Path) -> Path:
    """`cache`, or a private folder on a local disk that takes its place if it has no file locks.

    uv and mamba cannot work without them.
    """
    if locking.has_locks(cache):
        return cache
    for disk in filter(None, (os.environ.get("TMPDIR"), *_LOCAL_DISKS)):
        own = Path(os.path.realpath(disk), f"provision-caches-{os.geteuid()}")
        with contextlib.suppress(OSError):
            if locking.has_locks(own.parent):
                own.mkdir(mode=0o700, exist_ok=True)
                if ownership.is_private(own):  # Programs are run from the cache.
                    return own / sources.digest(str(cache))
    raise BadInput(
        f"The cache {cache} is on a file system without file locks, and no temporary folder can replace it.",
        "Set PROVISION_CACHE to a folder on a local disk.",
    )


def drop_unusable_variables() -> list[str]:
    """Unsets the variables that would send uv or mamba to a cache without file locks, and returns them."""
    folders = {name: os.environ.get(name, "").partition(",")[0] for name in _OF_THE_TOOLS}
    unusable = [name for name, folder in folders.items() if folder and not locking.has_locks(Path(folder))]
    for name in unusable:
        os.environ.pop(name, None)
    return unusable


def share(cache: Path) -> None:
    """Takes a shared lock on the cache, so that `empty` cannot delete it until this process ends.

    Errors are ignored, because a cache may be read-only.
    """
    ownership.stamp(cache)
    with contextlib.suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(OSError):
            fcntl.flock(os.open(cache / _LOCK, os.O_RDONLY | os.O_CREAT, 0o666), fcntl.LOCK_SH)
        for name in _FOLDERS:
            with contextlib.suppress(FileExistsError):
                (cache / name).mkdir()
                (cache / name / _TAG).touch()


def empty(cache: Path) -> tuple[list[Path], list[Path]]:
    """Returns what was deleted, and the folders that were kept because provision did not make them."""
    present = [cache / name for name in _FOLDERS if os.path.lexists(cache / name)]
    own = [path for path in present if not path.is_symlink() and (path / _TAG).exists()]
    kept = [path for path in present if path not in own]
    own += filter(_lists_digests, (cache / DOWNLOADED, cache / LEDGER))
    if own:
        with (cache / _LOCK).open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InUse("Another provision command is using the cache.") from None
            except OSError:
                pass  # This disk has no locks, so no command uses this cache.
            # Moved aside first, so that an interruption leaves no cache with half its files.
            (cache / _DOOMED).mkdir(exist_ok=True)
            aside = Path(tempfile.mkdtemp(dir=cache / _DOOMED))
            for path in own:
                path.rename(aside / path.name)
    remove_tree(cache / _DOOMED)
    return own, kept


def _lists_digests(path: Path) -> bool:
    return path.is_file() and re.fullmatch(rb"([0-9a-f]{64}|\n)+", path.read_bytes()) is not None
