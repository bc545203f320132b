"""The pip layer of one attempt: its question to the resolver, and what is wrong with the answer."""

import datetime
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.context import Context, Step
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.errors import Unresolvable
from provisioner.core.failures import Failure, Kind
from provisioner.core.findings import Finding, info
from provisioner.install import addresses
from provisioner.lock.amendments import Action
from provisioner.project.code.extensions import compiles_cuda
from provisioner.project.model import PipRequirement, Project
from provisioner.request import specs
from provisioner.request.model import SETTLING, Request
from provisioner.resolve.answers import Answers
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.previous import Previous
from provisioner.resolve.source_builds import SourceBuilds
from provisioner.stack.model import Stack
from provisioner.stack.plan import Plan, Summary
from provisioner.stack.rules import consistency_rules
from provisioner.tools.build_products import removed_afterwards
from provisioner.tools.process import beside
from provisioner.tools.pylock import Resolved
from provisioner.tools.uv import Question, Where

_SLIDE = datetime.timedelta(days=365)
"""A direct dependency this much older than it could be has slid, and was not merely held back."""
_BOTH = re.compile(r"(you require\s+\S+\s+and\s+)(?=\S+,\s)")
"""uv's "you require a==1 and b==2, we can conclude" speaks of two lines."""


class PipLayer(Struct, frozen=True):
    question: Question
    where: Where
    requirements: tuple[PipRequirement, ...]
    resolved: dict[str, Resolved]
    unhindered: dict[str, Resolved]
    """The release that each unpinned direct dependency would have alone."""


def cutoffs_of(attempt: Attempt, plan: Summary) -> dict[str, datetime.date]:
    """The packages that may be later than the plan's date, and by how much."""
    dated = (
        each
        for each in attempt.made(Action.PASS_DATE, Action.LATER_WHEEL, Action.OWN_WHEEL, Action.HOLD)
        if each.values[-1][0].isdigit()
    )
    cutoffs = [(datetime.date.fromisoformat(each.values[-1]), each.package) for each in dated]
    cutoffs += [(plan.framework_as_of or plan.as_of, name) for name in attempt.values(Action.FOLLOW)]
    return {name: date for date, name in sorted(cutoffs) if date > date_of(attempt, plan)}


def date_of(attempt: Attempt, plan: Summary) -> datetime.date:
    return plan.framework_as_of if plan.framework_as_of and attempt.made(Action.FOLLOW_ALL) else plan.as_of


class PipSolver:
    def __init__(
        self, context: Context, project: Project, request: Request, plan: Plan, previous: Previous
    ) -> None:
        self.context, self.project, self.request, self.plan = context, project, request, plan
        self.previous, self.builds = previous, SourceBuilds(context)
        self._answers: Answers[dict[str, Resolved]] = Answers()
        self._users: Answers[dict[str, list[str]]] = Answers()
        self._pages: Answers[tuple[str, ...]] = Answers()

    def requirements(
        self, attempt: Attempt, from_conda: Sequence[PipRequirement]
    ) -> tuple[PipRequirement, ...]:
        loose = {each.package for each in attempt.made(Action.LOOSEN)}
        gone = {(each.package, *each.values[:1]) for each in attempt.made(Action.LEAVE_OUT)}
        pins = {a.package: f"=={a.values[0]}" for a in attempt.made(Action.BEFORE_BOT, Action.SAME_RELEASE)}
        names = {each.package: each.values[0] for each in attempt.made(Action.NAME_URL)}
        return tuple(
            replace(
                r,
                name=names.get(r.known_as, r.name) if r.url else r.name,
                specifier="" if not r.firm and r.name in loose else pins.get(r.name, r.specifier),
            )
            for r in (*self.plan.pip, *from_conda)
            if (r.name, r.specifier) not in gone and (r.firm or (r.name,) not in gone)
        )

    def solve(
        self,
        attempt: Attempt,
        python: Path,
        conda: Mapping[str, str],
        from_conda: Sequence[PipRequirement],
        step: Step,
    ) -> PipLayer:
        """`conda` holds the versions of the Python packages that the conda layer installs."""
        requirements = self.requirements(attempt, from_conda)
        question = self.question(attempt, requirements, conda)
        plain = self.where(python, requirements, conda, stack=not attempt.made(Action.WITHOUT_STACK))
        slow = self.context.catalog.packages.slow_to_compile if attempt.mends else ()
        as_of, cutoffs = date_of(attempt, self.plan.summary), cutoffs_of(attempt, self.plan.summary)
        if any(each.package == self.project.name for each in attempt.made(Action.BUILD_IN_PLACE)):
            cutoffs = self.context.catalog.packages.build_cutoffs(as_of, editable=True) | cutoffs
        dated = replace(
            plain,
            as_of=as_of,
            cutoffs=plain.cutoffs | cutoffs,
            only_wheels=tuple(name for name in slow if name not in plain.undated),
        )
        where = self.builds.applied(attempt, dated, question.python)
        first = self.question(Attempt(None), self.plan.pip, conda)
        with beside(partial(self.unhindered, first, plain)) as unhindered:
            ask = partial(self._resolve, question, where, requirements)
            what = (
                "without the planned stack" if attempt.made(Action.WITHOUT_STACK) else f"as of {where.as_of}"
            )
            resolved = self._answers.recall(
                (question, where), ask, step(f"Resolving the pip packages {what}")
            )
            return PipLayer(question, where, requirements, resolved, unhindered.result())

    def _resolve(
        self, question: Question, where: Where, requirements: Sequence[PipRequirement]
    ) -> dict[str, Resolved]:
        """In a conflict, uv calls every requirement the user's. This says whose each one is."""
        origins = {r.name: str(r.origin) for r in requirements}
        try:
            with self._tidily(requirements):
                return self.context.pip_resolver.resolve(question, where)
        except Unresolvable as conflict:
            first, *rest = conflict.findings
            message = re.sub(
                r"you require ([\w.-]+)",
                lambda found: f"{origins.get(found[1], 'the plan')} requires {found[1]}",
                _BOTH.sub(r"\1you require ", first.message).replace("your requirements", "the requirements"),
            )
            conflict.args, conflict.failure = (message,), replace(conflict.failure, message=message)
            conflict.findings = (replace(first, message=message), *rest)
            raise

    def _tidily(self, requirements: Sequence[PipRequirement]) -> AbstractContextManager[None]:
        """A resolver asks a local package's build backend for its requirements."""
        return removed_afterwards([self.project.root / r.path for r in requirements if r.path])

    def where(
        self, python: Path, requirements: Sequence[PipRequirement], conda: Mapping[str, str], *, stack: bool
    ) -> Where:
        plan, catalog = self.plan, self.context.catalog
        # An index's dates can be wrong, and a pin needs none.
        pinned = [
            r.name
            for r in (*requirements, *plan.constraints, *plan.overrides)
            if r.firm and versions.exact(r.specifier)
        ]
        pinned += [pin.name for pin in plan.pins if "==" in pin.requirement]
        links, indexes = addresses.own_indexes(self.context, self.request.indexes)
        pages = self._pages.recall((), partial(addresses.pages, self.context, plan.pins)) if stack else ()
        # These are built with the environment's own setuptools, or while resolving.
        editable = bool(plan.compiler) or any(r.editable for r in requirements)
        has_own_date = self.request.date - SETTLING == self.project.changed
        later = {name: day + SETTLING for name, day in self.project.added_later.items() if has_own_date}
        return Where(
            python=python,
            as_of=plan.summary.as_of,
            cutoffs=later | catalog.packages.build_cutoffs(plan.summary.as_of, editable=editable),
            undated=tuple(
                sorted(
                    {*pinned, *catalog.library_of_wheel, "cuda-toolkit", *conda, *self.project.uncommitted}
                )
            ),
            find_links=(*pages, *links),
            indexes=indexes,
        )

    def question(
        self, attempt: Attempt, requirements: Sequence[PipRequirement], conda: Mapping[str, str]
    ) -> Question:
        plan, packages = self.plan, self.context.catalog.packages
        stack = not attempt.made(Action.WITHOUT_STACK)
        preferred = {
            r.name: specs.without_local(pin)
            for r in (*plan.constraints, *requirements)
            if not r.firm and (pin := versions.exact(r.specifier))
        }
        bounds = [*plan.bounds, *(a.package + a.values[0] for a in attempt.made(Action.BOUND))]
        shared = {name: pin[2:] for name, pin in map(versions.split, attempt.values(Action.SHARE))}
        kept = {each.package: each.values[0] for each in attempt.made(Action.OWN_WHEEL)}
        # A release that a trial found is the one to take, not the newest within its bound.
        found = (step.amendment for step in attempt.in_force if step.failure)
        kept |= {each.package: each.values[0][2:] for each in found if each.action is Action.HOLD}
        earlier = {} if Action.DATE in attempt.mends else self.previous.pip
        return Question(
            requirements=(
                *((pin.requirement for pin in plan.pins) if stack else self._free_frameworks()),
                *map(self.line, requirements),
                *attempt.values(Action.ADD_WHEEL, Action.ADD_EXTRA),
                *(name for name in packages.basics if name not in conda),
            ),
            constraints=(
                *(bounds if stack else ()),
                *(a.package + a.values[-1] for a in attempt.made(Action.FLOOR, Action.LEAVE_OUT) if a.values),
                *(f"{later.package}>={later.values[0]}" for later in attempt.made(Action.LATER_WHEEL)),
                *(f"{name}=={version}" for name, version in conda.items()),
                *(self.line(constraint) for constraint in plan.constraints if constraint.firm),
            ),
            overrides=tuple(map(self.line, plan.overrides)),
            # The stack's own names count as satisfied by other spellings only when the stack is there.
            excludes=(
                *(plan.excluded if stack else self.request.without),
                *filter(None, [self.project.name]),
            ),
            preferences=packages.preferred | shared | earlier | preferred | kept,
            supplied=tuple(conda),
            python=plan.summary.python,
            arch=plan.summary.hosts[0].arch,
            glibc=plan.summary.oldest_glibc,
        )

    def _free_frameworks(self) -> Iterator[str]:
        """Those of which the project admits several releases. The resolver shows which suits its pins."""
        for required in self.request.frameworks:
            name = self.context.catalog.frameworks[required.framework].reported
            firm = [bound for bound in required.bounds if bound.firm and not bound.marker]
            # CuPy has a package for each CUDA, and none under its plain name that could be tried.
            if self.context.catalog.releases(name) and not any(b.specifier.startswith("==") for b in firm):
                yield name + ",".join(bound.specifier for bound in firm if bound.name == name)

    def line(self, requirement: PipRequirement) -> str:
        if requirement.path:
            url = (self.project.root / requirement.path).resolve().as_uri()
            extras = f"[{','.join(requirement.extras)}]" if requirement.extras else ""
            # An extension's setup.py imports the framework. uv can give that only to a package with a name.
            is_named = requirement.name and compiles_cuda(self.project.root / requirement.path)
            text = f"{requirement.name}{extras} @ {url}" if is_named else f"{url}{extras}"
            return f"-e {text}" if requirement.editable else text
        if not requirement.firm and versions.exact(requirement.specifier):
            requirement = replace(requirement, specifier="")  # It is a preference instead.
        return specs.pip_text(requirement)

    def unhindered(self, question: Question, where: Where) -> dict[str, Resolved]:
        free = [
            r.name + r.specifier
            for r in self.plan.pip
            if not (r.url or r.path or r.specifier.startswith("==") or r.name in question.preferences)
        ]
        alone = replace(question, requirements=tuple(free), dependencies=False)
        try:
            return (
                self._answers.recall((alone, where), partial(self.context.uv.resolve, alone, where))
                if free
                else {}
            )
        except Unresolvable:
            return {}

    def faults(self, attempt: Attempt, layer: PipLayer) -> Iterator[Failure]:
        if self.plan.summary.framework_as_of and not attempt.made(Action.FOLLOW_ALL):
            tables = (self.context.catalog.frameworks[name] for name in self.plan.summary.frameworks)
            if leading := [
                name
                for table in tables
                if table.dependents_follow
                for name in layer.resolved
                if table.owns(name)
            ]:
                behind = set(self.with_users(leading, layer)) - {*leading, *attempt.values(Action.FOLLOW)}
                yield from [Failure(Kind.BEHIND_FRAMEWORK, packages=tuple(sorted(behind)))] if behind else ()
        yield from self.bad_releases(layer)
        if not attempt.made(Action.SHARE) and (shared := self.shareable(layer)):
            yield Failure(Kind.DIFFERS_FROM_OTHER_STACKS, versions=shared)
        if slid := _slid(layer.resolved, layer.unhindered):
            yield Failure(Kind.SLID_BACK, packages=tuple(slid), versions=slid)

    def bad_releases(self, layer: PipLayer) -> Iterator[Failure]:
        """The catalog's bounds that the answer breaks, unless the project insists."""
        packages = {
            name: package.version for name, package in layer.resolved.items()
        } | self.plan.stack.packages
        for need in consistency_rules.corrections(
            Stack(packages=packages, planned=True), self.context.catalog
        ):
            firm = (r.specifier for r in layer.requirements if r.firm and r.name == need.name)
            got = layer.resolved.get(need.name)
            if (
                got
                and not versions.admits(need.specifier, got.version)
                and versions.overlap(need.specifier, *firm)
            ):
                message = f"Holding {need.name}{need.specifier} for {need.owner}: {need.reason}."
                yield Failure(
                    Kind.KNOWN_BAD_RELEASE,
                    message,
                    packages=(need.name,),
                    versions={need.name: need.specifier},
                )

    def shareable(self, layer: PipLayer) -> dict[str, str]:
        """The versions of the lock's other stacks, if this one differs from them needlessly.

        What is built on a framework is left out where the frameworks differ: an old flax resolves with a
        new JAX, and then does not import.
        """
        shared = self.previous.shared
        differing = {name for name, p in layer.resolved.items() if shared.get(name, p.version) != p.version}
        if not differing:
            return {}
        tied = self.with_users([name for name in differing if self.context.catalog.framework_of(name)], layer)
        return {name: version for name, version in shared.items() if name not in tied}

    def with_users(self, names: Sequence[str], layer: PipLayer) -> list[str]:
        """These packages, and all that depend on them."""
        # With the answer as constraints, the search is not repeated.
        pins = (
            f"{p.name}=={p.version}"
            for p in layer.resolved.values()
            if p.version and not (p.direct or p.path)
        )
        question = (replace(layer.question, constraints=(*layer.question.constraints, *pins)), layer.where)

        def ask() -> dict[str, list[str]]:
            with self._tidily(layer.requirements):
                return self.context.uv.users(*question)

        users, found = self._users.recall(question, ask), list(names)
        for name in found:  # The list grows as it is walked.
            found += [user for user in users.get(name, ()) if user not in found]
        return found

    def notes(self, layer: PipLayer) -> Iterator[Finding]:
        resolved = layer.resolved
        changed = [
            f"{r.name} {r.specifier.removeprefix('==')} -> {resolved[r.name].version}"
            for r in (*self.plan.pip, *layer.requirements, *self.plan.constraints)
            if not r.firm
            and r.name in resolved
            and not versions.admits(r.specifier, resolved[r.name].version)
        ]
        if changed:
            yield info(
                Cause.CHANGED, f"Versions that could not be kept: {', '.join(dict.fromkeys(changed))}."
            )
        past = (p for name, p in resolved.items() if name in layer.where.cutoffs)
        if late := [
            f"{p.name} {p.version}" for p in past if not p.uploaded or p.uploaded > layer.where.as_of
        ]:
            yield info(
                Cause.CHANGED,
                f"Newer than {layer.where.as_of}, as nothing older would do: {', '.join(late)}.",
            )


def _slid(resolved: Mapping[str, Resolved], best: Mapping[str, Resolved]) -> dict[str, str]:
    """A floor for each package that is a breaking release and a year, or two majors, behind. Worst first."""
    gaps = []
    for name, newest in best.items():
        got = resolved.get(name)
        if not (got and got.uploaded and newest.uploaded):
            continue
        majors = versions.major(newest.version) - versions.major(got.version)
        if newest.uploaded - got.uploaded > _SLIDE or majors > 1:
            floor = versions.first(newest.version, 1 if versions.major(newest.version) else 2)
            if versions.older(got.version, floor):
                gaps.append((got.uploaded - newest.uploaded, name, f">={floor}"))
    return {name: floor for _, name, floor in sorted(gaps)}
