"""Turns a package's dependencies, and the extras and groups asked for, into requirements."""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from provisioner.core.errors import BadInput
from provisioner.core.findings import listed
from provisioner.core.versions import canonical
from provisioner.project.collector import DEPTH_LIMIT, Collector, Malformed, one_line, quoted
from provisioner.project.formats import markers
from provisioner.project.formats.package import (
    Entry,
    FileEntry,
    GroupEntry,
    Invalid,
    PackageMetadata,
    Unknown,
)
from provisioner.project.formats.requirements import LineSettings, add_requirement, read_requirements
from provisioner.project.model import PipRequirement


class Selection:
    def __init__(self, collector: Collector, package: PackageMetadata) -> None:
        self.extras: set[str] = set()
        self.groups: set[str] = set()
        self._reading = collector
        self._package = package
        self._expanded: set[tuple[str, str]] = set()

    def add(self, entries: Iterable[Entry], marker: str = "", depth: int = 0) -> None:
        collector = self._reading
        for entry in entries:
            start = len(collector.requirements)
            try:
                self._add(entry, depth)
            except Malformed as failure:
                collector.reject(entry.origin, failure)
            if marker:
                collector.requirements[start:] = [
                    replace(found, marker=markers.all_of(found.marker, marker))
                    for found in collector.requirements[start:]
                ]

    def _add(self, entry: Entry, depth: int) -> None:
        collector = self._reading
        match entry:
            case PipRequirement():
                add_requirement(collector, entry, LineSettings(self._package.folder))
            case FileEntry() if os.path.isfile(entry.path):
                read_requirements(collector, Path(os.path.normpath(entry.path)))
            case FileEntry():
                raise Malformed(
                    f"{quoted(collector.relative(entry.path))} does not exist.", "Correct the path."
                )
            case GroupEntry() if canonical(entry.name) not in self._package.groups:
                raise Malformed(
                    f"There is no group {quoted(entry.name)}.", _choices("group", self._package.groups)
                )
            case GroupEntry() if depth >= DEPTH_LIMIT:
                raise Malformed(f"Groups are nested {DEPTH_LIMIT} deep.", "Flatten them.")
            case GroupEntry():
                self.add_group(entry.name, depth + 1)
            case Invalid():
                raise entry.failure
            case Unknown():
                message = "Some requirements are computed when setup.py runs, so a plan does not show them."
                collector.note(entry.origin, message, "`provision lock` and `provision create` run it.")

    def add_extra(self, written: str, marker: str = "") -> None:
        name = canonical(written.strip())
        if name not in self._package.extras and self._package.computes_extras and self._package.computed_in:
            self._package.offer_extra(name, [Unknown(self._package.computed_in)])
        if name not in self._package.extras:
            raise BadInput(
                f"The project has no extra {quoted(written)}.", _choices("extra", self._package.extras)
            )
        if (name, "") not in self._expanded and (name, marker) not in self._expanded:
            self.extras.add(name)
            self._expanded.add((name, marker))
            self.add(self._package.extras[name], marker)

    def add_group(self, written: str, depth: int = 0) -> None:
        name = canonical(written.strip())
        if name not in self._package.groups:
            raise BadInput(
                f"The project has no group {quoted(written)}.", _choices("group", self._package.groups)
            )
        if name not in self.groups:
            self.groups.add(name)
            self.add(self._package.groups[name], depth=depth)

    def is_own(self, requirement: PipRequirement) -> bool:
        named = bool(requirement.name) and requirement.name == self._package.name
        return named or requirement.path == self._reading.relative(self._package.folder)

    def absorb_own(self) -> None:
        """Replaces each requirement on the package itself with the extras it names."""
        collector = self._reading
        for _ in range(DEPTH_LIMIT):
            own = [requirement for requirement in collector.requirements if self.is_own(requirement)]
            collector.requirements = [other for other in collector.requirements if not self.is_own(other)]
            if not own:
                return
            for requirement in own:
                for extra in requirement.extras:
                    if extra in self._package.extras:
                        self.add_extra(extra, requirement.marker)
                    else:
                        collector.warn(requirement.origin, f"The project has no extra {quoted(extra)}.")
        collector.requirements = [other for other in collector.requirements if not self.is_own(other)]


def _choices(kind: str, names: Iterable[str]) -> str:
    known = sorted(map(one_line, names))
    return f"Its {kind}s are: {listed(known, 50)}." if known else f"It defines no {kind}s."
