"""The standard tables of pyproject.toml."""

from provisioner.project.formats.document import Node
from provisioner.project.formats.package import Entry, FileEntry, GroupEntry, PackageMetadata, entry_of


def read_pyproject(document: Node, package: PackageMetadata) -> None:
    project = document["project"]
    package.offer_name(project["name"].text())
    package.offer_python(project["requires-python"].text(), project["requires-python"].origin)
    if project["dependencies"]:
        package.offer_dependencies(entries_of(project["dependencies"]))
    for name, extra in project["optional-dependencies"].entries():
        package.offer_extra(name, entries_of(extra))
    for name, group in document["dependency-groups"].entries():
        package.offer_group(name, (_group_entry(item) for item in group.items()))
    _read_dynamic(document["tool"], package)


def entries_of(requirements: Node) -> list[Entry]:
    return [entry_of(text, item.origin) for item in requirements.items() if (text := item.text())]


def _group_entry(item: Node) -> Entry:
    if isinstance(item.value, dict):
        return GroupEntry(item["include-group"].text(), item.origin)
    return entry_of(item.text(), item.origin)


def _read_dynamic(tool: Node, package: PackageMetadata) -> None:
    def files(names: Node) -> list[Entry]:
        return [FileEntry(package.folder / name, names.origin) for name in names.texts()]

    setuptools = tool["setuptools"]["dynamic"]
    hatch = tool["hatch"]["metadata"]["hooks"]["requirements_txt"]
    for names in (setuptools["dependencies"]["file"], hatch["files"], hatch["filename"]):
        if names:
            package.offer_dependencies(files(names))
    for name, extra in setuptools["optional-dependencies"].entries():
        package.offer_extra(name, files(extra["file"]))
    for name, extra in hatch["optional-dependencies"].entries():
        package.offer_extra(name, files(extra))
