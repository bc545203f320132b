"""Finds the lock that `export` and `bundle` are about."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.commands.common import lock_inputs
from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.findings import Finding, warning
from provisioner.core.redact import conceal
from provisioner.envs.environment import project_of, read_environment
from provisioner.lock import folder
from provisioner.lock.model import Lock, LockedStack
from provisioner.project.model import Project
from provisioner.project.reader import read_project
from provisioner.request.model import Overrides


class FoundLock(Struct, frozen=True):
    lock: Lock
    stacks: tuple[LockedStack, ...]
    """All of the lock's, or the one that the environment was built from."""
    project: Project | None
    notes: tuple[Finding, ...] = ()


def find_lock(context: Context, name: str, path: Path, lock_folder: Path | None, *, named: bool) -> FoundLock:
    """`lock_folder`, else the environment, else the project's lock. `named`: --project was given."""
    found = _found(context, name, path, lock_folder, named=named)
    overrides = found.lock.overrides
    if not overrides.check or conceal(overrides.check) == overrides.check:
        return found
    note = warning(Cause.NOT_EXPORTED, "The check command is left out, as it holds a login, key or token.")
    lock = replace(found.lock, overrides=replace(overrides, check=None))
    return replace(found, lock=lock, notes=(*found.notes, note))


def _found(context: Context, name: str, path: Path, lock_folder: Path | None, *, named: bool) -> FoundLock:
    if lock_folder is None and (prefix := context.store.current(name)):
        found = read_environment(prefix)
        given = found.lock.overrides
        own = read_project(path, extras=given.extras, groups=given.groups) if named else None
        return FoundLock(found.lock, (found.stack,), own or project_of(found))
    if lock_folder is None and not folder.exists(place := lock_inputs.project_lock(path, name)):
        raise BadInput(
            f"There is no environment {name!r} in {context.settings.home}, and no lock in {place}.",
            f"Run `provision create {name}` or `provision lock {name}` first, or give --lock DIR.",
        )
    inputs = lock_inputs.inputs_of(context, name, path, lock_folder, Overrides(), named=named)
    assert inputs.lock is not None
    return FoundLock(inputs.lock, inputs.lock.stacks, inputs.project, inputs.notes)
