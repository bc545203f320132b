"""Which sources a generation's local packages were built from, and whether those have changed since."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from provisioner.core import files
from provisioner.core.errors import BadInput
from provisioner.envs import record
from provisioner.envs.environment import Environment
from provisioner.image import layout
from provisioner.project.code import package_tree
from provisioner.project.code.package_tree import BINARY, BUILD_SCRIPT, NATIVE

_FORMAT = 1
_SCRIPTS = ("setup.py", "pyproject.toml", "setup.cfg", "build.py", "hatch_build.py")
_COMPILES = re.compile(r"ext[-_]modules|cffi_modules|rust_extensions|maturin|mesonpy|scikit.build|skbuild")
_MAY_COMPILE = re.compile(r"Extension|cmdclass|subprocess|os\.system|\bmake\b|cmake|hooks|build\.py|\*\*\w")
_LOOKS_UP = re.compile(
    r"""\.\./|["']\.\.["']|parent\.parent|parents\[|pardir|dirname\((os\.path\.)?dirname"""
)
_NOT_BUILT_FROM = ("dependencies", "dev-dependencies", "group")


class LocalSources(Struct, frozen=True):
    compiled: bool
    digests: dict[str, str]
    """By their paths from the project."""
    generated: tuple[str, ...] = ()
    """The files in the project that only a build brings back."""


class _Stored(Struct):
    format: int
    packages: dict[str, LocalSources]
    """By their folders' paths from the project."""


def compiles(folder: Path) -> bool:
    return bool(_COMPILES.search(_scripts(folder)))


def may_compile(root: Path, folder: Path) -> bool:
    """Also true of a package with native sources, whose build runs commands of its own."""
    return compiles(folder) or (
        bool(_MAY_COMPILE.search(_scripts(folder)))
        and any(map(NATIVE.fullmatch, package_tree.files_in(scope(root, folder))))
    )


def scope(root: Path, folder: Path) -> Path:
    """The package's folder, or the whole project if its build names files above that folder."""
    return root if folder.is_relative_to(root) and _LOOKS_UP.search(_scripts(folder)) else folder


def digests(root: Path, folder: Path, *, compiled: bool, names: Collection[str] = ()) -> dict[str, str]:
    """Of the files with these `names`, and if it is `compiled`, of its native sources and build scripts."""
    top = scope(root, folder)
    found = package_tree.files_in(top) if compiled or names else {}

    def is_source(path: str, name: str) -> bool:
        from_cython = name.endswith((".c", ".cpp")) and f"{os.path.splitext(path)[0]}.pyx" in found
        native = NATIVE.fullmatch(name) and not from_cython
        return name in names or bool(compiled and (native or BUILD_SCRIPT.fullmatch(name)))

    return digests_of(root, (top / path for path, entry in found.items() if is_source(path, entry.name)))


def digests_of(root: Path, paths: Iterable[Path]) -> dict[str, str]:
    return {os.path.relpath(path, root): _digest(path) for path in paths}


def build_key(root: Path, folder: Path) -> str:
    """Changes with any file that a wheel may be built from. uv itself looks only at setup.py and the like."""
    digest = hashlib.sha256()
    for path, entry in package_tree.files_in(scope(root, folder)).items():
        state = entry.stat()
        content = _digest(Path(entry)) if state.st_size < 1 << 20 else (state.st_size, state.st_mtime_ns)
        digest.update(repr((path, content)).encode())
    return digest.hexdigest()[:16]


def write(prefix: Path, packages: dict[str, LocalSources]) -> None:
    # Unlike msgspec, json takes file names that are not UTF-8.
    files.write_text(_path(prefix), json.dumps(msgspec.to_builtins(_Stored(_FORMAT, packages)), indent=1))


def read(prefix: Path) -> dict[str, LocalSources] | None:
    """None for a generation that does not say, whose compiled files lie in the project."""
    with contextlib.suppress(OSError, ValueError, msgspec.ValidationError):
        stored = msgspec.convert(json.loads(_path(prefix).read_bytes()), _Stored)
        return stored.packages if stored.format == _FORMAT else None
    return None


def shares_compiled_files(found: Environment) -> bool:
    """Whether they lie in the project, where another build may have replaced them."""
    root = Path(found.record.project or "")
    folders = [root / package.path for package in found.stack.entry.local if package.editable]
    return read(found.prefix) is None and any(may_compile(root, folder) for folder in folders)


def watched(prefix: Path, root: Path) -> list[Path]:
    return [
        root / path
        for sources in (read(prefix) or {}).values()
        for path in (*sources.digests, *sources.generated)
    ]


def changed(found: Environment) -> list[str]:
    """The files, from the project, for whose sake a local package must be built again."""
    if not found.stack.entry.local or not found.record.project or not os.path.isdir(found.record.project):
        return []
    root, stored = Path(found.record.project).resolve(), read(found.prefix)
    paths: set[str] = set()
    for package in found.stack.entry.local:
        folder = (root / package.path).resolve()
        if stored is None:
            paths.update(_changed_by_date(found.prefix, root, folder, editable=package.editable))
        elif then := stored.get(package.path):
            now = digests(root, folder, compiled=then.compiled or compiles(folder))
            now |= {path: _digest(root / path) for path in then.digests if path not in now}
            paths.update(path for path, digest in now.items() if digest != then.digests.get(path))
            paths.update(path for path in then.generated if not os.path.lexists(root / path))
    return sorted(paths)


def _changed_by_date(prefix: Path, root: Path, folder: Path, *, editable: bool) -> Iterator[str]:
    if not compiles(folder):
        return
    built = record.lock_folder(prefix).stat().st_mtime_ns
    found = package_tree.files_in(folder).values()
    in_project = editable and "ext_modules" in _scripts(folder)  # Other backends use site-packages.
    has_lost_them = in_project and not any(BINARY.fullmatch(entry.name) for entry in found)
    for entry in found:
        if NATIVE.fullmatch(entry.name) and (has_lost_them or entry.stat().st_mtime_ns > built):
            yield os.path.relpath(entry, root)


def _scripts(folder: Path) -> str:
    texts = []
    for name in _SCRIPTS:
        with contextlib.suppress(BadInput):  # The build says what is wrong.
            texts.append(files.read_text(folder / name))
    return "\n".join(texts)


def _digest(path: Path) -> str:
    try:
        data = _build_settings(path) if path.name == "pyproject.toml" else path.read_bytes()
    except (OSError, BadInput):
        return "unreadable"
    return hashlib.sha256(data).hexdigest()[:32]


def _build_settings(path: Path) -> bytes:
    """Without the dependencies and the linters' settings, for which nothing is compiled again."""
    data = files.read_toml(path)
    system, tools = data.get("build-system"), data.get("tool")
    own = {
        name: {key: value for key, value in table.items() if key not in _NOT_BUILT_FROM}
        for name, table in (tools.items() if isinstance(tools, dict) else ())
        if isinstance(table, dict) and name in f"setuptools {system}".lower()
    }
    return repr((system, own)).encode()


def _path(prefix: Path) -> Path:
    return layout.state(prefix) / "local-sources.json"
