"""Repairs of the conda layer."""

from provisioner.failures import Failure, Kind
from provisioner.lock.amendments import Action, Amendment
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.conda_layer import EASES, ease_of
from provisioner.resolve.facts import Facts


def withdraw_conda_extra(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """Caps and programs are worth having only if all else stays as it was."""
    if failure.kind is Kind.CONDA_CONFLICT:
        return attempt.withdrawal(attempt.on_trial(Action.CAP_CONDA, Action.ADD_PROGRAMS))
    if failure.kind is Kind.CONDA_BREAKS_BOUND:
        return attempt.withdrawal(attempt.on_trial(Action.CAP_CONDA))
    return None


def free_earlier_pins(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    if failure.kind is Kind.EARLIER_CONDA_PINS:
        return Amendment(Action.FREE_CONDA, values=failure.packages, reason="They no longer solve.")
    return None


def ease_conda(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """Gives up the date, then conda's Python packages, then a dump's versions."""
    if failure.kind is not Kind.CONDA_CONFLICT or not facts.plan:
        return None
    possible = EASES if facts.plan.conda else EASES[:1] if facts.plan.programs else ()
    left = possible[ease_of(attempt) :]
    return Amendment(left[0], reason="The conda packages do not solve otherwise.") if left else None


def move_to_pip(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    if failure.kind is Kind.CONDA_BRINGS_STACK:
        return Amendment(
            Action.TO_PIP, values=failure.packages, reason="Conda's would bring another framework."
        )
    return None


def bound_in_conda(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    if failure.kind is Kind.CONDA_BREAKS_BOUND:
        return Amendment(Action.BOUND_CONDA, values=_specs(failure), reason="The planned stack needs it.")
    return None


def cap_at_date(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """Caps the Python packages that came as dependencies: all, or at least setuptools and pip."""
    if failure.kind is not Kind.CONDA_TOO_NEW or attempt.made(Action.CAP_CONDA):
        return None
    basics = tuple(spec for spec in _specs(failure) if spec.split()[0] in facts.catalog.packages.basics)
    reason = f"Later releases came after {facts.summary.as_of}."
    return _first_new(attempt, Action.CAP_CONDA, (_specs(failure), basics), reason)


def add_programs(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """In the major release of the project's time, or else in any."""
    if failure.kind is not Kind.NEEDS_PROGRAM:
        return None
    return _first_new(attempt, Action.ADD_PROGRAMS, (_specs(failure), failure.packages), failure.message)


def move_all_to_pip(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """With every Python package in one layer, one resolver can weigh them all."""
    if failure.kind is Kind.PIP_CONFLICT and facts.conda_has_python_packages:
        return Amendment(Action.ALL_TO_PIP, reason="The two layers do not agree otherwise.")
    return None


def _specs(failure: Failure) -> tuple[str, ...]:
    return tuple(f"{name} {bound}".strip() for name, bound in failure.versions.items())


def _first_new(
    attempt: Attempt, action: Action, choices: tuple[tuple[str, ...], ...], reason: str
) -> Amendment | None:
    offered = (Amendment(action, values=values, reason=reason) for values in choices if values)
    return next((amendment for amendment in offered if not attempt.has_tried(amendment)), None)
