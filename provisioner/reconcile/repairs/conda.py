"""Repairs of the conda layer."""

from collections.abc import Iterator

from provisioner.core.failures import Failure, Kind, Stage
from provisioner.lock.amendments import Action, Amendment
from provisioner.reconcile.candidates import (
    ANOTHER_PLAN,
    LOOSER_CONDA,
    Candidate,
    correction,
    on_trial,
)
from provisioner.resolve.attempt import Attempt, Revision
from provisioner.resolve.conda_layer import EASES, ease_of, in_conda, is_dispensable
from provisioner.resolve.facts import Facts

_ALL_ELSE_STAYS = (*LOOSER_CONDA, *ANOTHER_PLAN, Action.PREFER_PYTHON)


def free_earlier_pins(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    if failure.kind is Kind.EARLIER_CONDA_PINS:
        yield correction(
            failure, Amendment(Action.FREE_CONDA, values=failure.packages, reason="They no longer solve.")
        )


def ease_conda(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """Gives up the date, then conda's Python packages, then a dump's versions."""
    if failure.kind is not Kind.CONDA_CONFLICT or not facts.plan:
        return
    possible = EASES if facts.plan.conda else EASES[:1] if facts.plan.programs else ()
    left = possible[ease_of(attempt) :]
    if left:
        yield correction(failure, Amendment(left[0], reason="The conda packages do not solve otherwise."))


def leave_out_of_dump(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """An export lists all that its machine had. Mending brings back a library that proves to be needed."""
    if failure.kind is not Kind.CONDA_CONFLICT or not facts.plan or ease_of(attempt) < len(EASES):
        return
    why = "it does not solve with the other conda packages"
    left = [
        Amendment(Action.LEAVE_OUT, in_conda(r.name), reason=f"Left out {r.name} ({r.origin}): {why}.")
        for r in facts.plan.conda
        if r.name in failure.packages and is_dispensable(r, facts.catalog)
    ]
    yield from [Candidate(tuple(Revision(each, failure) for each in left))] if left else ()


def move_to_pip(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    if failure.kind is Kind.CONDA_BRINGS_STACK:
        yield correction(
            failure,
            Amendment(
                Action.TO_PIP, values=failure.packages, reason="Conda's would bring another framework."
            ),
        )


def bound_in_conda(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    if failure.kind is Kind.CONDA_BREAKS_BOUND:
        yield correction(
            failure, Amendment(Action.BOUND_CONDA, values=_specs(failure), reason="The pip layer needs it.")
        )


def cap_at_date(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """Caps the Python packages that came as dependencies: all, or at least setuptools and pip."""
    if failure.kind is not Kind.CONDA_TOO_NEW or attempt.made(Action.CAP_CONDA):
        return
    basics = tuple(spec for spec in _specs(failure) if spec.split()[0] in facts.catalog.packages.basics)
    reason = f"Later releases came after {facts.summary.as_of}."
    for caps in filter(None, (_specs(failure), basics)):
        yield on_trial(failure, Amendment(Action.CAP_CONDA, values=caps, reason=reason), *_ALL_ELSE_STAYS)


def add_programs(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """In the major release of the project's time, or else in any."""
    for programs in (_specs(failure), failure.packages) if failure.kind is Kind.NEEDS_PROGRAM else ():
        amendment = Amendment(Action.ADD_PROGRAMS, values=programs, reason=failure.message)
        yield on_trial(failure, amendment, *_ALL_ELSE_STAYS)


def trust_conda(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """The pip resolver would build a package that conda supplies, only to learn what conda has seen to."""
    name = failure.package
    if failure.kind is Kind.BUILD and failure.stage is Stage.LOCK and name in facts.in_conda:
        yield correction(
            failure,
            Amendment(Action.RECORDED_METADATA, name, (failure.versions[name],), "Conda supplies it."),
        )


def take_from_conda(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """conda-forge keeps its builds, with the libraries that they need, where PyPI has only sources left."""
    if failure.kind is not Kind.BUILD or not facts.conda_release:
        return
    name, (theirs, version) = failure.package, facts.conda_release
    if facts.allows(name, version):
        unbuilt = f"{name} {failure.versions[name]} has no wheel and does not build"
        amendment = Amendment(
            Action.FROM_CONDA, name, (version, theirs), f"{unbuilt}, so {version} comes from conda-forge."
        )
        yield on_trial(failure, amendment, *_ALL_ELSE_STAYS, Action.TO_PIP)


def move_all_to_pip(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """With every Python package in one layer, one resolver can weigh them all."""
    if failure.kind is Kind.PIP_CONFLICT and facts.in_conda:
        yield correction(
            failure, Amendment(Action.ALL_TO_PIP, reason="The two layers do not agree otherwise.")
        )


def _specs(failure: Failure) -> tuple[str, ...]:
    return tuple(f"{name} {bound}".strip() for name, bound in failure.versions.items())
