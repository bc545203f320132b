"""Works on environments that exist: lists, rolls back, removes and cleans them."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, InUse
from provisioner.core.findings import Finding, info, warning
from provisioner.core.report import Verdict
from provisioner.envs import activation, cache, leases, record
from provisioner.envs.environment import read_environment
from provisioner.envs.store import downloads, remove_tree
from provisioner.image import layout, workspace
from provisioner.lock.changes import Change, between
from provisioner.stack.plan import Summary

_LATER = "Run this again when it has ended."


class Overview(msgspec.Struct, frozen=True):
    name: str
    prefix: str
    verdict: str
    plan: Summary | None
    project: str | None = None
    size: int = 0
    """In bytes. Large binaries are shared with the package cache and with other environments."""
    stale: bool = False


def environments(context: Context) -> Iterator[Overview]:
    from provisioner.commands.common import staleness

    for name in context.store.names():
        if prefix := context.store.current(name):
            try:
                found = read_environment(prefix)
                verdict = "failed" if activation.faults(prefix) else found.record.report.verdict
                stale = bool(staleness.of(context, prefix))
                yield Overview(
                    name,
                    str(prefix),
                    verdict,
                    found.stack.entry.plan,
                    found.record.project,
                    _size(prefix),
                    stale,
                )
            except BadInput:
                yield Overview(name, str(prefix), "failed", None, size=_size(prefix))


def _size(prefix: Path) -> int:
    """Walking a generation is slow, so the result is remembered until a package comes or goes."""
    if layout.is_image(prefix):
        return _size_of(layout.folder(prefix))
    noted = layout.state(prefix) / "size"
    with contextlib.suppress(OSError, ValueError):
        folders = (prefix / "conda-meta", *prefix.glob("lib/python3*/site-packages"))
        if noted.stat().st_mtime_ns > max(folder.stat().st_mtime_ns for folder in folders):
            return int(noted.read_text())
    size = _size_of(prefix)
    with contextlib.suppress(OSError):  # Others may list an environment that they cannot write.
        noted.write_text(str(size))
    return size


def _size_of(folder: str | Path) -> int:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return sum(
            _size_of(e.path) if e.is_dir(follow_symlinks=False) else e.stat(follow_symlinks=False).st_size
            for e in entries
        )
    return 0


def staleness_of(context: Context, name: str) -> Finding | None:
    from provisioner.commands.common import staleness

    return staleness.of(context, context.store.existing(name))


def activate(context: Context, name: str, shell: str | None) -> tuple[Path, str]:
    prefix = context.store.existing(name)
    return prefix, activation.activation_text(prefix, shell or activation.guess_shell())


def rollback(context: Context, name: str) -> tuple[Path, Verdict, tuple[Change, ...]]:
    store = context.store
    with store.exclusive(name, context.step):
        earlier = store.previous(name)
        if earlier is None:
            store.existing(name)
            raise BadInput(
                f"{name} has no earlier generation.", f"Run `provision rebuild {name}` to mend it."
            )
        # If the link is gone, even a damaged generation is accepted, because `rebuild` needs the link.
        if before := store.current(name):
            activation.check_usable(earlier)
        verdict = "failed" if activation.faults(earlier) else record.read_record(earlier).report.verdict
        changes: tuple[Change, ...] = ()
        store.roll_back(name, earlier)
        with contextlib.suppress(BadInput):  # A damaged generation is a reason to roll back.
            old, new = (read_environment(prefix).stack for prefix in (before or earlier, earlier))
            changes = tuple(between(old, new))
        return earlier, verdict, changes


def remove(context: Context, name: str, *, force: bool) -> list[Path]:
    from provisioner.exports import jupyter

    store = context.store
    with store.exclusive(name, context.step):
        generations = store.generations(name)
        if not store.current(name) and not generations and not store.link(name).is_symlink():
            raise BadInput(f"There is no environment {name!r} in {store.home}.", "Run `provision list`.")
        held = (lease for prefix in generations for lease in leases.live_leases(store.leases(prefix)))
        if not force and (users := [lease.describe() for lease in held]):
            raise InUse(f"{name} may be in use by {', '.join(users[:3])}.", "Wait, or add --force.")
        store.link(name).unlink(missing_ok=True)
        for prefix in generations:
            remove_tree(downloads(prefix))
            store.delete(prefix)
        return [*generations, *jupyter.remove_kernel(name, store.link(name))]


def clean(context: Context, *, force: bool, with_cache: bool) -> tuple[list[Path], tuple[Finding, ...]]:
    """Deletes every generation but the current one and the one before it. Waits for no other command."""
    store = context.store
    removed: list[Path] = []
    notes: list[Finding] = []
    for name in store.names():
        try:
            with store.exclusive(name, None):
                for prefix in _outdated(context, name, notes):
                    if users := [] if force else leases.live_leases(store.leases(prefix)):
                        message = f"Kept {prefix}: {users[0].describe()} may be using it."
                        notes.append(info(Cause.IN_USE, message, "--force deletes it."))
                    else:
                        store.delete(prefix)
                        removed.append(prefix)
        except InUse as busy:
            notes.append(info(Cause.IN_USE, f"{busy} Its generations were kept.", _LATER))
    for abandoned in workspace.abandoned():
        remove_tree(abandoned)
        removed.append(abandoned)
    caches = (each for folder in context.caches for each in (folder, cache.usable(folder)))
    for folder in dict.fromkeys(caches) if with_cache else ():
        try:
            emptied, kept = cache.empty(folder)
            removed += emptied
            notes += [
                info(Cause.KEPT, f"Kept {path}: nothing shows that provision made it.") for path in kept
            ]
        except InUse as busy:
            notes.append(warning(Cause.IN_USE, f"{busy} It was not emptied.", _LATER))
    return removed, tuple(notes)


def _outdated(context: Context, name: str, notes: list[Finding]) -> list[Path]:
    store = context.store
    generations = store.generations(name)
    kept = [prefix for prefix in generations if record.is_complete(prefix)]
    if current := store.current(name):
        # After a rollback to the oldest generation there is no previous one, so the newest is kept.
        kept = [current, *([previous] if (previous := store.previous(name)) else kept[-1:])]
    elif kept:
        message = f"The link {store.link(name)} is gone, so the generations of {name} were kept."
        remedy = f"`provision rollback {name}` restores it; `provision remove {name}` deletes them."
        notes.append(warning(Cause.KEPT, message, remedy))
    return [prefix for prefix in generations if prefix not in kept]
