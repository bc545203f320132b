"""Pipenv's Pipfile. Its categories other than `packages` are groups."""

from pathlib import Path

from provisioner.project.collector import Collector, Malformed
from provisioner.project.formats.document import Node
from provisioner.project.formats.package import Entry, Invalid, PackageMetadata, entry_of
from provisioner.project.formats.requirements import add_index
from provisioner.project.formats.table_spec import from_table
from provisioner.project.formats.toml_document import load_toml

_SETTINGS = ("source", "requires", "scripts", "pipenv", "pipfile")
_MARKER_KEYS = ("sys_platform", "platform_system", "platform_machine", "os_name", "python_version")


def read_pipfile(collector: Collector, path: Path) -> PackageMetadata:
    document, package = load_toml(collector, path), PackageMetadata(path.parent)
    for key in ("python_version", "python_full_version"):
        package.offer_python(document["requires"][key].text(), document["requires"][key].origin)
    for source in document["source"].items():
        if source["url"] and source["name"].text() != "pypi":
            add_index(collector, source["url"].text(), source["url"].origin, path.parent)
    for category, table in document.entries():
        if category not in _SETTINGS:
            entries = [_entry(name, value) for name, value in table.entries()]
            if category == "packages":
                package.offer_dependencies(entries)
            else:
                package.offer_group(category.removesuffix("-packages"), entries)
    return package


def _entry(name: str, value: Node) -> Entry:
    if not isinstance(value.value, dict):
        return entry_of(f"{name} {_specifier(value)}", value.origin)
    marker = " and ".join(f"{key} {value[key].text()}" for key in _MARKER_KEYS if value[key])
    try:
        return from_table(name, value, _specifier(value["version"]), marker)
    except Malformed as failure:
        return Invalid(value.origin, failure)


def _specifier(version: Node) -> str:
    text = version.text()
    return "" if text == "*" else f"=={text}" if text[:1].isdigit() else text
