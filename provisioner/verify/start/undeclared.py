"""Finds what code beyond the entry points imports, where the project's metadata has no word of it."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.metadata import PathDistribution
from pathlib import Path

from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.envs.inventory import Package
from provisioner.project.code.entries import SIDE_FOLDERS, Entry, root_scripts
from provisioner.project.code.imports import imported_modules
from provisioner.project.code.uses import Use, uses_of
from provisioner.project.layout import listing


def of_package(root: Path, entries: Sequence[Entry]) -> Iterator[Use]:
    """`import mine` often loads none of the modules that do the work, so it shows little."""
    for folder in _package_folders(root, entries):
        for module, origin in imported_modules(folder).items():
            file = str((folder / origin.file).relative_to(root))
            yield Use("import", module, file, origin.line or 0, certain=True)


def of_subpackages(root: Path, entries: Sequence[Entry]) -> Iterator[Use]:
    """The parts of other packages that they import. A part may need more than its package requires."""
    names = [
        f"{folder.name}.{part.name}"
        for folder in _package_folders(root, entries)
        for part in listing(folder)[1]
        if part.name.isidentifier() and not SIDE_FOLDERS.fullmatch(part.name)
    ]
    uses = uses_of(root, [Entry(name, "package", name) for name in names], only_direct=True)
    return (replace(use, kind="name") for use in uses if use.kind == "import" and use.certain)


def of_other_scripts(root: Path, entries: Sequence[Entry]) -> Iterator[Use]:
    """People also run the scripts in the root that the docs do not mention."""
    tried = {entry.target for entry in entries}
    others = [each for each in root_scripts(root) if each.target not in tried and not each.is_side_work]
    return (use for use in uses_of(root, others) if use.kind == "import" and use.certain)


@functools.cache  # Each trial asks again, and many examples of a large package take seconds to read.
def of_examples(root: Path) -> tuple[Use, ...]:
    """If the docs have no command, the scripts in examples/ are what people run first."""
    scripts = [f"examples/{file.name}" for file in listing(root / "examples")[0] if file.suffix == ".py"]
    uses = uses_of(root, [Entry(script, "script", script, "examples") for script in scripts])
    return tuple(use for use in uses if use.kind == "import" and use.certain)


def outside_extras(uses: Iterable[Use], own: Sequence[Package], catalog: Catalog) -> Iterator[Use]:
    """What an extra offers is optional on purpose."""
    lines = (line for package in own for line in PathDistribution(package.record).requires or ())
    declared = {versions.canonical(re.split(r"[^\w.-]", line)[0]) for line in lines}
    return (use for use in uses if _package_of(use, catalog) not in declared)


def worth_adding(uses: Iterable[Use], has_module: Callable[[str], object], catalog: Catalog) -> Iterator[Use]:
    """Those that the catalog knows. A second framework is not worth it, since only a backend imports it."""
    absent = (table for table in catalog.frameworks.values() if not has_module(table.module))
    heavy = {name for table in absent for name in (*table.companions, *table.implied_by)}
    for use in uses:
        if (name := _package_of(use, catalog)) and name not in heavy and not catalog.framework_of(name):
            yield use


def _package_of(use: Use, catalog: Catalog) -> str:
    return catalog.package_of(use.text.partition(".")[0]) or ""


def _package_folders(root: Path, entries: Sequence[Entry]) -> list[Path]:
    return [base / entry.target for entry in entries if entry.essential for base in (root, root / "src")]
