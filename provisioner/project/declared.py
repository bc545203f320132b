"""Reads the chosen files, and adds what the project's package declares to what they list."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from provisioner.project.collector import Collector
from provisioner.project.formats.document import Node
from provisioner.project.formats.lists import read_list
from provisioner.project.formats.locks import read_lock
from provisioner.project.formats.markers import fits_linux
from provisioner.project.formats.package import PackageMetadata
from provisioner.project.formats.pipfile import read_pipfile
from provisioner.project.formats.poetry import read_poetry_sources
from provisioner.project.formats.pythons import add_python
from provisioner.project.formats.selection import Selection
from provisioner.project.formats.uv import read_uv
from provisioner.project.model import PipRequirement


def read_declared(
    collector: Collector,
    files: Sequence[Path],
    package: PackageMetadata,
    tool: Node,
    *,
    with_package: bool,
    extras: Sequence[str],
    groups: Sequence[str],
    locked: bool = True,
) -> None:
    """Reads `files` and the package's own metadata into `collector`.

    `with_package` adds the package's dependencies even if no file requires the package. `locked` says whether
    a uv.lock or poetry.lock in its folder belongs to the package.
    """
    selection = Selection(collector, package)
    locks = []
    for path in files:
        if path.name.lower() == "pipfile":
            _add_pipfile(collector, path, package, selection)
            locks.append(path.with_name("Pipfile.lock"))
        else:
            read_list(collector, path)
    if any(map(selection.is_own, collector.requirements)):
        package.installable = with_package = True
    if broken := package.unparsed:
        if files or package.has_dependencies:
            collector.warn(broken.origin, f"{broken.failure} The file is ignored.")
        else:
            collector.reject(broken.origin, broken.failure)
    listed = len(collector.requirements)
    if with_package:
        selection.add(package.dependencies or ())
        _defer_to_lists(collector, listed)
    for extra in extras:
        selection.add_extra(extra)
    for group in groups:
        selection.add_group(group)
    selection.absorb_own()
    if package.python and (with_package or package.installable):
        add_python(collector, *package.python)
    if with_package or extras or groups:
        read_tools(tool, selection)
        own = (package.folder / name for name in ("uv.lock", "poetry.lock"))
        locks += (
            [path for path in own if os.path.isfile(path)][:1] if package.has_dependencies and locked else []
        )
    stating = dict.fromkeys(found.origin.file for found in collector.requirements + collector.overrides)
    collector.files += [Path(os.path.normpath(collector.root / file)) for file in stating]
    for lock in locks:
        if os.path.isfile(lock):
            read_lock(collector, lock)


def read_tools(tool: Node, selection: Selection) -> None:
    if tool["uv"]:
        read_uv(tool["uv"], selection.extras, selection.groups)
    if tool["poetry"]:
        read_poetry_sources(tool["poetry"])


def _add_pipfile(collector: Collector, path: Path, package: PackageMetadata, selection: Selection) -> None:
    pipfile = read_pipfile(collector, path)
    collector.files.append(path)
    if pipfile.python:
        add_python(collector, *pipfile.python)
    for name, entries in pipfile.groups.items():
        package.offer_group(name, entries)
    selection.add(pipfile.dependencies or ())


def _defer_to_lists(collector: Collector, listed: int) -> None:
    """Drops a dependency of the package if a requirements file pins it or a conda file supplies it.

    Its extras are kept. The first `listed` requirements are those from the files.
    """
    first, declared = collector.requirements[:listed], collector.requirements[listed:]
    pinned = pinned_names(first)
    conda = {found.name.replace("_", "-"): found.version for found in collector.conda}
    collector.requirements = first
    for found in declared:
        from_conda = found.name in conda and (conda[found.name] or not is_exact(found))
        if found.name not in pinned and not from_conda:
            first.append(found)
        elif found.extras:
            first.append(replace(found, specifier="", url="", path="", editable=False))


def pinned_names(requirements: Sequence[PipRequirement]) -> set[str]:
    return {
        found.name for found in requirements if found.name and is_exact(found) and fits_linux(found.marker)
    }


def is_exact(requirement: PipRequirement) -> bool:
    return bool(requirement.url or requirement.path) or requirement.specifier.startswith("==")
