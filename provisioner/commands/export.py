"""The `export` command: finds what to export, has a format write it, and puts the files in place."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import msgspec

from provisioner.commands.common import lock_inputs
from provisioner.commands.common.lock_lookup import FoundLock, find_lock
from provisioner.commands.common.outputs import check_output
from provisioner.context import Context
from provisioner.core import files
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, ProvisionError
from provisioner.core.findings import Finding, distinct, info, warning
from provisioner.core.settings import Slurm
from provisioner.envs import inventory
from provisioner.envs.activation import check_usable
from provisioner.envs.environment import open_environment
from provisioner.exports import checksum, conda_files, containers, formats, jupyter, launchers, pip_files
from provisioner.exports.activation_script import activation_script
from provisioner.exports.address_book import AddressBook
from provisioner.exports.model import Source
from provisioner.install.environment import activation_of
from provisioner.lock import folder
from provisioner.lock.model import LockedStack
from provisioner.lock.selection import choose_stack
from provisioner.reconcile.goal import Goal
from provisioner.target.resolve import Target
from provisioner.tools import slurm

_KERNEL = "ipykernel"
_ANY_PREFIX = Path("/@PREFIX@")
"""Stands for the prefix that the reader of a conda file will choose."""
# The tools that read these formats depend on the file's name. Each entry gives the pattern for the name, the
# effect of another name, and the usual name.
_FILE_NAMES = {
    "conda-lock": (r".*-lock\.ya?ml", "micromamba would make an empty environment of it", "conda-lock.yml"),
    "environment": (r".*(?<!-lock)\.ya?ml", "conda would not read it as an environment", "environment.yml"),
    "pylock": (r"pylock(\.[^.]+)?\.toml", "pip and uv would not read it as a lock", "pylock.toml"),
    "modulefile": (r".*\.lua", "Lmod would read it as Tcl", "NAME.lua"),
}


class ExportOptions(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    format: str
    output: Path | None
    """None only for the jupyter format, which has a default folder."""
    project: Path
    project_named: bool
    lock: Path | None
    target: Callable[[], Target]
    """Called only when one of a lock's stacks has to be chosen."""
    target_named: bool
    slurm: Slurm
    force: bool = False


class Export(msgspec.Struct, frozen=True):
    texts: dict[Path, str]
    """The text of each file to write. The main file comes first."""
    findings: tuple[Finding, ...]


def export(context: Context, order: ExportOptions) -> Export:
    if order.output and order.format in formats.PORTABLE:
        made = _from_lock(context, order, order.output)
    elif order.lock or order.target_named:
        raise BadInput(
            f"The format {order.format} points to a built environment, so it takes no lock or target.",
            f"Give those to `provision create {order.name}`, and then export it.",
        )
    else:
        made = _from_environment(context, order)
    for path, text in made.texts.items():
        check_output(path, partial(checksum.is_replaceable, new=text), force=order.force)
    if order.format == "jupyter":
        made = Export(made.texts, distinct((*made.findings, *_with_ipykernel(context, order.name))))
    for path, text in made.texts.items():
        files.write_text(Path(os.path.realpath(path)), checksum.added_to(text))
    return made


def _from_lock(context: Context, order: ExportOptions, output: Path) -> Export:
    found, stack = _find(context, order)
    name, format_, lock = order.name, order.format, found.lock
    book = AddressBook(context, stack, found.project)
    source, beside = Source(name, lock, stack, book), {}
    if format_ in ("requirements", "pylock"):
        document = pip_files.requirements(source) if format_ == "requirements" else pip_files.pylock(source)
    elif format_ in ("dockerfile", "apptainer"):
        write = containers.dockerfile if format_ == "dockerfile" else containers.apptainer
        activation = activation_of(context, name, containers.PREFIX, lock.overrides.variables, stack)
        document = write(source, activation, context.catalog)
    else:
        activation = activation_of(context, name, _ANY_PREFIX, lock.overrides.variables, stack)
        has_variables = stack.entry.variables or stack.entry.mending_variables or lock.overrides.variables
        script = None
        if stack.entry.plan.accelerator == "cuda" or (format_ == "conda-lock" and has_variables):
            script = f"{output.stem}-activation.py"
            beside[output.with_name(script)] = activation_script(source, activation, context.catalog)
        conda_file = conda_files.conda_lock if format_ == "conda-lock" else conda_files.environment
        document = conda_file(source, activation, script)
    findings = distinct((*_misnamed(format_, output), *found.notes, *document.notes, *book.notes))
    return Export({output: document.text, **beside}, findings)


def _from_environment(context: Context, order: ExportOptions) -> Export:
    name, format_, output = order.name, order.format, order.output
    found = open_environment(context.store.existing(name))
    check_usable(found.prefix)
    link, plan = context.store.link(name), found.stack.entry.plan
    if format_ == "modulefile":
        document = launchers.modulefile(name, found.prefix, plan)
    elif format_ == "sbatch":
        document = launchers.sbatch(name, link, plan, slurm.flags(order.slurm))
    else:
        output = output if output is None or output.name == "kernel.json" else output / "kernel.json"
        output = output or jupyter.kernel_file(name)
        document = launchers.kernel(name, link, plan)
    assert output is not None
    return Export({output: document.text}, distinct((*_misnamed(format_, output), *document.notes)))


def _with_ipykernel(context: Context, name: str) -> list[Finding]:
    if _KERNEL in inventory.installed(context.store.existing(name)):
        return []
    from provisioner.commands import add

    outcome = add.add(context, Goal(name=name), [_KERNEL], save=False)
    report = outcome.report
    if not outcome.moved:
        message = f"{name} does not pass its checks with {_KERNEL}, which a Jupyter kernel runs."
        raise ProvisionError(
            message, f"Run `provision add {_KERNEL} -n {name}` to see why.", more=report.findings
        )
    places = "".join(f" and to {os.path.relpath(path)}" for path in outcome.written)
    added = info(Cause.CHANGED, f"Added {_KERNEL} to {name}{places}; it is {report.verdict}.")
    locked = outcome.stack.entry.notes
    return [added, *(each for each in report.findings if each.severity != "info" and each not in locked)]


def _find(context: Context, order: ExportOptions) -> tuple[FoundLock, LockedStack]:
    """Finds the lock and the stack to export: the lock that the options name, or else the environment's, or
    else the project's.
    """
    in_project = lock_inputs.project_lock(order.project, order.name)
    named = order.lock or (in_project if order.project_named and folder.exists(in_project) else None)
    found = find_lock(context, order.name, order.project, named, named=order.project_named)
    if len(found.stacks) == 1 and not order.target_named:
        return found, found.stacks[0]
    return found, choose_stack(context.catalog, found.lock, order.target()).stack


def _misnamed(format_: str, path: Path) -> Iterator[Finding]:
    pattern, effect, usual = _FILE_NAMES.get(format_, (".*", "", ""))
    if not re.fullmatch(pattern, path.name, re.DOTALL):
        yield warning(Cause.BAD_INPUT, f"Under the name {path.name}, {effect}.", f"Name it {usual}.")
