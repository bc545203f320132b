"""Repairs that add the package which provides a missing module, library or program."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from provisioner.core import sources, versions
from provisioner.core.failures import Failure, Kind
from provisioner.core.redact import redact
from provisioner.lock.amendments import Action, Amendment
from provisioner.project.model import PipRequirement
from provisioner.reconcile.candidates import (
    ANOTHER_PLAN,
    Candidate,
    forbidding,
    on_trial,
)
from provisioner.request import specs
from provisioner.request.model import applies
from provisioner.resolve.attempt import Attempt, Revision
from provisioner.resolve.facts import Facts
from provisioner.resolve.providers import MISSING, in_catalog, resembles

_NOT_FOR_CONDA = (*ANOTHER_PLAN, Action.TO_PIP, Action.ALL_TO_PIP, Action.FREE_DUMP)

Addition = tuple[Revision, ...]


def add_missing_package(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """Asks the project, then the importing package's extras, then the catalog, and then conda-forge."""
    if failure.kind is not Kind.MISSING_MODULE:
        return
    own = list(_packages(failure, facts))
    best = (steps for each in (failure, *failure.following) for steps in islice(_packages(each, facts), 1))
    together = {step.amendment.package: step for steps in best for step in steps}
    # A GPU package brings gigabytes and another plan, and so waits until its own failure is reached.
    heavy = facts.catalog.gpu_packages.packages.keys() - {
        step.amendment.package for each in own for step in each
    }
    together = {name: step for name, step in together.items() if name not in heavy}
    if own and len(together) > len(own[0]):  # One build then serves them all.
        yield _candidate(tuple(together.values()), facts)
    yield from (_candidate(steps, facts) for steps in own)


def compile_small_extensions(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """If only a dependency imports one, a later release of that may do without it, and is found sooner."""
    has_one = not facts.installed.keys().isdisjoint(facts.catalog.packages.small_extensions)
    is_direct = any(not each.packages for each in _small_extensions(failure, facts).values())
    if has_one or is_direct or facts.is_pinned(failure.package, firmly=True):
        yield from compile_for_dependency(attempt, failure, facts)


def compile_for_dependency(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """No release of it does without the extension."""
    lacking = _small_extensions(failure, facts)
    if failure in lacking.values():
        steps = (
            Revision(Amendment(Action.ADD, name, (name,), f"{each.evidence}. So {name} was compiled."), each)
            for name, each in lacking.items()
        )
        yield Candidate(tuple(steps), forbidding(*ANOTHER_PLAN), compiles=True)


def put_root_on_path(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """Python gives a script only its own folder. Its author's editor or shell also gave it the root."""
    if failure.in_root:
        reason = f"{failure.evidence}. So the project's root was put on Python's path."
        yield on_trial(failure, Amendment(Action.ROOT_ON_PATH, reason=reason))


def put_library_on_path(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """All of `lib` would hide the system's libraries from its programs, so only this one is linked."""
    reason = f"{failure.evidence}. So the environment's {failure.name} was put on the library path."
    amendment = Amendment(Action.LIBRARY_ON_PATH, values=(failure.name,), reason=reason)
    if failure.in_environment and amendment.is_well_formed:
        yield on_trial(failure, amendment, *ANOTHER_PLAN)


def add_missing_native(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """From an extra that the error names, from conda-forge, or one of NVIDIA's wheels."""
    if failure.kind not in (Kind.MISSING_LIBRARY, Kind.MISSING_PROGRAM) or not facts.request:
        return
    cuda = facts.summary.cuda
    found = [(Action.ADD_NATIVE, known)] if (known := in_catalog(failure, facts.catalog)) else []
    found += [
        (Action.ADD_WHEEL, wheel)
        for library in facts.catalog.libraries.values()
        if cuda
        and library.soname(cuda, facts.summary.cudnn) == failure.name
        and (wheel := library.wheel(cuda))
    ]
    yield from (_candidate(steps, facts) for steps in _from_extras(failure, facts))
    for action, name in (pair for pair in found if pair[1] not in facts.request.without):
        reason = f"{failure.evidence}. So {name} was added."
        amendment = Amendment(action, name, (name,), reason, _users(failure, facts))
        yield on_trial(failure, amendment, *ANOTHER_PLAN)
    yield from (_candidate(steps, facts) for steps in _looked_up(failure, facts))


def add_extra(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """A package that lacks one of its optional dependencies may raise any error."""
    if failure.kind not in MISSING and facts.request:
        yield from (_candidate(steps, facts) for steps in _from_extras(failure, facts))


def add_named_offer(attempt: Attempt, failure: Failure, facts: Facts) -> Iterator[Candidate]:
    """A plug-in is never imported by name. The error may have each word of one that the project lists."""
    if failure.kind is not Kind.RAISED or not facts.request:
        return
    words = set(re.findall(r"[a-z\d]+", failure.exception.lower()))
    plain = (r for r in facts.optional if not (r.url or r.path or facts.catalog.framework_of(r.name)))
    for r in (r for r in plain if words.issuperset(r.name.split("-")) and _is_new(r.name, facts)):
        text = specs.pip_text(r)
        reason = f"{failure.evidence}. So {text} was added, from {r.origin}."
        yield on_trial(failure, Amendment(Action.ADD, r.name, (text,), reason), *ANOTHER_PLAN)


def _small_extensions(failure: Failure, facts: Facts) -> dict[str, Failure]:
    """Those that are known to be missing, each with the failure that shows it."""
    return {
        name: each
        for each in (*failure.following, failure)
        if each.kind is Kind.MISSING_MODULE and not each.in_project and facts.request
        for name in facts.catalog.packages.small_extensions
        if name == versions.canonical(each.name.partition(".")[0]) and _is_new(name, facts)
    }


def _candidate(steps: Addition, facts: Facts) -> Candidate:
    def is_worth_it(step: Revision) -> bool:
        """A package at odds with the CUDA wheels may bring a framework, which another plan can hold."""
        if step.amendment.action is Action.WITHOUT_STACK and step.failure:
            return any(name in facts.catalog.library_of_wheel for name in step.failure.packages)
        return step.amendment.action is not Action.SKIP_PYTHON

    in_conda = any(step.amendment.action is Action.ADD_NATIVE for step in steps)
    return Candidate(steps, forbidding(*_NOT_FOR_CONDA) if in_conda else is_worth_it)


def _packages(failure: Failure, facts: Facts) -> Iterator[Addition]:
    request, plan = facts.request, facts.summary
    assert request is not None
    known = None if failure.in_project else facts.catalog.package_of(failure.name)
    names = {known, *(each.distribution or each.name for each in facts.providers.get(failure.name, ()))}

    def fits(name: str) -> bool:
        return name in names or (resembles(name, failure.name) and not facts.catalog.framework_of(name))

    def added(name: str, text: str, origin: str) -> Iterator[Addition]:
        if _is_new(name, facts):
            reason = f"{failure.evidence}. So {text} was added, from {origin}."
            yield (Revision(Amendment(Action.ADD, name, (text,), reason, _users(failure, facts)), failure),)

    def from_project(offers: Iterable[PipRequirement]) -> Iterator[Addition]:
        # A package of the module's very name comes before one that only resembles it.
        for r in sorted(offers, key=lambda r: r.known_as not in exact):
            is_allowed = not r.url or sources.PROJECT in request.sources
            is_here = applies(r.marker, plan.python, plan.hosts[0].arch)
            if fits(r.known_as) and (r.path or not failure.in_project) and is_allowed and is_here:
                yield from added(r.known_as, redact(specs.pip_text(r)), str(r.origin))

    exact = {*names, versions.canonical(failure.name)}
    yield from from_project(r for r in facts.optional if not r.is_link)
    if not failure.in_project:
        offered = _from_extras(failure, facts, fits)
        yield from sorted(offered, key=lambda steps: exact.isdisjoint(s.amendment.package for s in steps))
        yield from added(known, known, "the catalog") if known else ()
        if facts.is_ready_made:
            name = versions.canonical(failure.name)
            yield from added(name, name, "its makers' wheels")
        yield from _looked_up(failure, facts)
        if versions.canonical(failure.name.partition(".")[0]) not in facts.catalog.packages.extensions:
            yield from from_project(r for r in facts.optional if r.is_link)


def _from_extras(
    failure: Failure, facts: Facts, fits: Callable[[str], bool] | None = None
) -> Iterator[Addition]:
    """An extra's requirements are added, and not the extra, so that they go when its package does.

    Of an extra that the error does not name, only the requirement that `fits` a missing module is taken.
    """
    for extra in failure.extras:
        lines = {re.split(r"[^\w-]", line)[0]: line for line in extra.requirements}
        if fits and not extra.is_named:
            lines = {name: line for name, line in lines.items() if fits(name)}
        source = f"{extra.package}[{extra.name}]"
        amendments = [
            Amendment(
                Action.ADD_EXTRA,
                name,
                (line,),
                f"{failure.evidence}. So {line} was added, from {source}.",
                (extra.package,),
            )
            for name, line in lines.items()
            if _is_new(name, facts) and name not in facts.catalog.packages.extensions
        ]
        if steps := tuple(Revision(each, failure) for each in amendments if each.is_well_formed):
            yield steps


def _looked_up(failure: Failure, facts: Facts) -> Iterator[Addition]:
    for provider in facts.providers.get(failure.name, ()):
        name, source = versions.canonical(provider.name), "conda-forge" if provider.in_conda else "PyPI"
        if _is_new(provider.distribution, facts) and _is_new(name, facts, in_pip=not provider.in_conda):
            amendment = Amendment(
                Action.ADD_NATIVE if provider.in_conda else Action.ADD,
                name,
                tuple(filter(None, (provider.name, provider.bound))),
                f"{failure.evidence}. So {provider.name} was added, from {source}.",
                _users(failure, facts),
            )
            yield (Revision(amendment, failure),)


def _is_new(name: str, facts: Facts, *, in_pip: bool = True) -> bool:
    """Whether it is neither installed nor refused. A conda package may share its name with another in pip."""
    assert facts.request is not None
    return name not in facts.request.without and not (in_pip and name in facts.installed)


def _users(failure: Failure, facts: Facts) -> tuple[str, ...]:
    """The packages on the way to what is missing, with the one whose import was being tried."""
    module = failure.test.target if failure.test and failure.test.kind == "import" else ""
    imported = facts.catalog.package_of(module) or versions.canonical(module.partition(".")[0])
    known = [imported] if imported in facts.installed else []
    return tuple(dict.fromkeys((*failure.packages, *known)))
