"""The lines of a `pip freeze` that the project does not use."""

from collections.abc import Iterator, Sequence

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.project.code.imports import imported_modules
from provisioner.project.model import PipRequirement, Project
from provisioner.resolve.providers import resembles

_LEAST_LINES, _LEAST_SORTED = 30, 15
"""People pin a dozen packages by hand. A longer list of exact pins was written, and sorted, by pip."""


def unused(project: Project, names: Sequence[str], catalog: Catalog) -> tuple[PipRequirement, ...]:
    """Of these packages, the pins that stand in a freeze and that the project's code does not import."""
    pins = [r for r in _frozen(project) if r.name in names]
    modules = imported_modules(project.root) if pins else {}
    return tuple(
        pin
        for pin in pins
        if not catalog.framework_of(pin.name)
        and not any(catalog.package_of(each) == pin.name or resembles(pin.name, each) for each in modules)
    )


def at_odds(project: Project, names: Sequence[str], catalog: Catalog) -> tuple[PipRequirement, ...]:
    """The unused pins among these conflicting packages, if the conflict lies within one freeze."""
    files = {r.origin.file for r in project.requirements if r.name in names}
    is_inside = len(files) == 1 and len(set(names)) > 1 and not any(map(catalog.framework_of, names))
    return unused(project, names, catalog) if is_inside else ()


def _frozen(project: Project) -> Iterator[PipRequirement]:
    for file in dict.fromkeys(r.origin.file for r in project.requirements):
        lines = [r for r in project.requirements if r.origin.file == file and not (r.url or r.path)]
        exact = [r for r in lines if versions.exact(r.specifier)]
        initials = [r.name[0] for r in exact]
        least = _LEAST_SORTED if initials == sorted(initials) else _LEAST_LINES
        yield from exact if len(exact) >= max(least, 0.9 * len(lines)) else ()
