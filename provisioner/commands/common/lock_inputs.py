"""Finds the project and the lock that a command is about, and takes over somebody's lock with care."""

import contextlib
import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.findings import Finding, info, warning
from provisioner.envs.project_lookup import LOCK_FOLDERS
from provisioner.lock import folder, freshness, placeholders, variables
from provisioner.lock.model import Lock
from provisioner.project.flat_layout import takes_folders_for_packages
from provisioner.project.layout import enclosing_root
from provisioner.project.model import Project
from provisioner.project.reader import NothingListed, read_project
from provisioner.request import additions, specs
from provisioner.request.model import Overrides
from provisioner.target.gpus import as_option
from provisioner.target.host import Host

_NONE = Overrides()


class Inputs(Struct, frozen=True):
    project: Project | None
    lock: Lock | None
    """One to be built as it is."""
    notes: tuple[Finding, ...]
    remedy: str = ""
    """How to mend that lock."""
    place: Path | None = None
    """Where it is."""


def project_lock(path: Path, name: str) -> Path:
    """`path` is a project's folder, or one of its dependency files."""
    root = enclosing_root(path.absolute()) if path.is_file() else path
    plain, hidden = (root / each / name for each in LOCK_FOLDERS)
    if folder.exists(plain):
        return plain
    return hidden if hidden.parent.is_dir() or takes_folders_for_packages(root) else plain


def no_project(context: Context) -> Path:
    """An empty folder that stands for the project of an environment that has none."""
    return context.settings.home / "projects" / "none"


def check_inside(place: Path) -> None:
    """For a project's own lock, before it is written."""
    if (
        real := Path(os.path.realpath(place))
    ) != place.parent.parent.resolve() / place.parent.name / place.name:
        raise BadInput(
            f"{place} leads through a link to {real}, and a project may not choose where provision writes.",
            f"If you do want the lock there, add: --output {shlex.quote(str(real))}",
        )


def read(
    path: Path, overrides: Overrides, *, empty: bool = False, unsaved: Mapping[Path, bytes] | None = None
) -> Project:
    """A folder that lists nothing is a project if the options name packages, or if `empty` allows it."""
    try:
        return read_project(path, extras=overrides.extras, groups=overrides.groups, unsaved=unsaved)
    except NothingListed as nothing:
        if not overrides.with_ and not empty:
            raise
        files = [each for each in path.iterdir() if each.name[0] != "." and each.name != "lockfiles"]
        return Project(root=path.resolve(), notes=(info(Cause.PROJECT_FILES, str(nothing)),) if files else ())


def inputs_of(
    context: Context,
    name: str,
    path: Path,
    lock_folder: Path | None,
    given: Overrides,
    *,
    named: bool,
    empty: bool = False,
) -> Inputs:
    """`named` is whether --project was given. Refuses a lock that is stale."""
    variables.check_storable(given)
    place = lock_folder or project_lock(path, name)
    if lock_folder is None and not folder.exists(place):
        found = read(path, given, empty=empty)
        return Inputs(found, None, disclosed(context, found, None, given))
    lock = folder.read_lock(place)
    overrides, notes = merged(lock.overrides, given), []
    its_own = lock_folder is None or named
    project = read(path, overrides, empty=True) if its_own else _nearby(context, lock, overrides, place, path)
    command = relock_command(name, path, lock_folder, given)
    if reasons := freshness.staleness(lock, project if its_own else None, overrides, context.catalog):
        first, *rest = (freshness.stale(reason, command) for reason in reasons)
        raise BadInput(f"{place}: {first.message}", first.remedy, cause=first.cause, more=tuple(rest))
    if not its_own and freshness.staleness(lock, project, overrides, context.catalog):
        notes.append(
            warning(Cause.LOCK_STALE, f"{place} is older than the project's files; it is built as it is.")
        )
    notes += [
        warning(Cause.LOCK_STALE, f"{place}: {edit}", f"Run `{command}`.") for edit in freshness.edits(lock)
    ]
    notes += disclosed(context, None, lock, given)
    return Inputs(
        project,
        replace(lock, overrides=trusted(context, overrides, given)),
        tuple(notes),
        f"To mend the lock, run: {command} --verify",
        place,
    )


def merged(locked: Overrides, given: Overrides) -> Overrides:
    """What is not given again stays as the lock has it."""
    changes = {field: value for field in given.__struct_fields__ if (value := getattr(given, field))}
    result = replace(locked, **changes | {"variables": locked.variables | given.variables})
    typed = additions.typed_part(locked)
    return additions.keeping(
        replace(result, with_=given.with_ or typed.with_, without=given.without or typed.without), locked
    )


def trusted(context: Context, overrides: Overrides, given: Overrides) -> Overrides:
    """Of the variables that run code, only those that this user gave."""
    return replace(
        overrides, variables=variables.harmless(overrides.variables, context.catalog) | given.variables
    )


def disclosed(
    context: Context, project: Project | None, lock: Lock | None, given: Overrides
) -> tuple[Finding, ...]:
    """What the project and the lock set, run and send. The last is said at once, before anything is sent."""
    brought: dict[str, str] = {}
    urls = [specs.parse_with(text).url for text in given.with_]
    for stack in lock.stacks if lock else ():
        brought |= stack.entry.variables
        urls += [package.url for package in stack.pip]
    if project:
        brought |= dict(project.variables)
        urls += [r.url for r in (*project.requirements, *project.constraints, *project.overrides)]
    sent = tuple(dict.fromkeys(placeholders.notes(urls)))
    for note in sent:
        context.tell(note)
    overrides = merged(lock.overrides, given) if lock else given
    typed = replace(given, check=None) if given.check == context.settings.configured.check else given
    return (*sent, *variables.notes(brought | overrides.variables, overrides.check, typed, context.catalog))


def relock_command(name: str, path: Path, output: Path | None, given: Overrides = _NONE) -> str:
    words = ["provision", "lock", name, *([] if path.absolute() == Path.cwd() else ["--project", str(path)])]
    return shlex.join([*words, *(["--output", str(output)] if output else []), *freshness.options(given)])


def extending(relock: str, host: Host) -> str:
    """The commands that add a machine to a lock. `relock` is the one that locks it again."""
    capabilities = dict.fromkeys(gpu.compute_capability for gpu in host.gpus)
    gpus = (word for each in dict.fromkeys(map(as_option, host.gpus)) for word in ("--gpu", each))
    machine = ["--driver", host.driver, *gpus] if host.gpus and host.driver else ["--cpu"]
    profile = f"sm{next(iter(capabilities))}-driver{host.driver}" if host.gpus else "cpu"
    words = ["provision", "detect", *machine, "--glibc", host.glibc, "--arch", host.arch, "--save", profile]
    return f"{shlex.join(words)} && {relock} --add-target {profile}"


def _nearby(context: Context, lock: Lock, overrides: Overrides, place: Path, path: Path) -> Project | None:
    """Only a lock was named. A nearby folder is its project if it asks for the same, or has the same name."""
    own = place.absolute().parent
    for root in (*([own.parent] if own.name in LOCK_FOLDERS else ()), path):
        with contextlib.suppress(BadInput):
            project = read_project(root, extras=overrides.extras, groups=overrides.groups)
            if freshness.has_inputs_of(lock, project) or (
                project.name and f"package {project.name}" in lock.inputs
            ):
                return project
    return None
