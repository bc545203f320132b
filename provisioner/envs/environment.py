"""Opens a finished generation: its record, its lock and its stack."""

import contextlib
from pathlib import Path

import msgspec
from msgspec.structs import replace

from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.envs import record, secrets
from provisioner.envs.store import Store
from provisioner.image import view
from provisioner.lock import folder, variables
from provisioner.lock.model import Lock, LockedStack
from provisioner.project.model import Project
from provisioner.project.reader import read_project


class Environment(msgspec.Struct, frozen=True):
    prefix: Path
    record: record.Record
    lock: Lock
    """The lock, with the values of secret variables filled in.

    They are removed whenever a lock is written.
    """
    stack: LockedStack


def open_environment(prefix: Path) -> Environment:
    """Afterwards `prefix` is an ordinary folder, even if the generation is an image."""
    view.show(prefix, may_restart=True)
    return read_environment(prefix)


def read_environment(prefix: Path) -> Environment:
    """For a caller that looks at none of the installed files."""
    entry, lock = record.read_record(prefix), folder.read_lock(record.lock_folder(prefix))
    stack = next((stack for stack in lock.stacks if stack.entry.folder == entry.stack), None)
    if stack is None:
        raise BadInput(
            f"The lock in {prefix} lacks its stack.", "Create it again.", cause=Cause.FILES_DAMAGED
        )
    overrides = variables.with_secrets(lock.overrides, secrets.read(secrets.of_generation(prefix)))
    return Environment(prefix, entry, replace(lock, overrides=overrides), stack)


def project_of(environment: Environment) -> Project | None:
    """The project as it is now, if it is still there."""
    root, overrides = environment.record.project, environment.lock.overrides
    if root is None or not Path(root).is_dir():
        return None
    file = environment.record.invocation.file if environment.record.invocation else ""
    try:
        return read_project(Path(root, file), extras=overrides.extras, groups=overrides.groups)
    except BadInput:
        return Project(root=Path(root))  # Its code can still be installed and checked.


def current(store: Store, name: str) -> Environment | None:
    """None also if it is damaged, since creating it again is the cure."""
    with contextlib.suppress(BadInput):
        if prefix := store.current(name):
            # The lock of an image that cannot be mounted still tells what its successor must hold.
            with contextlib.suppress(BadInput):
                view.show(prefix)
            return read_environment(prefix)
    return None
