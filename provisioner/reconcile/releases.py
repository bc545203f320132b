"""Tries other releases of a package against a failure, in a folder in front of the built environment."""

import contextlib
import datetime
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.errors import NoStack, Unresolvable
from provisioner.core.failures import MENDABLE, Failure, Kind, Test
from provisioner.core.findings import Finding, listed, warning
from provisioner.lock.amendments import Action
from provisioner.project.code.extensions import compiles_cuda
from provisioner.project.model import PipRequirement, PythonRequirement
from provisioner.reconcile.bisection import TrialResult, nearest_passing
from provisioner.reconcile.release_files import TrialRelease, candidates
from provisioner.request import specs
from provisioner.request.model import SETTLING, Bound
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.pip_layer import PipLayer, PipSolver
from provisioner.resolve.planner import MENDING
from provisioner.stack.solver.search import Search
from provisioner.tools import index

if TYPE_CHECKING:
    from provisioner.verify.verification import Proof

_MOST_BYTES = 300_000_000
"""What one trial may download."""

_USUAL_LAG = datetime.timedelta(days=730)
"""How much older a release to try first, if no other package suggests a time."""
_FURTHER = (*MENDABLE, Kind.OWN_CODE)

Log = dict[tuple[str, str, str], TrialResult]
"""By symptom, package and release."""


class Trials:
    def __init__(
        self, pip: PipSolver, layer: PipLayer, installed: dict[str, str], proof: "Proof", log: Log
    ) -> None:
        self.pip, self.layer, self.installed, self.proof, self.log = pip, layer, installed, proof, log
        self.context, self.catalog = pip.context, pip.context.catalog

    @property
    def count(self) -> int:
        """Those that ran. Finding that a release does not fit takes only the resolver."""
        return sum(outcome is not TrialResult.UNUSABLE for outcome in self.log.values())

    def compiles(self, requirement: PipRequirement) -> bool:
        """Whether it compiles CUDA, which takes too long to be done unasked."""
        own = requirement.path and compiles_cuda(self.pip.project.root / requirement.path)
        return bool(own or requirement.known_as in self.catalog.packages.extensions)

    def nearest(
        self, attempt: Attempt, failure: Failure, name: str, *, past_pins: bool = False
    ) -> TrialRelease | None:
        """`past_pins` looks only at the releases that the project or the user has ruled out."""
        now = self.installed.get(name)
        resolved = self.layer.resolved.get(name)
        if not now or (resolved and (resolved.direct or resolved.path)):
            return None
        pins = [specifier for specifier, _ in self.pins(name)]
        held = [each.values[0] for each in attempt.made(Action.HOLD) if each.package == name]
        framework = self.catalog.framework_of(name)
        lacks_it = failure.kind is Kind.MISSING_NAME and name == failure.package and not failure.latent
        if framework and not self.catalog.frameworks[framework].small and not lacks_it:
            return None
        every = self.candidates(name) if past_pins or not any(map(versions.exact, pins)) else []
        allowed = {
            each.version: each
            for each in every
            if all(versions.admits(bound, each.version) for bound in held)
            and all(versions.admits(bound, each.version) for bound in pins) != past_pins
        }
        current = versions.parsed(now.partition("+")[0])
        older = [version for version in reversed(allowed) if versions.parsed(version) < current]
        newer = [version for version in allowed if versions.parsed(version) > current]
        # The release of the other package's time is likely to suit it.
        then = next((self.date_of(other) for other in failure.packages if other != name), None)
        then = then or ((own := self.date_of(name)) and own - _USUAL_LAG)
        likely = next(
            (c.version for c in reversed(every) if then and c.date and c.date <= then + SETTLING), None
        )
        first, second = (newer, older) if likely in newer else (older, newer)
        hint = first.index(likely) if likely in first else None
        found = nearest_passing(
            first,
            second,
            hint,
            lambda v: self.outcome(attempt, failure, name, allowed[v]),
            quick=failure.latent,
        )
        return allowed[found] if found else None

    def advice(self, attempt: Attempt, failure: Failure) -> Finding | None:
        """For a failure that stays: the option that mends it, or else what was tried."""
        if failure.latent or failure.in_project:
            return None
        for name in failure.packages if failure.kind in (Kind.MISSING_NAME, Kind.RAISED) else ():
            if (pins := self.pins(name)) and (found := self.nearest(attempt, failure, name, past_pins=True)):
                message = f"{name} {found.version} passes, but {pins[0][1]} asks for {name}{pins[0][0]}."
                return warning(
                    Cause.PIN_CONFLICT, message, f"To outrank that, add: --with {name}=={found.version}"
                )
        if failure.kind is Kind.MISSING_MODULE and not failure.packages:
            message = f"No package that the project or the catalog names could be added for `{failure.name}`."
            return warning(Cause.UNDECLARED_IMPORT, message, "If you know its package, name it with --with.")
        ran = [key for key, result in self.log.items() if result is not TrialResult.UNUSABLE]
        tried = {
            name: [key[2] for key in ran if key[:2] == (failure.symptom, name)] for name in failure.packages
        }
        if not any(tried.values()):
            return None
        parties = " and ".join(
            f"{name} {self.installed.get(name, '')}".strip() for name in failure.packages[:2]
        )
        lists = "; ".join(
            f"{name} {listed(sorted(found, key=versions.parsed), 12)}"
            for name, found in tried.items()
            if found
        )
        ending = "" if attempt.has_budget(self.count) else " Then the budget for trials was spent."
        verb = "disagree" if len(failure.packages) > 1 else "does not suit the project"
        return warning(
            Cause.PYTHON_PACKAGE_DRIFT,
            f"{parties} {verb}, and no other release helped. Tried: {lists}.{ending}",
        )

    def pins(self, name: str) -> list[tuple[str, object]]:
        """The firm bounds of the project and the user, each with its origin."""
        plan, conda = self.pip.plan, self.catalog.conda
        found = [
            (r.specifier, r.origin)
            for r in (*plan.pip, *plan.constraints, *plan.overrides)
            if r.firm and r.name == name
        ]
        found += [
            (specs.as_specifier(r.version), r.origin)
            for r in plan.conda
            if r.firm and conda.pypi_name(r.name) == name
        ]
        found += [
            (b.specifier, b.origin)
            for f in self.pip.request.frameworks
            for b in f.bounds
            if b.firm and b.name == name
        ]
        return [
            (specs.without_local(specifier), origin)
            for specifier, origin in found
            if specifier and origin != MENDING
        ]

    def candidates(self, name: str) -> list[TrialRelease]:
        where = self.layer.where
        pages = (
            *(index.page_of(url, name) for url in (self.context.uv.index_url, *where.indexes)),
            *where.find_links,
        )
        public = (file for page in pages for file in index.listing(page))
        return candidates(name, self.context.uv.private.files(name) or public, self.pip.plan.summary)

    def date_of(self, name: str) -> datetime.date | None:
        return self.layer.resolved[name].uploaded if name in self.layer.resolved else None

    def outcome(self, attempt: Attempt, failure: Failure, name: str, candidate: TrialRelease) -> TrialResult:
        if (key := (failure.symptom, name, candidate.version)) not in self.log:
            if not attempt.has_budget(self.count):
                return TrialResult.UNUSABLE
            with self.context.step(f"Trying {name} {candidate.version} against {failure.name}"):
                try:
                    self.log[key] = self._try(failure, name, candidate)
                except (Unresolvable, NoStack):
                    self.log[key] = TrialResult.UNUSABLE
        return self.log[key]

    def _try(self, failure: Failure, name: str, candidate: TrialRelease) -> TrialResult:
        lacks_it = failure.kind is Kind.MISSING_NAME and name == failure.package
        pins = self._framework_pins(name, candidate) or {name: candidate.version}
        framework = self.catalog.framework_of(name)
        if framework and not self.catalog.frameworks[framework].small:
            return self._by_reading(failure, candidate)
        with self._overlay(pins, candidate.date) as overlay:
            # Looking a name up is much quicker than starting the project.
            test = Test("name", failure.name) if lacks_it else failure.test
            assert test is not None
            found = [each for each in self.proof.retry(test, overlay) if not each.latent]
        if any(
            each.symptom == failure.symptom or (each.kind is Kind.OTHER and test.kind == "check")
            for each in found
        ):
            return TrialResult.SAME
        # The program may now get further, to a fault that has nothing to do with this package.
        further = not lacks_it and all(name not in each.packages and each.kind in _FURTHER for each in found)
        return TrialResult.PASSES if not found or further else TrialResult.OTHER

    def _framework_pins(self, name: str, candidate: TrialRelease) -> dict[str, str]:
        """The releases that go with it. Raises NoStack if it does not serve the target."""
        framework, request = self.catalog.framework_of(name), self.pip.request
        if not framework:
            return {}
        table = self.catalog.frameworks[framework]
        pin = Bound(name if name in table.companions else table.core, f"=={candidate.version}", True, MENDING)
        frameworks = (
            replace(each, bounds=(*(b for b in each.bounds if b.firm and b.name != name), pin))
            if each.framework == framework
            else each
            for each in request.frameworks
        )
        python = PythonRequirement(f"=={self.pip.plan.summary.python}.*", True, MENDING)
        search = Search(
            replace(request, frameworks=tuple(frameworks), pythons=(python,)),
            self.pip.plan.summary.hosts,
            self.catalog,
        )
        if not (choice := next(iter(search), None)):
            raise NoStack("It does not serve the target.")
        return {n: v for n, v in choice.stack.packages.items() if n == table.core or n in table.companions}

    def _by_reading(self, failure: Failure, candidate: TrialRelease) -> TrialResult:
        """A wheel that is too large to download can still be read in part. The next build tells for sure."""
        if not candidate.file.filename.endswith(".whl"):
            return TrialResult.UNUSABLE
        return TrialResult.PASSES if index.mentions(candidate.file, failure.name) else TrialResult.SAME

    @contextlib.contextmanager
    def _overlay(self, pins: Mapping[str, str], date: datetime.date | None) -> Iterator[Path]:
        """Holds these releases, and what else must change for them."""
        question, where = self.layer.question, self.layer.where
        frameworks = set(filter(None, map(self.catalog.framework_of, pins)))

        def freed(lines: Sequence[str]) -> Iterator[str]:
            for line in lines:
                head = re.match(r"([\w.-]*)(\[.*?\])?", line)
                if head and head[1] in pins:
                    yield head[0]
                elif head and self.catalog.framework_of(head[1]) not in frameworks:
                    yield line

        question = replace(
            question,
            requirements=(
                *freed(question.requirements),
                *(f"{name}=={version}" for name, version in pins.items()),
            ),
            constraints=tuple(freed(question.constraints)),
            overrides=tuple(line for line in question.overrides if versions.split(line)[0] not in pins),
            preferences={
                name: specs.without_local(version) for name, version in self.installed.items() if version
            },
        )
        where = replace(where, as_of=max(where.as_of, date or where.as_of), undated=(*where.undated, *pins))
        resolved = self.context.uv.resolve(question, where).values()
        changed = [
            p for p in resolved if not p.path and not p.direct and self.installed.get(p.name) != p.version
        ]
        compiled = any(
            not p.file.endswith(".whl") and p.name in self.catalog.packages.extensions for p in changed
        )
        if compiled or sum(package.size for package in changed) > _MOST_BYTES:
            raise Unresolvable("It changes too much.")
        with tempfile.TemporaryDirectory(prefix="trial-", dir=self.context.cache) as scratch:
            overlay = Path(scratch, "site-packages")
            lines = [f"{package.name}=={package.version}" for package in changed]
            self.context.uv.install(
                lines, replace(where, undated=tuple(p.name for p in changed)), "--target", str(overlay)
            )
            yield overlay
