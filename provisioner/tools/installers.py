"""The interfaces of the conda and pip installers, which take files from their sources or from a bundle."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from provisioner.tools.uv import Where


class CondaInstaller(Protocol):
    def channel_url(self, channel: str) -> str:
        """Where this installer finds the channel's files."""

    def installing(
        self, prefix: Path, urls: Sequence[str], *, recheck: bool = False
    ) -> AbstractContextManager[None]:
        """Installs exactly `urls`, each ending in `#hash`. `recheck` hashes the package cache's files.

        The block begins as soon as the prefix's Python runs, and ends when every package is there.
        """


class PipInstaller(Protocol):
    def download(self, lines: Sequence[str], where: Where, python: str) -> None:
        """Fetches hashed wheels ahead of `install`, for a Python of that version that need not exist yet."""

    def install(
        self, lines: Sequence[str], where: Where, *options: str, env: Mapping[str, str] | None = None
    ) -> None:
        """Installs exactly these requirements, and none of their dependencies."""
