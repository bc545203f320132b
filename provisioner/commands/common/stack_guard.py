"""Refuses an `add` that would cost the environment its frameworks or their CUDA."""

import shlex
from collections.abc import Sequence

from msgspec import Struct

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.errors import NoStack
from provisioner.core.failures import Failure, Kind
from provisioner.core.redact import redact
from provisioner.lock.amendments import Action
from provisioner.lock.model import LockedStack
from provisioner.request import specs
from provisioner.stack.plan import Summary


def refusal(message: str, remedy: str, cause: Cause | None = None) -> NoStack:
    """No repair answers it."""
    return NoStack(message, remedy, cause=cause, failure=Failure(Kind.OTHER))


class Addition(Struct, frozen=True):
    catalog: Catalog
    environment: str
    specs: Sequence[str]
    named: Sequence[str]
    """A framework may move if one of its packages is among these."""

    @property
    def concerns_the_plan(self) -> bool:
        names = (specs.parse_with(spec).name for spec in self.specs)
        return any(self._framework_of(name) or name in self.catalog.library_of_wheel for name in names)

    @property
    def _free(self) -> set[str | None]:
        return set(map(self._framework_of, self.named))

    def held(self, plan: Summary) -> list[str]:
        """Pins of the frameworks that must stay."""
        had = (plan.frameworks | plan.cpu_frameworks).items()
        return [f"{self.catalog.frameworks[name].reported}=={v}" for name, v in had if name not in self._free]

    def check_stack(self, old: LockedStack, stack: LockedStack) -> None:
        plan = stack.entry.plan
        present = {*map(versions.canonical, stack.versions), *(each.name for each in stack.entry.local)}
        for each in map(specs.parse_with, self.specs):
            if each.name not in present and not each.marker and not self._framework_of(each.name):
                has = f"has its own CUDA {plan.cuda}" if plan.cuda else "is for the CPU"
                message = f"{each.name} has no place beside the planned stack, which {has}."
                remedy = f"`provision show {self.environment}` lists what it has."
                raise refusal(message, remedy, Cause.MIXED_CUDA_MAJORS)
        new = (each for each in stack.entry.amendments if each not in old.entry.amendments)
        self.check_plan(
            old.entry.plan, plan, next((a.reason for a in new if a.action is Action.SKIP_PLAN), "")
        )

    def check_plan(self, before: Summary, after: Summary, why: str = "") -> None:
        said = redact(", ".join(self.specs))
        if before.cuda and (demoted := sorted(before.frameworks.keys() & after.cpu_frameworks.keys())):
            message = f"Beside {said}, {demoted[0]} would run on the CPU only."
            raise refusal(message, "Create another environment for it, with --with.", Cause.CPU_ONLY_BUILD)
        had, has = before.frameworks | before.cpu_frameworks, after.frameworks | after.cpu_frameworks
        held = sorted(name for name in had if name in has and name not in self._free)
        moved = [name for name in held if had[name] != has[name]]
        effects = [f"{name} from {had[name]} to {has[name]}" for name in moved]
        if held and before.cuda and after.cuda and versions.major(before.cuda) != versions.major(after.cuda):
            moved, effects = held, [*effects, f"CUDA from {before.cuda} to {after.cuda}"]
        if effects:
            effects += [f"Python from {before.python} to {after.python}"] * (before.python != after.python)
            pins = [f"{self.catalog.frameworks[name].reported}=={has[name]}" for name in moved]
            command = redact(shlex.join(["provision", "add", *self.specs, *pins, "-n", self.environment]))
            message = f"Adding {said} would move {' and '.join(effects)}. {why}".strip()
            raise refusal(message, f"To allow that, run: {command}")

    def _framework_of(self, name: str) -> str | None:
        return self.catalog.framework_of(self.catalog.conda.pypi_name(name))
