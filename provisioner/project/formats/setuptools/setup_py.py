"""Reads setup.py from its syntax tree, and corrects that with the results of a run if there are any."""

import ast
import contextlib
import os
import re
from pathlib import Path

from msgspec.structs import replace

from provisioner.core.errors import BadInput
from provisioner.core.findings import listed
from provisioner.project.code.syntax import parse
from provisioner.project.collector import Collector, Malformed
from provisioner.project.formats import markers
from provisioner.project.formats.lists import is_package_list
from provisioner.project.formats.package import Entry, FileEntry, Invalid, PackageMetadata, Unknown, entry_of
from provisioner.project.formats.requirements import logical_lines
from provisioner.project.formats.setuptools.setup_values import Evaluator, File, Text, Value, is_setup, leaves
from provisioner.project.layout import listing
from provisioner.project.model import PipRequirement, SetupArguments

_KEYWORDS = ("install_requires", "extras_require")
_OF_A_PACKAGE = re.compile(r"\b(?:name|packages|py_modules|install_requires)\b|\*\*")
_OTHER_CODE = re.compile(r"package_dir|py_modules|ext_modules|cmdclass|mkdir|makedirs")
_LITERALS = (ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Load)


def read_setup_py(collector: Collector, path: Path, package: PackageMetadata) -> None:
    text, evaluator = collector.text(path), Evaluator(path.parent)
    try:
        tree = parse(text)
        evaluator.run(tree.body)
    except SyntaxError as failure:
        problem = Malformed(
            f"This is not valid Python: {failure.msg}.", "Correct it, or name another file with --project."
        )
        package.unparsed = Invalid(collector.origin(path, failure.lineno or 1), problem)
        return
    except RecursionError:
        evaluator.arguments = None
    # Some projects keep a script of this name that has nothing to do with packaging.
    # Others only compile an extension in place, with `build_ext --inplace`.
    arguments = evaluator.arguments
    is_setup_script = arguments is not None or "setuptools" in text or "distutils" in text
    only_compiles = "ext_modules" in text and not package.name and not _OF_A_PACKAGE.search(text)
    package.installable |= is_setup_script and not only_compiles
    if package.installable and (absent := _absent_packages(path.parent, text, arguments or {})):
        message = f"It packages {listed(absent)}, which the project lacks, so it is not installed."
        collector.warn(collector.origin(path), message)
        package.installable = False
    if ran := collector.computed.get(path):
        arguments = _corrected(arguments or {}, ran)
    elif package.installable and (keywords := _computed_keywords(tree, text)):
        package.computed_in, package.computes_extras = collector.origin(path), "extras_require" in keywords
    if arguments is None:
        if "install_requires" in text:
            package.offer_dependencies([Unknown(collector.origin(path))])
        return
    if isinstance(name := arguments.get("name"), Text):
        package.offer_name(name.text)
    if isinstance(python := arguments.get("python_requires"), Text):
        package.offer_python(python.text, collector.origin(path, python.line))
    required = _entries(collector, path, arguments.get("install_requires", []))
    if export := _conda_export(collector, required):
        message = f"It gives pip {collector.relative(export)}, a list for conda, so it cannot be installed."
        collector.warn(collector.origin(path), message)
        package.installable, package.computed_in = False, None
        return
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


def _absent_packages(folder: Path, text: str, arguments: dict[str, Value]) -> list[str]:
    """Its `packages`, if none is there. The script is then left over, and the code runs from the checkout."""
    stated = list(leaves(arguments.get("packages", [])))
    names = [leaf.text.partition(".")[0] for leaf in stated if isinstance(leaf, Text)]
    places = (folder, *listing(folder)[1])
    is_there = any(os.path.exists(place / name) for place in places for name in names)
    return [] if is_there or len(names) < len(stated) or _OTHER_CODE.search(text) else names


def _conda_export(collector: Collector, entries: list[Entry]) -> Path | None:
    for path in (each.path for each in entries if isinstance(each, FileEntry)):
        with contextlib.suppress(BadInput):  # That is said if the file is needed.
            if is_package_list(collector.text(path)):
                return path
    return None


def _computed_keywords(tree: ast.Module, text: str) -> set[str]:
    """The keywords for requirements that `setup()` may get other than as a literal."""
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and is_setup(node)]
    given = {word.arg: word.value for call in calls for word in call.keywords}
    if not calls or None in given:  # A helper calls it, or it gets `**options`.
        return {"install_requires", *(key for key in _KEYWORDS if key in text)}
    return {
        key
        for key in _KEYWORDS
        if key in given and not all(isinstance(node, _LITERALS) for node in ast.walk(given[key]))
    }


def _corrected(guessed: dict[str, Value], ran: SetupArguments) -> dict[str, Value]:
    """Replaces the guessed arguments with the real ones.

    Requirements files stay, because they also hold indexes and URLs that setup.py has to filter out.
    """

    def real(lines: list[str], guess: Value) -> Value:
        known = list(leaves(guess))
        places = {leaf.text: leaf.line for leaf in known if isinstance(leaf, Text)}
        first = min((leaf.line for leaf in known), default=1)
        files = [leaf for leaf in known if isinstance(leaf, File)]
        return [*files, *(Text(line, places.get(line, first)) for line in lines)]

    extras = table if isinstance(table := guessed.get("extras_require"), dict) else {}
    return {
        "name": Text(ran.name, 1),
        "python_requires": Text(ran.python_requires, getattr(guessed.get("python_requires"), "line", 1)),
        "install_requires": real(ran.install_requires, guessed.get("install_requires", [])),
        "extras_require": {
            key: real(lines, extras.get(key, [])) for key, lines in ran.extras_require.items()
        },
    }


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
