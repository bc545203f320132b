"""Brings the project that `--project` names onto the disk."""

from collections.abc import Callable, Sequence
from pathlib import Path

from provisioner.context import Context
from provisioner.core import ownership, sources
from provisioner.project.submodules import fetch_submodules
from provisioner.tools import git


def project_path(given: str | None, here: Callable[[], Context], without: Sequence[str] = ()) -> Path:
    """A git URL is cloned into the home that applies in the current folder."""
    path = Path(given or ".").expanduser()
    if not given or path.exists() or not git.is_git_url(given):
        return path
    context = here()
    ownership.stamp(context.settings.home)
    with context.step("Cloning the project"):
        path = git.checkout(given, context.settings.home / "projects")
        if sources.PROJECT in context.settings.sources.allowed:
            fetch_submodules(path, without)
    return path
