"""Puts a plan and its two solved layers together as a stack of a lock."""

import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from provisioner.core import sources, versions
from provisioner.core.causes import Cause
from provisioner.core.errors import InstallFailed
from provisioner.core.findings import Finding, distinct, info, warning
from provisioner.core.redact import redact
from provisioner.lock import placeholders
from provisioner.lock.amendments import Action, Amendment
from provisioner.lock.model import LocalPackage, LockedStack, PipPackage, StackEntry
from provisioner.lock.repair_news import REPAIRS
from provisioner.project.model import Project
from provisioner.request.model import Request
from provisioner.resolve import frozen_pins
from provisioner.resolve.conda_layer import CondaLayer, CondaSolver
from provisioner.resolve.pip_layer import PipLayer, PipSolver
from provisioner.stack.plan import Plan
from provisioner.tools import index
from provisioner.tools.private_packages import is_file
from provisioner.tools.pylock import Resolved
from provisioner.tools.uv import Where


def locked_stack(
    conda: CondaSolver, layer: CondaLayer, pip: PipSolver, answer: PipLayer, owners: Mapping[str, str]
) -> LockedStack:
    """`owners` maps each Python distribution of the conda layer to the conda package that installs it."""
    plan, summary, resolved = pip.plan, pip.plan.summary, answer.resolved
    packages = tuple(
        _package(p, plan, pip.request, answer.where)
        for name, p in sorted(resolved.items())
        if name not in owners and not p.path
    )
    if private := ", ".join(package.name for package in packages if package.private):
        message = f"Private packages, from your extra indexes: {private}."
        remedy = "Whoever builds this lock needs their index in the configuration of pip or uv."
        pip.context.tell(info(Cause.CHANGED, message, remedy))
    # A `pip freeze` lists everything that its author had. Only packages that a person asked for must import.
    names = [r.name for r in answer.requirements]
    unused = {pin.origin for pin in frozen_pins.unused(pip.project, names, pip.context.catalog)}
    asked = {
        r.name: (r.firm and r.origin not in unused) or not versions.exact(r.specifier)
        for r in answer.requirements
        if r.name and (not r.path or r.path.endswith(".whl"))
    }
    asked |= {name: r.firm for r in layer.declared for name, owner in owners.items() if owner == r.name}
    files = (name for name, p in resolved.items() if (str(p.path).endswith(".whl") if p.path else p.direct))
    asked |= {name: True for name in files if name not in asked}
    companions = {name for required in pip.request.frameworks for name in required.companions}
    asked |= {pin.name: True for pin in plan.pins if pin.name in companions}
    present = {*resolved, *owners} - set(pip.context.catalog.packages.basics)
    accelerator = f"cuda{summary.cuda}" if summary.cuda else "cpu"
    entry = StackEntry(
        folder=f"{accelerator}-py{summary.python}-{summary.hosts[0].arch}",
        plan=summary,
        stack=plan.stack,
        glibc=max(_glibcs(layer, packages), key=versions.numbers, default="2"),
        conda_count=len(layer.records),
        pip_count=len(packages),
        pins=tuple(pin for pin in plan.pins if pin.page),
        direct=tuple(sorted(name for name, must in asked.items() if must and name in present)),
        listed=tuple(sorted(name for name, must in asked.items() if not must and name in present)),
        local=tuple(_local(resolved, pip.project, pip.request)),
        compiler=plan.compiler,
        lacks_nvcc=plan.extensions.lacks_nvcc,
        variables=dict(pip.project.variables),
        notes=(*plan.findings, *layer.notes, *pip.notes(answer)),
    )
    return LockedStack(entry, conda.offers.locked(layer.records), packages)


def with_amendments(stack: LockedStack, amendments: Sequence[Amendment], *more: Finding) -> LockedStack:
    """Adds the amendments to the stack, with a note for each that the user should know about."""
    notes = [*stack.entry.notes, *more, *filter(None, map(_note, amendments))]
    notes = [replace(note, message=redact(note.message), remedy=redact(note.remedy)) for note in notes]
    copied = {each.package for each in amendments if each.action is Action.NOT_EDITABLE}
    local = tuple(replace(p, editable=False) if p.name in copied else p for p in stack.entry.local)
    entry = replace(stack.entry, local=local, amendments=tuple(amendments), notes=distinct(notes))
    return replace(stack, entry=entry)


def _note(amendment: Amendment) -> Finding | None:
    if amendment.action in REPAIRS:
        return info(Cause.CHANGED, amendment.reason)
    match amendment.action:
        case Action.SKIP_PLAN | Action.SKIP_PYTHON:
            return warning(Cause.PIN_CONFLICT, amendment.reason)
        case Action.NOT_EDITABLE:
            return warning(
                Cause.CHANGED, amendment.reason, "After you edit it, run `provision create` again."
            )
        case Action.LEAVE_OUT if not amendment.values[1:]:  # With a second value, only the pin is gone.
            name = amendment.package
            from_url = "" if "::" in name else f", or --with '{name} @ URL'"
            return warning(Cause.CHANGED, amendment.reason, f"If you need it, add --with {name}{from_url}.")
        case Action.LEAVE_OUT | Action.BEFORE_BOT | Action.SAME_RELEASE:
            return warning(Cause.CHANGED, amendment.reason, "Correct the pin in the dependency file.")
        case (
            Action.PLAN_FRAMEWORK
            | Action.BOUND
            | Action.FLOOR
            | Action.PREFER_RELEASE
            | Action.FROM_CONDA
            | Action.ADD_WHEEL
        ):
            return info(Cause.CHANGED, amendment.reason)
    return None


def _package(resolved: Resolved, plan: Plan, request: Request, where: Where) -> PipPackage:
    def host(address: str) -> str:
        return urllib.parse.urlsplit(redact(address)).netloc

    source = next((pin.source for pin in plan.pins if pin.name == resolved.name), sources.PYPI)
    # If an index that the project names has the file, teammates need no private index of their own.
    if resolved.private:
        pages = (*(index.page_of(url, resolved.name) for url in where.indexes), *where.find_links)
        own = any(
            is_file(file, resolved.file, resolved.sha256) for page in pages for file in index.listing(page)
        )
    else:
        own = any(host(each.url) == host(resolved.url) for each in request.indexes)
    if not resolved.sha256 and not resolved.url.startswith("git+"):
        raise InstallFailed(f"{resolved.file} has no sha256 on its index.", "Use an index that gives hashes.")
    written = (*plan.pip, *plan.constraints, *plan.overrides)
    return PipPackage(
        name=resolved.name,
        version=resolved.version,
        source=sources.PROJECT if resolved.direct or (source == sources.PYPI and own) else source,
        file=urllib.parse.quote(resolved.file, safe="+!"),
        sha256=resolved.sha256,
        size=resolved.size,
        url=redact(placeholders.restored(resolved.url, (r.url for r in written))) if resolved.direct else "",
        private=resolved.private and not own,
    )


def _local(resolved: Mapping[str, Resolved], project: Project, request: Request) -> Iterator[LocalPackage]:
    for name, package in sorted(resolved.items()):
        if package.path:
            yield LocalPackage(name, os.path.relpath(package.path, project.root.resolve()), package.editable)
    if project.installable and project.name not in request.without:
        yield LocalPackage(project.name, ".", True)


def _glibcs(layer: CondaLayer, packages: Sequence[PipPackage]) -> Iterator[str]:
    for record in layer.records:
        yield from (found[1] for spec in record.depends if (found := re.match(r"__glibc >=([\d.]+)", spec)))
    for package in packages:
        if minors := re.findall(r"manylinux_2_(\d+)", package.file):
            yield f"2.{min(map(int, minors))}"
