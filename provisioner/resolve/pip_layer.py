"""Resolves the pip layer as of the project's date, and mends what a plain resolve gets wrong."""

import datetime
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from provisioner import versions
from provisioner.causes import Cause
from provisioner.context import Context
from provisioner.errors import Unresolvable
from provisioner.findings import Finding, info, warning
from provisioner.install import addresses, old_builds
from provisioner.project.model import PipRequirement, Project
from provisioner.request import specs
from provisioner.request.model import Request
from provisioner.resolve.previous import Kept
from provisioner.resolve.wheel_pythons import next_with_wheel
from provisioner.stack.model import Need, Stack
from provisioner.stack.plan import Plan
from provisioner.stack.rules import consistency_rules
from provisioner.tools import index
from provisioner.tools.pylock import Resolved
from provisioner.tools.uv import BuildFailed, Question, Where

_MOST_REPAIRS = 40
_MOST_FLOORS = 8
_SLIDE = datetime.timedelta(days=365)
"""A direct dependency this much older than it could be has slid, and was not merely held back."""


class PipSolver:
    """`conda` holds the versions of the Python packages that the conda layer installs."""

    def __init__(
        self,
        context: Context,
        project: Project,
        request: Request,
        plan: Plan,
        *,
        python: Path,
        conda: Mapping[str, str],
        from_conda: Sequence[PipRequirement],
        kept: Kept,
    ) -> None:
        self.context, self.project, self.request, self.plan, self.conda = (
            context,
            project,
            request,
            plan,
            conda,
        )
        self.keep, self.shared = kept.pip, kept.shared
        self.requirements = [*plan.pip, *from_conda]
        self.bounds = list(plan.bounds)
        self.notes: list[Finding] = []
        self.rewheeled: set[str] = set()
        firm = [r for r in (*self.requirements, *plan.constraints, *plan.overrides) if r.firm]
        # An index's dates can be wrong, and a pin needs none.
        pinned = [r.name for r in firm if versions.exact(r.specifier)]
        stack = [
            *(pin.name for pin in plan.pins if "==" in pin.requirement),
            *context.catalog.library_of_wheel,
            "cuda-toolkit",
        ]
        links, indexes = addresses.own_indexes(context, request.indexes)
        # These are built with the environment's own setuptools, or while resolving.
        editable = plan.compiler or any(r.editable for r in self.requirements)
        self.where = Where(
            python=python,
            as_of=plan.summary.as_of,
            cutoffs=context.catalog.packages.editable_cutoffs(plan.summary.as_of) if editable else {},
            undated=tuple(sorted({*pinned, *stack, *conda})),
            find_links=links,
            indexes=indexes,
        )

    def resolve(self) -> dict[str, Resolved]:
        links = (*addresses.pages(self.context, self.plan.pins), *self.where.find_links)
        self.where = msgspec.structs.replace(self.where, find_links=links)
        with ThreadPoolExecutor(1) as pool:
            unhindered = pool.submit(self.unhindered, self.question(), self.where)
            resolved = self.repaired()
        while broken := self.broken_corrections(resolved):
            self.bounds += [need.name + need.specifier for need in broken]
            self.notes += [
                info(Cause.CHANGED, f"Holding {n.name}{n.specifier} for {n.owner}: {n.reason}.")
                for n in broken
            ]
            resolved = self.repaired()
        if shared := self.shareable(resolved):
            self.keep = shared | self.keep
            resolved = self.repaired()
        resolved = self.with_floors(resolved, unhindered.result())
        self.notes += self.unkept(resolved)
        return resolved

    def shareable(self, resolved: Mapping[str, Resolved]) -> dict[str, str]:
        """The versions of the lock's other stacks, if this one differs from them needlessly.

        What is built on a framework is left out where the frameworks differ: an old flax resolves with a
        new JAX, and then does not import.
        """
        differing = {name for name, p in resolved.items() if self.shared.get(name, p.version) != p.version}
        if not differing:
            return {}
        users = self.context.uv.users(self.question(), self.where)
        tied = [name for name in differing if self.context.catalog.framework_of(name)]
        for name in tied:  # The list grows as it is walked.
            tied += [user for user in users.get(name, ()) if user not in tied]
        return {name: version for name, version in self.shared.items() if name not in tied}

    def resolve_without_stack(self) -> dict[str, Resolved]:
        """The project alone, with whichever framework release the resolver likes."""
        self.bounds = []
        return self.repaired(stack=False)

    def question(self, *, stack: bool = True, floors: Iterable[str] = ()) -> Question:
        plan, hosts = self.plan, self.plan.summary.hosts
        everything = (*plan.constraints, *self.requirements)
        preferred = {r.name: pin for r in everything if not r.firm and (pin := versions.exact(r.specifier))}
        lines = [self.line(requirement) for requirement in self.requirements]
        pins = [pin.requirement for pin in plan.pins] if stack else []
        # The stack's own names count as satisfied by other spellings only when the stack is there.
        excludes = [*(plan.excluded if stack else self.request.without), *filter(None, [self.project.name])]
        return Question(
            requirements=(
                *pins,
                *lines,
                *(n for n in self.context.catalog.packages.basics if n not in self.conda),
            ),
            constraints=(
                *self.bounds,
                *floors,
                *(f"{name}=={version}" for name, version in self.conda.items()),
                *(self.line(c) for c in plan.constraints if c.firm),
            ),
            overrides=tuple(self.line(override) for override in plan.overrides),
            excludes=tuple(excludes),
            preferences={
                **self.context.catalog.packages.preferred,
                **self.keep,
                **{name: specs.without_local(pin) for name, pin in preferred.items()},
            },
            python=plan.summary.python,
            arch=hosts[0].arch,
            glibc=plan.summary.oldest_glibc,
        )

    def line(self, requirement: PipRequirement) -> str:
        if requirement.path:
            url = (self.project.root / requirement.path).resolve().as_uri()
            extras = f"[{','.join(requirement.extras)}]" if requirement.extras else ""
            return f"{'-e ' if requirement.editable else ''}{url}{extras}"
        if not requirement.firm and versions.exact(requirement.specifier):
            requirement = msgspec.structs.replace(requirement, specifier="")  # It is a preference instead.
        return specs.pip_text(requirement)

    def ask(self, question: Question) -> dict[str, Resolved]:
        def action(where: Where) -> dict[str, Resolved]:
            return self.context.pip_resolver.resolve(question, where)

        stack = [pin.requirement for pin in self.plan.pins if self.context.catalog.framework_of(pin.name)]
        resolved, self.where = old_builds.with_repairs(
            self.context, question.python, self.where, action, stack
        )
        return resolved

    def repaired(self, *, stack: bool = True) -> dict[str, Resolved]:
        for _ in range(_MOST_REPAIRS):
            try:
                return self.ask(self.question(stack=stack))
            except Unresolvable as failure:
                if not (self.relax_wish(failure) or self.pass_date(str(failure))):
                    return self.with_later_wheel(failure, stack=stack)
        return self.ask(self.question(stack=stack))

    def with_later_wheel(self, failure: Unresolvable, *, stack: bool) -> dict[str, Resolved]:
        """Some projects delete their old wheels, and leave sources that need their libraries to build."""
        if not isinstance(failure, BuildFailed) or not failure.package or failure.package in self.rewheeled:
            raise failure
        name, summary = failure.package, self.plan.summary
        dates = dict(index.uploads(self.context.uv.index_url, name))
        later = next_with_wheel(dates, failure.version, summary.python, summary.hosts[0].arch)
        if later is None:
            raise failure
        before = self.where, self.bounds
        cutoff = max(dates[later[1]], self.where.cutoffs.get(name, self.where.as_of))
        self.where = msgspec.structs.replace(self.where, cutoffs={**self.where.cutoffs, name: cutoff})
        self.bounds = [*self.bounds, f"{name}>={later[0]}"]
        self.rewheeled.add(name)
        try:
            resolved = self.repaired(stack=stack)
        except Unresolvable as again:
            self.where, self.bounds = before
            # Another package that does not build is news. A conflict only means that this one must stay.
            raise (again if isinstance(again, BuildFailed) else failure) from None
        finally:
            self.rewheeled.remove(name)
        message = (
            f"{name} {failure.version} has no wheel and does not build; {later[0]} is the next that has one."
        )
        self.notes.append(warning(Cause.CHANGED, message))
        return resolved

    def relax_wish(self, failure: Unresolvable) -> bool:
        """Frees, and failing that drops, a requirement that is only a preference and stands in the way."""
        text = str(failure).partition("hint:")[0]
        for requirement in self.requirements:
            name = re.escape(requirement.name)
            if requirement.firm or not name:
                continue
            if isinstance(failure, BuildFailed):
                absent = blamed = failure.package == requirement.name
            else:
                nothing = rf"\b{name} (was not found|ha(s|ve) no (usable )?wheels)|no versions of {name} "
                absent = bool(re.search(nothing, text))
                blamed = bool(re.search(rf"you require {name}[^\w-]", text))
            if blamed and requirement.specifier and (absent or not versions.exact(requirement.specifier)):
                self.requirements[self.requirements.index(requirement)] = msgspec.structs.replace(
                    requirement, specifier=""
                )
                return True
            if blamed and absent:
                self.requirements.remove(requirement)
                message = f"Left out {requirement.name} ({requirement.origin}): it does not install here."
                self.notes.append(
                    warning(Cause.CHANGED, message, f"If you need it, add --with '{requirement.name} @ URL'.")
                )
                return True
        return False

    def pass_date(self, text: str) -> bool:
        """Lets past the date a package that is required and has no release of the time that would do."""
        for name, wanted in re.findall(
            r"`([\w.-]+)` was filtered by `exclude-newer[^\n]*?(?:is v(\S+), pub|$)", text, re.MULTILINE
        ):
            cutoff = self.where.cutoffs.get(name, self.where.as_of)
            later = sorted(
                date for _, date in index.uploads(self.context.uv.index_url, name) if date > cutoff
            )
            if later and wanted:
                # Each step at least doubles the distance, so the nearest release that works is not far off.
                moved = max(later[0], cutoff + (cutoff - self.where.as_of))
                self.where = msgspec.structs.replace(self.where, cutoffs={**self.where.cutoffs, name: moved})
                return True
        return False

    def broken_corrections(self, resolved: Mapping[str, Resolved]) -> list[Need]:
        """The catalog's bounds that the answer breaks, unless the project insists."""
        packages = {name: package.version for name, package in resolved.items()} | self.plan.stack.packages
        return [
            need
            for need in consistency_rules.corrections(
                Stack(packages=packages, planned=True), self.context.catalog
            )
            if need.name in resolved
            and need.name + need.specifier not in self.bounds
            and not versions.admits(need.specifier, resolved[need.name].version)
            and versions.overlap(
                need.specifier, *(r.specifier for r in self.requirements if r.firm and r.name == need.name)
            )
        ]

    def unhindered(self, question: Question, where: Where) -> dict[str, Resolved]:
        """The release that each unpinned direct dependency would have alone."""
        free = [
            r.name + r.specifier
            for r in self.plan.pip
            if not (r.url or r.path or r.specifier.startswith("==") or r.name in question.preferences)
        ]
        try:
            alone = msgspec.structs.replace(question, requirements=tuple(free), dependencies=False)
            return self.context.uv.resolve(alone, where) if free else {}
        except Unresolvable:
            return {}

    def with_floors(self, resolved: dict[str, Resolved], best: Mapping[str, Resolved]) -> dict[str, Resolved]:
        """A resolver may slide a direct dependency back by years to keep a minor package new."""
        floors: list[str] = []
        for name in list(_slid(resolved, best))[:_MOST_FLOORS]:
            slid = _slid(resolved, best)
            if name not in slid:
                continue
            try:
                other = self.ask(self.question(floors=[*floors, slid[name]]))
            except Unresolvable:
                continue
            if _slid(other, best).keys() <= slid.keys() and not self.broken_corrections(other):
                self.notes.append(
                    info(
                        Cause.CHANGED, f"{name} slid back to {resolved[name].version}; holding {slid[name]}."
                    )
                )
                floors.append(slid[name])
                resolved = other
        return resolved

    def unkept(self, resolved: Mapping[str, Resolved]) -> Iterator[Finding]:
        changed = [
            f"{r.name} {r.specifier.removeprefix('==')} -> {resolved[r.name].version}"
            for r in dict.fromkeys((*self.plan.pip, *self.requirements, *self.plan.constraints))
            if not r.firm
            and r.name in resolved
            and not versions.admits(r.specifier, resolved[r.name].version)
        ]
        if changed:
            yield info(
                Cause.CHANGED, f"Versions that could not be kept: {', '.join(dict.fromkeys(changed))}."
            )
        if late := [f"{name} {resolved[name].version}" for name in self.where.cutoffs if name in resolved]:
            yield info(
                Cause.CHANGED, f"Newer than {self.where.as_of}, as nothing older would do: {', '.join(late)}."
            )


def _slid(resolved: Mapping[str, Resolved], best: Mapping[str, Resolved]) -> dict[str, str]:
    """A floor for each package that is a breaking release and a long time behind, the furthest first."""
    gaps = []
    for name, newest in best.items():
        got = resolved.get(name)
        if got and got.uploaded and newest.uploaded and newest.uploaded - got.uploaded > _SLIDE:
            floor = versions.first(newest.version, 1 if versions.major(newest.version) else 2)
            if versions.older(got.version, floor):
                gaps.append((got.uploaded - newest.uploaded, name, f"{name}>={floor}"))
    return {name: floor for _, name, floor in sorted(gaps)}
