"""Reads an environment that provision did not make as a project, so that it can be built again.

The copy has the same packages, with a consistent GPU stack.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import matches
from provisioner.core import versions
from provisioner.core.errors import BadInput
from provisioner.envs import inventory
from provisioner.envs.inventory import Package, direct_url
from provisioner.lock.changes import Change
from provisioner.lock.model import LockedStack
from provisioner.project.model import CondaRequirement, Origin, PipRequirement, Project, PythonRequirement

_ORIGIN = Origin("the old environment")


def project_of(prefix: Path, root: Path, catalog: Catalog) -> Project:
    """A project that prefers each installed version wherever it fits. `root` is an empty folder for it."""
    sites = inventory.site_packages(prefix)
    if not sites:
        raise BadInput(
            f"{prefix} has no Python packages to take over.", "Give the folder that holds bin/python."
        )
    installed, owners = inventory.distributions(sites), inventory.conda_owners(prefix)
    requirements, preferences = [], []
    for name, package in installed.items():
        if name in catalog.library_of_wheel or matches(name, catalog.conda.follows_framework):
            continue
        pin = f"=={versions.parsed(package.version)}"
        if framework := catalog.framework_of(name):
            # The version is only a preference; a pin in an environment dump would be firm. A plugin gets no
            # preference, because its name is tied to the old CUDA.
            requirements.append(PipRequirement(name=name, origin=_ORIGIN))
            table = catalog.frameworks[framework]
            if not any(name in series.plugins for series in table.builds):
                preferences.append(PipRequirement(name=name, specifier=pin, firm=False, origin=_ORIGIN))
        elif name not in owners and name not in catalog.packages.basics:
            requirements.append(
                _direct(package, root) or PipRequirement(name=name, specifier=pin, firm=False, origin=_ORIGIN)
            )
    python = versions.first(sites[-1].parent.name.removeprefix("python"), 2)
    return Project(
        root=root,
        pythons=(PythonRequirement(f"=={python}.*", False, _ORIGIN),),
        requirements=tuple(requirements),
        constraints=tuple(preferences),
        conda=tuple(_conda(prefix, set(owners.values()), catalog)),
    )


def changes(prefix: Path, stack: LockedStack) -> tuple[Change, ...]:
    """The Python packages and CUDA packages that differ between `prefix` and `stack`."""
    python = {name: package.version for name, package in inventory.installed(prefix).items()}
    conda = {name: package.version for name, package in inventory.conda_packages(prefix).items()}
    old, new = conda | python, stack.versions
    kept = {versions.canonical(name) for name in new} | {package.name for package in stack.entry.local}
    names = {name for name in python if name in new or name not in kept}
    names |= {package.name for package in stack.pip}
    names |= {"python", "cudatoolkit", "cudnn"} & (conda.keys() | new.keys())
    changed = sorted(name for name in names if old.get(name) != new.get(name))
    return tuple(Change(stack.entry.folder, name, old.get(name), new.get(name)) for name in changed)


def _direct(package: Package, root: Path) -> PipRequirement | None:
    if not (origin := direct_url(package)):
        return None
    url, fragment = origin.url, f"#subdirectory={origin.subdirectory}" if origin.subdirectory else ""
    if vcs := origin.vcs_info:
        url = f"{vcs.vcs}+{url}@{vcs.commit_id}"
    if not url.startswith("file:"):
        return PipRequirement(name=package.name, url=url + fragment, origin=_ORIGIN)
    if not os.path.exists(path := unquote(urlsplit(url).path)):
        return None
    editable = bool(origin.dir_info and origin.dir_info.editable)
    return PipRequirement(
        name=package.name, path=os.path.relpath(path, root), editable=editable, origin=_ORIGIN
    )


def _conda(prefix: Path, with_python: set[str], catalog: Catalog) -> Iterator[CondaRequirement]:
    """The conda packages to take over: Python packages, and programs that no other package depends on."""
    packages = inventory.conda_packages(prefix)
    needed = {name for package in packages.values() for name in package.conda_dependencies()}
    for name, package in packages.items():
        is_framework = catalog.framework_of(catalog.conda.pypi_name(name))
        if is_framework or name in ("python", *catalog.packages.basics):
            continue
        if name in with_python or name not in needed or name in catalog.conda.flavours:
            yield CondaRequirement(name=name, version=f"=={package.version}", firm=False, origin=_ORIGIN)
