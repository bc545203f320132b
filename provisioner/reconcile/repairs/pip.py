"""Repairs of the pip layer."""

from provisioner.core import versions
from provisioner.core.errors import SourceUnavailable
from provisioner.core.failures import Failure, Kind, Stage
from provisioner.lock.amendments import Action, Amendment
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.facts import Facts
from provisioner.resolve.pip_layer import cutoffs_of, date_of
from provisioner.resolve.wheel_pythons import next_with_wheel, wheels_of

_MOST_FLOORS = 8


def relax_preference(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """Frees, and failing that drops, a requirement that is not firm and stands in the way."""
    if failure.kind not in (Kind.PIP_CONFLICT, Kind.BUILD) or failure.stage is not Stage.LOCK:
        return None
    for requirement in (r for r in facts.requirements if not r.firm and r.name in failure.packages):
        name = requirement.name
        absent = failure.kind is Kind.BUILD or name in failure.absent
        if requirement.specifier and (absent or not versions.exact(requirement.specifier)):
            return Amendment(Action.LOOSEN, name, reason=f"{name}{requirement.specifier} cannot be had here.")
        if absent:
            reason = f"Left out {name} ({requirement.origin}): it does not install here."
            return Amendment(Action.LEAVE_OUT, name, reason=reason)
    return None


def pass_over_wheel(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """A maker's wheel is chosen before resolving, and another package may need another release of it."""
    ready = facts.plan.extensions.wheels if facts.plan and failure.kind is Kind.PIP_CONFLICT else ()
    stated = facts.request.pip if facts.request else ()
    pinned = {r.name for r in stated if r.firm and versions.exact(r.specifier)}
    for name in (name for name in ready if name in failure.versions and name not in pinned):
        release = failure.versions[name].partition("+")[0]
        reason = f"The wheel of {name} {release} does not resolve with the other packages."
        return Amendment(Action.BOUND, name, (f"!={release}",), reason)
    return None


def pass_date(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """Lets past the date a package that is required and has no release of the time that would do."""
    as_of, framework = date_of(attempt, facts.summary), facts.summary.framework_as_of
    for name in failure.late:
        cutoff = cutoffs_of(attempt, facts.summary).get(name, as_of)
        if later := [date for date in facts.releases.uploads(name).values() if date > cutoff]:
            # Each step at least doubles the distance, so the nearest release that works is not far off.
            moved = max(
                min(later), framework if framework and cutoff < framework else cutoff + (cutoff - as_of)
            )
            return Amendment(Action.PASS_DATE, name, (str(moved),), f"No release of {as_of} would do.")
    return None


def follow_framework(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """What is built on a later framework, or conflicts with it, goes to the framework's date."""
    if not facts.summary.framework_as_of:
        return None
    if failure.kind is Kind.BUILD and failure.stage is Stage.LOCK and attempt.made(Action.FOLLOW):
        return Amendment(
            Action.FOLLOW_ALL, reason=f"Between the two dates, {failure.package} does not build."
        )
    if failure.kind not in (Kind.BEHIND_FRAMEWORK, Kind.PIP_CONFLICT):
        return None
    left = sorted(set(failure.packages) - set(attempt.values(Action.FOLLOW)))
    if names := tuple(name for name in left if not facts.catalog.framework_of(name)):
        return Amendment(
            Action.FOLLOW, values=names, reason="Their releases of the project's time are for an older one."
        )
    return (
        Amendment(Action.FOLLOW_ALL, reason="Nothing less resolves.")
        if failure.kind is Kind.PIP_CONFLICT
        else None
    )


def take_own_wheel(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """The date chooses a release, but it also hides a wheel that was added to that release afterwards."""
    name, summary = failure.package, facts.summary
    if failure.kind is not Kind.BUILD or not name:
        return None
    version = failure.versions[name]
    cutoff = cutoffs_of(attempt, summary).get(name, date_of(attempt, summary))
    try:
        dates = facts.releases.uploads(name)
    except SourceUnavailable:
        return None  # uv may have a login that we lack, and the other repairs need none.
    added = min((dates[file] for file in wheels_of(dates, version, summary)), default=cutoff)
    if added <= cutoff:
        return None
    reason = f"{name} {version} does not build, and got its wheel only on {added}."
    return Amendment(Action.OWN_WHEEL, name, (version, str(added)), reason)


def take_later_wheel(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """Some projects delete their old wheels, and leave sources that need their libraries to build."""
    name, summary = failure.package, facts.summary
    if failure.kind is not Kind.BUILD or not name:
        return None
    dates, version = facts.releases.uploads(name), failure.versions[name]
    if not (later := next_with_wheel(dates, version, summary.python, summary.hosts[0].arch)):
        return None
    reason = f"{name} {version} has no wheel and does not build; {later[0]} is the next that has one."
    return Amendment(Action.LATER_WHEEL, name, (later[0], str(max(dates[later[1]], summary.as_of))), reason)


def withdraw_later_wheel(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """Another package that does not build is news. A conflict only means that this one must stay."""
    trial = attempt.on_trial(Action.LATER_WHEEL)
    return attempt.withdrawal(trial) if failure.kind is Kind.PIP_CONFLICT else None


def avoid_bad_release(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    if failure.kind is Kind.KNOWN_BAD_RELEASE:
        return Amendment(Action.BOUND, failure.package, (failure.versions[failure.package],), failure.message)
    return None


def withdraw_unbuildable_bound(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """A correction that leads to a release too old for the Python is for a package that is too old itself."""
    for step in attempt.in_force.values():
        if failure.kind is Kind.BUILD and step.amendment.key[:2] == (Action.BOUND, failure.package):
            return attempt.withdrawal(step)
    return None


def share_versions(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    if failure.kind is not Kind.DIFFERS_FROM_OTHER_STACKS or attempt.made(Action.SHARE):
        return None
    pins = tuple(f"{name}=={version}" for name, version in failure.versions.items())
    return Amendment(Action.SHARE, values=pins, reason="Teammates should run the same code.")


def add_floor(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """A resolver may slide a direct dependency back by years to keep a minor package new."""
    if failure.kind is not Kind.SLID_BACK:
        return None
    for name in failure.packages[:_MOST_FLOORS]:
        floor = failure.versions[name]
        amendment = Amendment(Action.FLOOR, name, (floor,), f"{name} slid far back; holding {name}{floor}.")
        if not attempt.has_tried(amendment):
            return amendment
    return None


def make_room_for_floor(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """If a floor conflicts, another patch release of the framework may allow it."""
    if not attempt.on_trial(Action.FLOOR) or not facts.summary.frameworks:
        return None
    if failure.kind is Kind.PIP_CONFLICT:
        return Amendment(Action.WITHOUT_STACK, reason=failure.message)
    planned = {facts.catalog.frameworks[name].reported: v for name, v in facts.summary.frameworks.items()}
    others = {name: v.partition("+")[0] for name, v in failure.versions.items() if planned.get(name, v) != v}
    patches = all(versions.first(v, 2) == versions.first(planned[name], 2) for name, v in others.items())
    if failure.kind is not Kind.RESOLVES_ALONE or not others or not patches:
        return None
    reason = f"With the planned release, {attempt.made(Action.FLOOR)[-1].package} slides far back."
    return Amendment(
        Action.PREFER_RELEASE, values=tuple(f"{n}=={v}" for n, v in others.items()), reason=reason
    )


def withdraw_floor(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """A floor must resolve, and push nothing else back."""
    trial = attempt.on_trial(Action.FLOOR)
    if not trial or not trial.failure or failure.stage is not Stage.LOCK:
        return None
    worse = failure.kind is Kind.SLID_BACK and not set(failure.packages) <= set(trial.failure.packages)
    return (
        attempt.withdrawal(trial)
        if worse or failure.kind in (Kind.PIP_CONFLICT, Kind.BUILD, Kind.RESOLVES_ALONE)
        else None
    )
