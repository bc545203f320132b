"""Which frameworks a project wants, and the bounds on their releases."""

import datetime
import re
from collections.abc import Sequence

from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, info, warning
from provisioner.core.sources import CONDA_FORGE
from provisioner.project.model import CondaRequirement, PipRequirement, Project, PythonRequirement
from provisioner.request.model import Bound, RequiredFramework
from provisioner.request.specs import WITH
from provisioner.request.stated import Requirement, cited, framework_of, name_of, specifier_of


class FrameworkFinder:
    """Finds a project's frameworks. `notes` collects a finding for each thing it changed or left out."""

    def __init__(self, project: Project, without: Sequence[str], catalog: Catalog) -> None:
        self.project, self.without, self.catalog = project, without, catalog
        self.notes: list[Finding] = []

    def naming(
        self,
        declared: Sequence[Requirement],
        hints: Sequence[Requirement],
        discovered: Sequence[PipRequirement],
    ) -> list[Requirement]:
        """The requirements that make a framework, or one of its companions, wanted."""
        naming = [r for r in declared if framework_of(r, self.catalog)]
        if not naming:
            # Later install lines are alternatives to the first, or optional.
            origin = next((hint.origin for hint in hints if framework_of(hint, self.catalog)), None)
            naming = [hint for hint in hints if hint.origin == origin and framework_of(hint, self.catalog)]
        for table in self.catalog.frameworks.values():
            user = next((r for r in declared if name_of(r, self.catalog) in table.implied_by), None)
            if user and table.reported not in self.without:
                naming.append(PipRequirement(name=table.reported, origin=user.origin))
        return [*naming, *discovered]

    def mentioned(
        self, declared: Sequence[Requirement], hints: Sequence[Requirement]
    ) -> list[PipRequirement]:
        """The releases that prose and base images name, for the frameworks that no dependency file does."""
        # A bare torchvision says nothing against the release of torch that the docs name.
        tables = self.catalog.frameworks.values()
        companions = {name for table in tables for name in table.companions if name != table.reported}
        stated = (r for r in declared if name_of(r, self.catalog) not in companions or specifier_of(r))
        in_files = {framework_of(r, self.catalog) for r in stated if r.firm or not self.project.inferred}
        found = []
        for mention in sorted(self.project.mentions, key=lambda mention: not mention.exact):
            name = self.catalog.conda.pypi_name(mention.word)
            framework = self.catalog.framework_of(name)
            if not framework or framework in in_files or name in self.without:
                continue
            # An install line also outranks a mention, unless the line has no version and the mention is
            # exact.
            lines = [hint for hint in hints if framework_of(hint, self.catalog) == framework]
            if not lines or (mention.exact and not any(map(specifier_of, lines))):
                found.append(
                    PipRequirement(name=name, specifier=mention.specifier, firm=False, origin=mention.origin)
                )
        return found

    def frameworks(
        self,
        naming: Sequence[Requirement],
        stated: Sequence[Requirement],
        mentioned: Sequence[PipRequirement],
        discovered: Sequence[Requirement],
    ) -> tuple[RequiredFramework, ...]:
        stated = [*stated, *mentioned]
        named = {framework_of(r, self.catalog) for r in naming if r not in discovered}
        frameworks = []
        for framework, table in self.catalog.frameworks.items():
            ours = [r for r in naming if framework_of(r, self.catalog) == framework]
            if not ours:
                continue
            spellings = {name_of(r, self.catalog) for r in ours} | {
                f"{r.name}[{extra.replace('_', '-')}]"
                for r in ours
                if isinstance(r, PipRequirement)
                for extra in r.extras
            }
            yields = not named.isdisjoint(table.yields_to) and spellings.isdisjoint(table.gpu_names)
            pinned = {r.name for r in mentioned if r.specifier.startswith("==")}
            companions = tuple(
                name for name, entry in table.companions.items() if entry.always or name in spellings | pinned
            )
            bounds = self.bounds(
                framework, companions, [r for r in stated if framework_of(r, self.catalog) == framework]
            )
            from_conda = any(series.source == CONDA_FORGE for series in table.builds) and any(
                isinstance(r, CondaRequirement) and (r.origin, r.name) == (WITH, table.core) for r in ours
            )
            frameworks.append(
                RequiredFramework(framework, ours[0].origin, yields, bounds, companions, from_conda)
            )
            self.notes += [
                warning(
                    Cause.CHANGED,
                    f"{cited(r)} is replaced by a released build, which the catalog can judge.",
                )
                for r in ours
                if isinstance(r, PipRequirement) and (r.url or r.path) and not r.specifier
            ]
        return tuple(frameworks)

    def bounds(
        self, framework: str, companions: Sequence[str], stated: Sequence[Requirement]
    ) -> tuple[Bound, ...]:
        table = self.catalog.frameworks[framework]
        bounds: dict[Bound, None] = {}
        # Conda installs a file's pip section last, over its own packages.
        by_pip = {(r.name, r.origin.file) for r in stated if isinstance(r, PipRequirement) and r.specifier}
        for requirement in stated:
            name, specifier = name_of(requirement, self.catalog), specifier_of(requirement)
            if requirement in self.project.conda and (name, requirement.origin.file) in by_pip:
                continue
            if not specifier or (name in table.companions and name not in companions):
                continue
            # The pins of an environment dump are only preferences, except the pin on the framework itself.
            dumped = (
                bool(self.project.conda)
                and not self.project.inferred
                and (requirement in self.project.conda or requirement in self.project.requirements)
            )
            marker = requirement.marker if isinstance(requirement, PipRequirement) else ""
            name = name if name in table.companions else table.core
            firm = requirement.firm or (dumped and name in (table.core, table.reported))
            if isinstance(requirement, CondaRequirement) and name in table.companions:
                specifier = self.reissued(framework, requirement, specifier)
            specifier = self.released(requirement, specifier if firm else self.dotted(requirement, specifier))
            bound = Bound(name, specifier, firm, requirement.origin, marker)
            earlier = [b.specifier for b in bounds if b.name == name and b.marker in ("", marker)]
            if firm or versions.overlap(specifier, *earlier):
                bounds[bound] = None
        return tuple(bounds)

    def released(self, requirement: Requirement, specifier: str) -> str:
        """Replaces the version of a nightly, a vendor's or a repacked build by that of its release."""
        pin = versions.exact(specifier)
        if (
            not pin
            or not (versions.parsed(pin).is_prerelease or versions.parsed(pin).is_postrelease)
            or pin in self.catalog.releases(name_of(requirement, self.catalog))
        ):
            return specifier
        final = versions.parsed(pin).base_version
        self.notes.append(warning(Cause.CHANGED, f"{cited(requirement)} is not a release; {final} is taken."))
        return f"=={final}"

    def dotted(self, requirement: Requirement, specifier: str) -> str:
        """Docs may leave out a dot, as in "PyTorch 1.81". A version beyond the catalog's may be real."""
        if not (found := re.fullmatch(r"==(\d+\.\d)(\d)(\.\*)?", specifier)):
            return specifier
        written, meant = found[1] + found[2], f"{found[1]}.{found[2]}"
        known = self.catalog.releases(name_of(requirement, self.catalog))
        exists = any(versions.admits(specifier, each) for each in known)
        if exists or meant not in known or not any(versions.older(written, each) for each in known):
            return specifier
        self.notes.append(info(Cause.CHANGED, f"{cited(requirement)} is not a release; {meant} is taken."))
        return f"=={meant}"

    def reissued(self, framework: str, requirement: CondaRequirement, specifier: str) -> str:
        """Replaces a conda pin on a release that PyPI yanked by the release that PyPI issued in its place."""
        pairings = self.catalog.pairings(framework, name_of(requirement, self.catalog))
        named = [p for p in pairings if versions.admits(specifier, p.release.version)]
        if not named or not all(p.release.yanked for p in named):
            return specifier
        later = pairings[pairings.index(named[-1]) :]
        again = next((p for p in later if not p.release.yanked and p.lowest == named[-1].lowest), None)
        if again is None:
            return specifier
        message = f"{cited(requirement)} was yanked from PyPI; its reissue {again.release.version} is taken."
        self.notes.append(info(Cause.CHANGED, message))
        return f"=={again.release.version}"

    def before_rewrite(
        self,
        required: RequiredFramework,
        date: datetime.date,
        pythons: Sequence[PythonRequirement],
        arch: str,
    ) -> RequiredFramework:
        """Keeps the framework below its rewrite, such as TensorFlow 2, if the project predates that."""
        table = self.catalog.frameworks[required.framework]
        if not table.rewritten_in or required.only_loads_data:
            return required
        before, after = f"<{table.rewritten_in}", f">={table.rewritten_in}"
        builds = self.catalog.builds(required.framework, arch)
        firm = [preference.specifier for preference in pythons if preference.firm]
        old = {
            python for build in builds if versions.admits(before, build.version) for python in build.pythons
        }
        if not any(versions.overlap(f"=={python}.*", *firm) for python in old) or not all(
            versions.overlap(bound.specifier, before) for bound in required.bounds
        ):
            return required
        if bound := next((b for b in required.bounds if not versions.overlap(b.specifier, after)), None):
            if bound.firm:
                return required
            origin, evidence = bound.origin, f"{bound.origin} names {bound.name}{bound.specifier}"
        elif all(date < build.date for build in builds if versions.admits(after, build.version)):
            origin, evidence = required.origin, f"The project's date is {date}"
        else:
            return required
        message = f"{evidence}. {table.title} {table.rewritten_in} does not run code of that time."
        remedy = f"If the code has been ported, add --with '{table.reported}{after}'."
        self.notes.append(warning(Cause.PYTHON_PACKAGE_DRIFT, message, remedy))
        return replace(required, bounds=(*required.bounds, Bound(table.core, before, True, origin)))

    def note_unplanned(self, hints: Sequence[Requirement], frameworks: Sequence[RequiredFramework]) -> None:
        """Warns of frameworks that only an install line names. The project may or may not need them."""
        seen = {required.framework for required in frameworks}
        for hint in hints:
            if (framework := framework_of(hint, self.catalog)) and framework not in seen:
                seen.add(framework)
                table = self.catalog.frameworks[framework]
                if table.reported not in self.without:
                    message = f"{hint.origin} also installs {table.title}, which is left out of the plan."
                    remedy = f"If you need it, add --with {table.reported}."
                    self.notes.append(warning(Cause.PROJECT_FILES, message, remedy))
