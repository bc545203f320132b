"""Records the modules and distributions that Python looked for and did not find during verification.

If nothing looked for a package, then adding that package cannot change the results of the checks.
"""

from pathlib import Path

from provisioner.core import files, versions
from provisioner.core.render import render
from provisioner.envs import inventory
from provisioner.envs.store import OWN

_HOOK, _SCRIPT, _LOG = "00-provision-sought.pth", f"{OWN}/sought.py", f"{OWN}/sought.txt"


def start(prefix: Path) -> None:
    """Starts recording in every Python process of the prefix, including those that a framework starts."""
    (prefix / _SCRIPT).write_text(render("sought.py", log=prefix / _LOG))
    (prefix / _LOG).touch()
    for folder in inventory.site_packages(prefix):
        (folder / _HOOK).write_text(f"import sys; exec(open({str(prefix / _SCRIPT)!a}).read(), {{}})\n")


def log(prefix: Path) -> Path:
    return prefix / _LOG


def stop(prefix: Path) -> set[str]:
    """Stops recording, and returns the canonical names that were not found."""
    noted = log(prefix)
    names = set(map(versions.canonical, files.read_text(noted).split())) if noted.is_file() else set()
    for path in (*(folder / _HOOK for folder in inventory.site_packages(prefix)), prefix / _SCRIPT, noted):
        path.unlink(missing_ok=True)
    # Installed distributions are logged too, because Python asks every finder about them.
    return names - inventory.installed(prefix).keys()
