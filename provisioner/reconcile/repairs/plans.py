"""Repairs that lead to another plan."""

from concurrent.futures import ThreadPoolExecutor

from provisioner.core import versions
from provisioner.core.errors import SourceUnavailable
from provisioner.core.failures import DEAD_ENDS, Failure, Kind, Stage
from provisioner.lock.amendments import Action, Amendment
from provisioner.request import specs
from provisioner.resolve.attempt import LASTING, Attempt
from provisioner.resolve.facts import Facts
from provisioner.resolve.planner import name_of_plan
from provisioner.resolve.wheel_pythons import python_of_wheels
from provisioner.stack.solver.search import Search


def prefer_python_with_wheels(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """An old release has no wheel for a later Python, and compiles on it slowly or not at all."""
    request, summary, pins = facts.request, facts.summary, failure.versions
    if failure.kind not in (Kind.PINS, Kind.NEEDS_COMPILING) or not request or not pins or facts.relocking:
        return None
    earlier = {
        s.failure.kind for s in attempt.steps if s.failure and s.amendment.action is Action.PREFER_PYTHON
    }
    if earlier & {failure.kind, Kind.NEEDS_COMPILING} or facts.python_stated:
        return None
    try:
        with ThreadPoolExecutor(8) as pool:
            files = dict(zip(pins, pool.map(facts.releases.files, pins), strict=True))
    except SourceUnavailable:
        return None  # uv may have a login or a cache that we lack. If not, it reports the failure.
    pythons = Search(request, summary.hosts, facts.catalog).pythons()
    if not (wanted := python_of_wheels(pins, files, pythons, summary.python, summary.hosts[0].arch)):
        return None
    values = (wanted.specifier, str(wanted.origin), *_frameworks(facts))
    return Amendment(
        Action.PREFER_PYTHON, "python", values, f"Python {summary.python} lacks {wanted.origin}."
    )


def withdraw_needless_python(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """Once there is a lock, another Python must keep its frameworks and leave less to compile."""
    for step in attempt.in_force.values():
        before = step.failure
        if step.amendment.action is Action.PREFER_PYTHON and before and before.kind is Kind.NEEDS_COMPILING:
            moved = failure.kind is Kind.PINS and step.amendment.values[2:] != _frameworks(facts)
            if moved or (failure.kind is before.kind and len(failure.versions) >= len(before.versions)):
                return attempt.withdrawal(step)
    return None


def plan_framework(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """A framework that came as a dependency would otherwise get its CPU build, or a GPU package no CUDA."""
    if failure.kind is not Kind.UNPLANNED_FRAMEWORK:
        return None
    reason = f"A dependency needs {', '.join(failure.versions)}, so it is planned too."
    return Amendment(Action.PLAN_FRAMEWORK, values=_pins(failure), reason=reason)


def resolve_without_stack(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """Shows whether the plan or the project is at fault."""
    if _is_dead_end(failure) and (facts.summary.frameworks or facts.summary.gpu_packages):
        return Amendment(Action.WITHOUT_STACK, reason=failure.message)
    return None


def limit_gpu_package(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """The plan moved it to suit the stack, and past what another package admits."""
    if failure.kind is not Kind.RESOLVES_ALONE:
        return None
    steps = (s for s in attempt.in_force.values() if s.amendment.action is Action.WITHOUT_STACK)
    blamed = {name for step in steps if step.failure for name in step.failure.packages}
    for name, planned in (facts.summary.gpu_packages or {}).items():
        alone, planned = (specs.without_local(v) for v in (failure.versions.get(name, planned), planned))
        if name in blamed and alone != planned:
            bound = f"{'<' if versions.older(alone, planned) else '>'}{planned}"
            reason = f"{name} {planned} does not resolve with the other packages, and {alone} does."
            return Amendment(Action.LIMIT_RELEASE, name, (bound,), reason)
    return None


def skip_plan(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """Plans again, near the releases that the project has without the stack."""
    if failure.kind is not Kind.RESOLVES_ALONE:
        return None
    why = " ".join(attempt.made(Action.WITHOUT_STACK)[0].reason.split())[:400]
    values = (name_of_plan(facts.summary), *_pins(failure))
    return Amendment(Action.SKIP_PLAN, values=values, reason=f"Backed off from a plan. {why}")


def skip_python(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    if not _is_dead_end(failure):
        return None
    reason = f"Backed off from Python {facts.summary.python}. {' '.join(failure.message.split())[:400]}"
    return Amendment(Action.SKIP_PYTHON, "python", (facts.summary.python,), reason)


def withdraw_last_hope(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """With nothing left to try, goes back to before the latest change that was a matter of choice."""
    if failure.kind not in (Kind.NO_PLAN, *DEAD_ENDS):
        return None
    chosen = [
        s
        for s in attempt.in_force.values()
        if s.amendment.action in (*LASTING, Action.PREFER_PYTHON, Action.PREFER_RELEASE, Action.LIMIT_RELEASE)
    ]
    return attempt.withdrawal(chosen[-1]) if chosen else None


def _is_dead_end(failure: Failure) -> bool:
    return failure.stage is Stage.LOCK and failure.kind in DEAD_ENDS


def _frameworks(facts: Facts) -> tuple[str, ...]:
    return tuple(f"{name} {version}" for name, version in facts.summary.frameworks.items())


def _pins(failure: Failure) -> tuple[str, ...]:
    return tuple(f"{name}=={specs.without_local(version)}" for name, version in failure.versions.items())
