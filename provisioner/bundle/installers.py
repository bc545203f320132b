"""Installers that make mamba and uv take every file from an unpacked bundle."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from provisioner.bundle.manifest import (
    CONDA,
    MICROMAMBA,
    WHEELS,
    BundleManifest,
    built_folder,
    tools_folder,
    wheel_member,
)
from provisioner.bundle.source_builds import named
from provisioner.context import Context
from provisioner.core import sources
from provisioner.core.errors import InstallFailed
from provisioner.lock.model import LockedStack
from provisioner.tools.conda.mamba import Mamba
from provisioner.tools.private_packages import PrivatePackages
from provisioner.tools.uv import Uv, Where

_OFFLINE = ("--no-index", "--offline")


def offline_context(
    context: Context, root: Path, cache: Path, manifest: BundleManifest, stack: LockedStack
) -> Context:
    """Returns a context that installs only from the bundle unpacked at `root`.

    `cache` replaces the user's package cache, which is neither read nor written.
    """
    (root / WHEELS).mkdir(exist_ok=True)
    ours = {root / wheel_member(package) for package in stack.pip}
    # Delete the wheels of other stacks: uv might prefer another build of the same version.
    for other in set((root / WHEELS).iterdir()) - ours:
        other.unlink()
    mirrors = dict.fromkeys(sources.ALL, (root / WHEELS).as_uri())
    local = sources.Sources(context.settings.sources.allowed, mirrors)
    offline = Context(replace(context.settings, cache=cache, sources=local), context.step, context.today)
    offline.mamba = Mamba(offline.cache, mirrors)
    if not os.environ.get("PROVISION_MAMBA"):
        offline.mamba.program = root / MICROMAMBA
    offline.uv = Uv(offline.cache, mirrors)
    offline.uv.private = _BundledPrivate()
    offline.conda_installer = _BundledConda(offline.mamba, root)
    offline.pip_installer = _BundledPip(offline.uv, root, manifest, stack)
    return offline


class _BundledPrivate(PrivatePackages):
    """The bundle holds the private files too, so no index is asked."""

    def url_of(self, name: str, filename: str, sha256: str) -> str:
        return ""


class _BundledConda:
    def __init__(self, mamba: Mamba, root: Path) -> None:
        self._mamba, self._root = mamba, root

    def channel_url(self, channel: str) -> str:
        return (self._root / CONDA / sources.channel_name(channel)).as_uri()

    @contextlib.contextmanager
    def installing(self, prefix: Path, urls: Sequence[str], *, recheck: bool = False) -> Iterator[None]:
        self._mamba.install(prefix, urls, recheck=recheck)
        yield


class _BundledPip:
    def __init__(self, uv: Uv, root: Path, manifest: BundleManifest, stack: LockedStack) -> None:
        self._uv, self._root, self._stack = uv, root, stack.entry.folder
        self._bundled = manifest.stacks[self._stack]
        self._lines = {p.name: f"{p.name}=={p.named_version} --hash=sha256:{p.sha256}" for p in stack.pip} | {
            name: f"{name}=={Path(member).name.split('-')[1]} --hash=sha256:{manifest.members[member].sha256}"
            for name, member in self._bundled.built.items()
        }

    def download(self, lines: Sequence[str], where: Where, python: str) -> None:
        self._uv.download(self._locked(lines), self._only(where, WHEELS), python, *_OFFLINE)

    def install(
        self, lines: Sequence[str], where: Where, *options: str, env: Mapping[str, str] | None = None
    ) -> None:
        # `--refresh` is dropped: the cache is new, and uv refuses to refresh while it is offline.
        options = (*(option for option in options if option != "--refresh"), *_OFFLINE)
        if locked := self._locked(lines):
            place = self._only(where, WHEELS, built_folder(self._stack))
            self._uv.install(locked, place, *options, env=env)
        if own := [line for line in lines if not named(line)]:
            place = self._only(where, tools_folder(self._stack))
            place = replace(place, build_tools=self._bundled.build_tools | where.build_tools)
            try:
                self._uv.install(own, place, *options, env=env)
            except InstallFailed as failure:
                if not failure.failure.absent:
                    raise
                raise InstallFailed(
                    f"The bundle lacks a tool that installing the project needs. {failure}",
                    "Make the bundle again, with --project naming the project as it is now.",
                ) from failure

    def _locked(self, lines: Sequence[str]) -> list[str]:
        return [self._lines[name] for line in lines if (name := named(line))]

    def _only(self, where: Where, *folders: str) -> Where:
        present = [self._root / folder for folder in folders if (self._root / folder).is_dir()]
        return replace(where, find_links=tuple(path.as_uri() for path in present), indexes=())
