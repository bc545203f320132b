"""Which installed package needs which, according to their own metadata."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import Requirement

from provisioner.core import versions
from provisioner.envs import inventory
from provisioner.envs.inventory import Package

Key = tuple[str, str]
"""A layer ("pip" or "conda") and a package name. The same name may mean different things in each layer."""


def packages(prefix: Path) -> dict[Key, Package]:
    owners = inventory.conda_owners(prefix)
    conda = {("conda", name): package for name, package in inventory.conda_packages(prefix).items()}
    return conda | {("pip", n): p for n, p in inventory.installed(prefix).items() if n not in owners}


def needs(prefix: Path, python: str, extras: Mapping[str, Sequence[str]]) -> dict[Key, list[Key]]:
    """The installed dependencies of each package. `extras` gives the extras that were asked for directly."""
    present, owners = packages(prefix), inventory.conda_owners(prefix)
    found: dict[Key, list[Key]] = {key: [] for key in present}
    for (layer, name), package in present.items():
        if layer == "conda":
            found[layer, name] = [("conda", other) for other in package.conda_dependencies()]
    asked = [(name, "") for layer, name in present if layer == "pip"]
    asked += [(name, extra) for name, some in extras.items() for extra in some]
    for name, extra in asked:  # The list grows as it is walked.
        for each in declared(present["pip", name], python, extra) if ("pip", name) in present else ():
            other = versions.canonical(each.name)
            found["pip", name].append(("conda", owners[other]) if other in owners else ("pip", other))
            asked += [(other, more) for more in each.extras if (other, more) not in asked]
    return {key: sorted(set(others) & present.keys() - {key}) for key, others in found.items()}


def unmet(prefix: Path, python: str, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields (name, dependency) for each dependency of these distributions that is not installed."""
    installed = inventory.installed(prefix)
    for name in (name for name in names if name in installed):
        needed = {versions.canonical(each.name) for each in declared(installed[name], python, "")}
        yield from ((name, other) for other in sorted(needed - installed.keys()))


def declared(package: Package, python: str, extra: str = "") -> Iterator[Requirement]:
    environment = {"python_full_version": python, "python_version": versions.first(python, 2), "extra": extra}
    for requirement in stated(package):
        with contextlib.suppress(ValueError, KeyError):
            if requirement.marker is None or requirement.marker.evaluate(environment):
                yield requirement


def stated(package: Package) -> Iterator[Requirement]:
    """All of a package's requirements, whatever their markers.

    Lines that cannot be parsed are skipped, because old packages have some.
    """
    with contextlib.suppress(OSError, ValueError, TypeError):
        for line in PathDistribution(package.record).requires or []:
            with contextlib.suppress(ValueError):
                yield Requirement(line)
