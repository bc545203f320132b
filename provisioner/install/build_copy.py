"""A copy of a local package inside a generation, in which it is compiled without touching the project."""

import contextlib
import os
import stat
import tempfile
from functools import cached_property
from pathlib import Path

import tomlkit

from provisioner.core import files, ownership
from provisioner.envs import inventory
from provisioner.envs.store import OWN, remove_tree
from provisioner.project.code import package_tree
from provisioner.tools.disk import copy_file
from provisioner.tools.setup_scripts import as_pip_ran_it

_MOST_BYTES = 100 << 20
"""The most bytes that are copied of files that are not code. Further ones, and large ones, are linked."""
_LONG_AGO = 1_000_000_000


def builds_folder(prefix: Path) -> Path:
    return prefix.resolve() / OWN / "builds"


class BuildCopy:
    """The folder `base` mirrors the folder `outside`: relative paths are the same below both."""

    def __init__(self, prefix: Path, root: Path, scope: Path) -> None:
        """Copies the folder `scope`, and makes links to the rest of the project or its repository."""
        top = Path(os.path.commonpath([ownership.repository(root) or root, scope]))
        builds_folder(prefix).mkdir(parents=True, exist_ok=True)
        # A new name each time, since uv would take an earlier build of the same folder from its cache.
        self.base, self.outside = Path(tempfile.mkdtemp(dir=builds_folder(prefix))), top.parent
        self.base.chmod(stat.S_IMODE(builds_folder(prefix).stat().st_mode))
        self.scope = scope
        self.inner(scope).mkdir(parents=True, exist_ok=True)
        for parent in (each for each in scope.parents if each.is_relative_to(top)):
            for path in parent.iterdir():
                if not scope.is_relative_to(path):
                    self.inner(path).symlink_to(path)
        self._copy(scope)
        self._before = self._states()

    def inner(self, path: Path) -> Path:
        return self.base / path.relative_to(self.outside)

    def outer(self, path: Path) -> Path:
        return self.outside / path.relative_to(self.base)

    @cached_property
    def outputs(self) -> list[Path]:
        """The files that the build made or changed. The result is cached, so read it only after the build."""
        return [Path(path) for path, state in self._states().items() if state != self._before.get(path)]

    def shrink(self) -> None:
        """Replaces all but the build's outputs with links to the project, for code that looks beside them."""
        needed = {path for output in self.outputs for path in (output, *output.parents)}
        pending = [self.inner(self.scope)]
        while pending:
            for path in pending.pop().iterdir():
                if path.is_symlink() or not os.path.lexists(self.outer(path)):
                    continue
                if path not in needed:
                    remove_tree(path) if path.is_dir() else path.unlink()
                    path.symlink_to(self.outer(path))
                elif path.is_dir():
                    pending.append(path)

    def _copy(self, scope: Path) -> None:
        spent = 0
        for entry, is_entered in package_tree.entries(scope):
            source, target = Path(entry), self.inner(Path(entry))
            if is_entered:
                target.mkdir()
            elif entry.is_symlink() and (real := Path(os.path.realpath(source))).is_relative_to(scope):
                target.symlink_to(os.path.relpath(real, source.parent))
            elif not os.path.isfile(source) or not os.access(source, os.R_OK):
                target.symlink_to(source)
            elif text := _corrected(source):
                files.write_text(target, text)
            elif package_tree.is_code(entry.name):
                copy_file(source, target)
                if package_tree.BINARY.fullmatch(entry.name):
                    os.utime(target, ns=(_LONG_AGO, _LONG_AGO))  # An old date makes `make` build it again.
            elif (size := entry.stat().st_size) < inventory.LARGE and spent < _MOST_BYTES:
                copy_file(source, target)
                spent += size
            else:
                target.symlink_to(source)

    def _states(self) -> dict[str, tuple[int, int]]:
        states = {}
        for entry in inventory.walk(self.base):
            with contextlib.suppress(OSError):
                state = entry.stat(follow_symlinks=False)
                states[entry.path] = state.st_size, state.st_mtime_ns
        return states


def _corrected(file: Path) -> str | None:
    """The text of a packaging file that pip took as it is, and uv does not."""
    if file.name == "setup.py":
        return as_pip_ran_it(file.read_bytes(), editable=True)
    return _with_dynamic_version(file) if file.name == "pyproject.toml" else None


def _with_dynamic_version(pyproject: Path) -> str | None:
    """uv refuses a `[project]` table with no word of a version, which pip leaves to the build backend."""
    with contextlib.suppress(ValueError, AttributeError, TypeError):
        document = tomlkit.parse(files.decode(pyproject.read_bytes()))
        table = document.get("project")
        if table and "version" not in (*table, *table.get("dynamic", ())):
            table["dynamic"] = [*table.get("dynamic", ()), "version"]
            return tomlkit.dumps(document)
    return None
