"""What a repair proposes."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from provisioner.core.failures import Failure
from provisioner.lock.amendments import Action, Amendment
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


Proposal = Candidate | ReleaseSearch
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


def forbidding(*actions: Action) -> Permission:
    return lambda revision: revision.amendment.action not in actions
