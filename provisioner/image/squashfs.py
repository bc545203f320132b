"""conda-forge's squashfs programs: installs them in the cache, and packs a folder with them."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from provisioner.core import sources
from provisioner.core.errors import InstallFailed
from provisioner.image import mounts
from provisioner.tools import process
from provisioner.tools.conda.mamba import Mamba, Platform
from provisioner.tools.disk import disk_full

_PACKAGES = ("squashfs-tools >=4.6", "squashfuse 0.6.1 *_0", "libfuse >=3.10,<3.18")
"""Later builds of squashfuse use conda-forge's libfuse3 3.18, which never answers a `statx` that asks for a
file's time of birth. `stat` and uv then hang, and not even `kill -9` ends them.
"""
_OLDEST_GLIBC = "2.17"
"""The server is copied beside each image, and must run on every node."""
_MOST_PROCESSORS = 8
"""A login node is shared."""
_OPTIONS = ("-comp", "lz4", "-b", "256K", "-mem", "512M", "-no-xattrs", "-all-root", "-exit-on-error")


def processors() -> int:
    return min(_MOST_PROCESSORS, len(os.sched_getaffinity(0)))


class Squashfs:
    def __init__(self, mamba: Mamba) -> None:
        """`mamba` must use only the user's sources, because every later project runs these programs."""
        self._folder = mamba.cache / "tools" / f"squashfs-{os.uname().machine}-{sources.digest(*_PACKAGES)}"
        self._packer, self._server = (self._folder / "bin" / each for each in ("mksquashfs", "squashfuse_ll"))
        if not self._works():
            self._install(mamba)

    def pack(self, folder: Path, image: Path) -> None:
        words = [self._packer, folder, image, *_OPTIONS, "-noappend", "-no-recovery", "-no-progress"]
        # With SOURCE_DATE_EPOCH the files would lose their dates, and all bytecode would be out of date.
        env = process.environ_without("SOURCE_DATE_EPOCH", "LD_LIBRARY_PATH")
        done = process.run([*map(str, words), "-processors", str(processors())], env=env)
        if not done.ok:
            raise disk_full(done.stderr) or InstallFailed(
                f"mksquashfs {done.ending()}:\n{done.tail()}", "Mend that, and run the command again."
            )
        with image.open("rb") as stream:
            os.fsync(stream.fileno())

    def copy_server(self, folder: Path) -> None:
        """Copies squashfuse with its libraries, since a compute node does not see this machine's cache."""
        server = folder / mounts.SERVER
        server.parent.mkdir()
        shutil.copy(self._server, server)
        listed = process.run(["/usr/bin/env", "LD_TRACE_LOADED_OBJECTS=1", self._server], env={}).stdout
        for name, path in re.findall(r"^\s*(\S+) => (.+) \(0x", listed, re.MULTILINE):
            if Path(path).is_relative_to(self._folder.resolve()):
                shutil.copy(path, server.parent / name)

    def _works(self) -> bool:
        """A cleaner of /tmp may have deleted some of the files."""
        usage = process.run([self._server, "--help"], env={}).stderr
        return "Usage" in usage and process.run([self._packer, "-version"], env={}).ok

    def _install(self, mamba: Mamba) -> None:
        """The programs find their libraries by relative paths, so a finished folder can be moved in place."""
        platform = Platform(os.uname().machine, _OLDEST_GLIBC)
        channel = mamba.channel_url(sources.CONDA_FORGE)
        records = mamba.solve(_PACKAGES, [sources.CONDA_FORGE], platform)
        self._folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder.parent) as scratch:
            urls = [f"{channel}/{each.subdir}/{each.fn}#{each.sha256 or each.md5}" for each in records]
            mamba.install(Path(scratch, "new"), urls)
            with mamba.turn():
                if not self._works():
                    shutil.rmtree(self._folder, ignore_errors=True)
                    Path(scratch, "new").rename(self._folder)
