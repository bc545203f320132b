"""conda's environment files and package lists, written by a person or exported."""

import re
from pathlib import Path

from provisioner.project.collector import Collector, Malformed, quoted
from provisioner.project.formats.conda_spec import BUILT, checked_channel, parse_conda
from provisioner.project.formats.document import Node
from provisioner.project.formats.pythons import add_python
from provisioner.project.formats.requirements import LineSettings, logical_lines, read_line
from provisioner.project.formats.yaml_document import load_yaml
from provisioner.project.model import Origin

_PINNED = re.compile(r"[\w.:/-]+=[\w.+!]+(=[\w.+]+)?")
_OTHER_SYSTEM = re.compile(r"#\s*\[\s*(?:(?:win|osx)\w*(?: or (?:win|osx)\w*)*|not (?:linux|unix))\s*\]")
# These packages are installed with Python and nobody lists them by hand, so a file that pins both is an
# export.
_INCIDENTAL = {"ca-certificates", "openssl"}


def read_environment(collector: Collector, path: Path) -> None:
    collector.files.append(path)
    document = load_yaml(collector, path)
    if not isinstance(document.value, dict) or "dependencies" not in document.value:
        remedy = "List the packages under 'dependencies:', or name another file with --project."
        collector.problem(document.origin, "This is not a conda environment file.", remedy)
        return
    rows = collector.text(path).split("\n")
    skipped = {number for number, row in enumerate(rows, 1) if _OTHER_SYSTEM.search(row)}
    entries = [entry for entry in document["dependencies"].items() if entry.origin.line not in skipped]
    specs = [entry.value.strip() for entry in entries if isinstance(entry.value, str)]
    firm = not _is_export(specs, has_prefix=bool(document["prefix"]))
    if not firm:
        _note_export(collector, path)
    for entry in entries:
        if isinstance(entry.value, dict):
            _read_section(entry, LineSettings(path.parent, firm=firm), skipped)
        elif spec := entry.text():
            _add_package(collector, spec, entry.origin, firm=firm)
    _read_channels(document["channels"])
    _read_variables(document["variables"])


def read_package_list(collector: Collector, path: Path) -> None:
    collector.files.append(path)
    lines = [
        (n, _from_url(line)) for n, line in logical_lines(collector.text(path).split("\n")) if line[0] != "@"
    ]
    firm = not _is_export([line for _, line in lines], has_prefix=False)
    if not firm:
        _note_export(collector, path)
    for number, line in lines:
        origin = collector.origin(path, number)
        if line.endswith("=pypi_0"):
            pin = line.removesuffix("=pypi_0").replace("=", "==")
            read_line(collector, pin, origin, LineSettings(path.parent, firm=firm))
        else:
            _add_package(collector, line, origin, firm=firm)


def _from_url(line: str) -> str:
    match = re.fullmatch(r"\w+://\S+/([^/]+)-([^-/]+)-([^-/]+)\.(?:conda|tar\.bz2)(?:#\S*)?", line)
    return "=".join(match.groups()) if match else line


def _is_export(specs: list[str], *, has_prefix: bool) -> bool:
    """Whether the file came from `conda env export`.

    Most entries must look exported, but not all, because people edit exports.
    """
    pinned = [spec for spec in specs if _PINNED.fullmatch(spec)]
    built = [spec for spec in pinned if BUILT.fullmatch(spec)]
    incidental = {spec.partition("=")[0].rpartition("::")[2].lower() for spec in pinned} >= _INCIDENTAL
    if 2 * len(built) > len(specs) and (has_prefix or len(built) >= 3):
        return True
    return incidental and len(pinned) >= 0.8 * len(specs)


def _note_export(collector: Collector, path: Path) -> None:
    collector.note(collector.origin(path), "This is an export of one machine, so its pins are preferences.")


def _add_package(collector: Collector, spec: str, origin: Origin, *, firm: bool) -> None:
    try:
        package = parse_conda(_from_url(spec), origin, firm=firm)
    except Malformed as failure:
        collector.reject(origin, failure)
        return
    if package.name == "python":
        add_python(collector, package.version, origin)
    elif package.name != "pip":
        collector.conda.append(package)


def _read_section(section: Node, context: LineSettings, skipped: set[int]) -> None:
    for name, entries in section.entries():
        if name.lower() != "pip":
            message = f"{quoted(name)} is not a section of the dependencies."
            section.collector.problem(section.origin, message, "Only '- pip:' may have entries under it.")
            continue
        for entry in entries.items():
            if entry.origin.line not in skipped:
                for _, line in logical_lines(entry.text().split("\n")):
                    read_line(section.collector, line, entry.origin, context)


def _read_channels(channels: Node) -> None:
    for entry in channels.one_or_more():
        try:
            if (name := entry.text()) and name != "nodefaults":
                channels.collector.channels.append(checked_channel(name))
        except Malformed as failure:
            channels.collector.reject(entry.origin, failure)


def _read_variables(variables: Node) -> None:
    for name, entry in variables.entries():
        value = entry.text()
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and value.isprintable() and "\ufffd" not in value:
            variables.collector.variables[name] = value
        else:
            remedy = "Use letters, digits and '_' in the name, and keep the value on one line, in UTF-8."
            variables.collector.problem(entry.origin, f"The variable {quoted(name)} cannot be set.", remedy)
