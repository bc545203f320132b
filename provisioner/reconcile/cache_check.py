"""Keeps a changed file of the package cache out of a new generation."""

import contextlib
import math
import os
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from provisioner.core.causes import Cause
from provisioner.core.errors import InstallFailed
from provisioner.core.failures import Failure, Kind
from provisioner.core.findings import listed
from provisioner.envs.inventory import Package
from provisioner.envs.ledger import Ledger
from provisioner.install import private_copies
from provisioner.tools import uv_cache
from provisioner.verify import integrity


class CacheCheck:
    """A file that differs from its record even in a fresh download is its package's own mistake."""

    def __init__(self, cache: Path, prefix: Path, *, rehash: bool) -> None:
        self._cache, self._prefix, self._rehash = cache, prefix, rehash
        self._began = math.inf
        """By the clock of the cache's own disk."""
        with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=cache) as marker:
            self._began = os.fstat(marker.fileno()).st_mtime
        self._fresh: set[str] = set()
        """The records of the packages that the next installation unpacks anew."""
        self._rejected: set[tuple[str, int]] = set()
        """Wheels' files with their dates, which uv sets when it unpacks. One seen again is not fresh."""

    def run(self) -> None:
        """After each installation that may be kept, and before it is verified."""
        prefix, ledger = self._prefix.resolve(), Ledger(self._cache)
        private_copies.make_private(prefix)
        damage = integrity.unlike_records(prefix, ledger, rehash=self._rehash)
        changed: dict[Package, list[str]] = {}
        for package, paths in damage.items():
            is_new = self._was_just_downloaded(package, paths)
            for path in paths:
                mistake = package.record.name, path, integrity.measured(prefix / path)
                dated = self._dated(package, path)
                if is_new or (package.record.name in self._fresh and not dated & self._rejected):
                    ledger.add(*mistake)
                elif not ledger.has(*mistake):
                    changed.setdefault(package, []).append(path)
                    self._rejected |= dated
        if changed:
            self._fresh |= {p.record.name for p, paths in changed.items() if self._evict(p, paths)}
            raise InstallFailed(
                f"Files in the package cache were changed: {listed([p[0] for p in changed.values()], 3)}.",
                "Run `provision clean --cache`. If UV_CACHE_DIR is set, run `uv cache clean` too.",
                cause=Cause.FILES_DAMAGED,
                failure=Failure(Kind.DAMAGED_FILES, packages=tuple(sorted(p.name for p in changed))),
            )
        self._rehash = False
        integrity.accept_as_installed(prefix, (path for paths in damage.values() for path in paths))

    def _was_just_downloaded(self, package: Package, paths: Iterable[str]) -> bool:
        inside = [Path(os.path.relpath(self._prefix.resolve() / path, package.base)) for path in paths]
        return uv_cache.is_unpacked_since(self._cache, package.record.name, inside, self._began)

    def _dated(self, package: Package, path: str) -> set[tuple[str, int]]:
        file = self._prefix / path
        return (
            {(path, file.stat().st_mtime_ns)} if file.exists() and package.record.suffix != ".json" else set()
        )

    def _evict(self, package: Package, paths: list[str]) -> bool:
        """mamba does that itself, when it is told to check its cache."""
        if package.record.suffix == ".json":
            return True
        return uv_cache.evict(self._cache, package.record.name, partial(self._is_origin, package, paths))

    def _is_origin(self, package: Package, paths: list[str], unpacked: Path) -> bool:
        """A script or a header is somewhere else in the wheel, so for those it may be any with this name."""
        installed = [self._prefix.resolve() / path for path in paths]
        return all(
            integrity.measured(unpacked / file.relative_to(package.base))
            in (integrity.measured(file), "missing")
            for file in installed
            if file.is_relative_to(package.base)
        )
