"""What a repair proposes."""

import datetime
from collections.abc import Callable, Iterable

from msgspec import Struct

from provisioner.core import versions
from provisioner.core.failures import Failure, Test
from provisioner.lock.amendments import Action, Amendment
from provisioner.lock.model import LockedStack
from provisioner.resolve.attempt import Attempt, Revision
from provisioner.resolve.facts import Facts

Permission = Callable[[Revision], bool]


class Candidate(Struct, frozen=True):
    """A change that may answer a failure."""

    revisions: tuple[Revision, ...] = ()
    permits: Permission | None = None
    """Which further changes may be made so that this one works. The driver then keeps it only if it helps.

    None marks a correction, without which there would be no result or a wrong one. It needs no trial.
    """
    drops: Amendment | None = None
    """An amendment of the earlier lock to do without."""
    compiles: bool = False
    """Whether its build takes minutes. It is then ended when the budget is spent."""

    @property
    def key(self) -> object:
        return tuple(revision.amendment.key for revision in self.revisions), self.drops

    def applied_to(self, attempt: Attempt) -> Attempt:
        return (attempt.without(self.drops) if self.drops else attempt).amended(self.revisions)


class ReleaseSearch(Struct, frozen=True):
    """Another release of this package may help. Only trials can tell which."""

    package: str

    @property
    def key(self) -> object:
        return self.package


class DateSearch(Struct, frozen=True):
    """The packages of another time may help."""

    moves_frameworks: bool
    likely: datetime.date | None = None
    """The date to try first."""

    @property
    def key(self) -> object:
        return self.moves_frameworks


Proposal = Candidate | ReleaseSearch | DateSearch
Trial = Callable[[Candidate, Test], tuple[LockedStack, list[Failure]] | None]
"""Builds the environment with the candidate, and runs the test there. None if it cannot be built."""
Repair = Callable[[Attempt, Failure, Facts], Iterable[Proposal]]
"""A pure function. It gives its proposals for a failure, the best first, or none."""

ANOTHER_PLAN = (Action.WITHOUT_STACK, Action.SKIP_PLAN, Action.SKIP_PYTHON, Action.LIMIT_RELEASE)
"""These give up the plan because the packages do not resolve with it."""
LOOSER_CONDA = (Action.UNDATE_CONDA, Action.ALL_TO_PIP, Action.FREE_DUMP)
"""These give up a part of what the project's conda file asks for."""


def correction(failure: Failure, amendment: Amendment) -> Candidate:
    return Candidate((Revision(amendment, failure),))


def on_trial(failure: Failure, amendment: Amendment, *forbidden: Action) -> Candidate:
    """It is not worth any of the `forbidden` changes."""
    return Candidate((Revision(amendment, failure),), forbidding(*forbidden))


def together(failure: Failure, amendments: Iterable[Amendment], *forbidden: Action) -> Candidate:
    return Candidate(tuple(Revision(each, failure) for each in amendments), forbidding(*forbidden))


def python_move(now: str, python: str, reason: str) -> list[Amendment]:
    """Empty if the Python stays."""
    action = Action.LIMIT_PYTHON if versions.older(python, now) else Action.LEAST_PYTHON
    return [] if python == now else [Amendment(action, "python", (python,), reason)]


def later_pythons(first: str, facts: Facts) -> list[str]:
    """Those after the planned one, from `first` on. There are none if `first` is empty."""
    later = (each for each in facts.pythons if first and versions.older(facts.summary.python, each))
    return [each for each in later if not versions.older(each, first)]


def hold(name: str, now: str, version: str, date: datetime.date | None, reason: str) -> Amendment:
    """A later release may be past the project's date, so it brings its own."""
    values = (
        (f">={version}", *([str(date)] if date else []))
        if versions.older(now, version)
        else (f"<={version}",)
    )
    return Amendment(Action.HOLD, name, values, reason)


def forbidding(*actions: Action) -> Permission:
    return lambda revision: revision.amendment.action not in actions
