"""Derives build records from what an index publishes."""

import re
from collections.abc import Callable, Iterator, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag
from packaging.utils import parse_sdist_filename, parse_wheel_filename

from provisioner.catalog.published import Release, Wheels
from provisioner.catalog.tables import Tracked, TrackedPackages, matches
from provisioner.core import versions
from provisioner.tools.index import IndexFile

_PROCESSORS = ("x86_64", "aarch64")
_LINUX = {
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": _PROCESSORS[0],
    "python_version": "3.0",  # Passes any upper bound, whichever Python runs provision.
}


def by_version(files: Sequence[IndexFile], tracked: Tracked) -> dict[str, list[IndexFile]]:
    """Groups the files by release, oldest release first.

    Only files for Linux that have an upload date are kept, and only final releases that the catalog tracks.
    """
    groups: dict[str, list[IndexFile]] = {}
    for file in files:
        try:
            if file.filename.endswith(".whl"):
                version = parse_wheel_filename(file.filename)[1]
                usable = file.filename.endswith("-any.whl") or any(_platforms(file))
            else:
                version, usable = parse_sdist_filename(file.filename)[1], tracked.sdists
        except ValueError:
            continue
        wanted = not version.is_prerelease and versions.admits(tracked.versions, str(version))
        if usable and wanted and file.upload_time:
            groups.setdefault(str(version), []).append(file)
    return dict(sorted(groups.items(), key=lambda group: versions.parsed(group[0])))


def release(
    version: str,
    files: Sequence[IndexFile],
    tracking: TrackedPackages,
    read_requirements: Callable[[IndexFile], list[str]] | None,
) -> Release:
    live = [file for file in files if not file.yanked] or list(files)
    wheels = [file for file in live if file.filename.endswith(".whl")]
    wheels.sort(key=lambda wheel: "x86_64" not in wheel.filename)
    lines = read_requirements(wheels[0]) if read_requirements and wheels else []
    requires, advises = _sorted_requirements(lines, tracking)
    return Release(
        version=version,
        date=min(file.upload_time.date() for file in live if file.upload_time),
        requires_python=(live[0].requires_python or "").replace(" ", ""),
        wheels=_wheels(wheels),
        requires=requires,
        advises=advises,
        yanked=all(file.yanked for file in files),
    )


def _platforms(wheel: IndexFile) -> Iterator[tuple[str, str, Tag]]:
    """Processor, glibc and tag, for each Linux tag of the wheel."""
    for tag in parse_wheel_filename(wheel.filename)[3]:
        processor = next((name for name in _PROCESSORS if tag.platform.endswith(name)), None)
        if processor and (glibc := versions.manylinux_glibc(tag.platform)) and not tag.abi.endswith("t"):
            yield processor, glibc, tag


def _wheels(files: Sequence[IndexFile]) -> dict[str, Wheels]:
    found = [platform for file in files for platform in _platforms(file)]
    result = {}
    for processor in _PROCESSORS:
        if ours := [(glibc, tag) for arch, glibc, tag in found if arch == processor]:
            tied = (tag for _, tag in ours if tag.interpreter.startswith("cp3") and tag.abi != "abi3")
            pythons = sorted({f"3.{tag.interpreter[3:]}" for tag in tied}, key=versions.numbers)
            result[processor] = Wheels(tuple(pythons), min((g for g, _ in ours), key=versions.numbers))
    return result


def _sorted_requirements(lines: Sequence[str], tracking: TrackedPackages) -> tuple[tuple[str, ...], ...]:
    """Returns two lists: the requirements that always apply on Linux, and the CUDA wheels that extras add."""
    requires, advises = set(), set()
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        name, marker = versions.canonical(requirement.name), str(requirement.marker or "")
        if not matches(name, tracking.watched) or (
            "python_" in marker and name not in tracking.for_any_python
        ):
            continue
        text = name + ",".join(sorted(map(str, requirement.specifier)))
        extras = re.findall(r'extra == "([^"]+)"', marker)
        if requirement.marker and not requirement.marker.evaluate(_LINUX | {"extra": next(iter(extras), "")}):
            continue
        if not extras:
            requires.add(text)
        elif name.startswith("nvidia-"):
            advises.add(text)
    return tuple(sorted(requires)), tuple(sorted(advises))
