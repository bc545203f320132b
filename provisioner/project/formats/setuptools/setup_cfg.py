"""setuptools' setup.cfg."""

import re
from pathlib import Path

from provisioner.project.collector import Collector, quoted
from provisioner.project.formats.package import Entry, FileEntry, PackageMetadata, entry_of
from provisioner.project.model import Origin

_Value = list[tuple[str, Origin]]


def read_setup_cfg(collector: Collector, path: Path, package: PackageMetadata) -> None:
    sections = _sections(collector, path)
    options = sections.get("options", {})
    for name, _ in sections.get("metadata", {}).get("name", []):
        package.offer_name(name)
    for specifier, origin in options.get("python_requires", []):
        package.offer_python(specifier.strip("\"'"), origin)
    if "install_requires" in options:
        package.offer_dependencies(_entries(options["install_requires"], path.parent))
    for name, value in sections.get("options.extras_require", {}).items():
        package.offer_extra(name, _entries(value, path.parent))


def _sections(collector: Collector, path: Path) -> dict[str, dict[str, _Value]]:
    """The sections that setuptools reads. configparser would lose the line numbers."""
    sections: dict[str, dict[str, _Value]] = {}
    section: dict[str, _Value] | None = None
    value: _Value | None = None
    key_indent = 0
    for number, row in enumerate(collector.text(path).split("\n"), 1):
        line = re.split(r"(?:^|\s)#", row, maxsplit=1)[0].strip()
        if not line or line.startswith(";"):
            continue
        indent, origin = len(row) - len(row.lstrip()), collector.origin(path, number)
        if value is not None and indent > key_indent:
            value.append((line, origin))
        elif header := re.fullmatch(r"\[(.+)\]", line):
            name, value = header[1].strip().lower().replace("-", "_"), None
            section = sections.setdefault(name, {}) if name.startswith(("metadata", "options")) else None
        elif pair := re.fullmatch(r"([^=:<>]+)[=:](.*)", line):
            value, key_indent = [(pair[2].strip(), origin)] if pair[2] else [], indent
            if section is not None:
                section[pair[1].strip().lower().replace("-", "_")] = value
        elif section is not None:
            remedy = "Write key = value, and indent the lines that continue a value."
            collector.problem(origin, f"{quoted(line)} is neither a section nor a setting.", remedy)
    return sections


def _entries(value: _Value, folder: Path) -> list[Entry]:
    if value and value[0][0].startswith("file:"):
        names = ",".join(text for text, _ in value).removeprefix("file:").split(",")
        return [FileEntry(folder / name.strip(), value[0][1]) for name in names if name.strip()]
    if len(value) == 1 and not re.search("[\"']", value[0][0]):
        value = [(text, value[0][1]) for text in value[0][0].split(";")]
    return [entry_of(text, origin) for text, origin in value if text.strip() and "%(" not in text]
