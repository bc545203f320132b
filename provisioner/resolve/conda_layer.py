"""Solves the conda layer, and hands to PyPI what conda-forge cannot or should not supply."""

import contextlib
import enum
import re
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct

from provisioner import versions
from provisioner.causes import Cause
from provisioner.context import Context
from provisioner.errors import Unresolvable
from provisioner.findings import Finding, info, warning
from provisioner.project.model import CondaRequirement, PipRequirement
from provisioner.request import specs
from provisioner.resolve.conda_offers import Offers
from provisioner.stack.plan import Plan
from provisioner.tools.mamba import CondaRecord, closure, spec_name


class Ease(enum.IntEnum):
    """How much has been given up to make the layer solve. Each step keeps those before it."""

    NOTHING = 0
    DATES = 1
    PYTHON_PACKAGES = 2
    DUMPED_VERSIONS = 3


class CondaLayer(Struct, frozen=True):
    records: tuple[CondaRecord, ...]
    specs: tuple[str, ...]
    declared: tuple[CondaRequirement, ...]
    """The project's requirements that stayed with conda."""
    to_pip: tuple[PipRequirement, ...]
    ease: Ease
    notes: tuple[Finding, ...]

    @property
    def python_packages(self) -> list[CondaRecord]:
        return [record for record in self.records if record.is_python]


class CondaSolver:
    def __init__(self, context: Context, plan: Plan, channels: Sequence[str]) -> None:
        self.context, self.plan, self.table = context, plan, context.catalog.conda
        self.offers = Offers(context, plan, channels)
        self.offers.look_up([*(requirement.name for requirement in plan.conda), *plan.programs])
        # The pip section of a conda file is installed last, so its pin is the one that the author had.
        in_pip = {requirement.name for requirement in plan.pip if requirement.specifier or requirement.url}
        self.wanted = [
            r for r in plan.conda if not (self.can_move(r) and self.table.pypi_name(r.name) in in_pip)
        ]

    def solve(self, least: Ease, keep: Sequence[str] = ()) -> CondaLayer:
        """`keep` holds the specs of an earlier lock's packages, used if they still solve."""
        failures = []
        most = Ease.DUMPED_VERSIONS if self.wanted else Ease.DATES if self.plan.programs else Ease.NOTHING
        for ease in (ease for ease in Ease if least <= ease <= max(most, least)):
            try:
                return self.attempt(ease, keep)
            except Unresolvable as failure:
                failures.append(failure)
        raise failures[-1]

    def with_programs(
        self, layer: CondaLayer, packages: Iterable[str], without: Sequence[str], keep: Sequence[str]
    ) -> CondaLayer:
        """Adds what the resolved pip packages need, and leaves the Python packages as they were."""
        programs = {program for name in packages for program in self.table.programs.get(name, ())}
        missing = sorted(programs - {*without, *(record.name for record in layer.records)})
        if not missing:
            return layer
        held = [f"{r.name}=={r.version}" for r in layer.records if r.is_python or r.name == "python"]
        self.offers.look_up(missing)
        for ease in (Ease.NOTHING, Ease.DATES):
            listed = [*layer.specs, *held, *(self.program(name, ease) for name in missing)]
            with contextlib.suppress(Unresolvable):
                return msgspec.structs.replace(layer, records=tuple(self.solved(listed, keep)))
        note = warning(
            Cause.LIBRARY_MISSING, f"{', '.join(missing)} would be useful but does not solve here."
        )
        return msgspec.structs.replace(layer, notes=(*layer.notes, note))

    def program(self, name: str, ease: Ease) -> str:
        """Programs drift too: a script written for one major release of ffmpeg may fail on the next."""
        newest = self.offers.of_the_time(name)
        return f"{name} <{versions.major(newest) + 1}" if newest and ease == Ease.NOTHING else name

    def attempt(self, ease: Ease, keep: Sequence[str]) -> CondaLayer:
        lacking = [r for r in self.wanted if self.can_move(r) and not self.offers.fitting(r.name, r.version)]
        moved = [
            r for r in self.wanted if r in lacking or (ease >= Ease.PYTHON_PACKAGES and self.can_move(r))
        ]
        bounds: list[str] = []
        while True:
            staying = [r for r in self.wanted if r not in moved]
            programs = (self.program(name, ease) for name in self.plan.programs)
            listed = (*self.plan.conda_stack, *programs, *(self.spec(r, ease) for r in staying), *bounds)
            records = self.solved(listed, keep)
            # No package is installed by both layers: whatever would bring conda's own framework moves.
            dragging = [r for r in staying if self.can_move(r) and self.brings_stack(r.name, records)]
            broken = [bound for bound in self.broken_bounds(records) if bound not in bounds]
            if not dragging and not broken:
                if ease == Ease.NOTHING:
                    listed, records = self.with_dated_dependencies(listed, records, keep)
                notes = self.notes(ease, lacking, moved, staying, records)
                to_pip = tuple(self.as_pip(requirement) for requirement in moved)
                return CondaLayer(tuple(records), listed, tuple(staying), to_pip, ease, tuple(notes))
            moved += dragging
            bounds += [] if dragging else broken

    def with_dated_dependencies(
        self, listed: tuple[str, ...], records: list[CondaRecord], keep: Sequence[str]
    ) -> tuple[tuple[str, ...], list[CondaRecord]]:
        """Caps the Python packages that came as dependencies too: all, or at least setuptools and pip."""
        brought = [record for record in records if record.is_python]
        self.offers.look_up([record.name for record in brought])
        caps = {
            record.name: f"{record.name} <={newest}"
            for record in brought
            if (newest := self.offers.of_the_time(record.name))
            and versions.parsed(newest) < versions.parsed(record.version)
        }
        basics = {name: cap for name, cap in caps.items() if name in self.context.catalog.packages.basics}
        for chosen in filter(None, (caps, basics)):
            with contextlib.suppress(Unresolvable):
                capped = self.solved((*listed, *chosen.values()), keep)
                if not self.broken_bounds(capped):
                    # A cap asks for its package, which the older releases may no longer need.
                    needed = closure(map(spec_name, listed), capped)
                    kept = (
                        cap for name, cap in chosen.items() if any(record.name == name for record in needed)
                    )
                    return (*listed, *kept), [record for record in capped if record in needed]
        return listed, records

    def solved(self, listed: Sequence[str], keep: Sequence[str]) -> list[CondaRecord]:
        """Keeps as many of the earlier packages as the solver does not complain of."""

        def solve(more: Sequence[str]) -> list[CondaRecord]:
            return self.context.conda_resolver.solve(
                [*listed, *more], self.offers.channels, self.offers.platform
            )

        records = solve(())
        chosen = {record.name: f"{record.name}=={record.version}={record.build}" for record in records}
        held = [spec for spec in keep if spec_name(spec) in chosen]
        while not set(held) <= set(chosen.values()):
            try:
                return solve(held)
            except Unresolvable as failure:
                blamed = set(re.findall(r"[\w.-]+", str(failure)))
                unblamed = [spec for spec in held if spec_name(spec) not in blamed]
                held = unblamed if unblamed != held else []
        return records

    def can_move(self, requirement: CondaRequirement) -> bool:
        return self.offers.could_come_from_pypi(requirement.name)

    def spec(self, requirement: CondaRequirement, ease: Ease) -> str:
        fitting = self.offers.fitting(requirement.name, requirement.version)
        if not requirement.firm and (not fitting or ease >= Ease.DUMPED_VERSIONS):
            return specs.conda_text(msgspec.structs.replace(requirement, version=""))
        # mamba cannot solve as of a date, so cap each Python package at the release of the time.
        newest = self.offers.of_the_time(requirement.name, requirement.version)
        if ease == Ease.NOTHING and newest and self.can_move(requirement) and "|" not in requirement.version:
            capped = ",".join(filter(None, (requirement.version, f"<={newest}")))
            return specs.conda_text(msgspec.structs.replace(requirement, version=capped))
        return specs.conda_text(requirement)

    def brings_stack(self, name: str, records: Sequence[CondaRecord]) -> bool:
        planned = {versions.split(spec)[0] for spec in self.plan.conda_stack}
        return any(
            self.context.catalog.framework_of(self.table.pypi_name(record.name))
            or (
                self.plan.stack.gpu_frameworks
                and record.name in self.table.flavours
                and record.name not in planned
            )
            for record in closure([name], records)
        )

    def broken_bounds(self, records: Sequence[CondaRecord]) -> list[str]:
        bounds = [
            *map(versions.split, self.plan.bounds),
            *((need.name, need.specifier) for need in self.plan.stack.needs),
        ]
        return [
            f"{record.name} {specs.as_conda_version(specifier)}"
            for record in (record for record in records if record.is_python)
            for name, specifier in bounds
            if name == self.table.pypi_name(record.name) and not versions.admits(specifier, record.version)
        ]

    def as_pip(self, requirement: CondaRequirement) -> PipRequirement:
        specifier = specs.as_specifier(requirement.version)
        if not requirement.firm and requirement.version.count(".") > 2:
            specifier = specifier.removesuffix(".*")
        name = self.table.pypi_name(requirement.name)
        return PipRequirement(
            name=name, specifier=specifier, firm=requirement.firm, origin=requirement.origin
        )

    def notes(
        self,
        ease: Ease,
        lacking: Sequence[CondaRequirement],
        moved: Sequence[CondaRequirement],
        staying: Sequence[CondaRequirement],
        records: Sequence[CondaRecord],
    ) -> Iterable[Finding]:
        why = (
            "they do not solve together"
            if ease >= Ease.PYTHON_PACKAGES
            else "conda's would bring another framework"
        )
        for names, reason in (
            (lacking, "conda-forge lacks that version"),
            ([r for r in moved if r not in lacking], why),
        ):
            if names:
                yield info(
                    Cause.CHANGED, f"From PyPI, not conda, as {reason}: {', '.join(r.name for r in names)}."
                )
        got = {record.name: record.version for record in records}
        changed = [
            f"{r.name} {r.version.lstrip('=')} -> {got[r.name]}"
            for r in staying
            if r.name in got and not versions.admits(specs.as_specifier(r.version), got[r.name])
        ]
        if changed:
            yield info(Cause.CHANGED, f"Conda versions that could not be kept: {', '.join(changed)}.")
