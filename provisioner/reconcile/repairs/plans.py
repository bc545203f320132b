"""Repairs that lead to another plan."""

from collections.abc import Iterator

from msgspec.structs import replace

from provisioner.core import versions
from provisioner.core.failures import DEAD_ENDS, Failure, Kind, Stage
from provisioner.core.findings import listed
from provisioner.lock.amendments import Action, Amendment
from provisioner.project.model import PythonRequirement
from provisioner.reconcile.candidates import (
    Candidate,
    correction,
    later_pythons,
    on_trial,
    python_move,
    together,
)
from provisioner.request import specs
from provisioner.request.model import Request
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.facts import Facts
from provisioner.resolve.planner import name_of_plan
from provisioner.resolve.wheel_pythons import python_of_wheels, without_wheel
from provisioner.stack.plan import plan_of
from provisioner.stack.solver.search import Search


def prefer_python_with_wheels(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """An old release has no wheel for a later Python, and compiles on it slowly or not at all."""
    request, summary = facts.request, facts.summary
    if failure.kind not in (Kind.PINS, Kind.NEEDS_COMPILING) or not request or not facts.files:
        return
    earlier = {
        s.failure.kind for s in attempt.steps if s.failure and s.amendment.action is Action.PREFER_PYTHON
    }
    if earlier & {failure.kind, Kind.NEEDS_COMPILING}:
        return
    pythons = Search(request, summary.hosts, facts.catalog).pythons()
    wanted = python_of_wheels(failure.versions, facts.files, pythons, summary.python, summary.hosts[0].arch)
    # Sparing a dependency's compilation is not worth other releases of the frameworks.
    if wanted and (failure.kind is Kind.PINS or _keeps_frameworks(request, wanted, facts)):
        reason = f"Python {summary.python} lacks {wanted.origin}."
        yield on_trial(
            failure, Amendment(Action.PREFER_PYTHON, "python", (wanted.specifier, str(wanted.origin)), reason)
        )


def take_python_of_pins(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """Docs may name a Python on which the project's own pins do not install."""
    if failure.kind not in (Kind.PIP_CONFLICT, Kind.BUILD, Kind.NEEDS_COMPILING):
        return
    now, arch = facts.summary.python, facts.summary.hosts[0].arch
    files = facts.files | {name: list(dates) for name, dates in facts.uploads.items()}
    is_compiled = failure.kind is Kind.NEEDS_COMPILING
    slow = [name for name in failure.versions if name in facts.catalog.packages.slow_to_compile]
    blamed = slow if is_compiled else failure.packages
    pins = {
        r.name: pin
        for r in facts.requirements
        if r.firm and r.name in blamed and r.name in files and (pin := versions.exact(r.specifier))
    }
    fitting = [
        python
        for python in facts.pythons
        if not versions.older(python, failure.first_python or "3")
        and not without_wheel(pins, files, python, arch)
    ]
    if pins and fitting and now not in fitting:
        python = next((each for each in fitting if versions.older(now, each)), fitting[-1])
        said = listed([f"{name} {pin}" for name, pin in pins.items()])
        why = "would have to be compiled" if is_compiled else "cannot be installed"
        reason = f"Took Python {python}, since {said} {why} on {now}."
        yield together(failure, python_move(now, python, reason), Action.SKIP_PYTHON)


def take_python_of_build(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """Docs may name a Python that is too old for the packaging, or for the tools that it needs."""
    first = facts.catalog.starting.first_python(failure.message) if failure.kind is Kind.BUILD else ""
    now = facts.summary.python
    for python in later_pythons(first, facts)[:1]:
        reason = f"Took Python {python}, since {failure.package or 'the project'} does not build on {now}."
        yield together(failure, python_move(now, python, reason), Action.SKIP_PYTHON)


def plan_framework(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """A framework that came as a dependency would otherwise get its CPU build, or a GPU package no CUDA."""
    if failure.kind is not Kind.UNPLANNED_FRAMEWORK:
        return
    reason = f"A dependency needs {', '.join(failure.versions)}, so it is planned too."
    yield correction(failure, Amendment(Action.PLAN_FRAMEWORK, values=_pins(failure), reason=reason))


def resolve_without_stack(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """Shows whether the plan or the project is at fault."""
    if _is_dead_end(failure) and (facts.summary.frameworks or facts.summary.gpu_packages):
        yield correction(failure, Amendment(Action.WITHOUT_STACK, reason=failure.message))


def limit_gpu_package(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """The plan moved it to suit the stack, and past what another package admits."""
    if failure.kind is not Kind.RESOLVES_ALONE:
        return
    steps = (s for s in attempt.in_force if s.amendment.action is Action.WITHOUT_STACK)
    blamed = {name for step in steps if step.failure for name in step.failure.packages}
    for name, planned in (facts.summary.gpu_packages or {}).items():
        alone, planned = (specs.without_local(v) for v in (failure.versions.get(name, planned), planned))
        if name in blamed and alone != planned:
            bound = f"{'<' if versions.older(alone, planned) else '>'}{planned}"
            reason = f"{name} {planned} does not resolve with the other packages, and {alone} does."
            yield correction(failure, Amendment(Action.LIMIT_RELEASE, name, (bound,), reason))


def skip_plan(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """Plans again, near the releases that the project has without the stack."""
    if failure.kind is not Kind.RESOLVES_ALONE:
        return
    why = " ".join(attempt.made(Action.WITHOUT_STACK)[0].reason.split())[:400]
    values = (name_of_plan(facts.summary), *_pins(failure))
    yield correction(
        failure, Amendment(Action.SKIP_PLAN, values=values, reason=f"Backed off from a plan. {why}")
    )


def skip_python(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    if not _is_dead_end(failure):
        return
    reason = f"Backed off from Python {facts.summary.python}. {' '.join(failure.message.split())[:400]}"
    yield correction(failure, Amendment(Action.SKIP_PYTHON, "python", (facts.summary.python,), reason))


def _keeps_frameworks(request: Request, python: PythonRequirement, facts: Facts) -> bool:
    search = Search(replace(request, pythons=(*request.pythons, python)), facts.summary.hosts, facts.catalog)
    choice = next(iter(search), None)
    return bool(choice and plan_of(choice, search).summary.frameworks == facts.summary.frameworks)


def _is_dead_end(failure: Failure) -> bool:
    return failure.stage is Stage.LOCK and failure.kind in DEAD_ENDS


def _pins(failure: Failure) -> tuple[str, ...]:
    return tuple(f"{name}=={specs.without_local(version)}" for name, version in failure.versions.items())
