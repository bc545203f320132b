"""Sorts a project's requirements into the solver's Request."""

import datetime
from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import matches
from provisioner.core import sources, versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, info, listed, warning
from provisioner.core.redact import redact
from provisioner.project.model import (
    CondaRequirement,
    Index,
    Origin,
    PipRequirement,
    Project,
    PythonRequirement,
)
from provisioner.request import specs
from provisioner.request.availability import available, for_cpu
from provisioner.request.flavours import built_for, flavour_of, library_bounds
from provisioner.request.frameworks import FrameworkFinder
from provisioner.request.gpu_packages import required_packages
from provisioner.request.misnamed import mended
from provisioner.request.model import Overrides, Request, applies
from provisioner.request.project_date import date_of
from provisioner.request.stated import Requirement, cited, framework_of, name_of, specifier_of

R = TypeVar("R", PipRequirement, CondaRequirement)


def build_request(
    project: Project,
    overrides: Overrides,
    allowed: Sequence[str],
    catalog: Catalog,
    *,
    arch: str,
    today: datetime.date,
    discovered: Sequence[PipRequirement] = (),
    gpu: bool = True,
) -> Request:
    """`discovered` names frameworks and GPU packages that the project needs although its files do not say so.

    `gpu` is whether the target has one.
    """
    project = available(project, overrides, allowed, gpu=gpu)
    project = project if gpu else for_cpu(project, overrides, catalog)
    return _Sorter(project, overrides, catalog, arch).request(tuple(allowed), today, discovered)


class _Sorter:
    def __init__(self, project: Project, overrides: Overrides, catalog: Catalog, arch: str) -> None:
        self.project, self.overrides, self.catalog, self.arch = project, overrides, catalog, arch
        self.added = [specs.parse_with(text) for text in overrides.with_]
        self.without = tuple(sorted({versions.canonical(name) for name in overrides.without}))
        self.notes: list[Finding] = []

    def request(
        self, allowed: tuple[str, ...], today: datetime.date, discovered: Sequence[PipRequirement]
    ) -> Request:
        project = self.project
        written = [r for r in project.requirements if r.name not in self.without]
        required, self.notes = mended(written, self.catalog.packages)
        required = self.obtainable(self.kept(required), allowed)
        pip = [*(r for r in self.added if not isinstance(r, specs.AddedConda)), *required]
        conda = [*(r.conda for r in self.added if isinstance(r, specs.AddedConda)), *self.kept(project.conda)]
        constraints, replacements = self.kept(project.constraints), self.kept(project.overrides)
        declared: list[Requirement] = [*pip, *conda]
        hints = [hint for hint in project.hints if name_of(hint, self.catalog) not in self.without]
        finder = FrameworkFinder(project, self.without, self.catalog)
        naming = finder.naming(declared, hints, discovered)
        # Hints and lock pins bound a framework that is wanted anyway, and bring in no other.
        stated = [
            *naming,
            *replacements,
            *constraints,
            *hints,
            *built_for(pip, project.indexes, self.catalog),
        ]
        frameworks = finder.frameworks(naming, stated, finder.mentioned(declared, hints), discovered)
        wanted = {required.framework for required in frameworks}
        stated = [r for r in stated if framework_of(r, self.catalog) in wanted]
        date, reason, guessed = date_of(
            project, self.overrides, frameworks, self.catalog, arch=self.arch, today=today
        )
        frameworks = tuple(
            finder.before_rewrite(required, date, self.pythons(), self.arch) for required in frameworks
        )
        finder.note_unplanned(hints, frameworks)
        self.notes += finder.notes
        self.note_unlisted(declared, hints)
        indexes = self.indexes(allowed)
        # The solver plans these from conda-forge itself, so nothing replaces them.
        cores = {self.catalog.frameworks[each.framework].core for each in frameworks if each.from_conda}
        conda = [r for r in conda if r.name not in cores]
        return Request(
            frameworks=frameworks,
            gpu_packages=required_packages(
                [*pip, *discovered], constraints, replacements, indexes, self.catalog
            ),
            cuda_wheels=tuple(r for r in pip if self.is_stack(r) and not framework_of(r, self.catalog)),
            pythons=self.pythons(),
            date=date,
            date_reason=reason,
            date_is_guess=guessed,
            today=today,
            sources=allowed,
            flavour=flavour_of(
                [*declared, *stated, *(h for h in hints if isinstance(h, CondaRequirement))],
                project.indexes,
                self.catalog,
            ),
            cuda_hint=next(iter(project.cuda_hints), None),
            library_bounds=library_bounds(declared, self.catalog) if frameworks else (),
            pip=tuple(r for r in pip if not (frameworks and self.is_stack(r))),
            constraints=tuple(r for r in constraints if not (frameworks and self.is_stack(r))),
            overrides=tuple(r for r in replacements if not framework_of(r, self.catalog)),
            conda=self.conda_layer(conda, allowed, replace_cuda=bool(frameworks)),
            without=self.without,
            channels=self.channels(allowed),
            indexes=indexes,
            named_sources=tuple(
                name
                for name, address in self.catalog.addresses.items()
                if any(index.url.startswith(address.url) for index in project.indexes)
            ),
            prebuilt=_prebuilt(pip, indexes, self.catalog),
            notes=(
                *(n for n in project.notes if n.cause != Cause.PROJECT_DATE or not self.overrides.as_of),
                *self.notes,
            ),
        )

    def is_stack(self, requirement: PipRequirement) -> bool:
        """Whether the plan decides this package, and not the project.

        That includes exact pins on NVIDIA's other wheels, because the framework's own pins bring them.
        """
        name = requirement.name
        dragged = not isinstance(requirement, specs.Added) and bool(versions.exact(requirement.specifier))
        return (
            bool(framework_of(requirement, self.catalog))
            or name in self.catalog.library_of_wheel
            or (dragged and matches(name, self.catalog.conda.follows_framework))
        )

    def obtainable(self, requirements: list[PipRequirement], allowed: Sequence[str]) -> list[PipRequirement]:
        """A URL that only the docs install is often for one variant of the project, so it blocks nothing."""
        if sources.PROJECT in allowed:
            return requirements
        left = [r for r in requirements if r.url and not r.firm and not framework_of(r, self.catalog)]
        for each in left:
            message = f"Left out {redact(each.url)} ({each.origin}): it needs the source `project`."
            self.notes.append(warning(Cause.SOURCE_UNAVAILABLE, message, "Add project to --sources."))
        return [r for r in requirements if r not in left]

    def kept(self, requirements: Iterable[R]) -> list[R]:
        """Drops requirements that never apply on Linux or are in --without.

        --with replaces their versions.
        """
        names = {name_of(added, self.catalog) for added in self.added if added.specifier or added.url}
        frameworks = {framework_of(added, self.catalog) for added in self.added if self.sets_framework(added)}
        kept: list[R] = []
        for requirement in requirements:
            marker = requirement.marker if isinstance(requirement, PipRequirement) else ""
            possible = any(applies(marker, python, self.arch) for python in self.catalog.pythons.released)
            if not possible or name_of(requirement, self.catalog) in self.without:
                continue
            if (
                name_of(requirement, self.catalog) in names
                or framework_of(requirement, self.catalog) in frameworks
            ):
                if specifier_of(requirement):
                    self.notes.append(info(Cause.CHANGED, f"--with outranks {cited(requirement)}."))
                if isinstance(requirement, PipRequirement):
                    kept.append(replace(requirement, specifier="", url="", path=""))
                elif framework_of(requirement, self.catalog):
                    kept.append(replace(requirement, version=""))
            else:
                kept.append(requirement)
        return kept

    def note_unlisted(self, declared: Sequence[Requirement], hints: Sequence[Requirement]) -> None:
        """Mentions packages that only an install line names. They may be needed, or be for just one demo."""
        catalog = self.catalog
        names = {name_of(r, catalog) for r in declared} | {
            *catalog.packages.basics,
            *catalog.packages.extension_tools,
        }
        unlisted: dict[str, str] = {}
        for hint in hints:
            documented = "docker" not in hint.origin.file.lower() and hint.name
            if (
                documented
                and isinstance(hint, PipRequirement)
                and hint.name not in names
                and not self.is_stack(hint)
            ):
                unlisted.setdefault(hint.name, f"{hint.name} ({hint.origin})")
        if unlisted:
            message = f"Install lines also name {listed(list(unlisted.values()))}."
            self.notes.append(
                info(
                    Cause.PROJECT_FILES,
                    message,
                    "No dependency file does. Add any that you need with --with.",
                )
            )

    def sets_framework(self, added: PipRequirement) -> bool:
        """Whether this --with sets a framework's version.

        The project's pins on its companions are then dropped.
        """
        framework = framework_of(added, self.catalog)
        table = self.catalog.frameworks[framework] if framework else None
        return bool(
            table and added.specifier and (added.name not in table.companions or added.name == table.reported)
        )

    def pythons(self) -> tuple[PythonRequirement, ...]:
        if self.overrides.python:
            return (PythonRequirement(f"=={self.overrides.python}.*", True, Origin("--python")),)
        return tuple(
            replace(each, firm=False) if self.catalog.pythons.is_too_old(each.specifier) else each
            for each in self.project.pythons
        )

    def conda_layer(
        self, conda: Sequence[CondaRequirement], allowed: Sequence[str], *, replace_cuda: bool
    ) -> tuple[CondaRequirement, ...]:
        table, kept, replaced, system = self.catalog.conda, [], [], []
        for requirement in conda:
            if framework_of(requirement, self.catalog) or (replace_cuda and table.is_cuda(requirement.name)):
                replaced.append(requirement.name)
            elif not requirement.firm and table.is_system(requirement.name):
                system.append(requirement.name)
            else:
                own_channel = sources.PROJECT in allowed and not matches(
                    requirement.channel, table.replaced_channels
                )
                channel = requirement.channel if own_channel else ""
                build = (
                    requirement.build if requirement.firm and (channel or "*" in requirement.build) else ""
                )
                kept.append(replace(requirement, channel=channel, build=build))
        if replaced:
            self.notes.append(info(Cause.CHANGED, f"The planned stack replaces conda's {listed(replaced)}."))
        if system:
            self.notes.append(
                info(
                    Cause.CHANGED, f"Dropped the dump's build strings and system packages: {listed(system)}."
                )
            )
        return tuple(kept)

    def channels(self, allowed: Sequence[str]) -> tuple[str, ...]:
        own = [c for c in self.project.channels if not matches(c, self.catalog.conda.replaced_channels)]
        return tuple(own) if self.may_use(allowed, "channel", own) else ()

    def indexes(self, allowed: Sequence[str]) -> tuple[Index, ...]:
        own = [index for index in self.project.indexes if not self.catalog.is_source(index.url)]
        return tuple(own) if self.may_use(allowed, "index", [index.url for index in own]) else ()

    def may_use(self, allowed: Sequence[str], kind: str, addresses: Sequence[str]) -> bool:
        if addresses and sources.PROJECT not in allowed:
            shown = redact(", ".join(addresses))
            message = f"Not using the project's {kind} {shown}: the source `project` is not allowed."
            self.notes.append(info(Cause.SOURCE_UNAVAILABLE, message))
        return sources.PROJECT in allowed


def _prebuilt(pip: Sequence[PipRequirement], indexes: Sequence[Index], catalog: Catalog) -> tuple[str, ...]:
    """The extensions that the project takes as wheels: by URL, by local version, or from a page of them."""
    listed = {name for index in indexes for name in catalog.packages.wheels_at(index.url)}
    return tuple(
        r.name
        for r in pip
        if r.name in catalog.packages.extensions
        and (".whl" in r.url + r.path if r.url or r.path else "+" in r.specifier or r.name in listed)
    )
