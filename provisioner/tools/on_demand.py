"""Installs a Python program from PyPI into the cache, the first time that it is needed."""

import datetime
import hashlib
import os
import shutil
from pathlib import Path

from filelock import FileLock
from msgspec import Struct

from provisioner.core import files, sources, versions
from provisioner.core.errors import BadInput, InstallFailed, Unresolvable
from provisioner.core.redact import redact
from provisioner.tools import process
from provisioner.tools.uv import Question, Uv, Where

_REINSTALL = "Reinstall provision."
_USE_DEFAULT = "Use the default resolver."


class _Release(Struct, frozen=True):
    version: str
    python: str
    as_of: datetime.date


class Toolbox:
    """`table` lists the releases to install. `uv` must use only the user's sources, and never a project's."""

    def __init__(self, table: Path, folder: Path, uv: Uv, allowed: sources.Sources) -> None:
        written = files.read_toml(table, _REINSTALL)
        self._releases = files.convert(written, dict[str, list[_Release]], table, _REINSTALL)
        self._folder, self._uv, self._allowed = folder, uv, allowed.allowed

    def python_with(self, tool: str, python: Path, version: str) -> Path:
        """The interpreter of a virtual environment that holds `tool`, on top of `python` of that version."""
        release = next((r for r in self._releases[tool] if not versions.older(version, r.python)), None)
        if release is None:
            raise BadInput(f"No known release of {tool} runs on Python {version}.", _USE_DEFAULT)
        base, origin = os.path.realpath(python), redact(self._uv.index_url)
        digest = hashlib.sha256(os.fsencode(f"{base} {version} {release.as_of} {origin}")).hexdigest()
        prefix = self._folder / f"{tool}-{release.version}-{digest[:12]}"
        own, marker = prefix / "bin" / "python", prefix / ".complete"
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{prefix}.lock"):
            if not marker.exists() or not own.exists():
                if sources.PYPI not in self._allowed:
                    raise BadInput(
                        f"{tool} comes from the source `pypi`, which is not allowed.",
                        "Add pypi to --sources, or use the default resolver.",
                    )
                shutil.rmtree(prefix, ignore_errors=True)
                done = process.run([base, "-I", "-m", "venv", "--without-pip", prefix])
                if not done.ok:
                    message = f"Cannot make an environment for {tool}:\n{done.tail()}"
                    raise InstallFailed(message, _USE_DEFAULT)
                self._install(tool, release, own, version)
                marker.touch()
        return own

    def _install(self, tool: str, release: _Release, python: Path, version: str) -> None:
        where = Where(python=python, as_of=release.as_of, undated=(tool,))
        question = Question(
            requirements=(f"{tool}=={release.version}",),
            python=version,
            arch=os.uname().machine,
            glibc=(os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2],
        )
        try:
            resolved = self._uv.resolve(question, where).values()
            lines = [f"{p.name}=={p.version}" for p in resolved]
            self._uv.install(lines, where, "--compile-bytecode")
        # The project is not at fault, so do not let locking try another plan.
        except Unresolvable as failure:
            raise InstallFailed(
                f"Cannot install {tool} {release.version}. {failure}",
                "Give an index that has it with --mirror pypi=URL, or use the default resolver.",
            ) from failure
