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
from provisioner.project.code.entries import SIDE_FOLDERS, Entry, inner_scripts, root_scripts
from provisioner.project.code.imports import imported_modules
from provisioner.project.code.notebooks import SUFFIX
from provisioner.project.code.uses import Use, uses_of
from provisioner.project.docs.pages import page_text
from provisioner.project.layout import listing, readmes, walk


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
    """People also run scripts that no command of the docs starts."""
    tried = {entry.target for entry in entries}
    others = [each for each in _scripts(root) if each.target not in tried and not each.is_side_work]
    return (use for use in _certain_uses(root, tuple(others)) if use.kind == "import")


def of_examples(root: Path, *, has_run: bool) -> Iterator[Use]:
    """The notebooks that the README names. With no run, people also try any other, and those in examples/."""
    words = _readme_words(root)
    files = [file for files in walk(root, depth=2, folders=200) for file in files]
    chosen = [file for file in files if file.suffix == SUFFIX and file.name.lower() in words]
    if not has_run:
        chosen += [file for file in files if file.suffix == SUFFIX and file.parent == root]
        chosen += [file for file in listing(root / "examples")[0] if file.suffix in (".py", SUFFIX)]
    paths = [file.relative_to(root) for file in dict.fromkeys(chosen)]
    entries = tuple(Entry(str(path), "script", str(path), str(path.parent)) for path in paths)
    return (use for use in _certain_uses(root, entries) if use.kind in ("import", "method"))


def of_options(root: Path, uses: Iterable[Use], catalog: Catalog) -> Iterator[Use]:
    """An import under a condition is often optional. If the README speaks of its package, people will ask."""
    words = set(map(versions.canonical, _readme_words(root)))
    for use in (use for use in uses if use.kind == "import" and not use.certain):
        if not words.isdisjoint((_package_of(use, catalog), versions.canonical(use.text.partition(".")[0]))):
            yield replace(use, certain=True)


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
        name = _package_of(use, catalog)
        if use.kind == "method" or (name and name not in heavy and not catalog.framework_of(name)):
            yield use


def _package_of(use: Use, catalog: Catalog) -> str:
    return catalog.package_of(use.text.partition(".")[0]) or ""


def _package_folders(root: Path, entries: Sequence[Entry]) -> list[Path]:
    return [base / entry.target for entry in entries if entry.essential for base in (root, root / "src")]


@functools.cache
def _scripts(root: Path) -> tuple[Entry, ...]:
    """Those in the root, and those in subfolders that train or that the README names."""
    words = _readme_words(root)
    inner = (each for each in inner_scripts(root) if "/" in each.target)
    wanted = (each for each in inner if each.is_main_work or Path(each.target).name.lower() in words)
    return (*root_scripts(root), *wanted)


@functools.cache  # Each trial asks again, and many scripts of a large project take seconds to read.
def _certain_uses(root: Path, entries: tuple[Entry, ...]) -> list[Use]:
    return [use for use in uses_of(root, entries) if use.certain]


def _readme_words(root: Path) -> set[str]:
    """In lower case. The name of a file is one word."""
    texts = (page_text(readme).lower() for readme in readmes(listing(root)[0]))
    return {word for text in texts for word in re.findall(r"\w+(?:[.-]\w+)*", text)}
