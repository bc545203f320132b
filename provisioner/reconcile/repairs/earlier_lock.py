"""Takes out what an earlier lock's repairs brought for a package that is gone."""

import re
from collections.abc import Collection, Iterator

from provisioner.core.failures import Failure, Kind
from provisioner.lock.amendments import Action, Amendment
from provisioner.reconcile.repairs import imports
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.facts import Facts

_ADDING = (Action.ADD, Action.ADD_WHEEL, Action.ADD_NATIVE)
_IN_PROJECT = re.compile(r"\([^()]+:\d+\)|^The check fails")
"""In a reason, the signs that the project's own code was running."""


def unneeded(attempt: Attempt, gone: Collection[str], resolved: Collection[str]) -> Iterator[Failure]:
    """`gone` are the earlier lock's packages that have left, and `resolved` all that pip would install."""
    for each in _inherited(attempt).values():
        users = (*(each.needed_by or ()), each.package)
        if each.action is Action.FROM_CONDA:
            is_left_over = each.package not in resolved
        else:
            is_left_over = each.action in (*_ADDING, Action.HOLD) and any(name in gone for name in users)
        if is_left_over:
            yield Failure(Kind.UNNEEDED, packages=(each.package,), name=each.change)


def doubtful(attempt: Attempt, gone: Collection[str]) -> Iterator[Failure]:
    """The first locks do not say who needed an addition. Only a verified build without it can tell."""
    for each in _inherited(attempt).values() if gone else ():
        if each.action in _ADDING and each.needed_by is None and not _IN_PROJECT.search(each.reason):
            yield Failure(Kind.UNNEEDED, packages=(each.package,), name=each.change)


def forget(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    for number, each in _inherited(attempt).items() if failure.kind is Kind.UNNEEDED else ():
        if (each.package, each.change) == (failure.package, failure.name):
            return Amendment(Action.FORGET, each.package, (str(number),), "What needed it is gone.")
    return None


def restore(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """Brings back what was forgotten, if it proves to have another user."""
    forgotten = {each.values for each in attempt.forgotten}
    repairs = (imports.add_missing_package, imports.add_missing_native, imports.add_cuda_libraries)
    offered = (repair(attempt, failure, facts) for repair in repairs if forgotten)
    return next((each for each in offered if each and each.values in forgotten), None)


def _inherited(attempt: Attempt) -> dict[int, Amendment]:
    return {number: step.amendment for number, step in attempt.in_force.items() if not step.failure}
