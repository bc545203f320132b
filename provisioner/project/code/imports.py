"""The third-party modules that a project's own code cannot start without."""

import ast
import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from provisioner.core.files import decode
from provisioner.project.code.sources import program_texts, sources_of
from provisioner.project.code.syntax import parse
from provisioner.project.layout import VENDORED
from provisioner.project.model import Origin

# The project's Python may be older or newer than ours.
STDLIB = sys.stdlib_module_names | {
    *("__main__", "aifc", "annotationlib", "asynchat", "asyncore", "audioop", "binhex", "cgi", "cgitb"),
    *("chunk", "compression", "crypt", "distutils", "dummy_threading", "formatter", "imghdr", "imp"),
    *("lib2to3", "macpath", "mailcap", "msilib", "nis", "nntplib", "ossaudiodev", "parser", "pipes", "smtpd"),
    *("sndhdr", "spwd", "sunau", "symbol", "telnetlib", "test", "tomllib", "uu", "xdrlib"),
}


def imported_modules(root: Path) -> dict[str, Origin]:
    """Each module, with its first import in the shallowest file. Tests, docs and setup.py are skipped."""
    sources = sources_of(root)
    own = _own_modules(root, sources)
    found: dict[str, Origin] = {}
    for source, data in program_texts(root, sources):
        nearby = (
            list(own.values())
            if b"sys.path" in data
            else [own.get(folder, set()) for folder in source.parents]
        )
        for module, line in _imports_in(data):
            # A module that imports its own name wraps the library of that name.
            wrapper = module == source.stem and module not in own[Path()]
            if module not in STDLIB and (wrapper or not any(module in names for names in nearby)):
                found.setdefault(module, Origin(str(source), line))
    return dict(sorted(found.items()))


@functools.cache
def imported_names(root: Path, module: str) -> list[str]:
    """What the project's files take from this package with `from ... import`, as dotted names."""
    found: set[str] = set()
    for data in (data for _, data in program_texts(root, sources_of(root)) if module.encode() in data):
        with contextlib.suppress(SyntaxError):
            for node in parse(decode(data)).body:
                if isinstance(node, ast.ImportFrom) and not node.level:
                    found.update(f"{node.module}.{alias.name}" for alias in node.names)
    return sorted(name for name in found if name.startswith(f"{module}.") and not name.endswith("*"))


def _own_modules(root: Path, sources: list[Path]) -> dict[Path, set[str]]:
    """The names that code at or below each folder can import from the project itself."""
    packages = {source.parent for source in sources if source.name == "__init__.py"}
    outermost = {package.name for package in packages if package.parent not in packages}
    own = {Path(): outermost | {root.resolve().name} if Path() in packages else outermost}
    own[Path()] |= {name for name in VENDORED if os.path.isdir(root / name)}
    for source in sources:
        for path in (source, *source.parents[:-1]):
            folder = Path() if path.parent == Path("src") else path.parent
            own.setdefault(folder, set()).add(path.name.partition(".")[0])
    return own


@functools.cache
def _imports_in(data: bytes) -> tuple[tuple[str, int], ...]:
    """Every trial asks again, and parsing is most of the work."""
    try:
        return tuple(block_imports(parse(decode(data)).body))
    except SyntaxError:
        return ()


def block_imports(block: list[ast.stmt]) -> Iterator[tuple[str, int]]:
    """The top-level modules that these statements import, each with its line."""
    for node in block:
        if isinstance(node, ast.Import):
            yield from ((alias.name.partition(".")[0], node.lineno) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0], node.lineno
