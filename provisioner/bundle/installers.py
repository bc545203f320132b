"""mamba and uv, taking every file from an unpacked bundle."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from provisioner import sources
from provisioner.bundle import bundle_manifest
from provisioner.bundle.bundle_manifest import CONDA, MICROMAMBA, WHEELS, Manifest
from provisioner.bundle.source_builds import named
from provisioner.context import Context
from provisioner.errors import InstallFailed
from provisioner.lock.model import LockedStack
from provisioner.tools.mamba import Mamba
from provisioner.tools.uv import Uv, Where


def offline_context(
    context: Context, root: Path, cache: Path, manifest: Manifest, stack: LockedStack
) -> Context:
    """`root` holds the bundle. `cache` stands in for the user's, which is neither trusted nor filled."""
    (root / WHEELS).mkdir(exist_ok=True)
    ours = {root / bundle_manifest.wheel_member(package) for package in stack.pip}
    # Another stack's build of the same version might look the better one to uv.
    for other in set((root / WHEELS).iterdir()) - ours:
        other.unlink()
    mirrors = dict.fromkeys(sources.ALL, (root / WHEELS).as_uri())
    settings = replace(
        context.settings, cache=cache, sources=replace(context.settings.sources, mirrors=mirrors)
    )
    offline = Context(settings, context.step, context.today)
    offline.mamba = _BundledMamba(cache, root)
    offline.uv = _BundledUv(cache, root, manifest, stack)
    return offline


class _BundledMamba(Mamba):
    def __init__(self, cache: Path, root: Path) -> None:
        super().__init__(cache, {})
        self._root = root

    @cached_property
    def program(self) -> Path:
        return super().program if os.environ.get("PROVISION_MAMBA") else self._root / MICROMAMBA

    def channel_url(self, channel: str) -> str:
        return (self._root / CONDA / sources.channel_name(channel)).as_uri()


class _BundledUv(Uv):
    def __init__(self, cache: Path, root: Path, manifest: Manifest, stack: LockedStack) -> None:
        super().__init__(cache, {sources.PYPI: (root / WHEELS).as_uri()})
        self._root, self._stack = root, stack.entry.folder
        self._bundled = manifest.stacks[self._stack]
        self._lines = {p.name: f"{p.name}=={p.version} --hash=sha256:{p.sha256}" for p in stack.pip} | {
            name: f"{name}=={Path(member).name.split('-')[1]} --hash=sha256:{manifest.members[member].sha256}"
            for name, member in self._bundled.built.items()
        }

    def install(
        self, lines: Sequence[str], where: Where, *options: str, env: Mapping[str, str] | None = None
    ) -> None:
        # The cache is new, so there is nothing to refresh, and uv will not try offline.
        options = (*(option for option in options if option != "--refresh"), "--no-index", "--offline")
        if locked := [self._lines[name] for line in lines if (name := named(line))]:
            place = self._only(where, WHEELS, bundle_manifest.built_folder(self._stack))
            super().install(locked, place, *options, env=env)
        if own := [line for line in lines if not named(line)]:
            place = self._only(where, bundle_manifest.tools_folder(self._stack))
            place = replace(place, build_tools=self._bundled.build_tools | where.build_tools)
            try:
                super().install(own, place, *options, env=env)
            except InstallFailed as failure:
                if "not found in the provided package locations" not in str(failure):
                    raise
                raise InstallFailed(
                    f"The bundle lacks a tool that installing the project needs. {failure}",
                    "Make the bundle again, with --project naming the project as it is now.",
                ) from failure

    def _only(self, where: Where, *folders: str) -> Where:
        present = [self._root / folder for folder in folders if (self._root / folder).is_dir()]
        return replace(where, find_links=tuple(path.as_uri() for path in present), indexes=())
