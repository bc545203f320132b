"""The `export` command: finds what to export, has a format write it, and puts the files in place."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import platformdirs

from provisioner import files
from provisioner.causes import Cause
from provisioner.context import Context
from provisioner.envs.activation import check_usable
from provisioner.envs.environment import open_environment
from provisioner.errors import BadInput
from provisioner.exports import conda_files, containers, launchers, pip_files
from provisioner.exports.activation_script import activation_script
from provisioner.exports.address_book import AddressBook
from provisioner.exports.model import Source
from provisioner.findings import Finding, distinct, warning
from provisioner.install.building import activation_of
from provisioner.lock import folder
from provisioner.lock.model import Lock, LockedStack
from provisioner.lock.selection import choose_stack
from provisioner.project.model import Project
from provisioner.settings import Slurm
from provisioner.target.resolve import Target
from provisioner.tools import slurm
from provisioner.workflows import choosing, lock_lookup

_ANY_PREFIX = Path("/@PREFIX@")
"""Stands for the prefix that the reader of a conda file will choose."""
# Their readers go by the file's name.
_FILE_NAMES = {
    "conda-lock": (r".*-lock\.ya?ml", "micromamba would make an empty environment of it", "conda-lock.yml"),
    "environment": (r".*(?<!-lock)\.ya?ml", "conda would not read it as an environment", "environment.yml"),
    "pylock": (r"pylock(\.[^.]+)?\.toml", "pip and uv would not read it as a lock", "pylock.toml"),
    "modulefile": (r".*\.lua", "Lmod would read it as Tcl", "NAME.lua"),
}


class LockSearch(msgspec.Struct, frozen=True, kw_only=True):
    """Where to look for a lock, and how to choose among its stacks."""

    project: Path
    project_named: bool
    lock: Path | None
    target: Callable[[], Target]
    target_named: bool


class Export(msgspec.Struct, frozen=True):
    texts: dict[Path, str]
    """By the file that each belongs in. The format's own comes first."""
    findings: tuple[Finding, ...]


def from_lock(context: Context, name: str, format_: str, output: Path, origin: LockSearch) -> Export:
    lock, stack, project = _find(context, name, origin)
    book = AddressBook(context, stack, project)
    source, beside = Source(name, lock, stack, book), {}
    if format_ in ("requirements", "pylock"):
        document = pip_files.requirements(source) if format_ == "requirements" else pip_files.pylock(source)
    elif format_ in ("dockerfile", "apptainer"):
        write = containers.dockerfile if format_ == "dockerfile" else containers.apptainer
        document = write(
            source, activation_of(context, name, containers.PREFIX, lock, stack), context.catalog
        )
    else:
        activation = activation_of(context, name, _ANY_PREFIX, lock, stack)
        has_variables = stack.entry.variables or lock.overrides.variables
        script = None
        if stack.entry.plan.accelerator == "cuda" or (format_ == "conda-lock" and has_variables):
            script = f"{output.stem}-activation.py"
            beside[output.with_name(script)] = activation_script(source, activation, context.catalog)
        conda_file = conda_files.conda_lock if format_ == "conda-lock" else conda_files.environment
        document = conda_file(source, activation, script)
    findings = distinct((*_misnamed(format_, output), *document.notes, *book.notes))
    return Export({output: document.text, **beside}, findings)


def from_environment(
    context: Context, name: str, format_: str, output: Path | None, options: Slurm
) -> Export:
    """Only a kernel can go without `output`."""
    found = open_environment(context.store.existing(name))
    check_usable(found.prefix)
    link, plan = context.store.link(name), found.stack.entry.plan
    if format_ == "modulefile":
        document = launchers.modulefile(name, found.prefix, plan)
    elif format_ == "sbatch":
        document = launchers.sbatch(name, link, plan, slurm.flags(options))
    else:
        document = launchers.kernel(name, link, plan)
        output = output if output is None or output.name == "kernel.json" else output / "kernel.json"
    path = output or _own_kernel(name)
    return Export({path: document.text}, distinct((*_misnamed(format_, path), *document.notes)))


def write(export: Export) -> None:
    for path in export.texts:
        if path.exists() and not path.is_file():
            raise BadInput(f"{path} is not a regular file.", "Give --output the name of a file.")
    for path, text in export.texts.items():
        files.write_text(Path(os.path.realpath(path)), text)


def _find(context: Context, name: str, origin: LockSearch) -> tuple[Lock, LockedStack, Project | None]:
    """A lock that the options name, else the environment's, else the project's."""
    in_project = choosing.project_lock(origin.project, name)
    named = origin.lock or (in_project if origin.project_named and folder.exists(in_project) else None)
    found = lock_lookup.find_lock(context, name, origin.project, named, named=origin.project_named)
    if len(found.stacks) == 1 and not origin.target_named:
        return found.lock, found.stacks[0], found.project
    return found.lock, choose_stack(context.catalog, found.lock, origin.target()).stack, found.project


def _own_kernel(name: str) -> Path:
    data = os.environ.get("JUPYTER_DATA_DIR") or platformdirs.user_data_path("jupyter")
    path = Path(data, "kernels", name.lower(), "kernel.json")
    if path.exists() and '"provision":' not in files.read_text(path):
        raise BadInput(
            f"{path.parent} is a kernel that provision did not write.",
            f"Run `jupyter kernelspec remove {name.lower()}`, or give another folder with --output.",
        )
    return path


def _misnamed(format_: str, path: Path) -> Iterator[Finding]:
    pattern, effect, usual = _FILE_NAMES.get(format_, (".*", "", ""))
    if not re.fullmatch(pattern, path.name, re.DOTALL):
        yield warning(Cause.BAD_INPUT, f"Under the name {path.name}, {effect}.", f"Name it {usual}.")
