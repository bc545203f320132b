"""Searches the releases of a package for one that ends a failure. Each is tried in the real environment."""

import datetime
from collections.abc import Callable, Iterator

from provisioner.catalog.tables import FrameworkTable
from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.failures import MENDABLE, Failure, Kind, Test
from provisioner.core.findings import Finding, listed, warning
from provisioner.lock.amendments import Action, Amendment
from provisioner.lock.model import LockedStack
from provisioner.project.code.imports import imported_names
from provisioner.reconcile import progress
from provisioner.reconcile.bisection import TrialResult, nearest_passing
from provisioner.reconcile.budget import Budget
from provisioner.reconcile.candidates import ANOTHER_PLAN, Candidate, Trial, hold, python_move, together
from provisioner.reconcile.release_files import TrialRelease, worth_trying
from provisioner.request import specs
from provisioner.request.model import SETTLING
from provisioner.request.specs import MENDING
from provisioner.resolve.facts import Facts
from provisioner.tools import index

_MOST_ALONG = 2
_MOST_NAMES = 20
_USUAL_LAG = datetime.timedelta(days=730)
"""How much older a release to try first, if no other package suggests a time."""


class ReleaseTrials:
    def __init__(self, context: Context, budget: Budget) -> None:
        self.context, self.catalog, self.budget = context, context.catalog, budget
        self._tried: dict[tuple[str, str], set[str]] = {}
        """By symptom and package, the releases that were really installed and tested."""
        self._along: dict[str, list[str]] = {}
        """By package, the others that have to go back with it, as NumPy does with pandas 1."""

    def search(self, failure: Failure, facts: Facts, name: str, trial: Trial) -> Candidate | None:
        """A release near the installed one that gets past the failure, within the firm bounds."""
        pins = [specifier for specifier, _ in self._pins(facts, name)]
        if any(map(versions.exact, pins)):
            return None
        every = self._releases(failure, facts, name)
        allowed = [each for each in every if all(versions.admits(pin, each.version) for pin in pins)]
        now = specs.without_local(facts.installed.get(name, ""))

        def holding(release: TrialRelease, got: str = "") -> Candidate:
            reason = f"{failure.evidence}. {name} {got} gets past that, and {now} does not."
            held = hold(name, now, release.version, release.date, reason)
            return together(failure, [held, *self._with(failure, facts, name, release)], *ANOTHER_PLAN)

        found = self._nearest(failure, facts, name, allowed, holding, trial)
        return holding(*found) if found else None

    def offer(self, failure: Failure, facts: Facts, trial: Trial) -> Finding | None:
        """The --with that mends it, if only a firm pin is in the way."""
        blamed = failure.packages if failure.kind in (Kind.MISSING_NAME, Kind.RAISED) else ()
        return next(filter(None, (self._past_pins(failure, facts, name, trial) for name in blamed)), None)

    def tried(self, failure: Failure) -> list[str]:
        return [
            f"{name} {listed(sorted(releases, key=versions.parsed), 12)}"
            for name in failure.packages
            if (releases := self._tried.get((failure.symptom, name)))
        ]

    def _past_pins(self, failure: Failure, facts: Facts, name: str, trial: Trial) -> Finding | None:
        """Looks at the releases that the project or the user has ruled out."""
        if not (pins := self._pins(facts, name)):
            return None
        every = self._releases(failure, facts, name)
        ruled_out = [each for each in every if not all(versions.admits(pin, each.version) for pin, _ in pins)]

        def outranking(release: TrialRelease) -> Candidate:
            amendment = Amendment(Action.OUTRANK, name, (f"{name}=={release.version}",))
            return together(failure, [amendment, *self._with(failure, facts, name, release)], *ANOTHER_PLAN)

        if not (found := self._nearest(failure, facts, name, ruled_out, outranking, trial)):
            return None
        version, (pin, origin) = found[0].version, pins[0]
        message = f"{name} {version} passes, but {origin} asks for {name}{pin}."
        return warning(Cause.PIN_CONFLICT, message, f"To outrank that, add: --with {name}=={version}")

    def _nearest(
        self,
        failure: Failure,
        facts: Facts,
        name: str,
        releases: list[TrialRelease],
        candidate_for: Callable[[TrialRelease], Candidate],
        trial: Trial,
    ) -> tuple[TrialRelease, str] | None:
        """The release, and the version that asking for it installs."""
        now = specs.without_local(facts.installed.get(name, "0"))
        releases = _last_patches(releases, now, facts.summary.python, failure)
        by_version = {release.version: release for release in releases}
        results: dict[str, tuple[TrialResult, str]] = {}

        def outcome(version: str) -> TrialResult:
            if version not in results and not self.budget.is_spent:
                release = by_version[version]
                with self.context.step(f"Trying {name} {version} against {failure.name} ({self.budget})"):
                    results[version] = self._try(failure, facts, name, release, candidate_for, trial)
            return results.get(version, (TrialResult.UNUSABLE, ""))[0]

        older = [version for version in reversed(by_version) if versions.older(version, now)]
        newer = [version for version in by_version if versions.older(now, version)]
        likely = _likely(failure, facts, name, releases)
        first, second = (newer, older) if likely in newer else (older, newer)
        hint = first.index(likely) if likely in first else None
        found = nearest_passing(
            first,
            second,
            hint,
            outcome,
            quick=failure.conditional,
            windows=failure.kind is not Kind.RAISED and not failure.latent,
        )
        return (by_version[found], results[found][1]) if found else None

    def _try(
        self,
        failure: Failure,
        facts: Facts,
        name: str,
        release: TrialRelease,
        candidate_for: Callable[[TrialRelease], Candidate],
        trial: Trial,
    ) -> tuple[TrialResult, str]:
        if table := self._large(name):
            # Parts of its wheel are read instead. The one that is chosen gets a full trial.
            if not release.file.filename.endswith(".whl"):
                return TrialResult.UNUSABLE, ""
            inner = failure.name.replace(table.module, table.inner_module or table.module, 1)
            mentioned = any(index.mentions(release.file, each) for each in {failure.name, inner})
            return TrialResult.PASSES if mentioned else TrialResult.SAME, release.version
        # Looking a name up is much quicker than starting the project.
        test = Test("name", failure.name) if _lacks_name(failure, name) else failure.test
        assert test is not None
        tried = trial(candidate := candidate_for(release), test)
        if not tried or _evades_a_bound(facts, name, release, tried[0]):
            return TrialResult.UNUSABLE, ""
        got = specs.without_local(tried[0].versions.get(name, release.version))
        self._tried.setdefault((failure.symptom, name), set()).add(got)
        found = [each for each in tried[1] if not each.latent or each.symptom == failure.symptom]
        result, along = _judged(failure, name, found), self._along.setdefault(name, [])
        if result is TrialResult.PASSES:
            looked_up = (
                trial(candidate, Test("name", each)) for each in self._at_risk(failure, facts, name, release)
            )
            if any(not each or each[1] for each in looked_up):
                return TrialResult.OTHER, got
        others = found[0].packages if result is TrialResult.OTHER and len(along) < _MOST_ALONG else ()
        new = (each for each in others if each not in (name, *along) and not self.catalog.framework_of(each))
        if other := next(new, None):
            along.append(other)
            if candidate_for(release).key != candidate.key:
                return self._try(failure, facts, name, release, candidate_for, trial)
        return result, got

    def _at_risk(self, failure: Failure, facts: Facts, name: str, release: TrialRelease) -> Iterator[str]:
        """The names that any file of the project imports, which this earlier release seems not to have yet.

        No test may reach that file. A name that the installed release lacks too is dead code.
        """
        now = specs.without_local(facts.installed.get(name, "0"))
        if not facts.root or not versions.older(release.version, now):
            return
        names = imported_names(facts.root, name.replace("-", "_"))[:_MOST_NAMES]
        own = (each for each in self._releases(failure, facts, name) if each.version == now) if names else ()
        for files in ((each.file, release.file) for each in own):
            if all(file.filename.endswith(".whl") for file in files):
                yield from (
                    n for n in names if not index.mentions(files[1], n) and index.mentions(files[0], n)
                )

    def _with(self, failure: Failure, facts: Facts, name: str, release: TrialRelease) -> Iterator[Amendment]:
        """What must move with this release: Python, and the packages of its time that it needs."""
        python, said = facts.summary.python, f"{name} {release.version}"
        for other in self._along.get(name, ()) if release.date else ():
            assert release.date is not None
            now, then = specs.without_local(facts.installed.get(other, "0")), release.date + SETTLING
            pins = [pin for pin, _ in self._pins(facts, other)]
            earlier = [
                each.version
                for each in self._releases(failure, facts, other)
                if each.date and each.date <= then and all(versions.admits(pin, each.version) for pin in pins)
            ]
            if earlier and versions.older(earlier[-1], now):
                yield hold(
                    other, now, earlier[-1], None, f"{other} {earlier[-1]} was taken to go with {said}."
                )
        reason = f"Took Python {release.python}, since {said} has no wheel for {python}."
        yield from python_move(python, release.python, reason)

    def _large(self, name: str) -> FrameworkTable | None:
        table = self.catalog.frameworks.get(self.catalog.framework_of(name) or "")
        return table if table and not table.small else None

    def _releases(self, failure: Failure, facts: Facts, name: str) -> list[TrialRelease]:
        """Oldest first, within the bounds of earlier searches."""
        assert facts.layer is not None
        resolved, where = facts.layer.resolved.get(name), facts.layer.where
        if name not in facts.installed or (resolved and (resolved.direct or resolved.path)):
            return []
        bounds = []
        if table := self._large(name):
            # Code that may never run is not worth gigabytes.
            if failure.conditional or not _lacks_name(failure, name):
                return []
            bounds += [f"<{table.rewritten_in}"] if failure.latent and table.rewritten_in else []
        pages = (
            *(index.page_of(url, name) for url in (self.context.uv.index_url, *where.indexes)),
            *where.find_links,
        )
        files = self.context.uv.private.files(name) or (
            file for page in pages for file in index.listing(page)
        )
        constraints = facts.plan.constraints if facts.plan else ()
        bounds += [r.specifier for r in constraints if (r.name, r.origin) == (name, MENDING)]
        # The frameworks stay, unless this is one.
        plan = facts.summary
        staying = {each: v for each, v in plan.frameworks.items() if each != self.catalog.framework_of(name)}
        since = min(self.catalog.pythons.released.values()) - _USUAL_LAG
        compiles = name not in self.catalog.packages.slow_to_compile
        every = worth_trying(name, files, plan, facts.pythons_with(staying), since, compiles=compiles)
        return [each for each in every if all(versions.admits(bound, each.version) for bound in bounds)]

    def _pins(self, facts: Facts, name: str) -> list[tuple[str, object]]:
        """The firm bounds of the project and the user, each with its origin."""
        assert facts.plan is not None and facts.request is not None
        plan, conda = facts.plan, self.catalog.conda
        stated = (*plan.pip, *plan.constraints, *plan.overrides)
        bounds = (bound for framework in facts.request.frameworks for bound in framework.bounds)
        found = [(r.specifier, r.origin) for r in stated if r.firm and r.name == name]
        found += [(b.specifier, b.origin) for b in bounds if b.firm and b.name == name]
        found += [
            (specs.as_specifier(r.version), r.origin)
            for r in plan.conda
            if r.firm and conda.pypi_name(r.name) == name
        ]
        return [
            (specs.without_local(specifier), origin)
            for specifier, origin in found
            if specifier and origin != MENDING
        ]


def _last_patches(
    releases: list[TrialRelease], now: str, python: str, failure: Failure
) -> list[TrialRelease]:
    """From 1.0 on, a patch release keeps the interface. So the last of each other series stands for it.

    Another patch of the installed series may lack a bug, but is not worth another Python. An earlier
    patch neither takes a call that this one refuses, nor has a name that this one lacks.
    """
    is_bad_call = failure.name == "TypeError" and " argument" in failure.exception
    is_refused = is_bad_call or failure.kind is Kind.MISSING_NAME
    own = versions.first(now, 2)
    chosen = {}
    for release in releases:
        series = versions.first(release.version, 2)
        is_hopeless = is_refused and versions.older(release.version, now)
        if series.startswith("0.") or (series == own and release.python == python and not is_hopeless):
            chosen[release.version] = release
        elif series != own:
            chosen[series] = release
    return list(chosen.values())


def _evades_a_bound(facts: Facts, name: str, release: TrialRelease, stack: LockedStack) -> bool:
    """If a dependency forbids a later release, the resolver takes it back to before it said so."""
    then = {each: specs.without_local(version) for each, version in stack.versions.items()}
    now = {each: specs.without_local(version) for each, version in facts.installed.items()}
    return versions.older(now.get(name, "0"), release.version) and any(
        versions.older(then[each], now[each])
        for each in stack.entry.direct
        if then.get(each) and now.get(each)
    )


def _lacks_name(failure: Failure, name: str) -> bool:
    return failure.kind is Kind.MISSING_NAME and name == failure.package


def _likely(failure: Failure, facts: Facts, name: str, releases: list[TrialRelease]) -> str | None:
    """The release of the other package's time is likely to suit it."""
    dates = {each: found.uploaded for each, found in facts.layer.resolved.items()} if facts.layer else {}
    then = next((dates.get(other) for other in failure.packages if other != name), None)
    then = then or ((own := dates.get(name)) and own - _USUAL_LAG)
    return next(
        (r.version for r in reversed(releases) if then and r.date and r.date <= then + SETTLING), None
    )


def _judged(failure: Failure, name: str, found: list[Failure]) -> TrialResult:
    """The program may now get further, to a fault that has nothing to do with this release."""
    if not found:
        return TrialResult.PASSES
    first = found[0]
    if not _lacks_name(failure, name):
        is_elsewhere = (
            first.kind in MENDABLE and first.kind is not Kind.OWN_CODE and name not in first.packages
        )
        if progress.gets_past(failure, found) or (progress.compare(failure, first) == 0 and is_elsewhere):
            return TrialResult.PASSES
    return TrialResult.SAME if (first.kind, first.name) == (failure.kind, failure.name) else TrialResult.OTHER
