"""A plan, as a table and as JSON."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import msgspec

from provisioner.cli import output
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding

if TYPE_CHECKING:
    from provisioner.lock.model import LockedStack
    from provisioner.stack.plan import Plan, Summary


def show(summary: "Summary") -> None:
    kinds = dict.fromkeys(host.describe() for host in summary.hosts)
    output.line(f"For {'; '.join(kinds)}:")
    output.table(
        [(reason.part, f"{reason.choice}  ({reason.why})") for reason in summary.reasons], indent="  "
    )
    output.line()


def brief(summary: "Summary") -> str:
    parts = [
        f"Python {summary.python}",
        *(f"{name} {version}" for name, version in summary.frameworks.items()),
    ]
    parts += [f"{name} {version} (CPU)" for name, version in summary.cpu_frameworks.items()]
    return ", ".join([*parts, f"CUDA {summary.cuda}" if summary.cuda else "CPU only"])


def headline(summary: "Summary") -> str:
    hosts = "; ".join(dict.fromkeys(host.describe() for host in summary.hosts if host.gpus))
    return f"{brief(summary)}{hosts and f', for {hosts}'}, as of {summary.as_of}"


def minor(stacks: "Sequence[LockedStack]", findings: Iterable[Finding]) -> list[Finding]:
    """The notes on how the project was read and locked. What it sets, runs or sends is never among them."""
    from provisioner.lock import repair_news

    locked, repairs = {note for stack in stacks for note in stack.entry.notes}, repair_news.notes_of(stacks)
    return [
        each
        for each in findings
        if each in repairs
        or (each.severity == "info" and (each in locked or each.cause in (Cause.PROJECT_DATE, Cause.CHANGED)))
    ]


def planned(plan: "Plan") -> dict[str, object]:
    from provisioner.request import specs

    pip = [*(pin.requirement for pin in plan.pins), *plan.bounds, *map(specs.pip_text, plan.pip)]
    conda = [*plan.conda_stack, *plan.programs, *map(specs.conda_text, plan.conda)]
    origins = {specs.pip_text(r): str(r.origin) for r in plan.pip} | {
        specs.conda_text(r): str(r.origin) for r in plan.conda
    }
    return {
        **msgspec.structs.asdict(plan.summary),
        "pip": list(dict.fromkeys(pip)),
        "conda": conda,
        "origins": origins,
    }


def locked(stack: "LockedStack") -> dict[str, object]:
    pip = [package.requirement for package in stack.pip]
    conda = [f"{package.name}={package.version}={package.build}" for package in stack.conda]
    return {**msgspec.structs.asdict(stack.entry.plan), "pip": pip, "conda": conda}


def amendments(stacks: "Iterable[LockedStack]") -> list[dict[str, str]]:
    made = dict.fromkeys(amendment for stack in stacks for amendment in stack.entry.amendments)
    return [{"package": each.package, "change": each.change, "reason": each.reason} for each in made]
