"""Builds what a stack takes from source, and keeps what an offline machine needs in its place.

The stack is installed into a scratch prefix exactly as `create` would, because a build may need the
framework or the tools of its own time. uv gets empty caches for the builds, so what they hold afterwards is
what the builds made and used.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.errors import InstallFailed
from provisioner.envs import inventory
from provisioner.envs.inventory import direct_url
from provisioner.envs.store import remove_tree
from provisioner.lock.model import Lock, LockedStack, PipPackage
from provisioner.lock.selection import Chosen
from provisioner.project.model import Project
from provisioner.reconcile.goal import Goal
from provisioner.reconcile.reconciler import reconcile
from provisioner.tools.installers import PipInstaller
from provisioner.tools.pylock import Resolved
from provisioner.tools.uv import Question, Where


class SourceWheels(Struct, frozen=True):
    wheels: dict[str, Path] = {}
    """Of the packages that the lock takes from source."""
    tools: tuple[Path | Resolved, ...] = ()
    """What builds the project's own packages: wheels made here, and files to download."""
    undeclared: dict[str, tuple[str, ...]] = {}


def from_source(stack: LockedStack) -> list[PipPackage]:
    return [package for package in stack.pip if not package.file.endswith(".whl")]


def named(line: str) -> str | None:
    """The package that a line for the installer names. None for the project's own, which is a path."""
    found = re.match(r"([\w.-]+)(?:==| @ )", line)
    return found[1] if found else None


def build(
    context: Context, lock: Lock, stack: LockedStack, project: Project | None, scratch: Path
) -> SourceWheels:
    """The files of the result lie in `scratch`."""
    if not from_source(stack) and not (project and stack.entry.local):
        return SourceWheels()
    recording = Context(context.settings, context.step, context.today)
    recording.conda_installer = context.conda_installer
    recording.pip_installer = uv = _Recorder(context.pip_installer, stack, scratch)
    prefix = scratch / "prefix"
    try:
        goal = Goal(name="bundle", project=project, verify=False)
        reconcile(recording, goal, Chosen(lock, stack, stack.entry.plan.hosts), prefix)
        wheels = {package.name: _wheel_of(package, uv.locked_cache) for package in from_source(stack)}
        tools = tuple(_tools(context, stack, prefix, uv.own_cache, uv.own)) if uv.own else ()
    finally:
        remove_tree(prefix)
    return SourceWheels(wheels, tools, uv.own.build_tools if uv.own else {})


class _Recorder:
    def __init__(self, installer: PipInstaller, stack: LockedStack, scratch: Path) -> None:
        self._installer = installer
        self._sources = {package.name for package in from_source(stack)}
        self.locked_cache, self.own_cache = scratch / "locked", scratch / "own"
        self.own: Where | None = None
        """With what the project's own packages were built."""

    def download(self, lines: Sequence[str], where: Where, python: str) -> None:
        self._installer.download(lines, where, python)

    def install(
        self, lines: Sequence[str], where: Where, *options: str, env: Mapping[str, str] | None = None
    ) -> None:
        def with_cache(cache: Path) -> dict[str, str]:
            return {**(env or os.environ), "UV_CACHE_DIR": str(cache)}

        if locked := [line for line in lines if named(line)]:
            builds = any(named(line) in self._sources for line in locked)
            variables = with_cache(self.locked_cache) if builds else env
            self._installer.install(locked, where, *options, env=variables)
            for wheel in where.wheels.values():  # Built outside uv's cache.
                shutil.copy(wheel.path, self.locked_cache)
        if own := [line for line in lines if not named(line)]:
            self._installer.install(own, where, *options, env=with_cache(self.own_cache))
            self.own = where


def _made(cache: Path, name: str) -> Iterator[tuple[Path, str]]:
    """The wheels of a package that uv built, with their versions. It keeps those it downloads unpacked."""
    for path in sorted(cache.rglob("*-*-*.whl"), key=lambda path: len(path.parts)):
        distribution, version = path.name.split("-")[:2]
        if versions.canonical(distribution) == name and path.is_file():
            yield path, version


def _wheel_of(package: PipPackage, cache: Path) -> Path:
    wanted = versions.parsed(package.version)
    # A repository may put the day of the build into its version.
    made = sorted(_made(cache, package.name), key=lambda found: versions.parsed(found[1]) != wanted)
    if not made:
        raise InstallFailed(
            f"uv built {package.name}, but left no wheel of it in its cache.", "Upgrade provision."
        )
    return made[0][0]


def _tools(
    context: Context, stack: LockedStack, prefix: Path, cache: Path, where: Where
) -> Iterator[Path | Resolved]:
    origins = {name: direct_url(package) for name, package in inventory.installed(prefix).items()}
    own = {name for name, origin in origins.items() if origin and origin.url.startswith("file:")}
    unpacked = {path.parent for path in cache.glob("archive*/*/*.dist-info")}
    used = {(p.name, p.version) for folder in unpacked for p in inventory.distributions([folder]).values()}
    plan = stack.entry.plan
    for name, version in sorted(pair for pair in used if pair[0] not in own):
        if made := [path for path, found in _made(cache, name) if found == version]:
            yield made[0]
            continue
        question = Question(
            requirements=(f"{name}=={version}",),
            dependencies=False,
            python=plan.python,
            arch=plan.hosts[0].arch,
            glibc=plan.oldest_glibc,
        )
        yield context.uv.resolve(question, where)[name]
