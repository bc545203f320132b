"""The header in which a script lists its own dependencies (PEP 723)."""

import re
from pathlib import Path

from provisioner.project.collector import Collector
from provisioner.project.formats.document import Node
from provisioner.project.formats.package import PackageMetadata
from provisioner.project.formats.pyproject import entries_of
from provisioner.project.formats.toml_document import load_toml

_HEADER = re.compile(r"^# /// script *\n((?:#(?: .*)?\n)*?)# /// *$", re.MULTILINE)


def read_script(collector: Collector, path: Path) -> tuple[PackageMetadata, Node] | None:
    """The header's package and `[tool]` table, or None if the script has no header."""
    text = collector.text(path)
    header = _HEADER.search(text)
    if not header:
        return None
    above = "\n" * text.count("\n", 0, header.start(1))
    document = load_toml(collector, path, above + re.sub(r"(?m)^# ?", "", header[1]))
    package = PackageMetadata(path.parent)
    package.offer_python(document["requires-python"].text(), document["requires-python"].origin)
    package.offer_dependencies(entries_of(document["dependencies"]))
    return package, document["tool"]
