"""The `[tool.poetry]` tables."""

import re
from collections.abc import Iterator

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from provisioner.core.versions import canonical
from provisioner.project.collector import Malformed, quoted
from provisioner.project.formats import markers
from provisioner.project.formats.document import Node
from provisioner.project.formats.package import Entry, GroupEntry, Invalid, PackageMetadata
from provisioner.project.formats.pip_spec import parse_requirement
from provisioner.project.formats.requirements import add_index
from provisioner.project.formats.table_spec import from_table
from provisioner.project.model import PipRequirement

_CLAUSE = re.compile(r"(\^|~=|~|===|==|=|!=|<=|>=|<|>|)\s*([^\s,^~=!<>]+)")


def read_poetry(poetry: Node, package: PackageMetadata) -> None:
    package.offer_name(poetry["name"].text())
    required: list[Entry] = []
    named: dict[str, list[Entry]] = {}
    for name, value in poetry["dependencies"].entries():
        if name.lower() == "python":
            package.offer_python("|".join(_alternatives(_version(value))), value.origin)
            continue
        for option in value.one_or_more():
            entry = _entry(name, option)
            named.setdefault(canonical(name), []).append(entry)
            if not isinstance(option.value, dict) or option["optional"].value is not True:
                required.append(entry)
    if poetry["dependencies"]:
        _offer(package, required)
    for name, members in poetry["extras"].entries():
        names = (canonical(member.partition("[")[0]) for member in members.texts())
        package.offer_extra(name, (entry for member in names for entry in named.get(member, ())))
    if poetry["dev-dependencies"]:
        package.offer_group("dev", _entries(poetry["dev-dependencies"]))
    for name, group in poetry["group"].entries():
        package.offer_group(name, _entries(group["dependencies"]))
        package.offer_group(
            name, (GroupEntry(item.text(), item.origin) for item in group["include-groups"].items())
        )


def _offer(package: PackageMetadata, required: list[Entry]) -> None:
    """Records the dependencies.

    If `[project]` already lists them, Poetry's table only supplies their URLs and paths.
    """
    package.offer_dependencies(required)
    placed = {
        entry.name: entry
        for entry in required
        if isinstance(entry, PipRequirement) and (entry.url or entry.path)
    }
    package.dependencies = [
        placed.get(entry.name, entry)
        if isinstance(entry, PipRequirement) and not (entry.marker or entry.url or entry.path)
        else entry
        for entry in package.dependencies or ()
    ]


def read_poetry_sources(poetry: Node) -> None:
    collector = poetry.collector
    wanted = {requirement.name for requirement in collector.requirements}
    tables = [poetry["dependencies"], *(group["dependencies"] for _, group in poetry["group"].entries())]
    users = [
        (option["source"].text(), canonical(name))
        for table in tables
        for name, value in table.entries()
        for option in value.one_or_more()
        if isinstance(option.value, dict) and _fits_linux(option)
    ]
    for source in poetry["source"].items():
        url, explicit = source["url"].text(), source["priority"].text() == "explicit"
        names = tuple(
            dict.fromkeys(name for used, name in users if used == source["name"].text() and name in wanted)
        )
        if url and (names or not explicit):
            add_index(
                collector, url, source["url"].origin, poetry.path.parent, packages=names if explicit else ()
            )


def _fits_linux(option: Node) -> bool:
    try:
        return markers.fits_linux(markers.all_of(_marker(option), option["markers"].text()))
    except Malformed:
        return False


def _entries(table: Node) -> Iterator[Entry]:
    return (_entry(name, option) for name, value in table.entries() for option in value.one_or_more())


def _entry(name: str, value: Node) -> Entry:
    try:
        specifier = _one_range(_version(value))
        if isinstance(value.value, dict):
            return from_table(name, value, specifier, _marker(value))
        return parse_requirement(f"{name} {specifier}", value.origin)
    except Malformed as failure:
        return Invalid(value.origin, failure)


def _version(value: Node) -> str:
    return (value["version"] if isinstance(value.value, dict) else value).text()


def _marker(table: Node) -> str:
    def python(clause: str) -> str:
        version = clause.lstrip("=!<>~")
        variable = "python_full_version" if version.count(".") > 1 else "python_version"
        return f'{variable} {clause.removesuffix(version)} "{version}"'

    options = [option.split(",") for option in _alternatives(table["python"].text()) if option]
    platform = table["platform"].text()
    return markers.all_of(
        markers.any_of(*(markers.all_of(*map(python, clauses)) for clauses in options)),
        f'sys_platform == "{platform}"' if platform else "",
    )


def _one_range(constraint: str) -> str:
    """PEP 440 has no "or", so alternatives become the range that spans them."""
    options = _alternatives(constraint)
    if len(options) == 1:
        return options[0]

    def bound(clause: str) -> Version:
        return Version(clause.lstrip("=<>").removesuffix(".*"))

    lows, highs = [], []
    try:
        for option in options:
            clauses = [(clause.operator, clause.version) for clause in SpecifierSet(option)]
            lows.append(
                next((f">={v.removesuffix('.*')}" for op, v in clauses if op in (">=", ">", "==", "~=")), "")
            )
            highs.append(next((_ceiling(op, v) for op, v in clauses if op in ("<", "<=", "==")), ""))
        ends = (min(lows, key=bound) if all(lows) else "", max(highs, key=bound) if all(highs) else "")
    except (InvalidSpecifier, InvalidVersion):
        raise Malformed(f"{quoted(constraint)} is not a version constraint.", "Write it like ^1.2.") from None
    return ",".join(filter(None, ends))


def _ceiling(operator: str, version: str) -> str:
    if operator != "==":
        return operator + version
    if version.endswith(".*"):
        return f"<{_bumped(version, version.count('.') - 1)}"
    return f"<={version.partition('+')[0]}"


def _alternatives(constraint: str) -> list[str]:
    return [
        ",".join(_clause(*clause) for clause in _CLAUSE.findall(option) if clause[1] != "*")
        for option in re.split(r"\|\|?", constraint)
    ]


def _clause(operator: str, version: str) -> str:
    numbers = _numbers(version)
    if operator in ("^", "~") and numbers:
        first = next((index for index, number in enumerate(numbers) if number), len(numbers) - 1)
        position = first if operator == "^" else min(1, len(numbers) - 1)
        return f">={version.partition('+')[0].removesuffix('.*')},<{_bumped(version, position)}"
    return ("==" if operator in ("", "=") else operator) + re.sub(r"\.[xX]$", ".*", version)


def _numbers(version: str) -> list[int]:
    match = re.match(r"v?(\d{1,20}(?:\.\d{1,20})*)", version)
    return [int(part) for part in match[1].split(".")] if match else []


def _bumped(version: str, position: int) -> str:
    numbers = _numbers(version)[: position + 1]
    return ".".join(map(str, [*numbers[:-1], numbers[-1] + 1]))
