"""Repairs that add the package which provides a missing module, library or program."""

import re
from collections.abc import Iterator
from itertools import islice

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import matches
from provisioner.core import sources, versions
from provisioner.core.failures import Failure, Kind
from provisioner.core.redact import redact
from provisioner.lock.amendments import Action, Amendment
from provisioner.project.model import PipRequirement
from provisioner.reconcile.candidates import (
    ANOTHER_PLAN,
    Candidate,
    on_trial,
)
from provisioner.request import specs
from provisioner.request.model import applies
from provisioner.resolve.attempt import Attempt, Revision
from provisioner.resolve.facts import Facts


def add_missing_package(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """The one that the project names, or else the catalog. Anyone may publish under a module's name."""
    if failure.kind is not Kind.MISSING_MODULE:
        return

    def is_worth_it(step: Revision) -> bool:
        """A package at odds with the CUDA wheels may bring a framework, which another plan can hold."""
        if step.amendment.action is Action.WITHOUT_STACK and step.failure:
            return any(name in facts.catalog.library_of_wheel for name in step.failure.packages)
        return step.amendment.action is not Action.SKIP_PYTHON

    own = list(_additions(failure, facts))
    best = (step for each in (failure, *failure.following) for step in islice(_additions(each, facts), 1))
    together = {step.amendment.package: step for step in best}
    if own and len(together) > 1:  # One build then serves them all.
        yield Candidate(tuple(together.values()), is_worth_it)
    yield from (Candidate((step,), is_worth_it) for step in own)


def _additions(failure: Failure, facts: Facts) -> Iterator[Revision]:
    request, plan = facts.request, facts.summary
    assert request is not None
    known = None if failure.in_project else _provider(failure.name, facts.catalog)
    offered = [
        (r.known_as, redact(specs.pip_text(r)), str(r.origin))
        for r in facts.optional
        if (r.known_as == known or _resembles(r, failure.name)) and (r.path or not failure.in_project)
        if applies(r.marker, plan.python, plan.hosts[0].arch)
        if not (r.url and sources.PROJECT not in request.sources)
    ]
    for name, text, origin in (*offered, *([(known, known, "the catalog")] if known else ())):
        if name not in (*request.without, *facts.installed):
            reason = f"{failure.evidence}. So {text} was added, from {origin}."
            yield Revision(Amendment(Action.ADD, name, (text,), reason, _users(failure, facts)), failure)


def add_missing_native(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """From conda-forge, or one of NVIDIA's wheels."""
    if failure.kind not in (Kind.MISSING_LIBRARY, Kind.MISSING_PROGRAM) or not facts.request:
        return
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
        reason = f"{failure.evidence}. So {name} was added."
        amendment = Amendment(action, name, (name,), reason, _users(failure, facts))
        yield on_trial(failure, amendment, *ANOTHER_PLAN)


def _users(failure: Failure, facts: Facts) -> tuple[str, ...]:
    """The packages on the way to what is missing, with the one whose import was being tried."""
    module = failure.test.target if failure.test and failure.test.kind == "import" else ""
    imported = _provider(module, facts.catalog) or versions.canonical(module.partition(".")[0])
    known = [imported] if imported in facts.installed else []
    return tuple(dict.fromkeys((*failure.packages, *known)))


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
