"""Repairs of a built environment in which an import, an entry point or the check fails."""

import re

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import matches
from provisioner.core import sources, versions
from provisioner.core.failures import DEAD_ENDS, Failure, Kind
from provisioner.core.redact import redact
from provisioner.lock.amendments import Action, Amendment
from provisioner.project.model import PipRequirement
from provisioner.request import specs
from provisioner.request.model import applies
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.facts import Facts
from provisioner.stack.plan import frameworks_date
from provisioner.stack.solver import supply

_SMALL_MENDS = (Action.ADD, Action.ADD_WHEEL, Action.HOLD, Action.ADD_NATIVE)


def take_older_python(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    last, python = failure.last_python, facts.summary.python
    if not last or not versions.older(last, python) or facts.python_stated:
        return None
    reason = f"On Python {python}, {failure.message}. So an older Python was taken."
    return Amendment(Action.LIMIT_PYTHON, "python", (last,), reason)


def take_frameworks_date(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """A package is often too new for a framework that the project pins."""
    date = frameworks_date(facts.summary, facts.catalog)
    if failure.kind not in (Kind.MISSING_NAME, Kind.RAISED) or failure.latent or facts.date_given or not date:
        return None
    reason = f"As of {facts.summary.as_of}, {failure.message}. So the date moved to {date}."
    return Amendment(Action.DATE, values=(str(date),), reason=reason)


def add_missing_package(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """The one that the project names, or else the catalog. Anyone may publish under a module's name."""
    if failure.kind is not Kind.MISSING_MODULE or not facts.request or not facts.trials:
        return None
    request, catalog = facts.request, facts.catalog
    known = None if failure.in_project else _provider(failure.name, catalog)
    offered = [
        (r.known_as, redact(specs.pip_text(r)), str(r.origin))
        for r in facts.optional
        if (r.known_as == known or _resembles(r, failure.name)) and (r.path or not failure.in_project)
        if applies(r.marker, facts.summary.python, facts.summary.hosts[0].arch)
        if not (r.url and sources.PROJECT not in request.sources) and not facts.trials.compiles(r)
    ]
    for name, text, origin in (*offered, *([(known, known, "the catalog")] if known else ())):
        amendment = Amendment(
            Action.ADD,
            name,
            (text,),
            f"{_evidence(failure)}. So {text} was added, from {origin}.",
            _users(failure, facts),
        )
        if name not in (*request.without, *facts.trials.installed) and not attempt.has_tried(amendment):
            return amendment
    return None


def add_missing_native(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """From conda-forge, or one of NVIDIA's wheels."""
    if failure.kind not in (Kind.MISSING_LIBRARY, Kind.MISSING_PROGRAM) or not facts.request:
        return None
    table, cuda = facts.catalog.starting, facts.summary.cuda
    known = table.libraries if failure.kind is Kind.MISSING_LIBRARY else table.programs
    found = [
        (Action.ADD_NATIVE, name) for pattern, name in known.items() if matches(failure.name, (pattern,))
    ]
    found += [
        (Action.ADD_WHEEL, wheel)
        for library in facts.catalog.libraries.values()
        if cuda
        and library.soname(cuda, facts.summary.cudnn) == failure.name
        and (wheel := library.wheel(cuda))
    ]
    for action, name in (pair for pair in found if pair[1] not in facts.request.without):
        return Amendment(
            action, name, (name,), f"{_evidence(failure)}. So {name} was added.", _users(failure, facts)
        )
    return None


def add_cuda_libraries(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """NVIDIA's wheels, even of another CUDA major, for a package of which the catalog has no record."""
    plan = facts.summary
    if failure.kind is not Kind.MISSING_CUDA_LIBRARY or not plan.cuda or not facts.plan:
        return None
    pins = supply.wheels_for(failure.libraries, plan.cuda, plan.cudnn, plan.hosts, plan.as_of, facts.catalog)
    own = {library.wheel(plan.cuda) for library in facts.catalog.libraries.values()}
    # The wheels of two majors overwrite each other's headers, which a compiler would read.
    if not pins or (facts.plan.compiler and not own.issuperset(versions.split(pin)[0] for pin in pins)):
        return None
    return Amendment(
        Action.ADD_WHEEL, failure.package, pins, f"{failure.message} So they were added.", (failure.package,)
    )


def move_release(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """The nearest release of one of the packages that passes, within the firm bounds."""
    if (
        failure.kind not in (Kind.MISSING_NAME, Kind.RAISED, Kind.MISSING_MODULE)
        or not facts.trials
        or failure.in_project
    ):
        return None
    # Another release of a framework changes the most, so it comes last.
    for name in sorted(failure.packages, key=lambda name: bool(facts.catalog.framework_of(name))):
        if found := facts.trials.nearest(attempt, failure, name):
            now = facts.trials.installed[name]
            later = versions.parsed(found.version) > versions.parsed(now)
            values = (
                (f">={found.version}", *([str(found.date)] if found.date else []))
                if later
                else (f"<={found.version}",)
            )
            reason = (
                f"{_evidence(failure)}. {name} {found.version} is the nearest release to {now} that passes."
            )
            if not attempt.has_tried(amendment := Amendment(Action.HOLD, name, values, reason)):
                return amendment
    return None


def withdraw_unresolvable_mend(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """A package at odds with the stack's CUDA wheels may bring a framework, which another plan can hold."""
    dead = failure.kind in (Kind.NO_PLAN, *DEAD_ENDS)
    about_cuda = any(name in facts.catalog.library_of_wheel for name in failure.packages)
    if about_cuda and attempt.on_trial(Action.ADD) and not attempt.made(Action.WITHOUT_STACK):
        return None
    return attempt.withdrawal(attempt.on_trial(*_SMALL_MENDS)) if dead else None


def withdraw_useless_mend(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    for step in attempt.in_force.values():
        before = step.failure
        if (
            before
            and before.test
            and (before.kind, before.symptom, before.test) == (failure.kind, failure.symptom, failure.test)
        ):
            return attempt.withdrawal(step)
    return None


def withdraw_harmful_mend(attempt: Attempt, failure: Failure, facts: Facts) -> Amendment | None:
    """Nothing mends this failure, and it was not there before an amendment that it concerns."""
    if not failure.test or failure.latent:
        return None
    for step in reversed(attempt.in_force.values()):
        before = step.failure
        if before and before.test and failure.test not in before.beside:
            concerned = step.amendment.package in failure.packages or not step.amendment.package
            # An added package may fail to import inside another, which it brought.
            suspect = {"entry": Action.HOLD, "import": Action.ADD}.get(failure.test.kind)
            if concerned or step.amendment.action is suspect:
                return attempt.withdrawal(step)
    return None


def _users(failure: Failure, facts: Facts) -> tuple[str, ...]:
    """The packages on the way to what is missing, with the one whose import was being tried."""
    module = failure.test.target if failure.test and failure.test.kind == "import" else ""
    imported = _provider(module, facts.catalog) or versions.canonical(module.partition(".")[0])
    known = [imported] if facts.trials and imported in facts.trials.installed else []
    return tuple(dict.fromkeys((*failure.packages, *known)))


def _evidence(failure: Failure) -> str:
    test = failure.test
    return f"{test.target}: {failure.message}" if test and test.kind == "entry" else failure.message


def _provider(module: str, catalog: Catalog) -> str | None:
    name = versions.canonical(module.partition(".")[0])
    framework = any(name in (t.module, *t.companions, *t.implied_by) for t in catalog.frameworks.values())
    found = catalog.packages.provider(module) or (name if framework else None)
    return versions.canonical(found) if found and found not in catalog.packages.extensions else None


def _resembles(requirement: PipRequirement, module: str) -> bool:
    """Loosely, which is safe because the project itself names the package."""
    name, top = requirement.known_as, versions.canonical(module.partition(".")[0])
    ours, theirs = (
        re.sub(r"^(python-|py-?|dm-)|-(python|py|pytorch|torch|core|lib)$", "", each) for each in (name, top)
    )
    return top in (name, ours) or top.replace("-", "") == name.replace("-", "") or theirs.endswith(f"-{name}")
