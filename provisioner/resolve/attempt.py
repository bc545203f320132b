"""An attempt: the request, and the amendments made to it so far."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from provisioner.core.errors import ProvisionError
from provisioner.core.failures import Failure
from provisioner.lock.amendments import Action, Amendment
from provisioner.request.model import Request

REPLANNING = (
    *(Action.PREFER_PYTHON, Action.LIMIT_PYTHON, Action.LEAST_PYTHON, Action.DATE),
    *(Action.PLAN_FRAMEWORK, Action.SKIP_PLAN, Action.SKIP_PYTHON),
    *(Action.PREFER_RELEASE, Action.LIMIT_RELEASE),
)
"""These lead to another plan, to which the layers' amendments so far may not apply."""
LASTING = (
    *(Action.LIMIT_PYTHON, Action.LEAST_PYTHON, Action.DATE, Action.HOLD),
    *(Action.ADD, Action.ADD_EXTRA, Action.ADD_WHEEL, Action.ADD_NATIVE, Action.FROM_CONDA),
    *(Action.NOT_EDITABLE, Action.ROOT_ON_PATH, Action.LIBRARY_ON_PATH, Action.ONE_THREAD),
)
"""These took a build to find, so locking again starts from them."""
_DIVIDING = (Action.UNDATE_CONDA, Action.ALL_TO_PIP, Action.FREE_DUMP, Action.TO_PIP)


class Revision(Struct, frozen=True):
    amendment: Amendment
    failure: Failure | None = None
    """What led to it. None if it came from a lock."""
    error: ProvisionError | None = None
    """What to tell the user if that failure proves to be the last word."""


class Attempt(Struct, frozen=True):
    request: Request | None
    """None when a finished lock is built."""
    steps: tuple[Revision, ...] = ()

    @property
    def in_force(self) -> list[Revision]:
        """What was done for the layers of one plan does not carry over to the next plan.

        A mend keeps the way in which the packages are divided between the layers, since finding that again
        can take conda minutes in each trial.
        """
        plans = [(n, s.failure) for n, s in enumerate(self.steps) if s.amendment.action in REPLANNING]
        planned = max((n for n, _ in plans), default=-1)
        divided = max((n for n, failure in plans if not (failure and failure.test)), default=-1)
        return [
            step
            for number, step in enumerate(self.steps)
            if number > (divided if step.amendment.action in _DIVIDING else planned)
            or step.failure is None
            or step.amendment.action in (*REPLANNING, *LASTING)
        ]

    @property
    def inherited(self) -> list[Amendment]:
        """Those that an earlier lock handed down."""
        return [
            step.amendment for step in self.steps if not step.failure and step.amendment.action in LASTING
        ]

    @property
    def mends(self) -> list[Action]:
        """The actions that were taken because a test failed."""
        return [step.amendment.action for step in self.steps if step.failure and step.failure.test]

    def made(self, *actions: Action) -> list[Amendment]:
        """The amendments in force that have one of these actions. With none given, all."""
        return [step.amendment for step in self.in_force if not actions or step.amendment.action in actions]

    def values(self, *actions: Action) -> list[str]:
        return [value for amendment in self.made(*actions) for value in amendment.values]

    def has(self, amendment: Amendment) -> bool:
        return any(amendment.key == other.key for other in self.made())

    def amended(self, steps: Iterable[Revision]) -> "Attempt":
        return replace(self, steps=(*self.steps, *steps))

    def without(self, inherited: Amendment) -> "Attempt":
        """Also without what resolving has needed so far, which may have been needed only because of it."""
        kept = (step for step in self.steps if not step.failure or step.failure.test)
        return replace(self, steps=tuple(step for step in kept if step.amendment != inherited))


def starting_from(request: Request | None, amendments: Iterable[Amendment]) -> Attempt:
    return Attempt(request, tuple(map(Revision, amendments)))
