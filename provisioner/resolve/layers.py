"""Locks one plan: solves both layers so that they agree, and no package is in both."""

import os
import re
import urllib.parse
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

from provisioner import sources, versions
from provisioner.causes import Cause
from provisioner.context import Context
from provisioner.envs import inventory
from provisioner.errors import NoStack, Unresolvable
from provisioner.findings import distinct
from provisioner.lock.model import LocalPackage, LockedStack, PipPackage, StackEntry
from provisioner.project.model import Project
from provisioner.redact import redact
from provisioner.request.model import Request
from provisioner.request.stated import name_of
from provisioner.resolve.conda_layer import CondaLayer, CondaSolver, Ease
from provisioner.resolve.interpreters import has_python_of, interpreter, likely_interpreter
from provisioner.resolve.pip_layer import PipSolver
from provisioner.resolve.previous import Kept
from provisioner.stack.plan import Plan
from provisioner.tools.process import beside
from provisioner.tools.pylock import Resolved
from provisioner.tools.uv import BuildFailed


class _Answer(NamedTuple):
    pip: PipSolver
    resolved: dict[str, Resolved]
    owners: dict[str, str]
    """The conda package that installs each Python distribution of the conda layer."""


class Layers:
    def __init__(self, context: Context, project: Project, request: Request, plan: Plan, kept: Kept) -> None:
        self.context, self.project, self.request, self.plan, self.kept = context, project, request, plan, kept
        self.conda = CondaSolver(context, plan, request.channels)
        if sources.PROJECT not in request.sources:
            for requirement in (r for r in plan.pip if r.url):
                name = name_of(requirement, context.catalog)
                raise NoStack(
                    f"{redact(requirement.url)} ({requirement.origin}) needs the source `project`.",
                    f"Allow it in --sources, or leave it out with --without {name}.",
                    cause=Cause.SOURCE_UNAVAILABLE,
                )

    def lock(self) -> LockedStack:
        """While conda solves, the pip layer is resolved with the Python that it is likely to choose."""
        guess = None if self.plan.conda else likely_interpreter(self.context, self.plan.summary.python)
        resolving = f"Resolving the pip packages as of {self.plan.summary.as_of}"
        with beside(partial(self.resolved_with, guess)) if guess else nullcontext() as ahead:
            with self.context.step("Solving the conda packages"):
                layer = self.conda.solve(Ease.NOTHING, self.kept.conda)
            if guess and ahead and has_python_of(guess, layer.records) and not layer.python_packages:
                with self.context.step(resolving):
                    return self.stack(layer, ahead.result())
        with self.context.step(resolving):
            return self.stack(*self.resolved(layer))

    def resolved(self, layer: CondaLayer) -> tuple[CondaLayer, _Answer]:
        try:
            return layer, self.resolved_with(self.interpreter(layer), layer)
        except Unresolvable as failure:
            if (
                isinstance(failure, BuildFailed)
                or not layer.python_packages
                or layer.ease >= Ease.PYTHON_PACKAGES
            ):
                raise
        # With every Python package in one layer, one resolver can weigh them all.
        layer = self.conda.solve(Ease.PYTHON_PACKAGES, self.kept.conda)
        return layer, self.resolved_with(self.interpreter(layer), layer)

    def resolved_with(self, prefix: Path, layer: CondaLayer | None = None) -> _Answer:
        pip, owners = self.pip_solver(prefix, layer)
        return _Answer(pip, pip.resolve(), owners)

    def without_stack(self) -> dict[str, Resolved]:
        with self.context.step("Resolving the project without the planned stack"):
            layer = self.conda.solve(Ease.PYTHON_PACKAGES)
            return self.pip_solver(self.interpreter(layer), layer)[0].resolve_without_stack()

    def interpreter(self, layer: CondaLayer) -> Path:
        return interpreter(self.context, self.conda.offers, layer.records)

    def pip_solver(self, prefix: Path, layer: CondaLayer | None) -> tuple[PipSolver, dict[str, str]]:
        owners = inventory.conda_owners(prefix) if layer and layer.python_packages else {}
        installed = inventory.distributions(inventory.site_packages(prefix))
        solver = PipSolver(
            self.context,
            self.project,
            self.request,
            self.plan,
            python=prefix / "bin" / "python",
            conda={name: package.version for name, package in installed.items() if name in owners},
            from_conda=layer.to_pip if layer else (),
            kept=self.kept,
        )
        return solver, owners

    def stack(self, layer: CondaLayer, answer: _Answer) -> LockedStack:
        pip, resolved, owners = answer
        layer = self.conda.with_programs(layer, [*resolved, *owners], self.request.without, self.kept.conda)
        plan, summary = self.plan, self.plan.summary
        conda = self.conda.offers.locked(layer.records)
        packages = tuple(
            self.package(p) for name, p in sorted(resolved.items()) if name not in owners and not p.path
        )
        # A dump lists everything that its author had. Only what a person asked for must import.
        asked = {
            r.name: r.firm or not versions.exact(r.specifier)
            for r in pip.requirements
            if r.name and not r.path
        }
        asked |= {name: r.firm for r in layer.declared for name, owner in owners.items() if owner == r.name}
        asked |= {
            name: True
            for name, package in resolved.items()
            if package.direct and not package.path and name not in asked
        }
        asked |= {pin.name: True for pin in plan.pins if pin.name in self.companions()}
        present = {*resolved, *owners} - set(self.context.catalog.packages.basics)
        entry = StackEntry(
            folder="-".join(
                [
                    f"cuda{summary.cuda}" if summary.cuda else "cpu",
                    f"py{summary.python}",
                    summary.hosts[0].arch,
                ]
            ),
            plan=summary,
            stack=plan.stack,
            glibc=max(self.glibcs(layer, packages), key=versions.numbers, default="2"),
            conda_count=len(conda),
            pip_count=len(packages),
            pins=tuple(pin for pin in plan.pins if pin.page),
            direct=tuple(sorted(name for name, must in asked.items() if must and name in present)),
            listed=tuple(sorted(name for name, must in asked.items() if not must and name in present)),
            local=tuple(self.local(resolved)),
            compiler=plan.compiler,
            variables=dict(self.project.variables),
            notes=distinct((*plan.findings, *layer.notes, *pip.notes)),
        )
        return LockedStack(entry, conda, packages)

    def companions(self) -> set[str]:
        return {name for required in self.request.frameworks for name in required.companions}

    def package(self, resolved: Resolved) -> PipPackage:
        source = next((pin.source for pin in self.plan.pins if pin.name == resolved.name), sources.PYPI)
        if resolved.direct or (source == sources.PYPI and self.from_own_index(resolved.url)):
            source = sources.PROJECT
        if not resolved.sha256 and not resolved.url.startswith("git+"):
            raise Unresolvable(
                f"{resolved.file} has no sha256 on its index.",
                "Use an index that gives hashes.",
                cause=Cause.INSTALL_FAILED,
            )
        return PipPackage(
            name=resolved.name,
            version=resolved.version,
            source=source,
            file=urllib.parse.quote(resolved.file, safe="+!"),
            sha256=resolved.sha256,
            size=resolved.size,
            url=redact(resolved.url) if resolved.direct else "",
        )

    def from_own_index(self, url: str) -> bool:
        def origin(address: str) -> str:
            return urllib.parse.urlsplit(redact(address)).netloc

        return any(origin(index.url) == origin(url) for index in self.request.indexes)

    def local(self, resolved: dict[str, Resolved]) -> Iterator[LocalPackage]:
        for name, package in sorted(resolved.items()):
            if package.path:
                yield LocalPackage(
                    name, os.path.relpath(package.path, self.project.root.resolve()), package.editable
                )
        if self.project.installable and self.project.name not in self.request.without:
            yield LocalPackage(self.project.name, ".", True)

    def glibcs(self, layer: CondaLayer, packages: tuple[PipPackage, ...]) -> Iterator[str]:
        for record in layer.records:
            yield from (
                found[1] for spec in record.depends if (found := re.match(r"__glibc >=([\d.]+)", spec))
            )
        for package in packages:
            if minors := re.findall(r"manylinux_2_(\d+)", package.file):
                yield f"2.{min(map(int, minors))}"
