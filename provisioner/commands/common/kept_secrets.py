"""Finds the values of the secrets that a lock or an option gives only by name."""

import contextlib
from pathlib import Path

from provisioner.context import Context
from provisioner.core.errors import BadInput
from provisioner.envs import secrets
from provisioner.envs.environment import read_environment
from provisioner.lock import variables
from provisioner.request.model import Overrides


def filled(
    context: Context, name: str, overrides: Overrides, project: str | None, lock: Path | None
) -> Overrides:
    """From `lock --env`, else from the name's generations of this `project`, the current one first."""
    store = context.store
    if lock:
        overrides = variables.with_secrets(overrides, secrets.read(secrets.for_next_build(store, name, lock)))
    for prefix in (store.current(name), *reversed(store.generations(name))):
        with contextlib.suppress(BadInput):
            if prefix and variables.unknown_secrets(overrides):
                found = read_environment(prefix)
                if found.record.project == project:
                    overrides = variables.with_secrets(overrides, found.lock.overrides.variables)
    return overrides
