"""Searches for a date whose packages end a failure, and then for the few of them that matter."""

import datetime
from collections.abc import Callable, Sequence

from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.failures import Failure
from provisioner.core.findings import listed
from provisioner.lock.amendments import Action, Amendment
from provisioner.lock.model import LockedStack
from provisioner.reconcile import progress
from provisioner.reconcile.budget import Budget
from provisioner.reconcile.candidates import ANOTHER_PLAN, Candidate, Trial, hold, python_move, together
from provisioner.request import specs
from provisioner.resolve.facts import Facts
from provisioner.stack.solver.search import ESTABLISHED

_MONTHS = (-6, -12, -24, 6, -36, 18, -48, -60, 36, -72, -84)
"""The distances from the project's date that are tried, until one passes."""
_CLOSE_ENOUGH = 3
_MOST_HELD = 3


class DateTrials:
    def __init__(
        self, context: Context, budget: Budget, failure: Failure, facts: Facts, trial: Trial
    ) -> None:
        self.context, self.budget, self.failure, self.facts, self.trial = (
            context,
            budget,
            failure,
            facts,
            trial,
        )
        self.tried: list[datetime.date] = []
        """The dates at which an environment was really built and tested."""

    def search(self, likely: datetime.date | None, *, moves_frameworks: bool) -> Candidate | None:
        passing: dict[int, LockedStack] = {}

        def passes(months: int) -> bool:
            day = self._day(months)
            if stack := self._test(
                self._as_of(day, moves_frameworks), f"the packages of {day}", is_date=True
            ):
                passing[months] = stack
            return bool(stack)

        earliest, now = min(self.facts.catalog.pythons.released.values()), self.facts.summary.as_of
        distances = dict.fromkeys(((likely - now).days // 30, *_MONTHS) if likely else _MONTHS)
        if moves_frameworks and likely and likely < now:
            # A later framework will not suit an old pin, and each takes gigabytes.
            distances = dict.fromkeys(months for months in distances if months < 0)
        days = {self._day(months): months for months in reversed(distances)}  # Today ends the later ones.
        possible = [
            months
            for months in distances
            if days[self._day(months)] == months and earliest <= self._day(months) != now
        ]
        if (good := next(filter(passes, possible), None)) is None:
            return None
        failed = possible[: possible.index(good)]
        bad = max((m for m in (0, *failed) if 0 <= m / good < 1), key=abs)
        # The pinned package's own time is what its author had, so a nearer date would be no better.
        while abs(good - bad) > _CLOSE_ENOUGH and (failed or not likely):
            middle = (good + bad) // 2
            good, bad = (middle, bad) if passes(middle) else (good, middle)
        whole = None if self.facts.date_given else self._as_of(self._day(good), moves_frameworks)
        return self._narrowed(passing[good]) or whole

    def _day(self, months: int) -> datetime.date:
        return min(self.facts.summary.as_of + datetime.timedelta(days=30 * months), self.context.today)

    def _as_of(self, day: datetime.date, moves_frameworks: bool) -> Candidate:
        plan, catalog = self.facts.summary, self.facts.catalog
        reason = f"As of {plan.as_of}, {self.failure.evidence}. The packages of {day} get past that."
        amendments = [Amendment(Action.DATE, values=(str(day),), reason=reason)]
        held = {} if moves_frameworks else plan.frameworks | plan.cpu_frameworks
        if pins := tuple(
            f"{catalog.frameworks[name].reported}=={specs.without_local(v)}" for name, v in held.items()
        ):
            amendments.append(
                Amendment(Action.PREFER_RELEASE, values=pins, reason="The frameworks stay as planned.")
            )
        # A Python takes about a year to get its wheels.
        pythons = [each for each in self.facts.pythons_with(held) if not versions.older(plan.python, each)]
        ready = [each for each in pythons if catalog.pythons.released[each] + ESTABLISHED <= day]
        python = (ready or pythons[:1] or [plan.python])[-1] if day < plan.as_of else plan.python
        amendments += python_move(
            plan.python, python, f"Took Python {python} to go with the packages of {day}."
        )
        return together(self.failure, amendments, Action.FOLLOW_ALL, *(ANOTHER_PLAN if held else ()))

    def _narrowed(self, good: LockedStack) -> Candidate | None:
        """Holds as few packages as it can at their versions in `good`, and leaves the date alone."""
        facts, python = self.facts, good.entry.plan.python
        now = {name: specs.without_local(version) for name, version in facts.installed.items()}
        then = {facts.catalog.conda.pypi_name(p.name): p.version for p in good.conda}
        then |= {p.name: specs.without_local(p.version) for p in good.pip if p.version and not p.url}
        then |= {
            facts.catalog.frameworks[name].reported: specs.without_local(v)
            for name, v in good.entry.plan.frameworks.items()
        }
        suspects = dict.fromkeys((*self.failure.packages, *good.entry.direct, *sorted(now)))
        changed = [
            name
            for name in suspects
            if name in now
            and then.get(name, now[name]) != now[name]
            and name not in facts.catalog.library_of_wheel
        ]

        def holding(names: Sequence[str], python: str) -> Candidate:
            said = " and ".join(f"{name} {then[name]}" for name in names) or f"Python {python}"
            before = " and ".join(f"{name} {now[name]}" for name in names) or f"Python {facts.summary.python}"
            reason = f"{self.failure.evidence}. That happens with {before}, and not with {said}."
            day = good.entry.plan.framework_as_of or good.entry.plan.as_of
            held = [hold(name, now[name], then[name], day, reason) for name in names]
            why = f"Took Python {python} to go with {said}."
            if not names:
                why = f"Took {said} and the packages that go with it. With {before}: {self.failure.evidence}."
            return together(
                self.failure, [*held, *python_move(facts.summary.python, python, why)], *ANOTHER_PLAN
            )

        def passes(names: Sequence[str], python: str = python) -> bool:
            candidate = holding(names, python)
            said = listed([f"{name} {then[name]}" for name in names], 3) or "the same packages"
            return bool(candidate.revisions and self._test(candidate, f"{said} on Python {python}"))

        if (needed := _fewest(changed, passes)) is None:
            return None
        compiled = (p.name for p in good.pip if not p.file.endswith("-any.whl"))
        is_portable = python != facts.summary.python and needed and set(needed).isdisjoint(compiled)
        return holding(
            needed, facts.summary.python if is_portable and passes(needed, facts.summary.python) else python
        )

    def _test(self, candidate: Candidate, said: str, *, is_date: bool = False) -> LockedStack | None:
        """The stack, if it gets past the failure."""
        assert self.failure.test is not None
        if self.budget.is_spent:
            return None
        with self.context.step(f"Trying {said} against {self.failure.name} ({self.budget})"):
            tried = self.trial(candidate, self.failure.test)
        # A Python that stays may have kept the date from going so far back.
        self.tried += [tried[0].entry.plan.as_of] if tried and is_date else []
        return tried[0] if tried and progress.gets_past(self.failure, tried[1]) else None


def _fewest(names: Sequence[str], passes: Callable[[Sequence[str]], bool]) -> list[str] | None:
    """A few of `names` that pass together. All of them are believed to, and the first are the likeliest."""
    needed: list[str] = []
    while not passes(needed):
        if len(needed) == _MOST_HELD or not names:
            return None
        # The last of the shortest run of names that passes is needed.
        low, high = 0, 1
        while high < len(names) and not passes([*needed, *names[:high]]):
            low, high = high, min(high * 4, len(names))
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if passes([*needed, *names[:middle]]) else (middle, high)
        needed, names = [*needed, names[high - 1]], names[: high - 1]
    return needed
