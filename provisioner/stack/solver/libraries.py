"""Picks one set of CUDA libraries for the chosen framework builds."""

import datetime
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from provisioner.catalog.builds import Build
from provisioner.catalog.catalog import Catalog
from provisioner.catalog.toolkits import METAPACKAGE, Toolkit
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, error
from provisioner.request.model import Request
from provisioner.stack.model import Component, Need
from provisioner.stack.rules import host_rules, newer_gpus
from provisioner.stack.solver.options import Option
from provisioner.target.host import Host

Judge = Callable[[tuple[Component, ...], tuple[Need, ...]], tuple[Finding, ...]]
"""A function that returns the rules which the builds would break with the given libraries."""


class Libraries(Struct, frozen=True):
    components: tuple[Component, ...] = ()
    needs: tuple[Need, ...] = ()
    cuda: str | None = None
    provider: str = ""
    pip: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()


def choose(
    chosen: Sequence[Option],
    request: Request,
    hosts: Sequence[Host],
    when: datetime.date,
    judge: Judge,
    catalog: Catalog,
) -> Libraries | tuple[Finding, ...]:
    """Returns the best set that breaks no rule. If there is none, the faults of the closest set."""
    if not (gpu := [option for option in chosen if option.build.cuda]):
        return Libraries()
    chooser = _Chooser(gpu, request, hosts, when, judge, catalog)
    closest: tuple[Finding, ...] = ()
    for candidate in chooser.candidates():
        faults = judge(candidate.components, candidate.needs) or chooser.clash_with_bundled()
        if not faults:
            return candidate
        if not closest or len(faults) < len(closest):
            closest = faults
    labels = " and ".join(f"{option.build.label} (CUDA {option.build.toolkits})" for option in gpu)
    message = f"No source has one set of CUDA libraries for {labels}."
    return closest or (error(Cause.LIBRARY_MISSING, message),)


class _Chooser:
    def __init__(
        self,
        gpu: Sequence[Option],
        request: Request,
        hosts: Sequence[Host],
        when: datetime.date,
        judge: Judge,
        catalog: Catalog,
    ) -> None:
        self.request, self.hosts, self.when, self.judge, self.catalog = request, hosts, when, judge, catalog
        self.native = host_rules.oldest_native_cuda(hosts, catalog)
        self.defects = [defect for host in hosts for defect in host_rules.defects(host, catalog)]
        self.libraries = catalog.libraries
        self.builds = [option.build for option in gpu]
        self.cuda = max((build.cuda or "" for build in self.builds), key=versions.numbers)
        self.tables = [catalog.frameworks[build.framework] for build in self.builds]
        self.needs_ptxas = any(table.ptxas != "no" for table in self.tables)
        self.needs = (
            *(need for build in self.builds for need in self.pinned_by(build)),
            *(Need(str(b.origin), b.name, b.specifier) for b in request.library_bounds if b.firm),
        )
        advice = [line for build in self.builds for line in build.advises]
        advice += [line for option in gpu for p in option.companions for line in p.release.advises]
        self.advice = [(name, spec) for line in advice for name, spec in self.as_library(line)]
        # Wheels that the framework's extra asks for and that no rule covers, such as NVSHMEM.
        suffix = f"-cu{versions.major(self.cuda)}"
        others = {line for line in advice if versions.split(line)[0] not in catalog.library_of_wheel}
        self.other_wheels = sorted(line for line in others if versions.split(line)[0].endswith(suffix))

    def candidates(self) -> Iterator[Libraries]:
        supplies = {build.series.supply for build in self.builds}
        if supplies & {"wheels", "pinned"}:
            usable = [t for t in self.catalog.toolkits[::-1] if not t.yanked and self.all_run_with(t.minor)]
            for toolkit in sorted(usable, key=self.toolkit_rank):
                yield from self.from_wheels(toolkit)
        elif "conda" in supplies:
            usable_versions = [v for v in self.catalog.conda.toolkits[::-1] if self.all_run_with(v)]
            for version in sorted(usable_versions, key=self.conda_rank):
                yield from self.from_conda(version)
        else:
            build = self.builds[0]
            yield Libraries(_inside(build), self.needs, build.cuda, f"inside {build.package}'s wheel")

    def all_run_with(self, cuda: str) -> bool:
        return all(versions.admits(build.toolkits, versions.first(cuda, 2)) for build in self.builds)

    def as_library(self, requirement: str) -> Iterator[tuple[str, str]]:
        wheel, specifier = versions.split(requirement)
        name = self.catalog.library_of_wheel.get(wheel)
        if name and self.libraries[name].wheel(self.cuda) == wheel:
            yield name, specifier

    def pinned_by(self, build: Build) -> Iterator[Need]:
        if build.series.supply != "pinned":
            return
        if build.series.cuda:  # Its metadata is on another index, so only the releases are known.
            cudnn = build.cudnn or ""
            yield Need(build.label, "toolkit", f"=={build.cuda}.*")
            yield Need(build.label, "cudnn", f"=={cudnn}" + (".*" if cudnn.count(".") < 3 else ""))
            return
        pins = {name: specifier for line in build.requires for name, specifier in self.as_library(line)}
        for name, specifier in map(versions.split, build.requires):
            for toolkit in self.catalog.toolkits:
                if name == METAPACKAGE and versions.admits(specifier, toolkit.version):
                    parts = toolkit.parts.items()
                    linked = {part: f"=={v}" for part, v in parts if self.libraries[part].sonames}
                    pins = linked | pins
        yield from (Need(build.label, name, specifier) for name, specifier in pins.items())

    def wanted(self) -> list[str]:
        names = {name for table in self.tables for name in table.libraries}
        names |= {need.name for need in self.needs} | {name for name, _ in self.advice}
        if "toolkit" in names:
            names |= {name for name, library in self.libraries.items() if library.kernels and library.toolkit}
        for name, library in self.libraries.items():
            if names.intersection(library.no_older_than):
                names.add(name)
        if self.needs_ptxas:
            names |= {"ptxas", *self.libraries["ptxas"].brings}
        return [name for name, entry in self.libraries.items() if name in names and entry.wheel(self.cuda)]

    def exact(self, name: str) -> str | None:
        pins = (versions.exact(need.specifier) for need in self.needs if need.name == name)
        return next(filter(None, pins), None)

    def disliked(self, name: str, version: str) -> tuple[int, int]:
        """How many of the project's preferences, and of the framework's own, this version goes against."""
        preferences = [bound.specifier for bound in self.request.library_bounds if bound.name == name]
        advice = [specifier for library, specifier in self.advice if library == name]
        return (
            sum(not versions.admits(specifier, version) for specifier in preferences),
            sum(not versions.admits(specifier, version) for specifier in advice)
            + sum(d.library == name and versions.admits(d.versions, version) for d in self.defects),
        )

    def toolkit_rank(self, toolkit: Toolkit) -> tuple[int, ...]:
        pinned = {name: self.exact(name) for name in toolkit.parts}
        dislikes = [self.disliked(name, toolkit.parts[name]) for name, pin in pinned.items() if not pin]
        native = self.is_native(toolkit.minor)
        current = native and toolkit.date <= self.when
        return (
            sum(bool(pin and pin != toolkit.parts[name]) for name, pin in pinned.items()),
            sum(preferences for preferences, _ in dislikes),
            sum(advice for _, advice in dislikes),
            newer_gpus.predates(toolkit.minor, self.hosts, self.catalog),
            self.off_flavour(toolkit.minor),
            not native,
            not current,
            toolkit.date.toordinal() * (-1 if current else 1),
        )

    def conda_rank(self, version: str) -> tuple[int, ...]:
        native, predates = self.is_native(version), newer_gpus.predates(version, self.hosts, self.catalog)
        return predates, self.off_flavour(version), not native, 0 if native else versions.numbers(version)[1]

    def is_native(self, cuda: str) -> bool:
        return not (self.native and versions.older(self.native, cuda))

    def off_flavour(self, cuda: str) -> bool:
        flavour = self.request.flavour
        return bool(flavour and versions.first(flavour.version, 2) != versions.first(cuda, 2))

    def from_wheels(self, toolkit: Toolkit) -> Iterator[Libraries]:
        parts = []
        for name in self.wanted():
            if name in toolkit.parts:
                version = self.exact(name) or toolkit.parts[name]
                cuda = toolkit.minor
                if version != toolkit.parts[name]:
                    cuda = self.catalog.release_of(name, version, self.cuda) or self.cuda
                parts.append(Component(name=name, version=version, cuda=cuda))
        faults = self.judge(tuple(parts), self.needs)
        for name in self.wanted():
            if not self.libraries[name].toolkit and not faults:
                parts.append(self.first_fitting(parts, self.separate_releases(name)))
        # A wheel from another index pins libraries that we cannot see, so the resolver must pick them.
        theirs = any(need.name == "toolkit" for need in self.needs)
        pip = [
            f"{self.libraries[part.name].wheel(self.cuda)}"
            + ("" if theirs and self.libraries[part.name].sonames else f"=={part.version}")
            for part in parts
        ]
        runtime = next((part.cuda for part in parts if part.name == "cudart"), toolkit.minor)
        yield Libraries(tuple(parts), self.needs, runtime, "NVIDIA's wheels", (*pip, *self.other_wheels))

    def separate_releases(self, name: str) -> list[Component]:
        """Releases of cuDNN or NCCL, best first. The best is the last patch of the newest minor by `when`."""
        wheel = self.libraries[name].wheel(self.cuda) or ""
        releases = [release for release in self.catalog.releases(wheel).values() if not release.yanked]
        started: dict[tuple[int, ...], datetime.date] = {}
        for release in releases:
            started.setdefault(versions.numbers(release.version)[:2], release.date)

        def rank(version: str) -> tuple[object, ...]:
            minor = versions.numbers(version)[:2]
            late = started[minor] > self.when
            return self.disliked(name, version), late, minor if late else tuple(-n for n in minor)

        pin = self.exact(name)
        ordered = [pin] if pin else sorted((release.version for release in reversed(releases)), key=rank)
        return [Component(name=name, version=v, cuda=versions.first(self.cuda, 1)) for v in ordered]

    def first_fitting(self, others: Sequence[Component], choices: Sequence[Component]) -> Component:
        """Returns the first choice that breaks no rule, or else the first that breaks the fewest."""
        majors = {versions.major(build.cudnn) for build in self.builds if build.cudnn}
        same_major = [c for c in choices if c.name != "cudnn" or versions.major(c.version or "0") in majors]
        likely, faults = same_major or choices, []
        for choice in likely:
            faults.append(len(self.judge((*others, choice), self.needs)))
            if not faults[-1]:
                break
        return likely[faults.index(min(faults))]

    def from_conda(self, version: str) -> Iterator[Libraries]:
        cuda, major = versions.first(version, 2), versions.first(version, 1)
        parts, conda, pip = [Component(name="cublas", cuda=cuda)], [f"cudatoolkit=={version}"], []
        if any(build.cudnn for build in self.builds):
            rows = (row for row in reversed(self.catalog.conda.cudnn) if versions.admits(row.cuda, cuda))
            builds = sorted((row.version for row in rows), key=lambda cudnn: self.disliked("cudnn", cudnn))
            choices = [Component(name="cudnn", version=build, cuda=major) for build in builds]
            parts.append(self.first_fitting(parts, choices))
            conda.append(f"cudnn=={parts[-1].version}")
        if self.needs_ptxas:
            if same_major := [t for t in self.catalog.toolkits if versions.first(t.minor, 1) == major]:
                newest = same_major[-1]
                parts.append(Component(name="ptxas", version=newest.parts["ptxas"], cuda=newest.minor))
                pip.append(f"{self.libraries['ptxas'].wheel(cuda)}=={parts[-1].version}")
            else:
                parts.append(Component(name="ptxas", fault=f"no source has one for CUDA {major}"))
        yield Libraries(tuple(parts), self.needs, cuda, "conda-forge", tuple(pip), tuple(conda))

    def clash_with_bundled(self) -> tuple[Finding, ...]:
        """Libraries inside a wheel win if it is imported first, so every framework must accept them."""
        for build in self.builds:
            if build.series.supply == "bundled" and (faults := self.judge(_inside(build), ())):
                carries = f"{build.label} carries its own libraries."
                return tuple(error(fault.cause, f"{carries} {fault.message}") for fault in faults)
        return ()


def _inside(build: Build) -> tuple[Component, ...]:
    return Component(name="cublas", cuda=build.cuda), Component(name="cudnn", version=build.cudnn)
