"""The one loop: runs the stages, and after a failure runs them again with an amendment."""

import logging
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from provisioner.errors import ProvisionError
from provisioner.failures import Failure, Kind, Stage
from provisioner.lock.amendments import Action, Amendment
from provisioner.resolve.attempt import Attempt, Revision
from provisioner.resolve.facts import Facts

Repair = Callable[[Attempt, Failure, Facts], Amendment | None]

BUDGET = 400
COSTS = {Stage.LOCK: 1, Stage.BUILD: 4, Stage.PROBE: 12}
"""What an amendment spends of the budget, by the stage that failed."""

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


def spent(attempt: Attempt) -> int:
    return sum(COSTS[step.failure.stage] for step in attempt.steps if step.failure)


def _next_step(attempt: Attempt, stages: Stages, repairs: Sequence[Repair]) -> Revision | None:
    def repaired(failure: Failure) -> Amendment | None:
        if failure.kind in (Kind.NETWORK, Kind.OTHER):
            return None
        offered = (repair(attempt, failure, stages.facts()) for repair in repairs)
        new = (amendment for amendment in offered if amendment and not attempt.has_tried(amendment))
        # A withdrawal only returns to what has been, so it is possible even when all is spent.
        return next((a for a in new if spent(attempt) < BUDGET or a.action is Action.WITHDRAW), None)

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
