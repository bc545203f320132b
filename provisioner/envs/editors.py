"""Makes `envs/NAME/bin/python` activate its environment, for editors and others that only call a Python.

A .pth file does this, but only if Python was started through a link to the prefix. Everything else uses the
generation's real path, including the activated process.
"""

from pathlib import Path

from provisioner.core import files
from provisioner.core.render import render
from provisioner.envs import inventory
from provisioner.envs.activation import activated_command
from provisioner.envs.store import OWN

_HOOK = "00-provision.pth"  # The name sorts first, so that the hooks of other packages run only once.
_SCRIPT = f"{OWN}/reactivate.py"
_LINE = (
    "import os, sys; os.path.islink(os.path.dirname(os.path.dirname(sys.executable or '')))"
    f" and exec(open(os.path.join(sys.base_prefix, {_SCRIPT!r}), 'rb').read(), {{}})\n"
)


def is_prepared(prefix: Path) -> bool:
    hooks = (folder / _HOOK for folder in inventory.site_packages(prefix))
    return (prefix / _SCRIPT).is_file() and any(map(Path.is_file, hooks))


def prepare(prefix: Path, name: str) -> None:
    if is_prepared(prefix):
        return
    command = activated_command(prefix, [str(prefix / "bin" / "python")])
    files.write_text(prefix / _SCRIPT, render("reactivate.py", prefix=prefix, name=name, command=command))
    for folder in inventory.site_packages(prefix):
        files.write_text(folder / _HOOK, _LINE)
