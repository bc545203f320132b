"""Version arithmetic, cached because the solver asks the same questions many times."""

import functools
import re

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

MANYLINUX = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}
"""The glibc of each platform tag from before PEP 600."""


@functools.cache
def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers: (535, 104, 5) for "535.104.05", (0, 4, 13) for "0.4.13+cuda11"."""
    found = re.match(r"\d+(?:\.\d+)*", version)
    return tuple(int(part) for part in found[0].split(".")) if found else ()


def first(version: str, count: int) -> str:
    return ".".join(str(part) for part in numbers(version)[:count])


def major(version: str) -> int:
    return numbers(version)[0]


def older(version: str, than: str) -> bool:
    """Compares only as many parts as both state, so "535" is not older than "535.54"."""
    ours, theirs = numbers(version), numbers(than)
    shared = min(len(ours), len(theirs))
    return ours[:shared] < theirs[:shared]


@functools.cache
def parsed(version: str) -> Version:
    try:
        return Version(version)
    except InvalidVersion:
        return Version(first(version, 9) or "0")


@functools.cache
def _specifiers(specifier: str) -> SpecifierSet:
    return SpecifierSet(specifier)


@functools.cache
def admits(specifier: str, version: str) -> bool:
    return not specifier or _specifiers(specifier).contains(parsed(version), prereleases=True)


@functools.cache
def overlap(*specifiers: str) -> bool:
    """Whether some version could satisfy all of them."""
    return not _specifiers(",".join(filter(None, specifiers))).is_unsatisfiable()


def exact(specifier: str) -> str | None:
    """The one version that `specifier` names, if it is a pin."""
    found = re.fullmatch(r"={2,3}\s*([^,*\s]+)", specifier)
    return found[1] if found else None


@functools.cache
def split(requirement: str) -> tuple[str, str]:
    """The name and the specifier of a plain requirement such as "numpy>=1.21,<2"."""
    name = re.split(r"[<>=!~]", requirement, maxsplit=1)[0]
    return name, requirement[len(name) :]


def manylinux_glibc(platform: str) -> str:
    """The glibc that a wheel's platform tag asks for, by PEP 600. Empty for another kind of tag."""
    found = re.match(r"manylinux_(\d+)_(\d+)_", platform)
    return f"{found[1]}.{found[2]}" if found else MANYLINUX.get(platform.partition("_")[0], "")


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
