"""The place of an environment's Jupyter kernel."""

import contextlib
import json
import os
from pathlib import Path

import platformdirs

from provisioner.core import files
from provisioner.core.errors import BadInput
from provisioner.exports import checksum


def kernel_file(name: str) -> Path:
    data = os.environ.get("JUPYTER_DATA_DIR") or platformdirs.user_data_path("jupyter")
    return Path(data, "kernels", name.lower(), "kernel.json")


def remove_kernel(name: str, link: Path) -> list[Path]:
    """Deletes the kernel that `export` wrote for this very environment, unless somebody has edited it."""
    path = kernel_file(name)
    with contextlib.suppress(BadInput, OSError):
        words = json.loads(text)["argv"] if checksum.is_unedited(text := files.read_text(path)) else ()
        if any(word.startswith(f"{link.absolute()}/") for word in words):
            path.unlink()
            with contextlib.suppress(OSError):  # The user may keep a logo there.
                path.parent.rmdir()
            return [path]
    return []
