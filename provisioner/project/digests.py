"""Digests of a project's dependency files, which show later whether any of them has changed."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from provisioner.core.errors import BadInput
from provisioner.core.redact import redact
from provisioner.project.collector import Collector
from provisioner.project.model import Project

USUAL_FILES = (
    *("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "environment.yml", "environment.yaml"),
    *("Pipfile", "Pipfile.lock", "uv.lock", "poetry.lock", ".python-version"),
)
"""These are watched even if they were not read, because adding or changing one may change what is read."""
_NAMED = "--project"
"""This key holds no digest, but the name of the one file that the user chose."""


def of_files(collector: Collector, named: Path | None) -> dict[str, str]:
    usual = [collector.root / name for name in USUAL_FILES if os.path.isfile(collector.root / name)]
    found = {collector.relative(path): _digest(collector, path) for path in {*collector.files, *usual}}
    return dict(sorted(found.items())) | ({_NAMED: collector.relative(named)} if named else {})


def are_unchanged(project: Project, earlier: Mapping[str, str]) -> bool:
    """Whether the files in `earlier` are unchanged, even if provision would now choose other files."""
    now, collector = project.digests, Collector(project.root)
    return (
        now.get(_NAMED) == earlier.get(_NAMED)
        and earlier.keys() >= now.keys() & {*USUAL_FILES}
        and all(
            digest == (now.get(name) or _digest(collector, project.root / name))
            for name, digest in earlier.items()
        )
    )


def _digest(collector: Collector, path: Path) -> str:
    """A digest that ignores line ends and logins in URLs, so that it is the same in a teammate's clone."""
    try:
        text = collector.text(path)
    except BadInput:
        return "unreadable"
    public = (redact(line, every_login=True) if "@" in line else line for line in text.split("\n"))
    return hashlib.sha256("\n".join(public).encode(errors="replace")).hexdigest()[:16]
