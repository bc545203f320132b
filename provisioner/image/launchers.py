"""Writes what a prefix shows while its image is not mounted: an activation, and scripts that mount it."""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from provisioner.core.render import render
from provisioner.image import layout, mounts

LAUNCHER = "provision-launch"
"""Runs any command with the image mounted. Each other launcher runs the program of its own name."""
_SYSTEM_PYTHONS = ("/usr/bin/python3", "/usr/libexec/platform-python")


def write(prefix: Path, built: Path, activated: list[str], programs: Iterable[str]) -> None:
    """`built` holds the files. `activated` starts a command line that activates the prefix."""
    folder = layout.folder(prefix)
    for pattern in ("engine.sh", "activate.*", "deactivate.*", "path"):
        for path in (built / layout.OWN).glob(pattern):
            shutil.copyfile(path, layout.state(prefix) / path.name)
    shutil.copyfile(mounts.__file__, folder / "mounts.py")
    for name in ("bin", mounts.EMPTY_ROOT):
        (folder / name).mkdir()
    script = folder / "bin" / LAUNCHER
    pythons = dict.fromkeys((os.path.realpath(sys.executable), *_SYSTEM_PYTHONS))
    text = render(
        "launcher.sh", prefix=prefix, folder=folder, launcher=LAUNCHER, pythons=pythons, activated=activated
    )
    with open(script, "xb", opener=lambda path, flags: os.open(path, flags, 0o777)) as stream:
        stream.write(os.fsencode(text))
    for name in {"python", *programs} - {LAUNCHER}:
        try:
            os.link(script, script.with_name(name))  # A quota counts all the names as one file.
        except OSError:
            script.with_name(name).symlink_to(LAUNCHER)
    (prefix / "bin").symlink_to(Path("..", folder.name, "bin"))
    (prefix / layout.OWN).symlink_to(Path("..", folder.name, layout.state(prefix).name))
