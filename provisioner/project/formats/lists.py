"""Files that list packages, as opposed to packaging files: recognising and reading them."""

import contextlib
import re
from pathlib import Path
from typing import Literal

from provisioner.core.errors import BadInput
from provisioner.project.collector import Collector
from provisioner.project.formats.conda import read_environment, read_package_list
from provisioner.project.formats.conda_spec import BUILT
from provisioner.project.formats.requirements import logical_lines, read_requirements
from provisioner.project.layout import LIST_FOLDERS

Kind = Literal["pip", "conda", "pipfile"]

_PIP_NAME = re.compile(r"(.*[-_.])?(requirements?|reqs)([-_.].*)?\.(txt|in)|requirements\w*\.txt")
_CONDA_NAME = re.compile(r"(.*[-_.])?(env|environment|conda|mamba|requirements)([-_.\d].*)?\.ya?ml")
_DEPENDENCIES = re.compile(r"^ {0,4}dependencies *:\s*(?:#.*\n\s*)*[-\[]", re.MULTILINE)


def kind_of(collector: Collector, path: Path, *, named: bool = False) -> Kind | None:
    """Returns the format of the file, or None if it is no package list.

    Set `named` for a file that an install line names.
    """
    kind = _kind_by_name(collector, path, named=named)
    with contextlib.suppress(BadInput):
        if kind and is_our_own(collector.text(path)):
            message = "provision wrote this file, so it is not read."
            collector.note(collector.origin(path), message, "To read it anyway, name it with --project.")
            return None
    return kind


def is_our_own(text: str) -> bool:
    """Whether provision wrote this file, as an export or a lock.

    Such a file records the choices for one machine, not the project's needs.
    """
    return re.match(r"#.*[Ww]ritten by `provision (export|lock)`", text[:1000]) is not None


def _kind_by_name(collector: Collector, path: Path, *, named: bool) -> Kind | None:
    name, folder = path.name.lower(), path.parent.name.lower()
    if name == "pipfile":
        return "pipfile"
    if name.endswith((".yml", ".yaml")):
        at_root = path.parent == collector.root
        if named or (at_root and path.stem.lower() == "environment"):
            return "conda"
        likely = at_root or _CONDA_NAME.fullmatch(name) or re.search("env|conda", folder)
        return "conda" if likely and name[0] != "." and _lists_dependencies(collector, path) else None
    in_folder = folder in LIST_FOLDERS and name.endswith((".txt", ".in"))
    return "pip" if named or in_folder or _PIP_NAME.fullmatch(name) else None


def _lists_dependencies(collector: Collector, path: Path) -> bool:
    """Whether a YAML file has a `dependencies:` key.

    The name is not enough, because configuration files are also called env.yaml.
    """
    try:
        return _DEPENDENCIES.search(collector.text(path)) is not None
    except BadInput:
        return False


def is_package_list(text: str) -> bool:
    """Whether a text file is for `conda create --file`, whatever its name says."""
    if re.search(r"^# \$ conda create --name <env> --file", text[:500], re.MULTILINE):
        return True
    lines = [line for _, line in logical_lines(text[:5000].split("\n"))]
    return 2 * sum(BUILT.fullmatch(line) is not None for line in lines) > len(lines)


def read_list(collector: Collector, path: Path) -> None:
    if path.suffix.lower() in (".yml", ".yaml"):
        read_environment(collector, path)
    elif is_package_list(collector.text(path)):
        read_package_list(collector, path)
    else:
        read_requirements(collector, path)
