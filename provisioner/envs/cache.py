"""The package cache: which of its folders provision made, and whether a command is using them."""

import contextlib
import fcntl
import os
import re
import tempfile
from pathlib import Path

from provisioner.core import ownership
from provisioner.core.errors import InUse
from provisioner.envs.ledger import LEDGER
from provisioner.envs.space import DOWNLOADED
from provisioner.envs.store import remove_tree

_LOCK, _TAG, _DOOMED = ".provision-lock", ".made-by-provision", ".provision-deleting"
_FOLDERS = ("conda", "uv", "pythons")


def share(cache: Path) -> None:
    """Takes a shared lock on the cache, so that `empty` cannot delete it until this process ends.

    Errors are ignored: a cache may be read-only, or on a disk with no locks.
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
                pass  # This disk has no locks.
            # Moved aside first, so that an interruption leaves no cache with half its files.
            (cache / _DOOMED).mkdir(exist_ok=True)
            aside = Path(tempfile.mkdtemp(dir=cache / _DOOMED))
            for path in own:
                path.rename(aside / path.name)
    remove_tree(cache / _DOOMED)
    return own, kept


def _lists_digests(path: Path) -> bool:
    return path.is_file() and re.fullmatch(rb"([0-9a-f]{64}|\n)+", path.read_bytes()) is not None
