"""Which Pythons a package has wheels for: that reveals an unstated Python, and spares a compilation."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from provisioner.core import versions
from provisioner.project.formats.pythons import minor_range
from provisioner.project.model import Origin, PythonRequirement
from provisioner.stack.plan import Summary
from provisioner.tools import wheels

_ANY_GLIBC = 50
"""Later than any wheel asks for. The resolver checks the target's own."""


def python_of_wheels(
    pins: Mapping[str, str],
    files: Mapping[str, Sequence[str]],
    pythons: Sequence[str],
    planned: str,
    arch: str,
) -> PythonRequirement | None:
    """Those of `pythons` that leave the fewest pins to be compiled. None if `planned` is one."""
    lacking = {python: without_wheel(pins, files, python, arch) for python in pythons}
    fewest = min(map(len, lacking.values()))
    best = [python for python in pythons if len(lacking[python]) == fewest]
    if planned in best:
        return None
    name = next(name for name in lacking[planned] if name not in lacking[best[-1]])
    return PythonRequirement(minor_range("|".join(best)), False, Origin(f"the wheels of {name} {pins[name]}"))


def without_wheel(
    pins: Mapping[str, str], files: Mapping[str, Sequence[str]], python: str, arch: str
) -> list[str]:
    """The pins that have wheels, but none for this Python."""
    usable = frozenset(wheels.tags(python, arch, _ANY_GLIBC))
    built = {name: _tags(files[name], version, arch) for name, version in pins.items()}
    return [name for name, tags in built.items() if tags and tags.isdisjoint(usable)]


def next_with_wheel(files: Iterable[str], after: str, python: str, arch: str) -> tuple[str, str] | None:
    """The first final release after this one that needs no compiling on that Python, and its wheel."""
    later = (each for each in _with_wheels(files, python, arch) if each[0] > versions.parsed(after))
    return next(((str(release), file) for release, file in later), None)


def last_with_wheel(files: Iterable[str], before: str, python: str, arch: str) -> str | None:
    """The last final release before this one that needs no compiling on that Python."""
    releases = (release for release, _ in reversed(_with_wheels(files, python, arch)))
    return next((str(release) for release in releases if release < versions.parsed(before)), None)


def _with_wheels(files: Iterable[str], python: str, arch: str) -> list[tuple[Version, str]]:
    usable = frozenset(wheels.tags(python, arch, _ANY_GLIBC))
    return sorted(
        (release, file)
        for file, release, tags in _wheels(files)
        if not release.is_prerelease and tags & usable
    )


def usable_tags(plan: Summary) -> frozenset[Tag]:
    return frozenset(wheels.tags(plan.python, plan.hosts[0].arch, versions.numbers(plan.oldest_glibc)[-1]))


def wheels_of(files: Iterable[str], version: str, plan: Summary) -> list[str]:
    """Those of one release that suit the plan."""
    usable = usable_tags(plan)
    return [
        file
        for file, release, tags in _wheels(files)
        if release == versions.parsed(version) and tags & usable
    ]


def _tags(files: Sequence[str], version: str, arch: str) -> set[Tag]:
    """Of the release's wheels for Linux on that processor. Empty if every Python has to compile it."""
    return {
        tag
        for _, release, tags in _wheels(files)
        if release == versions.parsed(version)
        for tag in tags
        if tag.platform == "any" or (versions.manylinux_glibc(tag.platform) and tag.platform.endswith(arch))
    }


def _wheels(files: Iterable[str]) -> Iterator[tuple[str, Version, frozenset[Tag]]]:
    for file in files:
        with contextlib.suppress(InvalidWheelFilename):
            _, release, _, tags = parse_wheel_filename(file)
            yield file, release, tags


def same_release(files: Iterable[str], version: str) -> str | None:
    """If no file has this version, the latest with the same numbers, such as 0.1.1.post3 for 0.1.1."""
    base = Version(versions.parsed(version).base_version)
    same = [each for each in _alternatives(files, version) if Version(each.base_version) == base]
    return str(same[-1]) if same else None


def next_release(files: Iterable[str], version: str) -> str | None:
    """If no file has this version, the first final release after it, or else the last before it."""
    others = _alternatives(files, version)
    later = (each for each in others if each > versions.parsed(version))
    return str(next(later, others[-1])) if others else None


def _alternatives(files: Iterable[str], version: str) -> list[Version]:
    """The final releases, oldest first. Empty if a file has this very version."""
    found = set()
    for file in files:
        with contextlib.suppress(ValueError):
            found.add((parse_wheel_filename if file.endswith(".whl") else parse_sdist_filename)(file)[1])
    if versions.parsed(version) in found:
        return []
    return sorted(each for each in found if not each.is_prerelease)
