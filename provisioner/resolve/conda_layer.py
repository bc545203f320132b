"""Solves the conda layer, and hands to PyPI what conda-forge cannot or should not supply."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.context import Context
from provisioner.core import sources, versions
from provisioner.core.causes import Cause
from provisioner.core.errors import NoStack, Unresolvable
from provisioner.core.failures import Failure, Kind, Stage
from provisioner.core.findings import Finding, info
from provisioner.lock.amendments import Action
from provisioner.project.model import CondaRequirement, Origin, PipRequirement
from provisioner.request import specs
from provisioner.resolve.answers import Answers
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.conda_offers import Offers
from provisioner.stack.plan import Plan
from provisioner.tools.conda.mamba import CondaRecord, closure, spec_name

EASES = (Action.UNDATE_CONDA, Action.ALL_TO_PIP, Action.FREE_DUMP)
"""What can be given up to make the layer solve. Each includes those before it."""
_REPAIRS = (Action.FROM_CONDA, Action.ADD_NATIVE)
_UNDATED, _ALL_TO_PIP, _DUMP_FREED = 1, 2, 3


def ease_of(attempt: Attempt) -> int:
    """How many of them have been given up."""
    given_up = [EASES.index(amendment.action) + 1 for amendment in attempt.made(*EASES)]
    return max([*given_up, _ALL_TO_PIP if attempt.made(Action.WITHOUT_STACK) else 0])


def in_conda(name: str) -> str:
    """As --with names a conda package."""
    return f"conda-forge::{name}"


def is_dispensable(requirement: CondaRequirement, catalog: Catalog) -> bool:
    """Once the Python packages come from PyPI, nothing uses the BLAS that the project pinned for them."""
    return not requirement.firm or (
        catalog.conda.is_blas(requirement.name) and requirement.origin != specs.WITH
    )


class CondaLayer(Struct, frozen=True):
    records: tuple[CondaRecord, ...]
    declared: tuple[CondaRequirement, ...]
    """The project's requirements that stayed with conda."""
    to_pip: tuple[PipRequirement, ...]
    notes: tuple[Finding, ...]

    @property
    def python_packages(self) -> list[CondaRecord]:
        return [record for record in self.records if record.is_python]


class CondaSolver:
    def __init__(
        self,
        context: Context,
        plan: Plan,
        channels: Sequence[str],
        earlier: Mapping[str, str],
        answers: Answers[list[CondaRecord]],
    ) -> None:
        """`earlier` holds the specs of an earlier lock's packages, kept where they still solve."""
        self.earlier = earlier
        self._answers = answers
        self.context, self.plan, self.table = context, plan, context.catalog.conda
        self.cores = [spec for spec in plan.conda_stack if context.catalog.framework_of(spec_name(spec))]
        """The frameworks' compiled packages that the plan takes from conda, such as jaxlib."""
        self.offers = Offers(context, plan, channels)
        self.offers.look_up([*(requirement.name for requirement in plan.conda), *plan.programs])
        # The pip section of a conda file is installed last, so its pin is the one that the author had.
        in_pip = {requirement.name for requirement in plan.pip if requirement.specifier or requirement.url}
        self.wanted = [
            r
            for r in plan.conda
            if r.origin == specs.WITH or not (self.can_move(r) and self.table.pypi_name(r.name) in in_pip)
        ]

    def solve(self, attempt: Attempt) -> CondaLayer:
        ease, named = ease_of(attempt), attempt.values(Action.TO_PIP)
        movable = [r for r in self.wanted if self.can_move(r) and r.origin != specs.WITH]
        lacking = [r for r in movable if not self.offers.fitting(r.name, r.version)]
        moved = [r for r in movable if r in lacking or r.name in named or ease >= _ALL_TO_PIP]
        left = {each.package for each in attempt.made(Action.LEAVE_OUT)}
        gone = [
            r for r in self.wanted if in_conda(r.name) in left and is_dispensable(r, self.context.catalog)
        ]
        staying = [r for r in self.wanted if r not in moved and r not in gone]
        staying += self.from_repairs(attempt)
        from_nvidia = [spec for spec in self.plan.conda_stack if spec.startswith(f"{sources.NVIDIA}/")]
        listed = [
            *(spec for spec in self.plan.conda_stack if spec not in from_nvidia),
            *(
                name if ease else f"{name} {self.offers.major_of_the_time(name)}".strip()
                for name in self.plan.programs
            ),
            *(self.spec(requirement, ease) for requirement in staying),
            *attempt.values(Action.ADD_PROGRAMS),
        ]
        limits = attempt.values(Action.BOUND_CONDA) + (
            attempt.values(Action.CAP_CONDA) if self.is_dated(attempt) else []
        )
        if self.cores and attempt.made(Action.WITHOUT_STACK):
            listed, limits = [spec for spec in listed if spec not in self.cores], []
        solved = self.solved([*listed, *limits], attempt.values(Action.FREE_CONDA))
        # A limit asks for its package, which the releases that it led to may no longer need.
        needed = closure(map(spec_name, listed), solved)
        records = tuple(record for record in solved if record in needed)
        records += self.offers.from_nvidia(tuple(from_nvidia), records)
        notes = tuple(self.notes(ease, lacking, moved, staying, records))
        return CondaLayer(records, tuple(staying), tuple(map(self.as_pip, moved)), notes)

    def is_dated(self, attempt: Attempt) -> bool:
        """A core or a repair's package cannot go to PyPI, so its dependencies must always suit pip's."""
        return not ease_of(attempt) or bool(self.cores or attempt.made(*_REPAIRS))

    def from_repairs(self, attempt: Attempt) -> list[CondaRequirement]:
        taken = [(each.values[1], f"=={each.values[0]}") for each in attempt.made(Action.FROM_CONDA)]
        taken += [(each.values[0], "".join(each.values[1:])) for each in attempt.made(Action.ADD_NATIVE)]
        self.offers.look_up([name for name, _ in taken])
        return [
            CondaRequirement(name=name, version=bound, origin=Origin("a repair")) for name, bound in taken
        ]

    def faults(self, attempt: Attempt, layer: CondaLayer) -> Iterator[Failure]:
        # No package is installed by both layers.
        if dragging := [
            r.name for r in layer.declared if self.can_move(r) and self.brings_stack(r.name, layer.records)
        ]:
            if asked := [r.name for r in layer.declared if r.origin == specs.WITH and r.name in dragging]:
                raise NoStack(
                    f"conda-forge's {', '.join(asked)} would bring its own framework or CUDA into the stack.",
                    "Take it from PyPI: give its name without conda-forge::.",
                    failure=Failure(Kind.OTHER),
                )
            raise Unresolvable(
                f"conda-forge's {', '.join(dragging)} would bring its own framework or CUDA into the stack.",
                failure=Failure(Kind.CONDA_BRINGS_STACK, packages=tuple(dragging)),
            )
        for name, bound in self.broken_bounds(attempt, layer.records):
            yield Failure(Kind.CONDA_BREAKS_BOUND, stage=Stage.CONDA, versions={name: bound})
        if self.is_dated(attempt):
            self.offers.look_up([record.name for record in layer.python_packages])
            caps = {
                record.name: f"<={newest}"
                for record in layer.python_packages
                if record.name not in map(spec_name, self.cores)
                and (newest := self._newest(record.name, layer))
                and versions.parsed(newest) < versions.parsed(record.version)
            }
            yield from [Failure(Kind.CONDA_TOO_NEW, stage=Stage.CONDA, versions=caps)] if caps else ()

    def _newest(self, name: str, layer: CondaLayer) -> str | None:
        """That of the date. If conda lacks a pinned release and brings the package anyway, the next one."""
        own = (r.specifier.removesuffix(".*") for r in layer.to_pip if r.name == self.table.pypi_name(name))
        pins = filter(None, map(versions.exact, own))
        later = (record.version for pin in pins for record in self.offers.fitting(name, f">={pin}"))
        return min(later, key=versions.parsed, default=None) or self.offers.of_the_time(name)

    def lacking_programs(
        self, layer: CondaLayer, packages: Iterable[str], without: Sequence[str]
    ) -> Failure | None:
        """What these Python packages need of conda."""
        users = [name for name in packages if name in self.table.programs]
        programs = {program for name in users for program in self.table.programs[name]}
        if not (missing := sorted(programs - {*without, *(record.name for record in layer.records)})):
            return None
        self.offers.look_up(missing)
        bounds = {name: self.offers.major_of_the_time(name) for name in missing}
        message = f"For {', '.join(users)}."
        return Failure(Kind.NEEDS_PROGRAM, message, packages=tuple(missing), versions=bounds)

    def solved(self, listed: Sequence[str], freed: Sequence[str]) -> list[CondaRecord]:
        def solve(more: Iterable[str]) -> list[CondaRecord]:
            question = ([*listed, *more], self.offers.channels, self.offers.platform)
            ask = partial(self.context.conda_resolver.solve, *question)
            return self._answers.recall(question, ask, self.context.step("Solving the conda packages"))

        records = solve(())
        chosen = {record.name: f"{record.name}=={record.version}={record.build}" for record in records}
        held = {name: spec for name, spec in self.earlier.items() if name in chosen and name not in freed}
        if "python" in self.earlier and f"=={self.plan.summary.python}." not in self.earlier["python"]:
            # Python takes along its libraries and what was built for it. Each try to keep one costs a solve.
            built = (record for record in records if record.is_python and record.subdir != "noarch")
            moving = {"python_abi", *(record.name for record in (*closure(["python"], records), *built))}
            held = {name: spec for name, spec in held.items() if name not in moving}
        if held.items() <= chosen.items():
            return records
        try:
            return solve(held.values())
        except Unresolvable as conflict:
            blamed = tuple(name for name in held if name in conflict.failure.packages) or tuple(held)
            failure = Failure(Kind.EARLIER_CONDA_PINS, packages=blamed)
            raise Unresolvable(str(conflict), "Lock again with --upgrade.", failure=failure) from conflict

    def can_move(self, requirement: CondaRequirement) -> bool:
        return self.offers.could_come_from_pypi(requirement.name)

    def spec(self, requirement: CondaRequirement, ease: int) -> str:
        fitting = self.offers.fitting(requirement.name, requirement.version)
        if not requirement.firm and (not fitting or ease >= _DUMP_FREED):
            return specs.conda_text(replace(requirement, version=""))
        # mamba cannot solve as of a date, so cap each Python package at the release of the time.
        newest = self.offers.of_the_time(requirement.name, requirement.version)
        if not ease and newest and self.can_move(requirement) and "|" not in requirement.version:
            capped = ",".join(filter(None, (requirement.version, f"<={newest}")))
            return specs.conda_text(replace(requirement, version=capped))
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

    def broken_bounds(self, attempt: Attempt, records: Sequence[CondaRecord]) -> list[tuple[str, str]]:
        bounds = [
            *map(versions.split, self.plan.bounds),
            *((need.name, need.specifier) for need in self.plan.stack.needs),
        ]
        # These bring their dependencies, which the project may have pinned.
        if self.cores or attempt.made(*_REPAIRS):
            bounds += [
                (r.name, r.specifier) for r in self.plan.pip if r.firm and r.specifier and not r.marker
            ]
        return [
            (record.name, specs.as_conda_version(specifier))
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
        ease: int,
        lacking: Sequence[CondaRequirement],
        moved: Sequence[CondaRequirement],
        staying: Sequence[CondaRequirement],
        records: Sequence[CondaRecord],
    ) -> Iterable[Finding]:
        why = "they do not solve together" if ease >= _ALL_TO_PIP else "conda's would bring another framework"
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
