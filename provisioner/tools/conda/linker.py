"""Links conda packages from mamba's cache with py-rattler, which is several times quicker at it.

What must be downloaded or checked again is left to mamba, which alone knows the user's proxies and logins.
"""

import contextlib
import os
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from functools import partial
from pathlib import Path

from provisioner.core.errors import BadInput, InstallFailed
from provisioner.tools import process
from provisioner.tools.conda.conda_cache import CachedPackage, cached_packages
from provisioner.tools.conda.mamba import Mamba
from provisioner.tools.disk import disk_full

_POLL_SECONDS = 0.005


class Linker:
    def __init__(self, mamba: Mamba, late: Callable[[str], bool]) -> None:
        """`late` takes a package's name, and returns True if Python can start without that package."""
        self.mamba, self.late = mamba, late

    def channel_url(self, channel: str) -> str:
        return self.mamba.channel_url(channel)

    @contextlib.contextmanager
    def installing(self, prefix: Path, urls: Sequence[str], *, recheck: bool = False) -> Iterator[None]:
        with contextlib.ExitStack() as linking:
            if recheck or _chosen() != "rattler" or not self._begin(prefix, urls, linking):
                self.mamba.install(prefix, urls, recheck=recheck)
            yield

    def _begin(self, prefix: Path, urls: Sequence[str], linking: contextlib.ExitStack) -> bool:
        """Starts linking.

        Returns False, and leaves no prefix, if a package is missing from the cache or damaged.
        """
        with self.mamba.turn():
            packages = cached_packages(self.mamba, urls)
            if packages is None:
                return False
            if not linking.enter_context(_linking(prefix, packages, _later(packages, self.late))):
                shutil.rmtree(prefix, ignore_errors=True)
                return False
            for package in packages:
                _post_link(prefix, package)
            return True


def _chosen() -> str:
    name = os.environ.get("PROVISION_CONDA_INSTALLER") or (
        "mamba" if os.environ.get("PROVISION_MAMBA") else "rattler"
    )
    if name not in ("rattler", "mamba"):
        raise BadInput(f"PROVISION_CONDA_INSTALLER is {name!r}.", "Set it to rattler or mamba.")
    return name


def _later(packages: Sequence[CachedPackage], late: Callable[[str], bool]) -> list[CachedPackage]:
    """Returns the packages that can be linked while the wheels install.

    There are none if any package has a post-link script, since that may need any of them.
    """
    owners = Counter(file.path for package in packages for file in package.files)
    if any(package.script in owners for package in packages):
        return []
    return [p for p in packages if late(p.record.name) and all(owners[file.path] == 1 for file in p.files)]


@contextlib.contextmanager
def _linking(
    prefix: Path, packages: Sequence[CachedPackage], later: Sequence[CachedPackage]
) -> Iterator[bool]:
    """Yields True once all packages but the `later` ones are linked.

    Those are finished by the end of the block.
    """
    last = [package.folder for package in later]
    first = [package.folder for package in packages if package.folder not in last]
    with process.scratch() as scratch:
        ready = scratch / "ready"
        # Link in a separate process, so that Ctrl-C can end it.
        program = [sys.executable, "-m", "provisioner.tools.conda.link_packages"]
        words = [*program, prefix.absolute(), scratch, ready, len(first), *first, *last]
        with process.beside(partial(process.run, list(map(str, words)), cwd=scratch)) as child:
            while not ready.exists() and not wait([child], _POLL_SECONDS).done:
                pass
            linked = ready.exists() or child.result().ok
            if not linked and (full := disk_full(child.result().stderr)):
                raise full
            yield linked
            if linked and not (done := child.result()).ok:
                raise disk_full(done.stderr) or InstallFailed(
                    f"Linking the conda packages {done.ending()}:\n{done.tail(3)}",
                    "Run the command again with PROVISION_CONDA_INSTALLER=mamba.",
                )


def _post_link(prefix: Path, package: CachedPackage) -> None:
    """Runs a package's post-link script. rattler could run it, but does not report a failure."""
    record, script = package.record, prefix / package.script
    if not script.exists():
        return
    env = process.environ_without("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "BASH_ENV") | {
        "PREFIX": str(prefix),
        "CONDA_PREFIX": str(prefix),
        "PATH": f"{prefix / 'bin'}:{os.environ.get('PATH', os.defpath)}",
        "PKG_NAME": record.name,
        "PKG_VERSION": record.version,
        "PKG_BUILDNUM": str(record.build_number),
    }
    hooks = 'for f in "$PREFIX"/etc/conda/activate.d/*.sh; do [ -f "$f" ] && . "$f"; done; . "$1"'
    done = process.run(
        [shutil.which("bash") or "/bin/sh", "-c", hooks, "post-link", script], env=env, cwd=prefix
    )
    (prefix / ".messages.txt").unlink(missing_ok=True)
    if not done.ok:
        raise InstallFailed(
            f"The post-link script of {record.name} {done.ending()}:\n{done.tail()}".rstrip(":\n"),
            "Mend that, and run the command again.",
        )
