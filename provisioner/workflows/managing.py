"""Works on environments that exist: lists, rolls back, removes and cleans them."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from provisioner.causes import Cause
from provisioner.context import Context
from provisioner.envs import leases, record, space
from provisioner.envs.environment import open_environment
from provisioner.envs.store import number, remove_tree
from provisioner.errors import BadInput, InUse
from provisioner.findings import Finding, info
from provisioner.stack.plan import Summary


class Listed(msgspec.Struct, frozen=True):
    name: str
    prefix: str
    verdict: str
    plan: Summary | None


def environments(context: Context) -> Iterator[Listed]:
    for name in context.store.names():
        if prefix := context.store.current(name):
            try:
                found = open_environment(prefix)
                yield Listed(name, str(prefix), found.record.report.verdict, found.stack.entry.plan)
            except BadInput:
                yield Listed(name, str(prefix), "failed", None)


def rollback(context: Context, name: str) -> Path:
    store = context.store
    with store.exclusive(name, context.step):
        earlier = _before(context, name, store.existing(name))
        if earlier is None:
            raise BadInput(
                f"{name} has no earlier generation.", f"Run `provision rebuild {name}` to mend it."
            )
        store.flip(name, earlier)
        return earlier


def remove(context: Context, name: str, *, force: bool) -> list[Path]:
    store = context.store
    with store.exclusive(name, context.step):
        generations = store.generations(name)
        if not store.current(name) and not generations and not store.link(name).is_symlink():
            store.existing(name)
        users = (
            []
            if force
            else [lease for prefix in generations for lease in leases.live_leases(store.leases(prefix))]
        )
        if users:
            raise InUse(
                f"{name} may be in use by {', '.join(u.describe() for u in users[:3])}.",
                "Wait, or add --force.",
            )
        store.link(name).unlink(missing_ok=True)
        for prefix in generations:
            store.delete(prefix)
        return generations


def clean(context: Context, *, force: bool, cache: bool) -> tuple[list[Path], tuple[Finding, ...]]:
    """Deletes every generation but the current one and the one before it."""
    store, removed, notes = context.store, [], []
    for name in store.names():
        with store.exclusive(name, context.step):
            current = store.current(name)
            complete = [prefix for prefix in store.generations(name) if record.is_complete(prefix)]
            # After a rollback, the previous one is the newer one.
            previous = current and (
                complete[-1] if complete and complete[-1] != current else _before(context, name, current)
            )
            for prefix in (prefix for prefix in store.generations(name) if prefix not in (current, previous)):
                if users := [] if force else leases.live_leases(store.leases(prefix)):
                    notes.append(
                        info(
                            Cause.IN_USE,
                            f"Kept {prefix}: {users[0].describe()} may be using it.",
                            "--force deletes it.",
                        )
                    )
                else:
                    store.delete(prefix)
                    removed.append(prefix)
    if cache:
        removed += _empty_cache(context)
    return removed, tuple(notes)


def _empty_cache(context: Context) -> list[Path]:
    """Only the parts that provision made, and only while no build of this home is using them."""
    parts = [context.settings.cache / name for name in ("conda", "uv", "pythons", space.DOWNLOADED)]
    present = [path for path in parts if path.exists()]
    with contextlib.ExitStack() as held:
        for path in sorted(context.settings.home.glob("locks/*.lock")):
            held.enter_context(context.store.exclusive(path.stem, context.step))
        for path in present:
            # Moved aside first, so that an interruption leaves no cache with half its files.
            doomed = context.settings.cache / ".deleting"
            doomed.mkdir(exist_ok=True)
            path.rename(Path(tempfile.mkdtemp(dir=doomed), path.name))
            remove_tree(doomed)
    return present


def _before(context: Context, name: str, current: Path) -> Path | None:
    older = [
        p for p in context.store.generations(name) if number(p) < number(current) and record.is_complete(p)
    ]
    return older[-1] if older else None
