"""The packages in a repository's subfolders, and requirements that name them by URL or by name."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from provisioner.core.errors import BadInput
from provisioner.core.versions import canonical
from provisioner.project.collector import Collector, Malformed
from provisioner.project.formats.metadata import read_metadata
from provisioner.project.formats.pip_spec import locate
from provisioner.project.formats.selection import Selection
from provisioner.project.layout import VENDORED, listing, walk
from provisioner.project.model import PipRequirement
from provisioner.project.submodules import submodules
from provisioner.tools import git

_PACKAGE_LIMIT = 50
_GIT = re.compile(
    r"git\+[^#]*/(?P<name>[^/@#]+?)(?:\.git)?/?(?:@[^#@]*)?(?:#(?:.*subdirectory=(?P<folder>[^&]+))?.*)?"
)


class Subfolders:
    def __init__(self, root: Path, documented: Iterable[str]) -> None:
        self.root = root
        folders = [root / folder for folder in (*documented, *submodules(root))]
        folders += [files[0].parent for files in walk(root, depth=2, folders=200) if files]
        folders += [folder for name in sorted(VENDORED) for folder in listing(root / name)[1]]
        found = (self._package(folder) for folder in dict.fromkeys(folders) if folder != root)
        self.packages = {
            package.path: package for package in itertools.islice(filter(None, found), _PACKAGE_LIMIT)
        }
        """The packages as requirements. The keys are their paths."""

    def _package(self, folder: Path) -> PipRequirement | None:
        file = next(filter(os.path.isfile, (folder / "pyproject.toml", folder / "setup.py")), None)
        scratch = Collector(self.root)
        with contextlib.suppress(BadInput, Malformed):
            if file and (package := read_metadata(scratch, folder)[0]).installable:
                path = locate(str(folder), (self.root,), self.root) or ""
                return PipRequirement(
                    name=package.name, path=path, editable=True, origin=scratch.origin(file)
                )
        return None

    def dependencies(self, folder: str) -> list[str]:
        """The names that the package in `folder` requires."""
        scratch = Collector(self.root)
        with contextlib.suppress(BadInput):
            package = read_metadata(scratch, self.root / folder)[0]
            Selection(scratch, package).add(package.dependencies or ())
        return [requirement.name for requirement in scratch.requirements if requirement.name]

    @cached_property
    def repository_names(self) -> set[str]:
        """The names of the repository. A downloaded archive unpacks to a folder such as `name-main`."""
        names = (re.sub(r"-(main|master)$", "", self.root.name), git.origin_name(self.root))
        return {canonical(name) for name in names if name}

    def own_folder(self, requirement: PipRequirement) -> str | None:
        """If the requirement is this repository's own git URL, returns the folder that it names."""
        url = _GIT.fullmatch(requirement.url)
        if not url or canonical(url["name"]) not in self.repository_names:
            return None
        return os.path.normpath(url["folder"] or ".")

    def from_checkout(self, requirement: PipRequirement) -> PipRequirement:
        """Replaces the repository's own URL with the subfolder's package, and gives a bare path its name."""
        package = self.packages.get(self.own_folder(requirement) or requirement.path)
        if not package:
            return requirement
        editable = requirement.editable or bool(requirement.url)
        return replace(
            requirement, name=package.name or requirement.name, url="", path=package.path, editable=editable
        )
