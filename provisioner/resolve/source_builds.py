"""Applies the amendments that concern source builds."""

import datetime
import hashlib
import os
import tarfile
import tempfile
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core.errors import InstallFailed, SourceUnavailable
from provisioner.lock.amendments import Action, Amendment
from provisioner.resolve.answers import Answers
from provisioner.resolve.attempt import Attempt
from provisioner.tools import index, sdists, wheels
from provisioner.tools.disk import DiskFull
from provisioner.tools.uv import BuiltWheel, Where


class SourceBuilds:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._built: Answers[BuiltWheel | None] = Answers()

    def applied(self, attempt: Attempt, where: Where, python: str) -> Where:
        tools: dict[str, tuple[str, ...]] = {}
        for each in attempt.made(Action.BUILD_TOOLS, Action.BUILD_WITH_STACK):
            tools[each.package] = (*tools.get(each.package, ()), *each.values)
        metadata = {a.package: (a.values[0], a.values[1:]) for a in attempt.made(Action.RECORDED_METADATA)}
        where = replace(where, build_tools=tools, lifted=tuple(attempt.values(Action.LIFT_DATE)))
        built = {}
        for each in attempt.made(Action.BUILD_AS_OF):
            question = (each.key, python, tools.get(each.package))
            if wheel := self._built.recall(question, partial(self._build, each, where, python)):
                built[each.package] = wheel
                metadata[each.package] = (each.values[1], tuple(wheels.requirements(wheel.path)))
        return replace(where, metadata=metadata, wheels=built)

    def _build(self, amendment: Amendment, where: Where, python: str) -> BuiltWheel | None:
        """Builds one package's wheel with the build tools of the amendment's date.

        Returns None if that fails.
        """
        context, (date, version) = self._context, amendment.values
        if not (
            sdist := index.sdist(context.uv.private.place_of(amendment.package), amendment.package, version)
        ):
            return None
        content = index.content(sdist)
        digest = hashlib.sha256(content).hexdigest()
        cache = context.uv.apart(where) or context.cache / "uv"
        folder = cache / "provision-wheels" / f"{python}-{os.uname().machine}-{digest[:24]}"
        if not any(folder.glob("*.whl")):
            then = replace(where, as_of=datetime.date.fromisoformat(date), undated=(), cutoffs={})
            with tempfile.TemporaryDirectory(prefix="provision-") as scratch:
                source, tools = Path(scratch, sdist.filename), where.build_tools.get(amendment.package, ())
                try:
                    sdists.write_buildable(content, source, tools, context.catalog.packages.build_modules)
                    wheels.copy_with_valid_metadata(
                        context.uv.build(source, Path(scratch, "out"), then), folder
                    )
                except (SourceUnavailable, DiskFull):
                    raise
                except (InstallFailed, tarfile.TarError, EOFError):
                    return None
        path = next(folder.glob("*.whl"))
        return BuiltWheel(path, hashlib.sha256(path.read_bytes()).hexdigest(), digest)
