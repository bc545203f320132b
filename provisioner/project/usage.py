"""Finds which of a repository's code and which modules the commands in its docs use."""

import ast
import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from provisioner.core.errors import BadInput
from provisioner.core.files import read_text
from provisioner.project.code.entries import Entry, find_entries
from provisioner.project.code.syntax import parse
from provisioner.project.formats.metadata import PACKAGING_FILES

_ENTRY_LIMIT, _FILE_LIMIT = 40, 300
_CONSOLE_SCRIPT = re.compile(r"""([\w.-]+)["']?\s*=\s*["']?[\w.]+:[\w.]+""")


class Usage:
    """Follows the top-level imports of each documented command through the repository. Nothing is run."""

    def __init__(self, root: Path, folders: Iterable[str], commands: Sequence[tuple[str, ...]]) -> None:
        """`folders` are the packages in subfolders, and `commands` the words of each command in the docs."""
        self._root, self._commands = root, commands
        self._folders = [root / folder for folder in folders if folder]
        self._bases = [base for folder in (root, *self._folders) for base in (folder, folder / "src")]
        self._imports: dict[Path, list[tuple[str, int]]] = {}

    @cached_property
    def started(self) -> list[str]:
        """The subfolder packages that hold a documented script or module, or supply a documented program."""
        programs = {words[0] for words in self._commands}
        files = [file for entry in self._entries if entry.documented for file in self._files_of(entry)]
        files += [folder for folder in self._folders if programs & _console_scripts(folder)]
        return self._packages_of(files)

    @cached_property
    def packages(self) -> list[str]:
        """The `started` packages, and then those that the documented commands and code import."""
        if not self._folders:
            return []
        reached = (file for entry in self._entries for file in self._follow(entry)[0])
        return list(dict.fromkeys([*self.started, *self._packages_of(reached)]))

    @cached_property
    def first_imports(self) -> set[str]:
        """The top-level modules that the first documented command imports from outside the repository."""
        first = next((entry for entry in self._entries if entry.documented), None)
        return self._follow(first)[1] if first else set()

    @cached_property
    def _entries(self) -> list[Entry]:
        found = [each for each in find_entries(self._root, (), {}) if each.documented or each.kind == "code"]
        # `find_entries` knows only the modules that run without any package being installed.
        pairs = dict.fromkeys(pair for words in self._commands for pair in itertools.pairwise(words))
        modules = [word for before, word in pairs if before == "-m" and self._located(word, self._bases)]
        return found + [Entry(module, "module", module, documented=True) for module in modules[:_ENTRY_LIMIT]]

    def _packages_of(self, paths: Iterable[Path]) -> list[str]:
        innermost = sorted(self._folders, key=lambda folder: -len(folder.parts))
        found = (next(filter(path.is_relative_to, innermost), None) for path in paths)
        return list(dict.fromkeys(os.path.relpath(folder, self._root) for folder in found if folder))

    def _files_of(self, entry: Entry) -> list[Path]:
        if entry.kind == "script":
            return [self._root / entry.target]
        bases = [self._root / entry.folder, *self._bases]
        return self._located(f"{entry.target}.__main__", bases) if entry.kind == "module" else []

    def _follow(self, entry: Entry) -> tuple[list[Path], set[str]]:
        """Returns the files that the entry reaches, and the modules that it needs from elsewhere."""
        files, outside = self._files_of(entry), set()
        bases = [*(file.parent for file in files if entry.kind == "script"), self._root / entry.folder]
        bases += [*(self._root / folder for folder in entry.path), *self._bases]

        def visit(imports: Iterable[tuple[str, int]], folder: Path) -> None:
            for module, level in imports:
                above = [Path(os.path.normpath(folder / ("../" * (level - 1))))] if level else bases
                found = self._located(module, above)
                files.extend(file for file in found if file not in files and len(files) < _FILE_LIMIT)
                top = module.partition(".")[0]
                if not (found or level or any(os.path.isdir(base / top) for base in bases)):
                    outside.add(top)

        visit(_imports(entry.target) if entry.kind == "code" else (), self._root)
        for file in files:  # The list grows as it is walked.
            with contextlib.suppress(BadInput):
                if file not in self._imports:
                    self._imports[file] = list(_imports(read_text(file)))
                visit(self._imports[file], file.parent)
        return files, outside

    def _located(self, module: str, bases: Sequence[Path]) -> list[Path]:
        """The files that importing `module` runs, under the first base that has any."""
        parts = module.split(".")
        for base in bases if all(map(str.isidentifier, parts)) else ():
            paths = (base.joinpath(*parts[:length]) for length in range(1, len(parts) + 1))
            files = (file for path in paths for file in (path / "__init__.py", path.with_suffix(".py")))
            if found := [file for file in files if file.is_relative_to(self._root) and os.path.isfile(file)]:
                return found
        return []


def _imports(code: str) -> Iterator[tuple[str, int]]:
    """Yields each name that is imported outside any block, and its number of leading dots."""
    with contextlib.suppress(SyntaxError):
        for node in parse(code).body:
            if isinstance(node, ast.Import):
                yield from ((alias.name, 0) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    yield f"{node.module or ''}.{alias.name}".strip(".*"), node.level


def _console_scripts(folder: Path) -> set[str]:
    """All three packaging formats write a console script as `name = module:function`."""
    names: set[str] = set()
    for name in PACKAGING_FILES:
        with contextlib.suppress(BadInput):
            lines = (line[:300] for line in read_text(folder / name).split("\n") if ":" in line)
            names.update(script for line in lines for script in _CONSOLE_SCRIPT.findall(line))
    return names
