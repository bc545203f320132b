"""Adjusts the editable installs of the project's packages after uv has made them."""

import ast
import base64
import csv
import hashlib
import json
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct

from provisioner.core import files
from provisioner.core.errors import InstallFailed
from provisioner.core.render import render
from provisioner.envs import inventory
from provisioner.envs.inventory import Package
from provisioner.install.build_copy import BuildCopy
from provisioner.project.code.package_tree import BINARY, BUILD_SCRIPT, NATIVE
from provisioner.tools.disk import copy_file

_LIBRARY = re.compile(r".+\.so(\.\d+)*")
_VERSION = re.compile(r"(\w*_)?version_*\.py")
_BUILD_FOLDER = re.compile(r"_?(sk)?build([-_.].*)?|target|CMakeFiles|__pycache__|\..*|.*\.egg-info")


class Products(Struct, frozen=True):
    """The files that a build made, as paths in the project."""

    libraries: list[Path]
    in_project: list[Path]
    """The generated files that really exist in the project, and not only in the generation."""


def redirect(prefix: Path, copy: BuildCopy, folder: Path) -> Products:
    """Makes the package that was just installed from `copy` use the sources in the project's `folder`.

    The compiled files stay in the generation.
    """
    package = _installed_from(prefix, copy)
    products = [path for path in copy.outputs if path.is_file() and not _is_intermediate(copy, path)]
    libraries = [path for path in copy.outputs if path.is_file() and _LIBRARY.fullmatch(path.name)]
    kept = [*libraries, *(path for path in products if path.suffix == ".py")]
    written = list(_repoint(package, copy, kept))
    origin = {"url": folder.as_uri(), "dir_info": {"editable": True}}
    files.write_text(package.record / "direct_url.json", json.dumps(origin))
    written.append(package.record / "direct_url.json")
    if kept:
        written += _write_hook(package, copy, kept)
    _record(package, [*written, *kept])
    in_project = [copy.outer(path) for path in products if _offer(path, copy.outer(path))]
    copy.shrink()
    return Products(list(map(copy.outer, libraries)), in_project)


def add_develop_path(prefix: Path, folder: Path) -> None:
    """Puts the folder of a setup.py on `sys.path`, as `setup.py develop` and older pips did.

    Since release 64, setuptools exposes only the packages that setup.py lists. Many projects also import
    folders that it does not list, such as `tools/`.
    """
    if not os.path.isfile(folder / "setup.py") or not str(folder).isprintable():
        return
    for package in inventory.installed(prefix).values():
        origin = inventory.direct_url(package)
        if origin and unquote(origin.url) == unquote(folder.as_uri()) and _lies_flat(package, folder):
            files.write_text(path := package.base / f"provision-develop-{package.name}.pth", f"{folder}\n")
            _record(package, [path])


def set_root_path(prefix: Path, root: str | None) -> None:
    """Puts the project's root at the end of `sys.path`, or takes it off again.

    It can then also be imported under its folder's name, without showing Python the folders beside it.
    """
    for path in (folder / "provision-root.pth" for folder in inventory.site_packages(prefix)):
        if root:
            files.write_text(path, f"import sys; exec({render('root-path.py', root=root)!a}, {{}})\n")
        else:
            path.unlink(missing_ok=True)


def _lies_flat(package: Package, folder: Path) -> bool:
    """Whether setuptools' import hook takes every module from its natural place directly under `folder`.

    A src layout has no hook. If `package_dir` moves a package, a folder of the same name could hide it.
    """
    for file in package.files():
        if re.fullmatch(r"__editable___\w+_finder\.py", file.path):
            table = re.search(r"(?m)^MAPPING\b.*?= (\{.*\})$", files.read_text(package.base / file.path))
            return table is not None and all(
                place.endswith(f"/{folder.name}/{module.replace('.', '/')}")
                for module, place in ast.literal_eval(table[1]).items()
            )
    return False


def _installed_from(prefix: Path, copy: BuildCopy) -> Package:
    """Finds the package by where it was installed from, because a project may have no name until built."""
    for package in inventory.installed(prefix).values():
        origin = package.record / "direct_url.json"
        if origin.is_file() and f"/builds/{copy.base.name}/" in files.read_text(origin):
            return package
    raise InstallFailed("uv built the project, but left no record of where from.", "Upgrade provision.")


def _is_intermediate(copy: BuildCopy, path: Path) -> bool:
    if not path.is_relative_to(copy.inner(copy.scope)):
        return True
    return any(map(_BUILD_FOLDER.fullmatch, path.parent.relative_to(copy.inner(copy.scope)).parts))


def _repoint(package: Package, copy: BuildCopy, kept: list[Path]) -> Iterator[Path]:
    """Rewrites the files through which Python finds the package, and yields those."""
    # Paths to a module or a folder that the build made must keep pointing into the copy.
    made = {path.with_name(path.name.partition(".")[0]) for path in kept if path.suffix != ".py"}
    made = {path for path in made if not copy.outer(path).is_dir()}
    made |= {
        parent
        for path in copy.outputs
        for parent in path.parents
        if parent.is_relative_to(copy.base) and not copy.outer(parent).exists()
    }
    start = len(str(copy.base)) + 1
    ends = [
        re.escape(end) for path in made for end in (f"{str(path)[start:]}\n", repr(str(path))[start + 1 :])
    ]
    inner = re.compile(re.escape(f"{copy.base}/") + (f"(?!{'|'.join(ends)})" if ends else ""))
    outer = os.path.join(copy.outside, "")
    in_literal = re.sub(r"""['"\\\n\r\udc80-\udcff]""", lambda found: f"\\u{ord(found[0]):04x}", outer)
    for file in package.files():
        if file.path.endswith((".pth", ".py")):
            path = package.base / file.path
            text = os.fsdecode(path.read_bytes())
            new = (outer if path.suffix == ".pth" else in_literal).replace("\\", "\\\\")
            if inner.search(text):
                files.write_text(path, inner.sub(new, f"{text}\n"))
                yield path


def _write_hook(package: Package, copy: BuildCopy, kept: list[Path]) -> list[Path]:
    script, hook = copy.base / "provision-hook.py", package.base / f"provision-built-{package.name}.pth"
    paths = [path.relative_to(copy.base) for path in kept]
    files.write_text(script, render("built-files.py", base=copy.base, outside=copy.outside, paths=paths))
    files.write_text(hook, f"import sys; exec(open({str(script)!a}, 'rb').read(), {{}})\n")
    return [script, hook]


def _record(package: Package, paths: Iterable[Path]) -> None:
    """Adds these files to the package's RECORD, so `verify` checks them and uninstalling removes them."""
    record = package.record / "RECORD"
    with record.open(encoding="utf-8", errors="surrogateescape", newline="") as stream:
        rows = {row[0]: row for row in csv.reader(stream) if row}
    for path in paths:
        data, name = path.read_bytes(), os.path.relpath(path, package.base)
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        rows[name] = [name, f"sha256={digest}", str(len(data))]
    record.unlink()
    with record.open("w", encoding="utf-8", errors="surrogateescape", newline="") as stream:
        csv.writer(stream, lineterminator="\n").writerows(rows.values())


def _offer(product: Path, place: Path) -> bool:
    """Copies a generated file into the project if it is missing there, because code may look for it there.

    Compiled modules are never copied, nor are files that the next build would take for sources, nor a
    module that states the version, which is only imported. Returns whether the project now has the file.
    """
    name, is_library = product.name, _LIBRARY.fullmatch(product.name)
    if not is_library and any(kind.fullmatch(name) for kind in (NATIVE, BINARY, BUILD_SCRIPT, _VERSION)):
        return False
    is_wanted = not (is_library and _is_module(product))
    if os.access(next(filter(Path.exists, place.parents)), os.W_OK):  # The project may be somebody else's.
        # Python looks for a module only in a folder that exists.
        place.parent.mkdir(parents=True, exist_ok=True)
        if is_wanted and not os.path.lexists(place):
            copy_file(product, partial := place.with_name(f".{name}.{os.getpid()}.partial"))
            partial.replace(place)
    return is_wanted and os.path.lexists(place)


def _is_module(library: Path) -> bool:
    if not library.stat().st_size:
        return False
    with library.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(b"PyInit_") >= 0
