"""Notes the modules and distributions that were looked for in vain while a new generation was verified.

A package that nothing looked for cannot have changed what the checks found, had it been there.
"""

from pathlib import Path

from provisioner.core import files, versions
from provisioner.core.render import render
from provisioner.envs import inventory
from provisioner.envs.store import OWN

_HOOK, _SCRIPT, _LOG = "00-provision-sought.pth", f"{OWN}/sought.py", f"{OWN}/sought.txt"


def start(prefix: Path) -> None:
    """In every Python process of the prefix, and so also in those that a framework starts."""
    (prefix / _SCRIPT).write_text(render("sought.py", log=prefix / _LOG))
    (prefix / _LOG).touch()
    for folder in inventory.site_packages(prefix):
        (folder / _HOOK).write_text(f"import sys; exec(open({str(prefix / _SCRIPT)!a}).read(), {{}})\n")


def log(prefix: Path) -> Path:
    return prefix / _LOG


def stop(prefix: Path) -> set[str]:
    """The canonical names. Empty if nothing was noted."""
    noted = log(prefix)
    names = set(map(versions.canonical, files.read_text(noted).split())) if noted.is_file() else set()
    for path in (*(folder / _HOOK for folder in inventory.site_packages(prefix)), prefix / _SCRIPT, noted):
        path.unlink(missing_ok=True)
    return names - inventory.installed(prefix).keys()  # Python asks every finder for a distribution.
