"""setup.py, from its syntax tree. It is never run."""

from pathlib import Path

from msgspec.structs import replace

from provisioner.project.code.syntax import parse
from provisioner.project.collector import Collector, Malformed
from provisioner.project.formats import markers
from provisioner.project.formats.package import Entry, FileEntry, Invalid, PackageMetadata, Unknown, entry_of
from provisioner.project.formats.requirements import logical_lines
from provisioner.project.formats.setuptools.setup_values import Evaluator, File, Text, Value, leaves
from provisioner.project.model import PipRequirement


def read_setup_py(collector: Collector, path: Path, package: PackageMetadata) -> None:
    text, evaluator = collector.text(path), Evaluator(path.parent)
    try:
        evaluator.run(parse(text).body)
    except SyntaxError as failure:
        problem = Malformed(
            f"This is not valid Python: {failure.msg}.", "Correct it, or name another file with --project."
        )
        package.unparsed = Invalid(collector.origin(path, failure.lineno or 1), problem)
        return
    except RecursionError:
        evaluator.arguments = None
    # Some projects keep a script of this name that has nothing to do with packaging.
    package.installable |= evaluator.arguments is not None or "setuptools" in text or "distutils" in text
    if evaluator.arguments is None:
        if "install_requires" in text:
            package.offer_dependencies([Unknown(collector.origin(path))])
        return
    arguments = evaluator.arguments
    if isinstance(name := arguments.get("name"), Text):
        package.offer_name(name.text)
    if isinstance(python := arguments.get("python_requires"), Text):
        package.offer_python(python.text, collector.origin(path, python.line))
    required = _entries(collector, path, arguments.get("install_requires", []))
    extras = arguments.get("extras_require")
    for key, value in extras.items() if isinstance(extras, dict) else ():
        extra, _, marker = key.partition(":")
        entries = [_under(entry, marker) for entry in _entries(collector, path, value)]
        if extra:
            package.offer_extra(extra, entries)
        else:
            required += entries
    if required:
        package.offer_dependencies(required)


def _entries(collector: Collector, path: Path, value: Value) -> list[Entry]:
    entries: list[Entry] = []
    for leaf in dict.fromkeys(leaves(value)):
        if isinstance(leaf, Text):
            for number, line in logical_lines(leaf.text.split("\n")):
                entries.append(entry_of(line, collector.origin(path, leaf.line + number - 1)))
        elif isinstance(leaf, File):
            entries.append(FileEntry(leaf.path, collector.origin(path, leaf.line)))
        else:
            entries.append(Unknown(collector.origin(path, leaf.line)))
    return entries


def _under(entry: Entry, marker: str) -> Entry:
    if not marker or not isinstance(entry, PipRequirement):
        return entry
    try:
        return replace(entry, marker=markers.all_of(entry.marker, marker))
    except Malformed as failure:
        return Invalid(entry.origin, failure)
