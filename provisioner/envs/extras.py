"""Finds the extras of installed packages that an error asks for."""

import re
from collections.abc import Iterator, Mapping
from importlib.metadata import PathDistribution
from pathlib import Path

from msgspec.structs import replace

from provisioner.core import files, versions
from provisioner.core.failures import Extra
from provisioner.envs import inventory, missed_imports, requirements
from provisioner.envs.inventory import Package

_NAMED = re.compile(r"([A-Za-z0-9][\w.-]{0,63})\[([\w., -]{1,100})\]")
_IMPORT = re.compile(rb"(?m)^(?:import|from) (\w+)")


def extras_for(
    prefix: Path, message: str, package: str, file: Path, *, is_missing: bool
) -> tuple[Extra, ...]:
    """The extras that the message names, and then those of `package` that could help, the smallest first.

    `file` is the traceback's innermost file in an installed package, and `package` its owner. If a module
    `is_missing`, any of that package's extras could have it.
    """
    installed = inventory.installed(prefix)
    python = next((each.parent.name.removeprefix("python") for each in inventory.site_packages(prefix)), "")
    named = tuple(
        replace(extra, is_named=True)
        for name, listed in dict.fromkeys(_NAMED.findall(message))
        for extra in _extras(installed, versions.canonical(name), python)
        if extra.name in map(versions.canonical, listed.replace(",", " ").split())
    )
    own = _extras(installed, package, python)
    if is_missing:
        return (*named, *own)
    if named or not own:
        return named
    plugins = (
        extra
        for name in _missed_beside(prefix, file)
        for extra in own
        if versions.split(extra.requirements[0])[0] == name
    )
    return tuple(plugins)[:1]


def _missed_beside(prefix: Path, file: Path) -> list[str]:
    """What Python looked for in vain, and a module beside `file` cannot be imported without.

    If a package cannot import the right plugin, it may hand the work to the next one, which then raises.
    """
    log = missed_imports.log(prefix)
    missed = files.read_text(log).split() if log.is_file() else []
    others = (each for each in file.parent.glob("*.py") if missed and each != file and each.is_file())
    needed = {name.decode() for each in others for name in _IMPORT.findall(each.read_bytes())}
    return [versions.canonical(name) for name in missed if name in needed]


def _extras(installed: Mapping[str, Package], name: str, python: str) -> list[Extra]:
    """Those that would add something."""
    if name not in installed:
        return []
    offered = PathDistribution(installed[name].record).metadata.get_all("Provides-Extra") or []
    found = (
        Extra(name, versions.canonical(extra), tuple(dict.fromkeys(_lacking(installed, name, extra, python))))
        for extra in offered
    )
    return sorted((extra for extra in found if extra.requirements), key=lambda extra: len(extra.requirements))


def _lacking(installed: Mapping[str, Package], name: str, extra: str, python: str) -> Iterator[str]:
    """The extra's requirements that are not installed. One that names a URL is left out."""
    asked = [(name, extra)]
    for package, part in asked:  # The list grows as it is walked.
        always = set(requirements.declared(installed[package], python))
        for each in requirements.declared(installed[package], python, part):
            if each in always or each.url:
                continue
            if (other := versions.canonical(each.name)) in installed:
                asked += [(other, more) for more in sorted(each.extras) if (other, more) not in asked]
            else:
                extras = f"[{','.join(sorted(each.extras))}]" if each.extras else ""
                yield f"{other}{extras}{each.specifier}"
