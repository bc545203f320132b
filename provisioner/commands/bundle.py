"""The `bundle` command: gathers a lock and every file that building it needs."""

import tempfile
import urllib.parse
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from provisioner.bundle import source_builds
from provisioner.bundle.downloads import Finder, download
from provisioner.bundle.manifest import (
    LOCK,
    MICROMAMBA,
    BundledStack,
    built_folder,
    conda_member,
    tools_folder,
    wheel_member,
)
from provisioner.bundle.writer import Writer, writing
from provisioner.commands.common.lock_lookup import FoundLock, find_lock
from provisioner.context import Context
from provisioner.core import sources
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, distinct, warning
from provisioner.core.redact import with_login
from provisioner.install import addresses, environment
from provisioner.lock import folder
from provisioner.lock.model import LockedStack, PipPackage
from provisioner.project.model import Project
from provisioner.target.machine import bare_host
from provisioner.tools.conda import micromamba


class Bundled(Struct, frozen=True):
    stacks: tuple[str, ...]
    files: int
    size: int
    findings: tuple[Finding, ...]


def bundle(
    context: Context, name: str, project: Path, lock: Path | None, output: Path, *, named: bool
) -> Bundled:
    """`named` is whether --project was given."""
    what = find_lock(context, name, project, lock, named=named)
    context = context.serving(what.project.root if what.project else None)
    arch, settings = bare_host().arch, context.settings
    stacks = [stack for stack in what.stacks if stack.entry.plan.hosts[0].arch == arch]
    for stack in stacks or what.stacks:
        environment.check_buildable(context, stack, None)
    with (
        writing(output) as writer,
        # The scratch folder is in the cache, so that an installation in it can link to the cached files.
        tempfile.TemporaryDirectory(prefix="bundle-", dir=context.cache) as scratch,
    ):
        folder.write_lock(Path(scratch, LOCK), what.lock)
        for path in sorted(path for path in Path(scratch, LOCK).rglob("*") if path.is_file()):
            writer.add_file(str(path.relative_to(scratch)), path)
        with context.step("Adding micromamba"):
            mirror = settings.sources.users_mirrors.get(sources.CONDA_FORGE)
            writer.add_file(MICROMAMBA, micromamba.bootstrap(context.cache / "tools", mirror))
        bundled = {
            stack.entry.folder: _add_stack(context, writer, what, stack, Path(tempfile.mkdtemp(dir=scratch)))
            for stack in stacks
        }
        writer.finish(arch, bundled)
    notes = distinct((*what.notes, *_notes(what, stacks)))
    return Bundled(tuple(bundled), len(writer.members), output.stat().st_size, notes)


def _add_stack(
    context: Context, writer: Writer, what: FoundLock, stack: LockedStack, scratch: Path
) -> BundledStack:
    project, name = what.project, stack.entry.folder
    channels = project.all_channels if project else []
    with context.step(f"Adding {len(stack.conda)} conda packages"):
        urls = addresses.conda_urls(context, stack.conda, channels)
        for package, url in zip(stack.conda, urls, strict=True):
            download(writer, conda_member(package), [url], package.sha256 or package.md5)
    finder = _finder(context, stack, project)
    wheels = [package for package in stack.pip if package.file.endswith(".whl")]
    with context.step(f"Adding {len(wheels)} wheels"):
        for wheel in wheels:
            made = addresses.file_url(context, stack, wheel).replace("${", "$%7B")
            download(
                writer, wheel_member(wheel), [made] if made else _urls(finder, wheel, project), wheel.sha256
            )

    built = source_builds.build(context, what.lock, stack, project, scratch)
    members = {p: f"{built_folder(name)}/{path.name}" for p, path in built.wheels.items()}
    for source, path in built.wheels.items():
        writer.add_file(members[source], path)
    tools = tools_folder(name)
    for tool in built.tools:
        if isinstance(tool, Path):
            writer.add_file(f"{tools}/{tool.name}", tool)
        else:
            own = [tool.url.replace("${", "$%7B")] if tool.private else finder.addresses(tool.name, tool.file)
            download(writer, f"{tools}/{tool.file}", own, tool.sha256)
    return BundledStack(members, built.undeclared)


def _finder(context: Context, stack: LockedStack, project: Project | None) -> Finder:
    own = project.indexes if project and sources.PROJECT in stack.sources else ()
    links, indexes = addresses.own_indexes(context, own)
    return Finder([*addresses.pages(context, stack.entry.pins), *links], [*indexes, context.uv.index_url])


def _urls(finder: Finder, wheel: PipPackage, project: Project | None) -> Iterable[str]:
    if not wheel.url:
        return finder.addresses(wheel.name, urllib.parse.unquote(wheel.file))
    return [with_login(wheel.url, (r.url for r in (project.requirements if project else ())))]


def _notes(what: FoundLock, stacks: list[LockedStack]) -> Iterable[Finding]:
    for stack in what.stacks:
        if stack not in stacks:
            message = f"The stack {stack.entry.folder} is for another processor, and was left out."
            yield warning(Cause.CHANGED, message, "Make a bundle of it on such a machine.")
        elif stack.entry.local and not what.project:
            message = (
                "The project was not found, so the bundle lacks the tools that install the project itself."
            )
            yield warning(Cause.CHANGED, message, "Give its folder with --project.")
