"""Installs micromamba from conda-forge into the cache, for a machine that has no mamba."""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

from filelock import FileLock

from provisioner.core import sources
from provisioner.core.errors import SourceUnavailable
from provisioner.core.redact import redact
from provisioner.core.user_config import conda
from provisioner.tools.disk import disk_full


def bootstrap(folder: Path, mirror: str | None) -> Path:
    """Returns the path of micromamba, and installs it if needed.

    `mirror` must be the user's and never a project's, because every later project runs this program.
    """
    channel = mirror or conda.url_of(sources.CONDA_FORGE, conda.read()) or sources.CONDA_FORGE
    program = folder / f"{os.uname().machine}-{sources.digest(redact(channel))}" / "micromamba"
    if program.exists():
        return program
    program.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{program}.lock"):
        if program.exists():
            return program
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            try:
                asyncio.run(_install(channel, Path(scratch)))
            except Exception as failure:  # py-rattler's errors share no base class.
                raise disk_full(str(failure)) or SourceUnavailable(
                    f"Cannot install micromamba from conda-forge: {redact(str(failure))}",
                    "Check the network, give --mirror conda-forge=URL, or put mamba 2 or micromamba on PATH.",
                ) from failure
            Path(shutil.copy(Path(scratch, "env", "bin", "micromamba"), scratch)).replace(program)
    return program


async def _install(channel: str, scratch: Path) -> None:
    import rattler  # Slow to load, and needed once for each cache.

    records = await rattler.solve(
        [channel],
        ["micromamba >=2"],
        gateway=rattler.Gateway(cache_dir=scratch / "repodata"),
        # Without the override, detection would load the CUDA driver.
        virtual_packages=rattler.VirtualPackage.detect(
            rattler.VirtualPackageOverrides(cuda=rattler.Override.string(""))
        ),
    )
    # It is linked statically, so it needs none of its declared dependencies.
    own = [record for record in records if record.name.normalized == "micromamba"]
    await rattler.install(own, scratch / "env", cache_dir=scratch / "packages", show_progress=False)
