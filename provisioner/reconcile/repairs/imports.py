"""Repairs of a built environment in which an import, an entry point or the check fails."""

from collections.abc import Iterator

from provisioner.core import versions
from provisioner.core.failures import Failure, Kind
from provisioner.lock.amendments import Action, Amendment
from provisioner.reconcile.candidates import (
    ANOTHER_PLAN,
    Candidate,
    ReleaseSearch,
    on_trial,
)
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.facts import Facts
from provisioner.stack.plan import frameworks_date
from provisioner.stack.solver import supply


def take_older_python(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    last, python = failure.last_python, facts.summary.python
    if not last or not versions.older(last, python) or facts.python_stated:
        return
    reason = f"On Python {python}, {failure.message}. So an older Python was taken."
    yield on_trial(failure, Amendment(Action.LIMIT_PYTHON, "python", (last,), reason))


def take_frameworks_date(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """A package is often too new for a framework that the project pins."""
    date = frameworks_date(facts.summary, facts.catalog)
    if failure.kind not in (Kind.MISSING_NAME, Kind.RAISED) or failure.latent or facts.date_given or not date:
        return
    reason = f"As of {facts.summary.as_of}, {failure.message}. So the date moved to {date}."
    yield on_trial(failure, Amendment(Action.DATE, values=(str(date),), reason=reason))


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


def move_release(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[ReleaseSearch]:
    """Another release of a framework changes the most, so it comes last."""
    if failure.kind in (Kind.MISSING_NAME, Kind.RAISED, Kind.MISSING_MODULE) and not failure.in_project:
        yield from map(
            ReleaseSearch, sorted(failure.packages, key=lambda name: bool(facts.catalog.framework_of(name)))
        )
