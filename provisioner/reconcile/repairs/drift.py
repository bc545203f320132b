"""Repairs of a project that fails because Python or a package has changed."""

import datetime
from collections.abc import Iterator

from provisioner.core import versions
from provisioner.core.failures import Failure, Kind
from provisioner.lock.amendments import Action, Amendment
from provisioner.reconcile.candidates import (
    ANOTHER_PLAN,
    Candidate,
    DateSearch,
    ReleaseSearch,
    hold,
    later_pythons,
    on_trial,
    python_move,
    together,
)
from provisioner.request import specs
from provisioner.request.model import SETTLING
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.facts import Facts
from provisioner.stack.solver import supply

_MOST_PYTHONS = 4
_OF_THE_CODE = ("SyntaxError", "IndentationError", "TabError", "NameError")
"""No package's release causes these."""


def take_older_python(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    last, python = failure.last_python, facts.summary.python
    if not last or not versions.older(last, python) or last not in facts.pythons:
        return
    reason = f"Took Python {last} or older, since this fails on {python}: {failure.message}."
    yield on_trial(failure, Amendment(Action.LIMIT_PYTHON, "python", (last,), reason))


def take_later_python(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """Docs are often older than the code."""
    now = facts.summary.python
    for python in later_pythons(failure.first_python, facts)[:_MOST_PYTHONS]:
        reason = f"Took Python {python}, since this fails on {now}: {failure.message}."
        yield together(failure, python_move(now, python, reason))


def use_one_thread(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """A process that is forked after OpenMP has started its threads waits for them for ever."""
    if failure.may_hang:
        reason = "The run hangs with several OpenMP threads. So the environment sets OMP_NUM_THREADS=1."
        yield on_trial(failure, Amendment(Action.ONE_THREAD, reason=reason), *ANOTHER_PLAN)


def add_cuda_libraries(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """NVIDIA's wheels, even of another CUDA major, for a package of which the catalog has no record."""
    plan = facts.summary
    if failure.kind is not Kind.MISSING_CUDA_LIBRARY or not plan.cuda or not facts.plan:
        return
    hosts = plan.loaded_hosts(facts.catalog)
    pins = supply.wheels_for(failure.libraries, plan.cuda, plan.cudnn, hosts, plan.as_of, facts.catalog)
    own = {library.wheel(plan.cuda) for library in facts.catalog.libraries.values()}
    # The wheels of two majors overwrite each other's headers, which a compiler would read.
    if not pins or (facts.plan.compiler and not own.issuperset(versions.split(pin)[0] for pin in pins)):
        return
    reason = f"{failure.message} So they were added."
    yield on_trial(
        failure, Amendment(Action.ADD_WHEEL, failure.package, pins, reason, (failure.package,)), *ANOTHER_PLAN
    )


def cross_named_release(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """A framework is too large to search. But a message often says in which release it changed."""
    for name, named in failure.versions.items() if failure.kind is Kind.RAISED else ():
        framework, now = facts.catalog.framework_of(name), specs.without_local(facts.installed.get(name, ""))
        if not framework or not now or facts.is_pinned(name, firmly=True):
            continue
        is_early = versions.older(now, named)
        builds = facts.catalog.builds(framework, facts.summary.hosts[0].arch)
        beyond = [
            each for each in builds if not each.yanked and versions.older(each.version, named) != is_early
        ]
        if beyond:
            build = (min if is_early else max)(beyond, key=lambda each: versions.parsed(each.version))
            reason = f"{failure.evidence}. {name} {build.version} gets past that, and {now} does not."
            yield on_trial(failure, hold(name, now, build.version, build.date, reason), *ANOTHER_PLAN)


def move_release(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[ReleaseSearch]:
    """Of the package that is most to blame."""
    yield from map(ReleaseSearch, _blamed(failure, facts)[:1])


def move_date(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[DateSearch]:
    """The frameworks stay, unless the failure lies in one or in a package that is built on one.

    A pinned or late package should stay, so what lies under it has to move. Its own time is the likeliest.
    """
    is_drift = failure.kind in (Kind.MISSING_NAME, Kind.RAISED, Kind.OWN_CODE)
    if not is_drift or failure.latent or failure.in_project or failure.name in _OF_THE_CODE:
        return
    if failure.kind is Kind.MISSING_NAME and facts.is_pinned(failure.package, firmly=True):
        return  # That release lacks the name on any date.
    is_in_framework = facts.catalog.framework_of(failure.package)
    callers = failure.packages if is_in_framework else failure.packages[:1]
    likely = next(filter(None, (_own_time(name, facts) for name in callers)), None)
    moving = [] if is_in_framework else [False]
    if facts.on_framework or any(map(facts.catalog.framework_of, failure.packages)):
        moving.insert(0 if likely else len(moving), True)
    yield from (DateSearch(moves_frameworks, likely) for moves_frameworks in moving)


def move_other_release(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[ReleaseSearch]:
    yield from map(ReleaseSearch, _blamed(failure, facts)[1:])


def _blamed(failure: Failure, facts: Facts) -> list[str]:
    """Another release of a framework changes much, so it comes late.

    A version that the docs state comes later still, since the project's code was written for it.
    """
    if failure.kind not in (Kind.MISSING_NAME, Kind.RAISED, Kind.MISSING_MODULE) or failure.in_project:
        return []
    required = facts.request.frameworks if facts.request else ()
    is_free = not any(b.firm and versions.exact(b.specifier) for each in required for b in each.bounds)

    def reluctance(name: str) -> int:
        return 1 if facts.catalog.framework_of(name) else 2 if is_free and facts.is_pinned(name) else 0

    return sorted(failure.packages, key=reluctance)


def _own_time(name: str, facts: Facts) -> datetime.date | None:
    """That of a release which does not follow the date, since it is pinned or was let past it."""
    found = facts.layer.resolved.get(name) if facts.layer else None
    if not found or not found.uploaded:
        return None
    is_late = found.uploaded > (facts.summary.framework_as_of or facts.summary.as_of)
    return found.uploaded + SETTLING if is_late or facts.is_pinned(name) else None
