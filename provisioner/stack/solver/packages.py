"""Picks a release of each GPU package to fit the chosen frameworks, and the libraries that it adds."""

import datetime
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.builds import Build
from provisioner.catalog.catalog import Catalog
from provisioner.catalog.gpu_packages import CudaUse, PackageBuild
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, error
from provisioner.request.model import SETTLING, Bound, Request, RequiredPackage, applies
from provisioner.stack import bundled_ptxas, rules
from provisioner.stack.model import Component, Framework, Stack
from provisioner.stack.rules import consistency_rules, host_rules
from provisioner.stack.solver.libraries import Libraries
from provisioner.stack.solver.supply import Supplied, Supplier
from provisioner.target.host import Host

_DRAWBACK = datetime.timedelta(days=365)
"""A release may be this much further from the project's date if it avoids a warning or a second CUDA."""
_MEASURED = "x86_64"


class Pick(Struct, frozen=True):
    required: RequiredPackage
    build: PackageBuild
    use: CudaUse | None = None
    added: tuple[Supplied, ...] = ()
    warnings: tuple[Finding, ...] = ()
    passed_over: Finding | None = None
    """Why the release that the project would otherwise get was rejected."""


class GpuPackageSearch:
    """The GPU packages of one request, for some hosts."""

    def __init__(self, request: Request, hosts: Sequence[Host], catalog: Catalog) -> None:
        self.request, self.hosts, self.catalog, self.arch = request, hosts, catalog, hosts[0].arch
        self.judges_cuda = self.arch == _MEASURED and any(host.gpus for host in hosts)
        self._candidates: dict[tuple[str, str], list[tuple[int, datetime.timedelta, PackageBuild]]] = {}
        self._unserved: dict[tuple[str, CudaUse], tuple[Finding, ...]] = {}

    def wanted(self, python: str) -> list[RequiredPackage]:
        """The GPU packages to plan. Those with the fewest candidate releases come first."""
        found = [required for required in self.judged(python) if self.candidates(required, python)]
        return sorted(found, key=lambda required: len(self.candidates(required, python)))

    def judged(self, python: str) -> Iterator[RequiredPackage]:
        """The project's GPU packages whose release matters to this plan."""
        frameworks = {required.framework for required in self.request.frameworks}
        for required in self.request.gpu_packages:
            table = self.catalog.gpu_packages.packages[required.name]
            matters = table.framework in frameworks if table.framework else self.judges_cuda
            applying = any(applies(marker, python, self.arch) for marker in required.markers)
            if matters and applying and table.brought_by not in frameworks:
                yield required

    def unmeasured(self, python: str) -> Finding | None:
        """Reports a firm bound that only admits releases whose CUDA the catalog does not know."""
        for required in self.judged(python) if self.judges_cuda else ():
            for bound in unknown_bounds(required, self.catalog):
                if bound.firm and applies(bound.marker, python, self.arch):
                    newest = self.catalog.package_builds(required.name)[-1].release.version
                    return error(
                        Cause.PIN_CONFLICT,
                        f"The catalog has no {bound.name}{bound.specifier} ({bound.origin}), so the CUDA "
                        f"that it needs is not known. The newest release that it has is {newest}.",
                        f"To measure the new releases, run `provision catalog refresh {bound.name}`.",
                    )
        return None

    def candidates(
        self, required: RequiredPackage, python: str
    ) -> list[tuple[int, datetime.timedelta, PackageBuild]]:
        """The releases, best first, each with its number of broken preferences and its age from the best."""
        if (key := (required.name, python)) not in self._candidates:
            bounds = [bound for bound in required.bounds if applies(bound.marker, python, self.arch)]
            pinned = {versions.exact(bound.specifier) for bound in bounds}
            broken = {
                build: sum(not versions.admits(bound.specifier, version) for bound in bounds)
                for build in reversed(self.catalog.package_builds(required.name))
                if (version := build.release.version) in pinned or not build.release.yanked
                if all(versions.admits(bound.specifier, version) for bound in bounds if bound.firm)
            }
            preferred = [build for build, count in broken.items() if count == min(broken.values())]
            ideal = [build for build in preferred if build.release.date <= self.request.date] or preferred[
                ::-1
            ]
            rows = [(n, abs(b.release.date - ideal[0].release.date), b) for b, n in broken.items()]
            self._candidates[key] = sorted(rows, key=lambda row: (*row[:2], row[2] is not ideal[0]))
        return self._candidates[key]

    def ideal(self, python: str) -> list[PackageBuild]:
        """The best release of each package, before it is checked against the stack."""
        return [self.candidates(required, python)[0][2] for required in self.wanted(python)]

    def lacking_wheels(self, python: str) -> int:
        return sum(bool(self.no_wheel(build, python)) for build in self.ideal(python))

    def ruled_out_by(self, python: str, builds: Sequence[Build], stack: Stack) -> tuple[Finding, ...]:
        """Reports a package of which no release fits these builds, whichever libraries are chosen."""
        for required in self.wanted(python):
            faults = (self.misfit(row[2], python, builds, stack) for row in self.candidates(required, python))
            if (first := next(faults)) and all(faults):
                return (first,)
        return ()

    def pick(
        self, python: str, builds: Sequence[Build], libraries: Libraries, stack: Stack, *, compiles: bool
    ) -> list[Pick] | Finding:
        held, picks = list(self.held(builds, libraries)), []
        for required in self.wanted(python):
            best: tuple[tuple[int, datetime.timedelta], Pick] | None = None
            first = None
            for broken, distance, build in self.candidates(required, python):
                if best and best[0] <= (broken, distance):
                    break
                found = self.misfit(build, python, builds, stack)
                fit = found or self.fit(required, build, builds, held, compiles=compiles)
                if isinstance(fit, Finding):
                    first = first or fit
                    continue
                first = first or next(iter(fit.warnings), None)
                drawbacks = bool(fit.warnings) + bool(held and second_majors(held, fit.added))
                if not best or (broken, distance + drawbacks * _DRAWBACK) < best[0]:
                    best = (broken, distance + drawbacks * _DRAWBACK), fit
            if best is None:
                assert first
                return first
            moved = best[1].build is not self.candidates(required, python)[0][2]
            picks.append(replace(best[1], passed_over=first if moved else None))
            held += best[1].added
        return picks

    def held(self, builds: Sequence[Build], libraries: Libraries) -> Iterator[Supplied]:
        if not (cuda := libraries.cuda):
            return
        owner = " and ".join(build.label for build in builds if build.cuda)
        wheels = {self.catalog.library_of_wheel.get(versions.split(line)[0]) for line in libraries.pip}
        for name, library in self.catalog.libraries.items():
            component = next((each for each in libraries.components if each.name == name), None)
            if library.sonames and (component or (libraries.conda and library.toolkit)):
                loadable = bool(libraries.conda) or name in wheels
                yield Supplied(name, cuda, component.version if component else None, owner, loadable)

    def brought(self, builds: Sequence[Build]) -> list[PackageBuild]:
        """The GPU packages that the frameworks require, each at the newest release that they accept."""
        found = []
        for name, bound in (
            versions.split(line) for build in builds if build.cuda for line in build.requires
        ):
            known = self.catalog.package_builds(name) if name in self.catalog.gpu_packages.packages else ()
            usable = (each for each in known if self.arch in each.release.wheels)
            found += [each for each in usable if versions.admits(bound, each.release.version)][-1:]
        return found

    def with_ptxas(self, builds: Sequence[Build], libraries: Libraries) -> Libraries:
        """Adds NVIDIA's ptxas if a package that a framework brings has one that is too old for a GPU."""
        cuda, brought = libraries.cuda, self.brought(builds)
        if not cuda or any(component.name == "ptxas" for component in libraries.components):
            return libraries
        same = (t for t in self.catalog.toolkits[::-1] if versions.major(t.minor) == versions.major(cuda))
        usable = (t for t in same if not t.yanked and not versions.older(t.minor, cuda))
        for toolkit in sorted(usable, key=lambda toolkit: versions.numbers(toolkit.minor)):
            if any(bundled_ptxas.variable_for(b, toolkit.minor, self.hosts, self.catalog) for b in brought):
                table = self.catalog.libraries
                names = [name for name in ("ptxas", *table["ptxas"].brings) if table[name].wheel(cuda)]
                parts = [Component(name=n, version=toolkit.parts[n], cuda=toolkit.minor) for n in names]
                pip = (f"{table[part.name].wheel(cuda)}=={part.version}" for part in parts)
                return replace(
                    libraries, components=(*libraries.components, *parts), pip=(*libraries.pip, *pip)
                )
        return libraries

    def warnings_on_brought(self, builds: Sequence[Build], ptxas: str | None) -> Iterator[Finding]:
        for build in self.brought(builds):
            replaced = ptxas and bundled_ptxas.variable_for(build, ptxas, self.hosts, self.catalog)
            for use in () if replaced else build.uses[:1]:
                yield from (replace(fault, severity="warning") for fault in self.uncompiled(build.label, use))

    def no_wheel(self, build: PackageBuild, python: str) -> Finding | None:
        release = build.release
        wheels = release.wheels.get(self.arch)
        lacks = release.wheels and (not wheels or python not in (wheels.pythons or (python,)))
        if lacks or not versions.overlap(release.requires_python, f"=={python}.*"):
            return error(
                Cause.PIN_CONFLICT, f"{build.label} has no wheel for Python {python} on {self.arch}."
            )
        for host in self.hosts:
            if wheels and versions.older(host.glibc, wheels.glibc):
                message = f"{build.label} needs glibc {wheels.glibc}; {host.name} has {host.glibc}."
                return error(Cause.GLIBC_TOO_OLD, message)
        return None

    def misfit(
        self, build: PackageBuild, python: str, builds: Sequence[Build], stack: Stack
    ) -> Finding | None:
        """Why the release does not fit its framework, the Python or a correction. None if it fits."""
        table = build.table
        for core in (each for each in builds if each.framework == table.framework):
            if not versions.admits(build.built_for, core.version):
                message = f"{build.label} is built for {core.package}{build.built_for}, not for {core.label}."
                return error(Cause.FRAMEWORK_PAIR_MISMATCH, message)
            cuda_matters = (self.judges_cuda or table.links_at_import) and (core.cuda or core.series.local)
            if build.uses and cuda_matters and not self.use_of(build, builds):
                releases = ", ".join(dict.fromkeys(use.cuda for use in build.uses))
                message = f"{build.label} is built for CUDA {releases}, and not for {core.label}."
                return error(Cause.MIXED_CUDA_MAJORS, message)
        packages = stack.packages | {
            each.package: each.release.version for each in (*self.brought(builds), build)
        }
        check = consistency_rules.needs_hold(replace(stack, packages=packages), self.hosts[0], self.catalog)
        return self.no_wheel(build, python) or next(iter(check.findings), None)

    def use_of(self, build: PackageBuild, builds: Sequence[Build]) -> CudaUse | None:
        core = next((each for each in builds if each.framework == build.table.framework), None)
        if core is None or not build.uses:
            return next(iter(build.uses), None)
        since = build.table.variants_from
        if core.cuda and core.series.local and since and versions.admits(f">={since}", build.release.version):
            return replace(build.uses[0], cuda=core.cuda, code="")  # That wheel was not measured.
        return build.use_with(core.cuda) if core.cuda else None

    def fit(
        self,
        required: RequiredPackage,
        build: PackageBuild,
        builds: Sequence[Build],
        held: Sequence[Supplied],
        *,
        compiles: bool,
    ) -> Pick | Finding:
        use = self.use_of(build, builds) if self.judges_cuda else None
        if use is None:
            return Pick(required, build)
        faults = self.unserved(build.label, use)
        # A wheel that bundles CUDA imports anywhere, and many projects use only its CPU code.
        if faults and (use.libraries or use.compilers):
            return faults[0]
        own = [line for line in build.release.requires if line.startswith("nvidia-")]
        wanted = [*own, *(r.name + r.specifier for r in self.request.cuda_wheels)]
        supplier = Supplier(self.hosts, build.release.date + SETTLING, wanted, self.catalog)
        added = supplier.supply(build.label, use, held)
        if isinstance(added, Finding):
            return added
        for name, bound in map(versions.split, own):
            for each in (each for each in (*held, *added) if each.wheel(self.catalog) == name):
                if each.loadable and not _may_admit(bound, each):
                    message = f"{build.label} needs {name}{bound}, and {each.owner} has CUDA {each.cuda}."
                    return error(Cause.LIBRARY_TOO_OLD, message)
        majors = {versions.major(each.cuda) for each in (*held, *added)}
        if compiles and majors.issuperset(self.catalog.gpu_packages.same_folders):
            message = (
                f"{build.label} needs CUDA {versions.major(use.cuda)} beside another major. Their headers "
                "would overwrite each other, and this project compiles CUDA code."
            )
            return error(Cause.MIXED_CUDA_MAJORS, message)
        if use.unsupplied:
            message = f"{build.label} needs {use.unsupplied[0]}, which provision does not install."
            faults += (error(Cause.LIBRARY_MISSING, message, "Use another release of it."),)
        return Pick(required, build, use, tuple(added), tuple(replace(f, severity="warning") for f in faults))

    def unserved(self, label: str, use: CudaUse) -> tuple[Finding, ...]:
        """Judges a package by the same rules on drivers and device code as a framework."""
        if (label, use) not in self._unserved:
            stack = Stack(
                frameworks=(Framework(name="", label=label, gpu=True, cuda=use.cuda, code=use.code),)
            )
            judged = rules.violations(stack, self.hosts, self.catalog)
            self._unserved[label, use] = (*judged, *self.uncompiled(label, use))
        return self._unserved[label, use]

    def uncompiled(self, label: str, use: CudaUse) -> Iterator[Finding]:
        for gpu in (
            bundled_ptxas.unknown_gpus(use.compilers, self.hosts, self.catalog) if use.compilers else ()
        ):
            message = f"The ptxas in {label} cannot compile for {host_rules.named(gpu)}, so its kernels fail."
            yield error(Cause.PTXAS_TOO_OLD, message, "If you need them, use a later release.")


def unknown_bounds(required: RequiredPackage, catalog: Catalog) -> list[Bound]:
    """The bounds that admit no release in the catalog."""
    known = [build.release.version for build in catalog.package_builds(required.name)]
    return [b for b in required.bounds if not any(versions.admits(b.specifier, version) for version in known)]


def own_libraries(picks: Sequence[Pick]) -> Libraries:
    """The libraries of a plan in which no framework uses CUDA. The first package to need any decides."""
    if not (added := [each for pick in picks for each in pick.added]):
        inside = [
            Libraries(cuda=p.use.cuda, provider=f"inside {p.build.package}'s wheel") for p in picks if p.use
        ]
        return next(iter(inside), Libraries())
    ours = tuple(
        each.component for each in added if versions.major(each.cuda) == versions.major(added[0].cuda)
    )
    return Libraries(ours, cuda=added[0].cuda, provider="NVIDIA's wheels")


def second_majors(held: Sequence[Supplied], added: Sequence[Supplied]) -> set[int]:
    return {versions.major(each.cuda) for each in added} - {versions.major(each.cuda) for each in held}


def _may_admit(bound: str, one: Supplied) -> bool:
    return one.version is None or versions.admits(bound, one.version)
