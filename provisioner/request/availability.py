"""The part of a project that applies to this target, this checkout and these sources."""

from collections.abc import Sequence
from itertools import filterfalse

from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import matches
from provisioner.core import sources
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.findings import listed, warning
from provisioner.core.versions import canonical
from provisioner.project.model import Project
from provisioner.project.submodules import fill_command, is_skipped, submodule_of
from provisioner.request.model import Overrides
from provisioner.request.specs import parse_with
from provisioner.request.stated import Requirement, cited, name_of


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


def for_cpu(project: Project, overrides: Overrides, catalog: Catalog) -> Project:
    """Leaves out what exists only for CUDA. Starting the project shows whether it can do without."""
    decided = {*map(canonical, overrides.without), *(parse_with(each).known_as for each in overrides.with_)}

    def is_left(requirement: Requirement) -> bool:
        name = name_of(requirement, catalog)
        return name not in decided and matches(name, catalog.packages.only_cuda)

    declared: list[Requirement] = [*project.requirements, *project.conda]
    notes = [
        warning(Cause.CHANGED, f"Left out {cited(each)}: it needs CUDA, and this environment is for the CPU.")
        for each in filter(is_left, declared)
    ]
    return replace(
        project,
        requirements=tuple(filterfalse(is_left, project.requirements)),
        conda=tuple(filterfalse(is_left, project.conda)),
        hints=tuple(filterfalse(is_left, project.hints)),
        notes=(*project.notes, *notes),
    )
