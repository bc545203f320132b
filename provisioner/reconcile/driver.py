"""The one loop: runs the stages, and after a failure runs them again with an amendment."""

import logging
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from provisioner.core.errors import ProvisionError
from provisioner.core.failures import Failure, Kind, Stage
from provisioner.lock.amendments import Action, Amendment
from provisioner.resolve.attempt import Attempt, Revision
from provisioner.resolve.facts import Facts

Repair = Callable[[Attempt, Failure, Facts], Amendment | None]

log = logging.getLogger(__name__)


class Stages(Struct, frozen=True):
    run: Callable[[Attempt], Iterator[Failure]]
    """Raises a failure that leaves no result, and yields one that can be lived with.

    A stage whose question has not changed answers from memory.
    """
    facts: Callable[[], Facts]
    """As they stand at the latest failure."""


def drive(attempt: Attempt, stages: Stages, repairs: Sequence[Repair]) -> Attempt:
    """The attempt whose run came to its end."""
    while step := _next_step(attempt, stages, repairs):
        log.info("Amending %s: %s. %s", step.amendment.package, step.amendment.change, step.amendment.reason)
        attempt = attempt.amended(step)
    return attempt


def _next_step(attempt: Attempt, stages: Stages, repairs: Sequence[Repair]) -> Revision | None:
    def repaired(failure: Failure) -> Amendment | None:
        if failure.kind is Kind.NETWORK or (failure.kind is Kind.OTHER and failure.stage is not Stage.PROBE):
            return None
        facts = stages.facts()
        for amendment in (repair(attempt, failure, facts) for repair in repairs):
            # A withdrawal only returns to what has been, so it is possible even when all is spent.
            affordable = attempt.has_budget(facts.trials.count if facts.trials else 0)
            if (
                amendment
                and not attempt.has_tried(amendment)
                and (affordable or amendment.action is Action.WITHDRAW)
            ):
                return amendment
        return None

    try:
        for failure in stages.run(attempt):
            if amendment := repaired(failure):
                return Revision(amendment, failure)
    except ProvisionError as error:
        if amendment := repaired(error.failure):
            return Revision(amendment, error.failure, error)
        raise _last_word(attempt, error) from None
    return None


def _last_word(attempt: Attempt, error: ProvisionError) -> ProvisionError:
    """Running out of plans says less than what was wrong with the project, or with the first plan."""
    if error.failure.kind is Kind.NO_PLAN and attempt.made(Action.SKIP_PLAN, Action.SKIP_PYTHON):
        own = (step for step in attempt.in_force.values() if step.amendment.action is Action.SKIP_PYTHON)
        first = (step for step in attempt.steps if step.amendment.action is Action.WITHOUT_STACK)
        return next((step.error for step in (*own, *first) if step.error), error)
    return error
