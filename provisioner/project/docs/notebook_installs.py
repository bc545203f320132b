"""The packages that a project's notebooks install. Often they are the only place that names one."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from provisioner.project.code.notebooks import SUFFIX, notebook_commands
from provisioner.project.collector import Malformed
from provisioner.project.docs.installs import parse_install
from provisioner.project.docs.shell import parse_commands
from provisioner.project.formats.pip_spec import parse_requirement
from provisioner.project.layout import walk
from provisioner.project.model import Origin, PipRequirement

_MOST_NOTEBOOKS = 20


def notebook_installs(root: Path) -> Iterator[PipRequirement]:
    """Paths are left out, since they are those of a hosted machine."""
    files = (file for files in walk(root, depth=2, folders=200) for file in files if file.suffix == SUFFIX)
    for file in itertools.islice(files, _MOST_NOTEBOOKS):
        for word in _packages(file):
            with contextlib.suppress(Malformed):
                package = parse_requirement(word, Origin(str(file.relative_to(root))))
                yield from () if package.path or "$" in word else [replace(package, firm=False)]


def _packages(file: Path) -> Iterator[str]:
    """A name that is meant for another index may be a stranger's on PyPI."""
    for line in (line for line in notebook_commands(file) if "install" in line):
        for command in parse_commands(line):
            install = parse_install(command.program, command.words[1:])
            yield from install.packages if install and install.tool == "pip" and not install.indexes else ()
