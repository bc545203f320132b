"""A new lock starts from the amendments of the one before it. These repairs do without one of them."""

from collections.abc import Iterator

from provisioner.core.failures import DEAD_ENDS, Failure, Kind
from provisioner.reconcile.candidates import Candidate, forbidding
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.facts import Facts


def drop_unneeded_amendment(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """The package that needed it is gone. It stays if the checks show that another needs it too."""
    for amendment in attempt.inherited if failure.kind is Kind.UNNEEDED else ():
        if amendment.package == failure.package and amendment.action.name == failure.name:
            yield Candidate(permits=forbidding(), drops=amendment)


def drop_impossible_amendment(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """The project may have changed so that nothing resolves with it."""
    if failure.kind in (Kind.NO_PLAN, Kind.CONDA_BRINGS_STACK, *DEAD_ENDS) and attempt.inherited:
        yield Candidate(drops=attempt.inherited[-1])
