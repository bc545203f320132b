"""Mends the builds of source distributions that lack a tool, or need the tools of their own time."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from provisioner.context import Context
from provisioner.errors import InstallFailed, SourceUnavailable
from provisioner.request.model import SETTLING
from provisioner.stack.solver.search import ESTABLISHED
from provisioner.tools import index, wheels
from provisioner.tools.uv import BuildFailed, BuiltWheel, Uv, Where

T = TypeVar("T")


def with_repairs(
    context: Context, python: str, where: Where, action: Callable[[Where], T], stack: Sequence[str] = ()
) -> tuple[T, Where]:
    """Runs `action` again after each repair of a failed build. Returns its result, and what that took.

    `stack` pins the frameworks, for a build that imports one. No repair is tried twice, so this ends.
    """
    while True:
        try:
            return action(where), where
        except BuildFailed as failure:
            if not failure.package:
                raise
            if needs_framework(context, failure):
                where = _with_framework(context, where, failure, stack)
            elif more := _with_missing_tools(context, where, failure):
                where = more
            elif failure.package not in where.wheels:
                where = _built_then(context, python, where, failure)
            else:
                raise


def needs_framework(context: Context, failure: BuildFailed) -> bool:
    return any(
        f"No module named '{table.module}'" in failure.said for table in context.catalog.frameworks.values()
    )


def _with_framework(context: Context, where: Where, failure: BuildFailed, stack: Sequence[str]) -> Where:
    """An extension's setup.py imports the framework even to state its requirements."""
    name, version = failure.package, failure.version
    declared = (
        None if name in where.metadata else index.declared_in_sdist(context.uv.index_url, name, version)
    )
    if declared is not None:
        return replace(where, metadata={**where.metadata, name: (version, tuple(declared))})
    if more := _adding(where, name, stack):
        return more
    raise failure


def _with_missing_tools(context: Context, where: Where, failure: BuildFailed) -> Where | None:
    providers = context.catalog.packages.build_modules
    missing = re.findall(r"No module named '?(\w+)", failure.said)
    return _adding(where, failure.package, [providers[module] for module in missing if module in providers])


def _adding(where: Where, package: str, tools: Sequence[str]) -> Where | None:
    had = where.build_tools.get(package, ())
    more = tuple(dict.fromkeys((*had, *tools)))
    return replace(where, build_tools={**where.build_tools, package: more}) if more != had else None


def _built_then(context: Context, python: str, where: Where, failure: BuildFailed) -> Where:
    """Builds the package alone, as of its own release, and puts the wheel in its place."""
    name, version = failure.package, failure.version
    sdist = index.sdist(context.uv.index_url, name, version)
    if sdist is None or sdist.upload_time is None:
        raise failure
    # Tools from before this Python would not run on it.
    date = max(sdist.upload_time.date() + SETTLING, context.catalog.pythons.released[python] + ESTABLISHED)
    with tempfile.TemporaryDirectory(prefix="provision-") as scratch:
        source = Path(scratch, sdist.filename)
        source.write_bytes(index.content(sdist))
        digest = hashlib.sha256(source.read_bytes()).hexdigest()
        folder = (
            context.settings.cache
            / "uv"
            / "provision-wheels"
            / f"{python}-{os.uname().machine}-{digest[:24]}"
        )
        if not any(folder.glob("*.whl")):
            then = replace(where, as_of=min(date, where.as_of), undated=(), cutoffs={})
            try:
                built = Uv(context.settings.cache, context.settings.sources.mirrors).build(
                    source, Path(scratch, "out"), then
                )
            except SourceUnavailable:
                raise
            except InstallFailed as again:
                raise failure from again
            wheels.copy_with_valid_metadata(built, folder)
    path = next(folder.glob("*.whl"))
    wheel = BuiltWheel(path, hashlib.sha256(path.read_bytes()).hexdigest(), digest)
    metadata = {**where.metadata, name: (version, tuple(wheels.requirements(path)))}
    return replace(where, metadata=metadata, wheels={**where.wheels, name: wheel})
