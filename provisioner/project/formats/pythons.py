"""Python versions, as ranges of minor versions."""

import re
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from provisioner.project.collector import Collector, Malformed, quoted
from provisioner.project.model import Origin, PythonRequirement

_CLAUSE = re.compile(
    r"(===|==|~=|!=|<=|>=|<|>|)(\d{1,4})(?:\.(\d{1,4}))?(?:\.(\d{1,4}))?(\.?\*)?[a-z0-9.]*", re.ASCII
)
_MINORS = range(40)


def minor_range(specifier: str) -> str:
    """Widens `specifier` to whole minor versions. `|` separates alternatives."""
    options = [
        ",".join(filter(None, (_clause(clause) for clause in "".join(option.split()).split(","))))
        for option in specifier.split("|")
        if option.strip()
    ]
    if len(options) <= 1 or not all(options):
        return options[0] if len(options) == 1 else ""
    sets = [SpecifierSet(option) for option in options]
    allowed = [minor for minor in _MINORS if any(f"3.{minor}" in option for option in sets)]
    if not allowed:
        return options[0]
    holes = [f"!=3.{minor}.*" for minor in range(allowed[0], allowed[-1]) if minor not in allowed]
    top = [] if allowed[-1] == _MINORS[-1] else [f"<3.{allowed[-1] + 1}"]
    return ",".join([f">=3.{allowed[0]}", *top, *holes])


def _clause(clause: str) -> str:
    if clause in ("", "*"):
        return ""
    match = _CLAUSE.fullmatch(clause)
    if not match:
        raise InvalidSpecifier(clause)
    operator, major, minor, patch, star = match.groups()
    version = f"{major}.{minor}" if minor else major
    if operator in ("", "==", "===") or (operator == "~=" and (patch or not minor)):
        return f"=={version}.*"
    if operator == "~=":
        return f">={version},<{int(major) + 1}"
    if operator == "!=":
        return f"!={version}.*" if star and not patch else ""
    if operator in (">", ">="):
        return f">={version}"
    if minor and (operator == "<=" or int(patch or 0)):
        return f"<{major}.{int(minor) + 1}"
    return f"{operator}{version}"


def add_python(collector: Collector, specifier: str, origin: Origin, *, firm: bool = True) -> None:
    try:
        widened = minor_range(specifier)
    except InvalidSpecifier:
        remedy = "Write it like 3.10 or >=3.9,<3.12."
        collector.reject(origin, Malformed(f"{quoted(specifier)} is not a Python version.", remedy))
        return
    if widened:
        collector.pythons.append(PythonRequirement(widened, firm, origin))


def read_python_version(collector: Collector, path: Path) -> None:
    """Reads the first entry of a `.python-version`, which may also name a pyenv environment."""
    for number, line in enumerate(collector.text(path).split("\n"), 1):
        entry = line.partition("#")[0].strip().strip("\"'")
        if not entry:
            continue
        origin = collector.origin(path, number)
        if match := re.match(r"(?:c?python[-@ ]?)?([23]\.\d{1,2}|3$)(?!\d)", entry, re.IGNORECASE):
            add_python(collector, match[1], origin)
        elif entry[0] in "<>=~!":
            add_python(collector, entry, origin)
        else:
            collector.warn(origin, f"{quoted(entry)} names no CPython version, and is ignored.")
        return
