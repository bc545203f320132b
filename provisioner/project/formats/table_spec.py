"""A requirement written as a table, as Poetry, uv and Pipenv do."""

import re

from msgspec.structs import replace

from provisioner.project.collector import Malformed, quoted
from provisioner.project.formats import markers
from provisioner.project.formats.document import Node
from provisioner.project.formats.pip_spec import is_name, parse_requirement
from provisioner.project.model import PipRequirement


def from_table(name: str, table: Node, specifier: str, marker: str = "") -> PipRequirement:
    if not is_name(name):
        raise Malformed(f"{quoted(name)} is not a package name.", "Correct the name.")
    extras = ",".join(table["extras"].texts())
    place = place_of(table)
    found = parse_requirement(f"{name}[{extras}]{f' @ {place}' if place else specifier}", table.origin)
    return replace(
        found,
        marker=markers.all_of(found.marker, marker, table["markers"].text(), table["marker"].text()),
        editable=bool(found.path) and True in (table["develop"].value, table["editable"].value),
    )


def place_of(table: Node) -> str:
    """The URL or path that `table` names, as pip writes it."""
    subdirectory = table["subdirectory"].text()
    fragment = f"#subdirectory={subdirectory}" if subdirectory else ""
    if url := table["git"].text().removeprefix("git+"):
        url = re.sub(r"^([\w.-]+@[\w.-]+):(?!//)", r"ssh://\1/", url)
        ref = next(filter(None, (table[key].text() for key in ("rev", "ref", "tag", "branch"))), "")
        return f"git+{url}{f'@{ref}' if ref else ''}{fragment}"
    if url := table["url"].text() or table["file"].text():
        return url + fragment
    return table["path"].text()
