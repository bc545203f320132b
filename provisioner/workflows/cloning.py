"""Brings the project that `--project` names onto the disk."""

from collections.abc import Callable
from pathlib import Path

from provisioner import ownership
from provisioner.context import Context
from provisioner.tools import git


def project_path(given: str | None, here: Callable[[], Context]) -> Path:
    """A git URL is cloned into the home that applies in the current folder."""
    path = Path(given or ".").expanduser()
    if not given or path.exists() or not git.is_git_url(given):
        return path
    context = here()
    ownership.stamp(context.settings.home)
    with context.step("Cloning the project"):
        return git.checkout(given, context.settings.home / "projects")
