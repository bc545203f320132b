"""Becomes a command in an environment."""

import contextlib
import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from provisioner.envs.activation import activated_command
from provisioner.envs.store import Store
from provisioner.errors import ProvisionError
from provisioner.settings import load_settings


def run(home: Path, name: str, command: Sequence[str]) -> NoReturn:
    words = activated_command(Store(home).existing(name), command)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(words[0], words)


def run_if_possible(name: str, command: Sequence[str]) -> None:
    """Returns only on a failure or a warning, which the full command line then meets again and reports."""
    with contextlib.suppress(ProvisionError, OSError):
        settings = load_settings(Path.cwd())
        if all(note.severity == "info" for note in settings.notes):
            run(settings.home, name, command)
