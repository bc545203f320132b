"""The part of a project that applies to this target, this checkout and these sources."""

from collections.abc import Sequence

from msgspec.structs import replace

from provisioner.core import sources
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.findings import listed, warning
from provisioner.core.versions import canonical
from provisioner.project.model import Project
from provisioner.project.submodules import fill_command, is_skipped, submodule_of
from provisioner.request.model import Overrides
from provisioner.request.stated import cited


def available(project: Project, overrides: Overrides, allowed: Sequence[str], *, gpu: bool) -> Project:
    without = set(map(canonical, overrides.without))
    empty = [folder for folder in project.empty_submodules if not is_skipped(folder, without)]
    kept, notes = [], list(project.notes)
    for requirement in project.requirements:
        folder = submodule_of(requirement.path, project.empty_submodules)
        is_step = not requirement.firm and requirement.origin.file not in project.files
        if requirement.machine not in ("", "gpu" if gpu else "cpu"):
            continue
        if folder in empty and requirement.known_as not in without:
            fill = fill_command(project.root, folder)
            raise BadInput(
                f"{cited(requirement)} is in the submodule {folder}, which is empty.",
                f"Run `{fill}`, or skip it with --without {requirement.known_as}.",
            )
        if folder:
            empty = [other for other in empty if other != folder]
        elif is_step and requirement.url and sources.PROJECT not in allowed:
            message = f"{cited(requirement)} is left out: the source `project` is not allowed."
            if requirement.known_as not in without:
                notes.append(warning(Cause.SOURCE_UNAVAILABLE, message, "Add project to --sources."))
        else:
            kept.append(requirement)
    if empty:
        message = f"These submodules are empty: {listed(empty)}."
        notes.append(warning(Cause.PROJECT_FILES, message, f"Run `{fill_command(project.root, *empty)}`."))
    return replace(project, requirements=tuple(kept), notes=tuple(notes))
