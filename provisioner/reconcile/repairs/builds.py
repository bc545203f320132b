"""Repairs of source builds that lack a tool or need those of their own time, and of a damaged cache."""

from collections.abc import Iterator

from provisioner.core.failures import Failure, Kind, Stage
from provisioner.lock.amendments import Action, Amendment
from provisioner.reconcile.candidates import (
    Candidate,
    correction,
    on_trial,
)
from provisioner.request.model import SETTLING
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.facts import Facts
from provisioner.resolve.providers import resembles
from provisioner.stack.solver.search import ESTABLISHED


def download_again(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """A new build has its damage from the package cache, unless a package's own record is wrong."""
    if failure.kind is Kind.DAMAGED_FILES:
        reason = "Files from the package cache were damaged."
        yield correction(failure, Amendment(Action.DOWNLOAD_AGAIN, values=failure.packages, reason=reason))


def lift_date(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    if failure.kind is Kind.UNDATED:
        reason = "Their source gives no upload times."
        yield correction(failure, Amendment(Action.LIFT_DATE, values=failure.packages, reason=reason))


def build_in_place(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    if failure.stage is Stage.BUILD and _imports_framework(failure, facts):
        yield correction(
            failure,
            Amendment(Action.BUILD_IN_PLACE, failure.package, reason="Its build imports the framework."),
        )


def trust_recorded_metadata(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """An extension's setup.py imports the framework even to state its requirements."""
    if (
        failure.stage is Stage.LOCK
        and _imports_framework(failure, facts)
        and facts.recorded_requirements is not None
    ):
        values = (failure.versions[failure.package], *facts.recorded_requirements)
        reason = "Its build imports the framework."
        yield correction(failure, Amendment(Action.RECORDED_METADATA, failure.package, values, reason))


def overlook_invalid_bound(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """The resolver refuses a wheel that requires, say, `pytz>=2011k`. The wheel installs all the same."""
    if failure.stage is Stage.LOCK and facts.wheel_requirements is not None:
        values = (failure.versions[failure.package], *facts.wheel_requirements)
        reason = "Its wheel states a bound that is no longer valid."
        yield correction(failure, Amendment(Action.RECORDED_METADATA, failure.package, values, reason))


def name_url(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """The resolver says which build failed, and gives it tools, only if its requirement has a name.

    The repository's name is a first guess. A build that gets far enough tells the real one.
    """
    if failure.kind is not Kind.BUILD or failure.stage is not Stage.LOCK or not facts.plan:
        return
    names = {each.package: each.values[0] for each in attempt.made(Action.NAME_URL)}
    for r in (r for r in facts.plan.pip if r.url):
        if names.get(r.known_as, r.name) == failure.package and (not failure.package or failure.real_name):
            reason = "Its metadata says so." if failure.package else "A package with no name does not build."
            amendment = Amendment(Action.NAME_URL, r.known_as, (failure.real_name or r.known_as,), reason)
            yield from [correction(failure, amendment)] if amendment.is_well_formed else ()


def install_a_copy(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """Backends from before PEP 660 build only plain wheels, and so do some that drive CMake themselves."""
    if failure.kind is Kind.BUILD and failure.name == "build_editable":
        reason = f"{failure.package} is installed as a copy, since its build backend cannot make it editable."
        yield correction(failure, Amendment(Action.NOT_EDITABLE, failure.package, reason=reason))


def build_with_stack(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    if failure.stage is not Stage.LOCK or not facts.plan or not _imports_framework(failure, facts):
        return
    pins = tuple(pin.requirement for pin in facts.plan.pins if facts.catalog.framework_of(pin.name))
    reason = "Its build imports the framework."
    if pins and failure.package:
        yield correction(failure, Amendment(Action.BUILD_WITH_STACK, failure.package, pins, reason))


def add_build_tools(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    catalog = facts.catalog
    known = catalog.packages
    found = [known.build_modules.get(each) or catalog.package_of(each) for each in failure.modules]
    found += [each for each in failure.programs if each in known.build_programs]
    tools = tuple(dict.fromkeys(name for name in found if name and not catalog.framework_of(name)))
    if failure.kind is Kind.BUILD and failure.package and tools:
        yield correction(
            failure, Amendment(Action.BUILD_TOOLS, failure.package, tools, "Its build does not declare them.")
        )


def build_with_dependencies(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """A setup.py may import its own package to read the version, and so all that the package imports."""
    is_build = failure.kind is Kind.BUILD and failure.stage is Stage.BUILD
    if is_build and any(resembles(name, each) for name in facts.installed for each in failure.modules):
        reason = "Its build imports what the environment has."
        yield on_trial(failure, Amendment(Action.BUILD_IN_PLACE, failure.package, reason=reason))


def build_as_of_release(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    if failure.kind is not Kind.BUILD or not failure.package or _imports_framework(failure, facts):
        return
    name, version = failure.package, failure.versions[failure.package]
    if any(each.package == name for each in attempt.made(Action.BUILD_IN_PLACE)):
        return  # It has the environment's tools, whatever the date.
    if not (released := facts.sdist_date):
        return
    # Tools from before this Python would not run on it.
    date = max(released + SETTLING, facts.catalog.pythons.released[facts.summary.python] + ESTABLISHED)
    date = max(min(date, facts.summary.as_of), *facts.catalog.packages.builds_from.values())
    reason = f"{name} {version} does not build with later tools."
    yield correction(failure, Amendment(Action.BUILD_AS_OF, name, (str(date), version), reason))


def _imports_framework(failure: Failure, facts: Facts) -> bool:
    modules = {table.module for table in facts.catalog.frameworks.values()}
    return failure.kind is Kind.BUILD and not modules.isdisjoint(failure.modules)
