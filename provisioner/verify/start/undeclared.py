"""Finds what code beyond the entry points imports, where the project's metadata has no word of it."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.metadata import PathDistribution
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.envs.inventory import Package
from provisioner.project.code.entries import NOT_ENTRIES, SIDE_FOLDERS, Entry, inner_scripts, root_scripts
from provisioner.project.code.imports import imported_modules
from provisioner.project.code.notebooks import SUFFIX
from provisioner.project.code.sources import sources_of
from provisioner.project.code.uses import Use, uses_of
from provisioner.project.docs.pages import page_text
from provisioner.project.layout import listing, readmes, walk

_MOST_NAMED = 30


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
    """People also run the scripts in the root, and those in subfolders that train."""
    tried = {entry.target for entry in entries}
    others = [each for each in _scripts(root) if each.target not in tried and not each.is_side_work]
    return (use for use in _certain_uses(root, tuple(others)) if use.may_need_a_package)


def of_named_files(root: Path, entries: Sequence[Entry]) -> Iterator[Use]:
    """The scripts and notebooks that the README names, also in a sentence or behind a placeholder.

    Notebooks go stale, so no release is searched for their sake.
    """
    tried = {entry.target for entry in entries}
    named = tuple(each for each in _named(root) if each.target not in tried)
    uses = _certain_uses(root, named)
    return (use for use in uses if use.may_need_a_package or not use.file.endswith(SUFFIX))


def of_examples(root: Path) -> Iterator[Use]:
    """If the docs have no command, the scripts in examples/ and the notebooks are what people run first."""
    files = [file for file in listing(root / "examples")[0] if file.suffix in (".py", SUFFIX)]
    files += [file for file in listing(root)[0] if file.suffix == SUFFIX]
    return (use for use in _certain_uses(root, _as_entries(root, files)) if use.may_need_a_package)


def of_cython_sources(root: Path) -> Iterator[Use]:
    """In a project that is not installed, its user compiles them in the environment."""
    sources = (each for each in sources_of(root) if each.suffix == ".pyx")
    return (Use("import", "Cython", str(each), 1, certain=True) for each in islice(sources, 1))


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
    """Of imports, the light ones that the catalog knows."""
    return (
        use for use in light(uses, has_module, catalog) if use.kind != "import" or _package_of(use, catalog)
    )


def light(uses: Iterable[Use], has_module: Callable[[str], object], catalog: Catalog) -> Iterator[Use]:
    """Of imports, those that bring no framework. Only a backend needs a second one."""
    absent = (table for table in catalog.frameworks.values() if not has_module(table.module))
    heavy = {name for table in absent for name in (*table.companions, *table.implied_by)}
    for use in uses:
        name = _package_of(use, catalog) if use.kind == "import" else ""
        is_hosted = any(use.text.startswith(each) for each in catalog.starting.hosted_modules)
        if not is_hosted and name not in heavy and not catalog.framework_of(name):
            yield use


def _package_of(use: Use, catalog: Catalog) -> str:
    return catalog.package_of(use.text.partition(".")[0]) or ""


def _package_folders(root: Path, entries: Sequence[Entry]) -> list[Path]:
    return [base / entry.target for entry in entries if entry.essential for base in (root, root / "src")]


@functools.cache
def _scripts(root: Path) -> tuple[Entry, ...]:
    inner = (each for each in inner_scripts(root) if "/" in each.target and each.is_main_work)
    return (*root_scripts(root), *inner)


@functools.cache
def _named(root: Path) -> tuple[Entry, ...]:
    words = _readme_words(root)
    files = (file for files in walk(root, depth=4, folders=2000) for file in files)
    named = (file for file in files if file.suffix in (".py", SUFFIX) and file.name.lower() in words)
    return _as_entries(root, [file for file in named if not NOT_ENTRIES.fullmatch(file.stem)][:_MOST_NAMED])


def _as_entries(root: Path, files: Iterable[Path]) -> tuple[Entry, ...]:
    paths = (file.relative_to(root) for file in files)
    return tuple(Entry(str(path), "script", str(path), str(path.parent)) for path in paths)


@functools.cache  # Each trial asks again, and many scripts of a large project take seconds to read.
def _certain_uses(root: Path, entries: tuple[Entry, ...]) -> list[Use]:
    return [use for use in uses_of(root, entries) if use.certain]


def _readme_words(root: Path) -> set[str]:
    """In lower case. The name of a file is one word."""
    texts = (page_text(readme).lower() for readme in readmes(listing(root)[0]))
    return {word for text in texts for word in re.findall(r"\w+(?:[.-]\w+)*", text)}
