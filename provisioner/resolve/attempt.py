"""An attempt: the request, and the amendments made to it so far."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from provisioner.core.errors import ProvisionError
from provisioner.core.failures import Failure, Stage
from provisioner.lock.amendments import Action, Amendment
from provisioner.request.model import Request

REPLANNING = (
    *(Action.PREFER_PYTHON, Action.LIMIT_PYTHON, Action.DATE),
    *(Action.PLAN_FRAMEWORK, Action.SKIP_PLAN, Action.SKIP_PYTHON),
    *(Action.PREFER_RELEASE, Action.LIMIT_RELEASE),
)
"""These lead to another plan, to which the layers' amendments so far may not apply."""
LASTING = (
    *(Action.LIMIT_PYTHON, Action.DATE, Action.HOLD),
    *(Action.ADD, Action.ADD_WHEEL, Action.ADD_NATIVE, Action.FROM_CONDA),
)
"""These took a build to find, so locking again starts from them."""
_ON_TRIAL = (
    *LASTING,
    Action.PREFER_PYTHON,
    Action.CAP_CONDA,
    Action.ADD_PROGRAMS,
    Action.LATER_WHEEL,
    Action.FLOOR,
)

BUDGET = 400
COSTS = {Stage.LOCK: 1, Stage.BUILD: 4, Stage.PROBE: 10}
"""What an amendment spends of the budget, by the stage that failed."""
TRIAL_COST = 4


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
    def in_force(self) -> dict[int, Revision]:
        """By number. Withdrawing a step also undoes those that were built on it; forgetting does not."""
        standing: dict[int, Revision] = {}
        for number, step in enumerate(self.steps):
            if step.amendment.action is Action.WITHDRAW:
                standing = {n: s for n, s in standing.items() if n < int(step.amendment.values[0])}
            elif step.amendment.action is Action.FORGET:
                del standing[int(step.amendment.values[0])]
            else:
                standing[number] = step
        planned = max((n for n, s in standing.items() if s.amendment.action in REPLANNING), default=-1)
        return {
            number: step
            for number, step in standing.items()
            if number > planned or step.failure is None or step.amendment.action in (*REPLANNING, *LASTING)
        }

    def has_budget(self, trials: int) -> bool:
        return (
            sum(COSTS[step.failure.stage] for step in self.steps if step.failure) + TRIAL_COST * trials
            < BUDGET
        )

    def made(self, *actions: Action) -> list[Amendment]:
        """The amendments in force that have one of these actions. With none given, all."""
        found = (step.amendment for step in self.in_force.values())
        return [amendment for amendment in found if not actions or amendment.action in actions]

    def values(self, *actions: Action) -> list[str]:
        return [value for amendment in self.made(*actions) for value in amendment.values]

    def has_tried(self, amendment: Amendment) -> bool:
        """Whether it is in force, or was withdrawn."""
        withdrawn = (
            self.steps[int(step.amendment.values[0])].amendment
            for step in self.steps
            if step.amendment.action is Action.WITHDRAW
        )
        return any(amendment.key == other.key for other in (*self.made(), *withdrawn))

    @property
    def forgotten(self) -> list[Amendment]:
        made = (step.amendment for step in self.steps)
        return [self.steps[int(each.values[0])].amendment for each in made if each.action is Action.FORGET]

    def on_trial(self, *actions: Action) -> Revision | None:
        """The latest step that was only a hope of doing better, if it has one of these actions."""
        hopes = [s for s in self.in_force.values() if s.failure and s.amendment.action in _ON_TRIAL]
        return hopes[-1] if hopes and hopes[-1].amendment.action in actions else None

    def withdrawal(self, step: Revision | None) -> Amendment | None:
        for number in (number for number, other in self.in_force.items() if other is step):
            return Amendment(Action.WITHDRAW, self.steps[number].amendment.package, (str(number),))
        return None

    def amended(self, step: Revision) -> "Attempt":
        return replace(self, steps=(*self.steps, step))


def starting_from(request: Request | None, amendments: Iterable[Amendment]) -> Attempt:
    return Attempt(request, tuple(map(Revision, amendments)))
