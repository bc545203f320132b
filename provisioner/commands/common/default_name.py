"""Which environment and project a command is about, when NAME is left out."""

import re
from collections.abc import Sequence
from pathlib import Path

from provisioner.context import Context
from provisioner.core.errors import BadInput
from provisioner.envs import project_lookup, record
from provisioner.project.layout import enclosing_root

_PROJECT_SIGNS = ("pyproject.toml", "setup.py", "requirements.txt", "environment.yml", "environment.yaml")


def existing(context: Context, usage: str) -> str:
    """The environment of the project that holds the current folder. `usage` has {} in place of NAME."""
    found = project_lookup.nearest(context.store, project_lookup.upwards(Path.cwd()))
    if found:
        return _only(found.environments or found.locks, found.root, usage)
    others = list(project_lookup.owners(context.store))
    remedy = "Run `provision create` in the project's folder"
    raise BadInput(
        f"No environment belongs to {Path.cwd()}." + (f" There are: {', '.join(others)}." if others else ""),
        f"{remedy}, or name one, as in `provision {usage.replace('{}', others[0])}`."
        if others
        else f"{remedy}.",
    )


def is_implied(context: Context, name: str) -> bool:
    found = project_lookup.nearest(context.store, project_lookup.upwards(Path.cwd()))
    return bool(found and found.environments == (name,))


def with_project(context: Context, given: Path | None, usage: str, *, locks_first: bool) -> tuple[str, Path]:
    """The name and the path of the project that --project gave, or else that holds the current folder.

    A project with no environment and no lock goes by its folder's name.
    """
    root = (enclosing_root(given.absolute()) if given.is_file() else given).resolve() if given else Path.cwd()
    found = project_lookup.nearest(
        context.store, [root] if given else project_lookup.upwards(root, _PROJECT_SIGNS)
    )
    if not found:
        return _new_name(context, root, usage), given or Path()
    names = found.environments or found.locks
    if locks_first and found.locks:
        names = tuple(name for name in found.locks if name in found.environments) or found.locks
    own = _folder_name(context, found.root)
    name = own if own in names else _only(names, found.root, usage)
    if name not in found.environments and not locks_first:
        _check_free(context, name, found.root, usage)
    return name, given or _path_of(context, name, found)


def _path_of(context: Context, name: str, found: project_lookup.Located) -> Path:
    prefix = context.store.current(name) if name in found.environments else None
    if prefix and (asked := record.read_record(prefix).invocation) and asked.file:
        return found.root / asked.file
    return Path() if found.root == Path.cwd() else found.root


def _only(names: Sequence[str], root: Path, usage: str) -> str:
    if len(names) > 1:
        raise BadInput(
            f"{root} has several environments: {', '.join(names)}.",
            f"Name one, as in `provision {usage.replace('{}', names[0])}`.",
        )
    return names[0]


def _new_name(context: Context, root: Path, usage: str) -> str:
    name = _folder_name(context, root)
    _check_free(context, name, root, usage)
    return name


def _check_free(context: Context, name: str, root: Path, usage: str) -> None:
    """Only a name that was typed may take over another project's environment."""
    owners, clones = project_lookup.owners(context.store), context.settings.home / "projects"
    if (owner := owners.get(name)) and owner.exists() and not owner.parent == root.parent == clones:
        free = next(other for n in range(2, len(owners) + 3) if (other := f"{name[:60]}-{n}") not in owners)
        raise BadInput(
            f"The name {name} is taken by the environment of {owner}.",
            f"Give another, as in `provision {usage.replace('{}', free)}`.",
        )


def _folder_name(context: Context, root: Path) -> str:
    is_clone = root.parent == context.settings.home / "projects"  # Its folder's name ends in the commit.
    name = root.name.rpartition("-")[0] if is_clone else root.name
    return re.sub(r"[^A-Za-z0-9._-]+", "-", name).strip("._-")[:64] or "env"
