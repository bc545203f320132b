"""Finds the stacks that pass every rule, most preferred first. Pure, offline and deterministic."""

import datetime
import heapq
import itertools
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, error
from provisioner.request import specs
from provisioner.request.model import SETTLING, Bound, Request, RequiredFramework, applies
from provisioner.stack import rules
from provisioner.stack.extensions import Extensions
from provisioner.stack.forward_compat import as_loaded
from provisioner.stack.model import Component, Need, Stack
from provisioner.stack.rules import host_rules
from provisioner.stack.solver import libraries, options
from provisioner.stack.solver.libraries import Libraries
from provisioner.stack.solver.options import Cost, Option
from provisioner.stack.solver.packages import GpuPackageSearch, Pick, own_libraries
from provisioner.target.host import Host

ESTABLISHED = datetime.timedelta(days=365)
"""How long the ecosystem takes to publish wheels for a new Python."""

_MINORS = range(5, 20)

Rank = tuple[int, ...]
_Column = list[tuple[Cost, Option]]


class Choice(Struct, frozen=True):
    python: str
    options: tuple[Option, ...]
    libraries: Libraries
    stack: Stack
    as_of: datetime.date
    framework_as_of: datetime.date | None
    rank: Rank
    picks: tuple[Pick, ...] = ()


class Rejection(Struct, frozen=True):
    python: str
    options: tuple[Option, ...]
    faults: tuple[Finding, ...]
    rank: Rank


def preference_rank(rank: Rank) -> Rank:
    """The fields of a rank that measure how well the project's preferences and date are kept."""
    return rank[:5] + rank[6:8]


class Search:
    """Iterating gives the choices. `rejections` holds each more preferred candidate that was ruled out."""

    def __init__(self, request: Request, hosts: Sequence[Host], catalog: Catalog) -> None:
        self.request, self.hosts, self.catalog = request, hosts, catalog
        self.arch = hosts[0].arch
        self.gpu_hosts = [host for host in hosts if host.gpus]
        self.native = host_rules.oldest_native_cuda(hosts, catalog)
        self.packages = GpuPackageSearch(request, hosts, catalog)
        self.rejections: list[Rejection] = []
        self.with_compat: Search | None = None
        """The search that gave the choices, if they need cuda-compat. Its hosts have the newer driver."""
        self._columns: dict[tuple[str, tuple[Bound, ...], str], _Column] = {}
        self._alone: dict[tuple[Option, tuple[Need, ...]], tuple[Finding, ...]] = {}
        self._libraries: dict[tuple[Option, ...], Libraries | tuple[Finding, ...]] = {}
        self._needs: dict[str, tuple[Need, ...]] = {}

    def __iter__(self) -> Iterator[Choice]:
        """Only if nothing runs on the drivers as they are does it give choices that need cuda-compat."""
        found = False
        for choice in self.native_choices():
            found = True
            yield choice
        if found or not any(f.cause == Cause.DRIVER_TOO_OLD for r in self.rejections for f in r.faults):
            return
        for release in self.catalog.hardware.forward_compat.releases:
            hosts = as_loaded(self.hosts, release, self.catalog)
            if not self.with_compat and hosts != tuple(self.hosts):
                search = Search(self.request, hosts, self.catalog)
                for choice in search.native_choices():
                    self.with_compat = search
                    yield replace(choice, stack=replace(choice.stack, forward_compat=release))

    def native_choices(self) -> Iterator[Choice]:
        # Each group is a grid with one sorted column for each framework. Ranks only grow along a column,
        # so walking outward from each corner visits the combinations in order without listing them all.
        groups = [(python, columns) for python in self.pythons() for columns in self.grids(python)]
        heap = [
            (self.rank(*group, (0,) * len(group[1])), n, (0,) * len(group[1]))
            for n, group in enumerate(groups)
        ]
        heapq.heapify(heap)
        while heap:
            rank, number, cell = heapq.heappop(heap)
            python, columns = groups[number]
            chosen = tuple(column[row][1] for column, row in zip(columns, cell, strict=True))
            outcome = self.evaluate(python, chosen, rank)
            if isinstance(outcome, Choice):
                yield outcome
            else:
                self.rejections.append(Rejection(python, chosen, outcome, rank))
            # Advancing only from the last moved column onward reaches each cell exactly once.
            last = max((n for n, row in enumerate(cell) if row), default=0)
            for n in range(last, len(cell)):
                hopeless = any(self.alone(python, option) for option in chosen[:n])
                if cell[n] + 1 < len(columns[n]) and not hopeless:
                    following = (*cell[:n], cell[n] + 1, *cell[n + 1 :])
                    heapq.heappush(heap, (self.rank(python, columns, following), number, following))

    def pythons(self) -> list[str]:
        return [
            python
            for python in self.catalog.pythons.released
            if all(
                versions.overlap(preference.specifier, f"=={python}.*")
                for preference in self.request.pythons
                if preference.firm
            )
        ]

    def uses_gpu(self, required: RequiredFramework) -> bool:
        return bool(self.gpu_hosts) and not required.only_loads_data

    def bounds(self, required: RequiredFramework, python: str) -> tuple[Bound, ...]:
        return tuple(bound for bound in required.bounds if applies(bound.marker, python, self.arch))

    def column(self, required: RequiredFramework, python: str) -> _Column:
        """The options under the bounds that apply to this Python, whether or not they run on it."""
        built_on = [b for b in self.packages.ideal(python) if b.table.framework == required.framework]
        suiting = ",".join(filter(None, (build.built_for for build in built_on)))
        key = (required.framework, self.bounds(required, python), suiting)
        if key not in self._columns:
            found = options.options(required, key[1], self.uses_gpu(required), self.arch, self.catalog)
            found = [
                o if versions.admits(suiting, o.build.version) else replace(o, odd_pair=True) for o in found
            ]
            self._columns[key] = options.priced(found, key[1], self.request, self.hosts, self.catalog)
        return self._columns[key]

    def grids(self, python: str) -> Iterator[list[_Column]]:
        columns = [
            self.by_compiling(
                [p for p in self.column(required, python) if self.supports(p[1], python)], python
            )
            for required in self.request.frameworks
        ]
        if all(columns):
            yield columns

    def extensions(self, python: str, chosen: Sequence[Option]) -> Extensions:
        return Extensions([option.build for option in chosen], python, self.hosts, self.request, self.catalog)

    def by_compiling(self, column: _Column, python: str) -> _Column:
        if not self.request.extensions:
            return column
        priced = ((c._replace(compiled=self.extensions(python, (o,)).cost(c.days)), o) for c, o in column)
        return sorted(priced, key=lambda pair: pair[0])

    def supports(self, option: Option, python: str) -> bool:
        if option.build.pythons and python not in option.build.pythons:
            return False
        offered = self.request.conda_builds.get(option.build.framework) if option.build.is_conda else None
        if offered is not None and (option.build.version, python) not in offered:
            return False
        for pairing in option.companions:
            wheels = pairing.release.wheels
            if wheels and (self.arch not in wheels or python not in (wheels[self.arch].pythons or (python,))):
                return False
            if not versions.overlap(pairing.release.requires_python, f"=={python}.*"):
                return False
        return True

    def rank(self, python: str, columns: Sequence[_Column], cell: tuple[int, ...]) -> Rank:
        pairs = [column[row] for column, row in zip(columns, cell, strict=True)]
        cost = Cost(*(sum(cost[n] for cost, _ in pairs) for n in range(len(Cost._fields))))
        preferences = [preference.specifier for preference in self.request.pythons if not preference.firm]
        # The most trusted preference outweighs all those after it.
        missed = sum(
            1 << n
            for n, preference in enumerate(reversed(preferences))
            if not versions.overlap(preference, f"=={python}.*")
        )
        # A Python that is too old to be had still says which of the others is nearest.
        preferred = [n for n in _MINORS if preferences and versions.overlap(preferences[0], f"==3.{n}.*")]
        place = versions.numbers(python)[1]
        young = self.catalog.pythons.released[python] + ESTABLISHED > self.request.date
        python_rank = (min((abs(place - n) for n in preferred), default=0), young, place if young else -place)
        builds, tables = [option.build for _, option in pairs], self.catalog.frameworks
        unsound = sum(tables[each.framework].unsound_pythons.get(each.version) == python for each in builds)
        return (cost[0], missed, *cost[1:], unsound + self.packages.lacking_wheels(python), *python_rank)

    def moved_date(self, chosen: Sequence[Option]) -> datetime.date:
        """The project's date, or shortly after the newest chosen release if that is later."""
        dates = [
            date for option in chosen for date in (option.date, *(p.release.date for p in option.companions))
        ]
        newest = max(dates, default=self.request.date)
        return (
            self.request.date
            if newest <= self.request.date
            else max(newest, min(newest + SETTLING, self.request.today))
        )

    def evaluate(self, python: str, chosen: tuple[Option, ...], rank: Rank) -> Choice | tuple[Finding, ...]:
        if unmeasured := self.packages.unmeasured(python):
            return (unmeasured,)
        faults = tuple(fault for option in chosen for fault in self.alone(python, option)) or self.disagree(
            chosen
        )
        builds = [option.build for option in chosen]
        # Allowing a source is no remedy for a build that the packages rule out anyway.
        if self.request.gpu_packages and all(fault.cause == Cause.SOURCE_UNAVAILABLE for fault in faults):
            faults = (*self.packages.ruled_out_by(python, builds, self.stack(python, chosen)), *faults)
        if faults:
            return faults
        as_of = self.moved_date(chosen)
        if (released := self.catalog.pythons.released[python]) + SETTLING > as_of:
            as_of = min(released + ESTABLISHED, self.request.today)
        base = self.stack(python, chosen)
        if len(chosen) > 1 and (faults := rules.violations(base, self.hosts, self.catalog)):
            return faults
        if chosen not in self._libraries:
            gpu_only = replace(base, needs=(), packages={**base.packages, "python": ""})

            def judge(components: tuple[Component, ...], needs: tuple[Need, ...]) -> tuple[Finding, ...]:
                stack = replace(gpu_only, components=components, needs=needs)
                return rules.violations(stack, self.hosts, self.catalog)

            # Libraries of the framework's own time are the ones that it was tested with.
            when = min(as_of, max((option.date + SETTLING for option in chosen), default=as_of))
            self._libraries[chosen] = libraries.choose(
                chosen, self.request, self.hosts, when, judge, self.catalog
            )
        found = self._libraries[chosen]
        if not isinstance(found, Libraries):
            return found
        stack = replace(base, components=found.components, needs=(*base.needs, *found.needs))
        compiles = bool(self.extensions(python, chosen).support(found.cuda).compiler)
        picks = self.packages.pick(python, builds, found, stack, compiles=compiles)
        if isinstance(picks, Finding):
            return (picks,)
        found = self.packages.with_ptxas(builds, found) if found.cuda else own_libraries(picks)
        packages = stack.packages | {pick.build.package: pick.build.release.version for pick in picks}
        stack = replace(stack, components=found.components, packages=packages)
        # The project's packages stay at its date, or go only as far as they must for wheels of this Python.
        own = max(self.request.date, min(as_of, released + ESTABLISHED))
        return Choice(python, chosen, found, stack, own, as_of if as_of > own else None, rank, tuple(picks))

    def alone(self, python: str, option: Option) -> tuple[Finding, ...]:
        """The faults that rule this option out, whichever other frameworks are chosen with it."""
        key = (option, self.project_needs(python))
        if key not in self._alone:
            faults = rules.violations(self.stack(python, (option,)), self.hosts, self.catalog)
            self._alone[key] = (*faults, *self.cudnn_faults(option), *self.source_faults(option))
        return (*self._alone[key], *self.extensions(python, (option,)).faults())

    def cudnn_faults(self, option: Option) -> Iterator[Finding]:
        """Checks a firm bound on cuDNN early. Choosing libraries would find the same fault, but slowly."""
        if built := option.build.cudnn:
            accepted = f">={versions.first(built, 2)},<{versions.major(built) + 1}"
            for bound in self.request.library_bounds:
                if bound.firm and bound.name == "cudnn" and not versions.overlap(bound.specifier, accepted):
                    asked = f"{bound.origin} asks for cudnn{bound.specifier}"
                    message = f"{option.build.label} needs cudnn{accepted}, but {asked}."
                    yield error(Cause.PIN_CONFLICT, message, f"Change that bound in {bound.origin}.")

    def source_faults(self, option: Option) -> tuple[Finding, ...]:
        source = option.build.series.source
        if source in self.request.sources:
            return ()
        message = f"{option.build.label} comes from the source `{source}`, which is not allowed."
        return (error(Cause.SOURCE_UNAVAILABLE, message, f"Add {source} to --sources."),)

    def disagree(self, chosen: Sequence[Option]) -> tuple[Finding, ...]:
        """Reports frameworks that need different CUDA or cuDNN majors, before libraries are chosen."""
        for one, other in itertools.combinations((option.build for option in chosen), 2):
            for part, cause, ours, theirs in (
                ("CUDA", Cause.MIXED_CUDA_MAJORS, one.cuda, other.cuda),
                ("cuDNN", Cause.CUDNN_MAJOR_MISMATCH, one.cudnn, other.cudnn),
            ):
                if ours and theirs and versions.major(ours) != versions.major(theirs):
                    message = (
                        f"{one.label} needs {part} {versions.major(ours)}, "
                        f"but {other.label} needs {part} {versions.major(theirs)}."
                    )
                    return (error(cause, message, "Loosen the pin on one of them."),)
        return ()

    def project_needs(self, python: str) -> tuple[Need, ...]:
        """The project's firm bounds on the packages that frameworks and corrections care about."""
        if python not in self._needs:
            watched = {
                *self.catalog.tracking.watched,
                *(versions.split(c.needs)[0] for c in self.catalog.corrections),
            }
            watched -= {each.name for each in self.request.overrides}
            watched -= {each.name for each in self.request.gpu_packages}
            pip = [
                Need(str(r.origin), r.name, specs.without_local(r.specifier))
                for r in (*self.request.pip, *self.request.constraints)
                if r.firm and r.specifier and r.name in watched and applies(r.marker, python, self.arch)
            ]
            conda = [
                Need(str(r.origin), name, specifier)
                for r in self.request.conda
                if r.firm and (name := self.catalog.conda.pypi_name(r.name)) in watched
                if (specifier := specs.as_specifier(r.version))
            ]
            self._needs[python] = (*pip, *conda)
        return self._needs[python]

    def stack(self, python: str, chosen: Sequence[Option]) -> Stack:
        replaced = {override.name for override in self.request.overrides}
        needs = [
            need for option in chosen for need in option.needs(self.catalog) if need.name not in replaced
        ]
        return Stack(
            frameworks=tuple(
                option.framework(self.catalog) for option in chosen if option.build.cuda or not self.gpu_hosts
            ),
            packages={"python": python}
            | {n: v for option in chosen for n, v in option.versions(self.catalog).items()},
            needs=(*self.project_needs(python), *needs),
            arch=self.arch,
            planned=True,
        )
