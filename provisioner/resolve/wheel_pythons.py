"""Which Pythons a package has wheels for: that reveals an unstated Python, and spares a compilation."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from provisioner import versions
from provisioner.project.formats.pythons import minor_range
from provisioner.project.model import Origin, PythonRequirement

_WHEEL = re.compile(r"[^-]+-([^-]+)-(?:\d[^-]*-)?([^-]+)-([^-]+)-([^-]+)\.whl")


def python_of_wheels(
    pins: Mapping[str, str],
    files: Mapping[str, Sequence[str]],
    pythons: Sequence[str],
    planned: str,
    arch: str,
) -> PythonRequirement | None:
    """Those of `pythons` that leave the fewest pins to be compiled. None if `planned` is one."""
    built = {name: _pythons(files[name], version, arch) for name, version in pins.items()}
    lacking = {
        python: [name for name, had in built.items() if had and python not in had] for python in pythons
    }
    fewest = min(map(len, lacking.values()))
    best = [python for python in pythons if len(lacking[python]) == fewest]
    if planned in best:
        return None
    name = next(name for name in lacking[planned] if name not in lacking[best[-1]])
    return PythonRequirement(minor_range("|".join(best)), False, Origin(f"the wheels of {name} {pins[name]}"))


def next_with_wheel(files: Iterable[str], after: str, python: str, arch: str) -> tuple[str, str] | None:
    """The first final release after this one that needs no compiling on that Python, and its wheel."""
    fitting = [
        (release, file)
        for file, release, tied in _wheels(files, arch)
        if tied in ("", python)
        and versions.parsed(release) > versions.parsed(after)
        and not versions.parsed(release).is_prerelease
    ]
    return min(fitting, key=lambda found: versions.parsed(found[0]), default=None)


def _pythons(files: Sequence[str], version: str, arch: str) -> set[str]:
    """Empty if the release is not tied to particular Pythons."""
    wanted = versions.parsed(version)
    found = {tied for _, release, tied in _wheels(files, arch) if versions.parsed(release) == wanted}
    return set() if "" in found else found


def _wheels(files: Iterable[str], arch: str) -> Iterator[tuple[str, str, str]]:
    """Each wheel for Linux on that processor, its release, and the one Python that it is for, if any."""
    for wheel in filter(None, map(_WHEEL.fullmatch, files)):
        release, python, abi, platform = wheel.groups()
        if platform == "any" or ("manylinux" in platform and platform.endswith(arch)):
            if abi == "abi3" or not python.startswith(("cp", "pp")):
                yield wheel[0], release, ""
            elif python.startswith("cp3"):
                yield wheel[0], release, f"3.{python[3:]}"
