"""Repairs of the conda layer."""

import re

from provisioner.core.failures import Failure, Kind, Stage
from provisioner.lock.amendments import Action, Amendment
from provisioner.resolve.attempt import Attempt, Revision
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
        return Amendment(Action.BOUND_CONDA, values=_specs(failure), reason="The pip layer needs it.")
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


def trust_conda(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """The pip resolver would build a package that conda supplies, only to learn what conda has seen to."""
    name = failure.package
    if failure.kind is Kind.BUILD and failure.stage is Stage.LOCK and name in facts.in_conda:
        return Amendment(Action.RECORDED_METADATA, name, (failure.versions[name],), "Conda supplies it.")
    return None


def take_from_conda(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """conda-forge keeps its builds, with the libraries that they need, where PyPI has only sources left."""
    name, catalog = failure.package, facts.catalog
    if failure.kind is not Kind.BUILD or not name or not facts.offers or name in facts.in_conda:
        return None
    version, own = failure.versions[name], (r for r in facts.requirements if r.url or r.path)
    if (
        not re.fullmatch(r"\d[\w.]*", version)
        or name in (r.name for r in own)
        or facts.releases.is_private(name)
    ):
        return None
    theirs = next((conda for conda, pypi in catalog.conda.pypi_names.items() if pypi == name), name)
    facts.offers.look_up([theirs])
    if not any(record.is_python for record in facts.offers.fitting(theirs, f"=={version}")):
        return None
    reason = f"{name} {version} has no wheel and does not build, so it comes from conda-forge."
    return Amendment(Action.FROM_CONDA, name, (version, theirs), reason)


def withdraw_unsolvable_from_conda(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """It is worth neither easing the conda layer nor a second framework."""
    taken = set(attempt.values(Action.FROM_CONDA))
    drags = failure.kind is Kind.CONDA_BRINGS_STACK and not taken.isdisjoint(failure.packages)
    if drags or failure.kind is Kind.CONDA_CONFLICT:
        return attempt.withdrawal(_last_from_conda(attempt))
    return None


def withdraw_conflicting_from_conda(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    if failure.kind is Kind.PIP_CONFLICT and not set(failure.packages).isdisjoint(facts.in_conda):
        return attempt.withdrawal(_last_from_conda(attempt))
    return None


def move_all_to_pip(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """With every Python package in one layer, one resolver can weigh them all."""
    if failure.kind is Kind.PIP_CONFLICT and facts.in_conda:
        return Amendment(Action.ALL_TO_PIP, reason="The two layers do not agree otherwise.")
    return None


def _last_from_conda(attempt: Attempt) -> Revision | None:
    steps = reversed(attempt.in_force.values())
    return next((step for step in steps if step.amendment.action is Action.FROM_CONDA), None)


def _specs(failure: Failure) -> tuple[str, ...]:
    return tuple(f"{name} {bound}".strip() for name, bound in failure.versions.items())


def _first_new(
    attempt: Attempt, action: Action, choices: tuple[tuple[str, ...], ...], reason: str
) -> Amendment | None:
    offered = (Amendment(action, values=values, reason=reason) for values in choices if values)
    return next((amendment for amendment in offered if not attempt.has_tried(amendment)), None)
