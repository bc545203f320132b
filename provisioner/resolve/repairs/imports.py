"""Repairs of a built environment in which something does not import."""

from provisioner import versions
from provisioner.failures import Failure, Kind
from provisioner.lock.amendments import Action, Amendment
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.facts import Facts
from provisioner.stack.plan import frameworks_date


def take_older_python(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    last, python = failure.last_python, facts.summary.python
    if not last or not versions.older(last, python) or facts.python_stated:
        return None
    reason = f"On Python {python}, {failure.message} So an older Python was taken."
    return Amendment(Action.LIMIT_PYTHON, "python", (last,), reason)


def take_frameworks_date(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """A package is often too new for a framework that the project pins."""
    date = frameworks_date(facts.summary, facts.catalog)
    if failure.kind is not Kind.IMPORT or facts.date_given or not date:
        return None
    reason = f"As of {facts.summary.as_of}, {failure.message} So the date moved to {date}."
    return Amendment(Action.DATE, values=(str(date),), reason=reason)
