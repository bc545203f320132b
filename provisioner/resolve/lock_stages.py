"""The stages from a request to a locked stack: plan, conda layer, pip layer."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from provisioner.core import sources, versions
from provisioner.core.causes import Cause
from provisioner.core.errors import NoStack, SourceUnavailable, Unresolvable
from provisioner.core.failures import Failure, Kind, Stage
from provisioner.core.findings import warning
from provisioner.core.redact import redact
from provisioner.envs import inventory
from provisioner.install.addresses import PageUnavailable
from provisioner.lock.amendments import Action
from provisioner.lock.model import LockedStack
from provisioner.project.bot_pins import authors_versions
from provisioner.project.code.extensions import compiles_cuda
from provisioner.project.model import PipRequirement
from provisioner.request.gpu_packages import to_plan
from provisioner.request.model import Request
from provisioner.request.specs import WITH
from provisioner.request.stated import name_of
from provisioner.resolve import first_plans, frozen_pins, native_needs
from provisioner.resolve.answers import Answers
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.conda_layer import CondaLayer, CondaSolver
from provisioner.resolve.conda_offers import Offers
from provisioner.resolve.facts import Facts, Releases
from provisioner.resolve.interpreters import has_python_of, interpreter, likely_interpreter
from provisioner.resolve.locked_stack import locked_stack, with_amendments
from provisioner.resolve.maker_wheels import MakerWheels
from provisioner.resolve.origins import with_origins
from provisioner.resolve.pip_layer import PipSolver
from provisioner.resolve.planner import Planner
from provisioner.resolve.providers import MISSING, Providers
from provisioner.resolve.wheel_pythons import without_wheel
from provisioner.stack import prebuilt
from provisioner.stack.plan import Plan
from provisioner.stack.solver.search import Search
from provisioner.tools.conda.mamba import CondaRecord
from provisioner.tools.process import beside

_BUILD_DATE = re.compile(r"\.(post|dev)20\d{6}$")
"""A build from git may add its date to the version. The resolver would find no such release."""


class LockStages:
    stack: LockedStack
    """The result of the latest run that came to its end."""
    pip: PipSolver
    _facts: Facts
    _providers: Providers

    def __init__(self, planner: Planner, request: Request) -> None:
        self.planner, self.context = planner, planner.context
        self._releases = Releases(self.context)
        self._solvers: dict[str, tuple[CondaSolver, PipSolver, Providers]] = {}
        self._conda_answers: Answers[list[CondaRecord]] = Answers()
        self._wheels: dict[str, MakerWheels] = {}
        self._offers: Offers | None = None
        self._guess: Path | None = None
        self._plan(Attempt(request))  # There are facts even if an earlier lock's amendments leave no plan.

    def facts(self, failure: Failure) -> Facts:
        facts = self._facts
        if failure.kind in (Kind.PINS, Kind.NEEDS_COMPILING) and self._may_change_python(failure.versions):
            return replace(facts, files=self._releases.files(failure.versions))
        if failure.kind in MISSING and self._offers:
            named = [package.name for package in self.planner.project.system]
            sought = [each for each in (failure, *failure.following) if not self._is_submodule(each.name)]
            facts = replace(facts, providers=self._providers.of(sought, named))
        if failure.kind in (Kind.MISSING_MODULE, Kind.RAISED):
            facts = replace(facts, optional=tuple(r for r in self.planner.optional if not self._compiles(r)))
        if failure.kind is Kind.MISSING_MODULE:
            return replace(facts, is_ready_made=self._is_ready_made(failure.name))
        if failure.kind in (Kind.BUILD, Kind.PIP_CONFLICT):
            lacking = list(failure.packages if failure.kind is Kind.BUILD else failure.absent)
            if failure.stage is Stage.BUILD and facts.layer:
                lacking = self.pip.with_users(lacking, facts.layer)
            facts = replace(facts, unused=frozen_pins.unused(self.planner.project, lacking, facts.catalog))
            stated = [r.name for r in facts.requirements if r.name in failure.packages and r.origin != WITH]
            if (
                failure.kind is Kind.PIP_CONFLICT
                and not failure.absent
                and set(stated) == set(failure.packages)
            ):
                at_odds = frozen_pins.at_odds(self.planner.project, stated, facts.catalog)
                facts = replace(facts, at_odds=at_odds)
            facts = replace(facts, before_bots=authors_versions(self.planner.project, stated))
            if failure.kind is Kind.PIP_CONFLICT:
                facts = replace(facts, files=self._releases.files(stated))
        if failure.kind in (Kind.MISSING_NAME, Kind.RAISED) and facts.layer and not failure.latent:
            frameworks = [name for name in facts.installed if facts.catalog.framework_of(name)]
            users = self.pip.with_users(frameworks, facts.layer) if frameworks else ()
            facts = replace(facts, on_framework=failure.package in users)
        return self._releases.added_to(facts, failure, self._offers)

    def unneeded(self, attempt: Attempt, *, is_tested: bool) -> Iterator[Failure]:
        """The inherited amendments that the latest stack may do without."""
        resolved = self._facts.layer.resolved if self._facts.layer else {}
        previous, catalog = self.planner.previous, self.context.catalog
        for each in previous.unneeded(attempt.inherited, self.stack, resolved, catalog, is_tested=is_tested):
            yield Failure(Kind.UNNEEDED, stage=Stage.START, packages=(each.package,), name=each.action.name)

    def run(self, attempt: Attempt, until: Stage) -> Iterator[Failure]:
        request, plan = self._plan(attempt)
        self._check_urls(request, plan)
        yield from self._pins_without_wheels(plan)
        wheels = MakerWheels(self.context, request, plan, self.planner.previous)
        wheels = self._wheels.setdefault(repr(plan), wheels)
        try:
            plan = wheels.settled(attempt)
            self._facts = replace(self._facts, plan=plan)
            conda, layer = self._conda_layer(attempt, request, plan)
            yield from conda.faults(attempt, layer)
            project = self.planner.project
            yield from native_needs.documented(
                project, self._providers, layer.records, conda.earlier, request
            )
            if until > Stage.CONDA:
                yield from self._pip_layer(attempt, request, plan, conda, layer, wheels)
        except PageUnavailable as failure:
            raise self._with_offer(failure, request) from failure

    def _may_change_python(self, compiled: Iterable[str] = ()) -> bool:
        """One that the docs state gives way only to spare the compilation of a large package."""
        is_slow = any(name in self.context.catalog.packages.slow_to_compile for name in compiled)
        is_held = self.planner.python_fixed if is_slow else self.planner.python_stated
        return not self.planner.previous.stack and not is_held

    def _pins_without_wheels(self, plan: Plan) -> Iterator[Failure]:
        plain = (r for r in plan.pip if not (r.marker or r.url or r.path))
        pins = {r.name: pin for r in plain if (pin := versions.exact(r.specifier))}
        files = self._releases.files(pins) if self._may_change_python() else {}
        if files and (lacking := without_wheel(pins, files, plan.summary.python, plan.summary.hosts[0].arch)):
            yield Failure(Kind.PINS, packages=tuple(lacking), versions=pins)

    def _is_submodule(self, module: str) -> bool:
        """Whether an empty submodule has its name. A package of that name is then somebody else's."""
        names = (versions.canonical(Path(folder).name) for folder in self.planner.project.empty_submodules)
        return versions.canonical(module.partition(".")[0]) in names

    def _is_ready_made(self, module: str) -> bool:
        request, plan = self._facts.request, self._facts.plan
        if not request or not plan or sources.EXTENSIONS not in request.sources:
            return False
        key = prebuilt.key_of(plan.extensions.builds, plan.summary.python, plan.summary.hosts)
        return bool(key and prebuilt.is_listed(versions.canonical(module), request, key))

    def _compiles(self, requirement: PipRequirement) -> bool:
        """Whether it compiles CUDA, which takes too long to be done unasked."""
        own = requirement.path and compiles_cuda(self.planner.project.root / requirement.path)
        return bool(own or requirement.known_as in self.context.catalog.packages.extensions)

    def _plan(self, attempt: Attempt) -> tuple[Request, Plan]:
        request, plan = self.planner.plan(attempt)
        self._facts = Facts(
            catalog=self.context.catalog,
            summary=plan.summary,
            request=request,
            plan=plan,
            root=self.planner.project.root,
            written=self.planner.project.changed,
            pythons=(plan.summary.python,)
            if self.planner.python_fixed
            else tuple(Search(request, plan.summary.hosts, self.context.catalog).pythons()),
            date_given=bool(self.planner.overrides.as_of),
        )
        return request, plan

    def _pip_layer(
        self,
        attempt: Attempt,
        request: Request,
        plan: Plan,
        conda: CondaSolver,
        layer: CondaLayer,
        wheels: MakerWheels,
    ) -> Iterator[Failure]:
        self._offers = conda.offers
        self._facts = replace(
            self._facts,
            requirements=self.pip.requirements(attempt, layer.to_pip),
            in_conda=tuple(conda.table.pypi_name(record.name) for record in layer.python_packages),
        )
        alone = bool(attempt.made(Action.WITHOUT_STACK))
        guessed = self._guess if self._guessed(layer) else None
        prefix = guessed or interpreter(self.context, conda.offers, layer.records)
        owners = inventory.conda_owners(prefix) if layer.python_packages else {}
        installed = inventory.installed(prefix)
        from_conda = {
            name: _BUILD_DATE.sub("", each.version) for name, each in installed.items() if name in owners
        }
        answer = self.pip.solve(attempt, prefix / "bin/python", from_conda, layer.to_pip, self.context.step)
        found = {name: package.version for name, package in answer.resolved.items()}
        if alone:
            ours = (self.context.catalog.frameworks[each.framework].reported for each in request.frameworks)
            planned = (*ours, *(plan.summary.gpu_packages or ()))
            suiting = {name: found[name] for name in planned if name in found} | self._unplanned(
                found, request
            )
            raise NoStack("No plan resolves.", failure=Failure(Kind.RESOLVES_ALONE, versions=suiting))
        from_pip = {name: version for name, version in found.items() if name not in owners}
        if unplanned := self._unplanned(found, request) | to_plan(from_pip, request, self.context.catalog):
            yield Failure(Kind.UNPLANNED_FRAMEWORK, versions=unplanned)
        notes = []
        for fault in self.pip.faults(attempt, answer):
            yield fault
            if fault.kind is Kind.KNOWN_BAD_RELEASE:
                bound = fault.package + fault.versions[fault.package]
                message = f"{bound} cannot be had here, and another package needs it."
                notes.append(warning(Cause.PYTHON_PACKAGE_DRIFT, message))

        files = wheels.swapped(answer.resolved, answer.question, answer.where)
        notes += [*self.context.uv.notes, *wheels.notes]
        if lacking := conda.lacking_programs(layer, [*found, *owners], request.without):
            yield lacking
            message = f"{', '.join(lacking.packages)} would be useful but does not solve here."
            notes.append(warning(Cause.LIBRARY_MISSING, message))
        for unmet in native_needs.faults(layer.records, from_conda | found, request.without):
            yield unmet
            specs = ", ".join(f"{name} {bound}".strip() for name, bound in unmet.versions.items())
            notes.append(warning(Cause.LIBRARY_MISSING, f"{specs} does not solve here. {unmet.message}"))
        stack = locked_stack(conda, layer, self.pip, replace(answer, resolved=files), owners)
        stack = with_origins(self.context, stack, files, (found.pin for found in wheels.found.values()))
        yield Failure(
            Kind.NEEDS_COMPILING,
            versions={p.name: p.version for p in stack.pip if not p.url and not p.file.endswith(".whl")},
        )
        self._facts = replace(self._facts, layer=answer, installed=found | from_conda)
        self.stack = with_amendments(stack, attempt.made(), *notes)

    def _conda_layer(self, attempt: Attempt, request: Request, plan: Plan) -> tuple[CondaSolver, CondaLayer]:
        """While conda first solves a plan, the pip layer is resolved with the Python that is likely."""
        guess, previous = None, self.planner.previous
        if (key := repr(plan)) not in self._solvers:
            self._guess = guess = (
                None if plan.conda else likely_interpreter(self.context, plan.summary.python)
            )
            conda = CondaSolver(self.context, plan, request.channels, previous.conda, self._conda_answers)
            self._solvers[key] = (
                conda,
                PipSolver(self.context, self.planner.project, request, plan, previous),
                Providers(self.context, conda.offers, plan.summary),
            )
        conda, self.pip, self._providers = self._solvers[key]
        work = guess and partial(self.pip.solve, attempt, guess / "bin/python", {}, (), nullcontext)
        with beside(work) if work else nullcontext() as ahead:
            layer = conda.solve(attempt)
            if ahead and self._guessed(layer):
                with self.context.step(f"Resolving the pip packages as of {plan.summary.as_of}"):
                    failure = ahead.exception()  # The solver remembers its answer, and a conflict too.
                if failure and not isinstance(failure, Unresolvable):
                    raise failure
        return conda, layer

    def _guessed(self, layer: CondaLayer) -> bool:
        return bool(self._guess and has_python_of(self._guess, layer.records) and not layer.python_packages)

    def _unplanned(self, packages: Mapping[str, str], request: Request) -> dict[str, str]:
        planned = {required.framework for required in request.frameworks}
        return {
            table.reported: packages.get(table.reported) or packages[table.core]
            for name, table in self.context.catalog.frameworks.items()
            if name not in planned
            and (table.core in packages or (not planned and table.reported in packages))
        }

    def _check_urls(self, request: Request, plan: Plan) -> None:
        for requirement in (r for r in plan.pip if r.url and sources.PROJECT not in request.sources):
            name = name_of(requirement, self.context.catalog)
            raise NoStack(
                f"{redact(requirement.url)} ({requirement.origin}) needs the source `project`.",
                f"Allow it in --sources, or leave it out with --without {name}.",
                cause=Cause.SOURCE_UNAVAILABLE,
            )

    def _with_offer(self, failure: PageUnavailable, request: Request) -> SourceUnavailable:
        """Says what would work without that source."""
        others = tuple(source for source in request.sources if source != failure.source)
        flag = f"--sources {','.join(others)}"
        try:
            plan = first_plans.first_plan(self.context, replace(request, sources=others), self.planner.hosts)
            named = ", ".join(f"{name} {version}" for name, version in plan.summary.frameworks.items())
            offer = f"Without that source, {named} works on Python {plan.summary.python}: add {flag}."
            if plan.compiler and failure.source == sources.EXTENSIONS:
                offer = f"To compile it from source, add {flag}."
        except NoStack as refusal:
            offer = " ".join(f"Without that source ({flag}): {offer}" for offer in refusal.offers[:1])
            if refusal.findings[0].cause == Cause.NVCC_MISSING and not offer:
                offer = f"To compile it from source, add {flag},{sources.NVIDIA}."
        return SourceUnavailable(str(failure), f"{failure.findings[0].remedy} {offer}".strip())
