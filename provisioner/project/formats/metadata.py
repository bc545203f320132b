"""Merges one folder's pyproject.toml, setup.cfg and setup.py. If they disagree, the earlier file wins."""

import os
from pathlib import Path

from provisioner.project.collector import Collector
from provisioner.project.formats.document import Node
from provisioner.project.formats.package import PackageMetadata
from provisioner.project.formats.poetry import read_poetry
from provisioner.project.formats.pyproject import entries_of, read_pyproject
from provisioner.project.formats.setuptools.setup_cfg import read_setup_cfg
from provisioner.project.formats.setuptools.setup_py import read_setup_py
from provisioner.project.formats.toml_document import load_toml

PACKAGING_FILES = ("pyproject.toml", "setup.cfg", "setup.py")


def read_metadata(collector: Collector, folder: Path) -> tuple[PackageMetadata, Node]:
    """Returns the package, and the `[tool]` table of pyproject.toml, which is empty if there is none."""
    package = PackageMetadata(folder)
    pyproject, setup_cfg, setup_py = (folder / name for name in PACKAGING_FILES)
    if os.path.isfile(pyproject):
        document = _read_pyproject(collector, pyproject, package)
    else:
        document = Node(collector, pyproject, collector.relative(pyproject), {}, None)
    tool = document["tool"]
    if os.path.isfile(setup_cfg):
        read_setup_cfg(collector, setup_cfg, package)
    if os.path.isfile(setup_py):
        read_setup_py(collector, setup_py, package)
    if tool["uv"]["package"].value is False or tool["poetry"]["package-mode"].value is False:
        package.installable = False
    elif package.name and document:
        package.installable |= _is_buildable(document, package)
    return package, tool


def _read_pyproject(collector: Collector, path: Path, package: PackageMetadata) -> Node:
    document = load_toml(collector, path)
    tool = document["tool"]
    read_pyproject(document, package)
    if tool["poetry"]:
        read_poetry(tool["poetry"], package)
    if tool["uv"]["dev-dependencies"]:
        package.offer_group("dev", entries_of(tool["uv"]["dev-dependencies"]))
    return document


def _is_buildable(document: Node, package: PackageMetadata) -> bool:
    tool = document["tool"]
    if tool["poetry"] and "setuptools" not in document["build-system"]["build-backend"].text():
        # Poetry writes a [build-system] into every project, but builds only those whose code it finds.
        return bool(tool["poetry"]["packages"]) or _has_module(package)
    stated = document["build-system"] or tool["setuptools"] or tool["uv"]["package"].value is True
    return bool(stated) or _has_module(package)


def _has_module(package: PackageMetadata) -> bool:
    module = package.name.replace("-", "_")
    for folder in (package.folder, package.folder / "src"):
        names = os.listdir(folder) if os.access(folder, os.R_OK) and os.path.isdir(folder) else ()
        if any(name.lower() in (module, f"{module}.py") for name in names):
            return True
    return False
