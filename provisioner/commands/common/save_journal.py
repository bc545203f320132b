"""Writes a project's dependency files and its lock together, so that a crash leaves both old or both new.

The new files are first put on disk beside the old ones. Writing the lock then decides: from there on the
files are renamed, by this command or else by the next one, which finds the journal.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from provisioner.core import files
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, InUse
from provisioner.core.findings import Finding, info, warning
from provisioner.envs.store import Store

if TYPE_CHECKING:
    from provisioner.lock.model import Lock

_JOURNAL = "save.json"


class _File(msgspec.Struct):
    path: bytes
    staged: bytes
    old: bytes | None


class _Journal(msgspec.Struct):
    files: list[_File]
    lock: bytes | None
    digests: dict[str, str] | None
    """The new lock's digests of the dependency files, which tell it from the old lock."""
    is_staged: bool = False


def save(
    store: Store,
    name: str,
    originals: Mapping[Path, bytes | None],
    edited: Mapping[Path, bytes],
    place: Path | None,
    lock: "Lock",
) -> None:
    """`place` is None for a project that has no lock. The caller holds the name."""
    from provisioner.lock import folder

    path = store.folder(name) / _JOURNAL
    entries = [_File(bytes(file), bytes(files.partial_path(file)), originals[file]) for file in edited]
    journal = _Journal(entries, bytes(place.absolute()) if place else None, lock.files)
    _write(path, journal)
    try:
        for file, data in edited.items():
            with files.staging(files.partial_path(file), file) as stream:
                stream.write(data)
            files.sync_folder(file.parent)
        for file in (file for file in edited if _content(file) != originals[file]):
            raise changed_meanwhile(file, name)
        _write(path, msgspec.structs.replace(journal, is_staged=True))
        if place:
            folder.write_lock(place, lock)
            files.sync_folder(place)
    finally:
        _, refused = _finish(path)
    if refused:
        raise BadInput(refused[0].message, refused[0].remedy)


def changed_meanwhile(path: Path, name: str) -> BadInput:
    return BadInput(
        f"{path} was changed while {name} was being built, so nothing was saved and {name} is unchanged.",
        "Run the command again.",
    )


def recover(store: Store) -> Iterator[Finding]:
    """Completes each save whose command was killed, or clears it away if it had not yet written the lock."""
    for path in store.home.glob(f"generations/*/{_JOURNAL}"):
        with (
            contextlib.suppress(InUse, OSError, msgspec.DecodeError),
            store.exclusive(path.parent.name, None),
        ):
            written, refused = _finish(path)
            yield from (info(Cause.CHANGED, f"Wrote {file}, to complete a --save.") for file in written)
            yield from refused


def _finish(path: Path) -> tuple[list[Path], list[Finding]]:
    journal = msgspec.json.decode(path.read_bytes(), type=_Journal)
    is_decided, written, refused = journal.is_staged and _has_new_lock(journal), [], []
    for entry in journal.files:
        file, staged = Path(os.fsdecode(entry.path)), Path(os.fsdecode(entry.staged))
        if is_decided and staged.exists():
            if _content(file) == entry.old:
                written.append(staged.replace(file))
                files.sync_folder(file.parent)
            else:
                message = f"{file} was edited before --save could write it, and is left as it is."
                refused.append(warning(Cause.CHANGED, message, "Run the command with --save again."))
        staged.unlink(missing_ok=True)
    path.unlink()
    return written, refused


def _has_new_lock(journal: _Journal) -> bool:
    from provisioner.lock import folder  # Every command looks for a journal, and few need this.

    with contextlib.suppress(BadInput):
        return (
            not journal.lock or folder.read_manifest(Path(os.fsdecode(journal.lock))).files == journal.digests
        )
    return False


def _write(path: Path, journal: _Journal) -> None:
    files.write_text(path, msgspec.json.encode(journal).decode(), private=True)
    files.sync_folder(path.parent)


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None
