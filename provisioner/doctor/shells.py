"""The variables that any environment runs under: the user's own, and a clean set to compare them with."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from provisioner.envs.activation import activated_environ
from provisioner.envs.store import OWN
from provisioner.tools import process

SUSPECTS = (
    *("LD_PRELOAD", "LD_LIBRARY_PATH", "CUDA_ROOT", "PYTHONPATH", "PYTHONHOME", "PYTHONNOUSERSITE"),
    *("XLA_FLAGS", "JAX_PLATFORMS", "JAX_PLATFORM_NAME", "PATH"),
)
"""The variables through which a shell commonly breaks an environment."""

_KEPT = ("HOME", "USER", "LANG", "LC_ALL", "TMPDIR", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
_HOOKS = 'for hook in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$hook" >&2; done; exec env -0'
_TIME_LIMIT = 120


def active_prefix(environ: Mapping[str, str]) -> Path | None:
    """The active environment. If a venv and a conda environment both are, the one whose Python would run."""
    active = [Path(environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if environ.get(name)]
    python = shutil.which("python", path=environ.get("PATH"))
    running = [prefix for prefix in active if python and Path(python).parent == prefix / "bin"]
    return next(iter(running or active), None)


def users(prefix: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """The user's variables, with the environment activated.

    If it is already active they are left as they are, so that a later `module load` is seen.
    """
    active = active_prefix(environ)
    return dict(environ) if active and active.resolve() == prefix else _activated(prefix, environ)


def clean(prefix: Path, environ: Mapping[str, str]) -> dict[str, str]:
    base = {name: environ[name] for name in _KEPT if name in environ}
    base |= {"PATH": os.defpath, "PYTHONNOUSERSITE": "1"}
    # Containers and some clusters reach the driver itself through this path.
    folders = environ.get("LD_LIBRARY_PATH", "").split(":")
    with_libcuda = (folder for folder in folders if folder and os.path.exists(f"{folder}/libcuda.so.1"))
    if driver := [folder for folder in with_libcuda if not folder.rstrip("/").endswith("stubs")]:
        base["LD_LIBRARY_PATH"] = ":".join(driver)
    return _activated(prefix, base)


def _activated(prefix: Path, base: Mapping[str, str]) -> dict[str, str]:
    if (prefix / OWN / "activate.sh").exists():
        return activated_environ(prefix, base)
    is_conda = (prefix / "conda-meta").is_dir()
    environ = {**base, "PATH": f"{prefix / 'bin'}:{base.get('PATH', os.defpath)}"}
    environ["CONDA_PREFIX" if is_conda else "VIRTUAL_ENV"] = str(prefix)
    if is_conda and any(prefix.glob("etc/conda/activate.d/*.sh")):
        shell = shutil.which("bash") or "/bin/sh"
        done = process.run([shell, "-c", _HOOKS], env=environ, timeout=_TIME_LIMIT, log_stdout=False)
        environ |= dict(item.split("=", 1) for item in done.stdout.split("\0") if "=" in item)
    return environ
