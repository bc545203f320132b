"""Repairs of the pip layer."""

from collections.abc import Iterator
from functools import partial

from provisioner.core import versions
from provisioner.core.failures import Failure, Kind, Stage
from provisioner.core.findings import listed
from provisioner.lock.amendments import Action, Amendment
from provisioner.reconcile.candidates import (
    ANOTHER_PLAN,
    LOOSER_CONDA,
    Candidate,
    correction,
    on_trial,
)
from provisioner.request.specs import WITH
from provisioner.resolve.attempt import Attempt, Revision
from provisioner.resolve.facts import Facts
from provisioner.resolve.pip_layer import cutoffs_of, date_of
from provisioner.resolve.wheel_pythons import (
    last_with_wheel,
    next_release,
    next_with_wheel,
    same_release,
    wheels_of,
    without_wheel,
)

_FOR_A_FLOOR = (Action.WITHOUT_STACK, Action.PREFER_RELEASE)
_BEYOND_ONE_PACKAGE = (*ANOTHER_PLAN, *LOOSER_CONDA, Action.FOLLOW_ALL, Action.PREFER_PYTHON)


def relax_preference(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """Frees, and failing that drops, a requirement that is not firm and stands in the way."""
    if failure.kind not in (Kind.PIP_CONFLICT, Kind.BUILD) or failure.stage is not Stage.LOCK:
        return
    for requirement in (r for r in facts.requirements if not r.firm and r.name in failure.packages):
        name = requirement.name
        absent = failure.kind is Kind.BUILD or name in failure.absent
        first = min(facts.uploads.get(name, {}).values(), default=None) if name in failure.late else None
        was_there = first and facts.written and facts.summary.as_of < first <= facts.written
        is_ahead = was_there or (name in failure.late and requirement.specifier.startswith(">"))
        if is_ahead and not any(each.package == name for each in attempt.made(Action.PASS_DATE)):
            continue  # The docs are newer than the project's date, and are the better evidence.
        if requirement.specifier and (absent or not versions.exact(requirement.specifier)):
            yield correction(
                failure,
                Amendment(Action.LOOSEN, name, reason=f"{name}{requirement.specifier} cannot be had here."),
            )
        elif absent:
            why = f"the package of that name is from {first}, and may be another" if first else ""
            reason = f"Left out {name} ({requirement.origin}): {why or 'it does not install here'}."
            yield correction(failure, Amendment(Action.LEAVE_OUT, name, reason=reason))


def undo_bots_pin(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """A bot raises one pin of an old project, and does not look whether the rest still fits."""
    for name, version in facts.before_bots.items():
        reason = f"A bot raised the pin on {name}, which does not install here. {version} was there before."
        yield on_trial(failure, Amendment(Action.BEFORE_BOT, name, (version,), reason), *ANOTHER_PLAN)


def take_same_release(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """A pin may hold what a module calls its version, or that of a build from git."""
    for r in facts.requirements if failure.kind is Kind.PIP_CONFLICT else ():
        if (pin := versions.exact(r.specifier)) and (same := same_release(facts.files.get(r.name, ()), pin)):
            reason = f"{r.origin} pins {r.name} {pin}, which the index lacks. It has that release as {same}."
            yield on_trial(failure, Amendment(Action.SAME_RELEASE, r.name, (same,), reason), *ANOTHER_PLAN)


def leave_out_unused(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """A freeze lists all that its author had installed. The pin still holds if a package depends on it."""
    for pin in facts.unused:
        is_user = failure.kind is Kind.BUILD and pin.name != failure.package
        why = f"it needs {failure.package}, which does not build" if is_user else "it does not install here"
        reason = f"Left out {pin.name} ({pin.origin}): {why}, and no code imports it."
        held, version = [pin.specifier], versions.exact(pin.specifier) or ""
        files = facts.files.get(pin.name, ())
        sdists = (f"-{version}.tar.gz", f"-{version}.zip") if pin.name in failure.absent else ()
        is_there = wheels_of(files, version, facts.summary) or any(file.endswith(sdists) for file in files)
        if pin.name not in failure.late and is_there:
            held.append("")  # Seen with files whose bound on Python is malformed.
            reason += " The resolver refuses its file, so a package that needs it gets a release that fits."
        elif near := next_release(files, version):
            held.append(f"=={near}")
            reason += f" The index lacks that release, so a package that needs it gets {near}."
        amendment = Amendment(Action.LEAVE_OUT, pin.name, tuple(held), reason)
        yield on_trial(failure, amendment, *ANOTHER_PLAN)


def leave_out_unbuilt(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """Docs and exports also name what only one part needs. Starting the project shows who misses it."""
    if failure.kind is Kind.BUILD and failure.stage is Stage.BUILD:
        for r in (r for r in facts.requirements if not r.firm and r.name and r.name == failure.package):
            reason = f"Left out {r.name} ({r.origin}): it does not build here."
            yield on_trial(failure, Amendment(Action.LEAVE_OUT, r.name, reason=reason), *ANOTHER_PLAN)


def free_unused(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """Nobody can install a freeze that contradicts itself, as after one line was raised by hand."""
    for pin in facts.at_odds:
        others = listed(sorted(set(failure.packages) - {pin.name}))
        reason = (
            f"Left out the pin {pin.name}{pin.specifier} ({pin.origin}): it conflicts with {others} in the "
            "same file, and no code imports it. A package that needs it gets a release that fits."
        )
        amendment = Amendment(Action.LEAVE_OUT, pin.name, (pin.specifier, ""), reason)
        yield on_trial(failure, amendment, *ANOTHER_PLAN)


def pass_over_wheel(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """A maker's wheel is chosen before resolving, and another package may need another release of it."""
    ready = facts.plan.extensions.wheels if facts.plan and failure.kind is Kind.PIP_CONFLICT else ()
    stated = facts.request.pip if facts.request else ()
    pinned = {r.name for r in stated if r.firm and versions.exact(r.specifier)}
    for name in (name for name in ready if name in failure.versions and name not in pinned):
        release = failure.versions[name].partition("+")[0]
        reason = f"The wheel of {name} {release} does not resolve with the other packages."
        yield correction(failure, Amendment(Action.BOUND, name, (f"!={release}",), reason))


def pass_date(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """Lets past the date a package that is required and has no release of the time that would do."""
    as_of, framework = date_of(attempt, facts.summary), facts.summary.framework_as_of
    for name in failure.late:
        cutoff = cutoffs_of(attempt, facts.summary).get(name, as_of)
        if later := [date for date in facts.uploads[name].values() if date > cutoff]:
            # Each step at least doubles the distance, so the nearest release that works is not far off.
            moved = max(
                min(later), framework if framework and cutoff < framework else cutoff + (cutoff - as_of)
            )
            yield correction(
                failure, Amendment(Action.PASS_DATE, name, (str(moved),), f"No release of {as_of} would do.")
            )


def follow_framework(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """What is built on a later framework, or conflicts with it, goes to the framework's date."""
    if not facts.summary.framework_as_of:
        return
    if failure.kind is Kind.BUILD and failure.stage is Stage.LOCK and attempt.made(Action.FOLLOW):
        reason = f"Between the two dates, {failure.package} does not build."
        yield correction(failure, Amendment(Action.FOLLOW_ALL, reason=reason))
    if failure.kind not in (Kind.BEHIND_FRAMEWORK, Kind.PIP_CONFLICT):
        return
    left = sorted(set(failure.packages) - set(attempt.values(Action.FOLLOW)))
    if names := tuple(name for name in left if not facts.catalog.framework_of(name)):
        reason = "Their releases of the project's time are for an older one."
        yield correction(failure, Amendment(Action.FOLLOW, values=names, reason=reason))
    elif failure.kind is Kind.PIP_CONFLICT:
        yield correction(failure, Amendment(Action.FOLLOW_ALL, reason="Nothing less resolves."))


def take_own_wheel(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """The date chooses a release, but it also hides a wheel that was added to that release afterwards."""
    name, summary = failure.package, facts.summary
    if failure.kind is not Kind.BUILD or not name:
        return
    version = failure.versions[name]
    cutoff = cutoffs_of(attempt, summary).get(name, date_of(attempt, summary))
    dates = facts.uploads.get(name, {})
    added = min((dates[file] for file in wheels_of(dates, version, summary)), default=cutoff)
    if added <= cutoff:
        return
    reason = f"{name} {version} does not build, and got its wheel only on {added}."
    yield correction(failure, Amendment(Action.OWN_WHEEL, name, (version, str(added)), reason))


def take_later_wheel(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """Some projects delete their old wheels, and leave sources that need their libraries to build."""
    name, summary = failure.package, facts.summary
    if not _is_build_of_release(failure):
        return
    dates, version = facts.uploads.get(name, {}), failure.versions[name]
    if later := next_with_wheel(dates, version, summary.python, summary.hosts[0].arch):
        reason = f"{name} {version} has no wheel and does not build; {later[0]} is the next that has one."
        amendment = Amendment(
            Action.LATER_WHEEL, name, (later[0], str(max(dates[later[1]], summary.as_of))), reason
        )
        yield on_trial(failure, amendment, *_BEYOND_ONE_PACKAGE)


def take_earlier_wheel(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """A retired package often ends with a release that has no wheel and refuses to build."""
    name, summary = failure.package, facts.summary
    if not _is_build_of_release(failure) or any(each.package == name for each in attempt.made(Action.BOUND)):
        return
    dates, version = facts.uploads.get(name, {}), failure.versions[name]
    if earlier := last_with_wheel(dates, version, summary.python, summary.hosts[0].arch):
        reason = f"{name} {version} has no wheel and does not build; {earlier} is the last that has one."
        amendment = Amendment(Action.BOUND, name, (f"<={earlier}",), reason)
        yield on_trial(failure, amendment, *_BEYOND_ONE_PACKAGE)


def follow_replaced_python(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """A pin may have wheels only for a Python that is too old to be had, and so give way with it."""
    name, python, arch = failure.package, facts.summary.python, facts.summary.hosts[0].arch
    if not _is_build_of_release(failure):
        return
    files, version = list(facts.uploads.get(name, {})), failure.versions[name]
    pythons = facts.catalog.pythons.released
    is_left_behind = all(without_wheel({name: version}, {name: files}, each, arch) for each in pythons)
    pin = next((r for r in facts.requirements if r.name == name and r.specifier and r.origin != WITH), None)
    if pin and is_left_behind and (later := next_with_wheel(files, version, python, arch)):
        reason = (
            f"{pin.origin} asks for {name}{pin.specifier}, whose wheels are for older Pythons than provision "
            f"has, and which does not build. {later[0]} is the first with a wheel for {python}."
        )
        yield on_trial(failure, Amendment(Action.SAME_RELEASE, name, (later[0],), reason), *ANOTHER_PLAN)


def avoid_bad_release(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """If the package that it must suit is too old for the Python, the bound may not resolve or build."""
    if failure.kind is Kind.KNOWN_BAD_RELEASE:
        bound = Amendment(
            Action.BOUND, failure.package, (failure.versions[failure.package],), failure.message
        )
        yield on_trial(failure, bound, Action.PREFER_PYTHON)


def share_versions(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    if failure.kind is not Kind.DIFFERS_FROM_OTHER_STACKS or attempt.made(Action.SHARE):
        return
    pins = tuple(f"{name}=={version}" for name, version in failure.versions.items())
    yield correction(
        failure, Amendment(Action.SHARE, values=pins, reason="Teammates should run the same code.")
    )


def add_floor(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """A resolver may slide a direct dependency back by years to keep a minor package new."""
    for name in failure.packages if failure.kind is Kind.SLID_BACK else ():
        floor = failure.versions[name]
        amendment = Amendment(Action.FLOOR, name, (floor,), f"{name} slid far back; holding {name}{floor}.")
        yield Candidate((Revision(amendment, failure),), partial(_is_worth_a_floor, name))


def make_room_for_floor(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """If a floor conflicts, another patch release of the framework may allow it."""
    floor = attempt.steps[-2].amendment if attempt.steps[1:] else None
    if failure.kind is not Kind.RESOLVES_ALONE or not floor or floor.action is not Action.FLOOR:
        return
    planned = {facts.catalog.frameworks[name].reported: v for name, v in facts.summary.frameworks.items()}
    others = {name: v.partition("+")[0] for name, v in failure.versions.items() if planned.get(name, v) != v}
    if others and all(versions.first(v, 2) == versions.first(planned[name], 2) for name, v in others.items()):
        pins = tuple(f"{name}=={version}" for name, version in others.items())
        reason = f"With the planned release, {floor.package} slides far back."
        yield correction(failure, Amendment(Action.PREFER_RELEASE, values=pins, reason=reason))


def _is_build_of_release(failure: Failure) -> bool:
    """A folder or a URL has no other releases, even if the index has a package of its name."""
    version = failure.versions[failure.package] if failure.kind is Kind.BUILD and failure.package else None
    return version is not None and not version.startswith("file:") and "://" not in version


def _is_worth_a_floor(name: str, step: Revision) -> bool:
    """The project resolves without the floor, so a conflict may cost no more than a patch release.

    If another package now fails to build, the floor has sent the resolver back through its old releases.
    """
    if step.failure and step.failure.kind is Kind.BUILD and step.failure.package != name:
        return False
    if step.failure and step.failure.kind in (Kind.PIP_CONFLICT, Kind.RESOLVES_ALONE):
        return step.amendment.action in _FOR_A_FLOOR
    concessions = (
        Action.PREFER_PYTHON,
        Action.LOOSEN,
        Action.LEAVE_OUT,
        Action.LATER_WHEEL,
        Action.FROM_CONDA,
    )
    return step.amendment.action not in (*concessions, *ANOTHER_PLAN, Action.FOLLOW_ALL)
