"""Replaces this process with a command that runs in an environment."""

import contextlib
import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from provisioner.core.errors import ProvisionError
from provisioner.core.settings import load_settings
from provisioner.envs import file_stamps, project_lookup
from provisioner.envs.activation import activated_command
from provisioner.envs.store import Store
from provisioner.image import view


def run(home: Path, name: str, command: Sequence[str]) -> NoReturn:
    prefix = Store(home).existing(name)
    words = activated_command(prefix, command)
    view.become(prefix, words)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(words[0], words)


def run_if_possible(name: str | None, command: Sequence[str]) -> None:
    """The fast path of `provision run`.

    It returns only if there may be an error or a warning to print, and the full command line then takes over.
    """
    with contextlib.suppress(ProvisionError, OSError):
        settings = load_settings(project_lookup.settings_folder() if name is None else Path.cwd())
        store = Store(settings.home)
        found = project_lookup.nearest(store, project_lookup.upwards(Path.cwd())) if name is None else None
        names = found.environments if found else () if name is None else (name,)
        quiet = all(note.severity == "info" for note in settings.notes)
        if quiet and len(names) == 1 and file_stamps.is_untouched(store.existing(names[0])):
            run(settings.home, names[0], command)
