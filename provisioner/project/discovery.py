"""Chooses among a repository's dependency files. docs/reference/projects.md states the order."""

import os
import re
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.core.errors import BadInput
from provisioner.project.code.extensions import compiles_cuda
from provisioner.project.collector import Collector
from provisioner.project.docs.hints import Hints
from provisioner.project.formats.lists import Kind, kind_of, read_list
from provisioner.project.formats.metadata import PACKAGING_FILES
from provisioner.project.formats.package import FileEntry, PackageMetadata
from provisioner.project.layout import LIST_FOLDERS, SETUP_FOLDERS, VENDORED, is_inside, listing, walk
from provisioner.project.model import PipRequirement
from provisioner.project.subfolders import Subfolders
from provisioner.project.usage import Usage

SIDE_WORDS = {
    *("dev", "develop", "development", "doc", "docs", "readthedocs", "test", "tests", "testing", "ci"),
    *("example", "examples", "demo", "demos", "experiments", "benchmark", "benchmarks", "notebooks", "colab"),
    *("tutorials", "extra", "extras", "optional", "build", "min", "minimal", "constraints", "binder", "lint"),
}
OTHER_MACHINES = {
    *("mac", "macos", "osx", "darwin", "m1", "mps", "win", "windows"),
    *("tpu", "rocm", "amd", "xpu", "npu", "ipu", "cpu"),
}
_USUAL_WORDS = {
    *("requirements", "environment", "env", "conda", "pipfile", "base", "main", "runtime"),
    *("txt", "yml", "yaml"),
}
GPU_WORD = re.compile(r"gpu|linux|nvidia|cu(da)?\d*")
_LIST_LIMIT = 30


class Candidate(Struct, frozen=True):
    path: Path
    kind: Kind
    words: frozenset[str]
    depth: int
    mention: int | None
    """Its place among the files that the documentation installs."""

    @property
    def secondary(self) -> bool:
        return bool(self.words & (SIDE_WORDS | OTHER_MACHINES))

    @property
    def for_gpu(self) -> bool:
        return any(map(GPU_WORD.fullmatch, self.words))

    @property
    def unusual(self) -> int:
        return sum(not GPU_WORD.fullmatch(word) for word in self.words - _USUAL_WORDS)

    @property
    def rank(self) -> tuple[object, ...]:
        return (
            self.secondary,
            self.mention is None,
            self.depth,
            self.unusual > 0,
            not self.for_gpu,
            self.mention or 0,
            self.unusual,
            self.path.suffix == ".in",
            self.path,
        )


class ChosenFiles(Struct):
    files: list[Candidate] = []
    left: list[Candidate] = []
    package_folder: Path | None = None
    """A subfolder whose packaging files are read in place of the root's."""
    used: list[str] = []
    """If the root has no dependency file, the packages in subfolders that the docs' commands use."""


def choose(collector: Collector, package: PackageMetadata, hints: Hints, usage: Usage) -> ChosenFiles:
    root = collector.root
    near, folders = listing(root)
    for folder in folders:
        near += listing(folder)[0] if folder.name.lower() in LIST_FOLDERS else []
    inside = (root / name for name in hints.files if not name.startswith(("..", "/")))
    named = [path for path in inside if os.path.isfile(path)]
    if package.has_dependencies:
        return _beside_package(_candidates(collector, near + named, hints), collector, package, hints)
    found = _candidates(collector, near + named, hints)
    installed = [] if package.installable else [root / folder for folder in hints.folders]
    if main := _whole([candidate for candidate in found if not candidate.secondary], collector):
        home = next((folder for folder in installed if folder == main[0].path.parent), None)
        return replace(_best(main, found, collector), package_folder=home)

    nested = [file for files in walk(root, depth=2, folders=200) for file in files]
    found = _candidates(collector, near + nested + named, hints)
    main = [candidate for candidate in found if not candidate.secondary]
    parts = [candidate for candidate in main if _is_of_a_part(candidate, nested)] if len(main) == 1 else []
    required = (
        [file for file in nested if collector.relative(file.parent) not in hints.optional_folders]
        if hints.optional_folders
        else nested
    )
    used = [] if package.installable else [f for f in usage.packages if f not in hints.optional_folders]
    started = [root / f for f in used if f in usage.started and _may_be_main(root, f)]
    home = None if package.installable else next(iter(started), None) or _package_folder(root, required)
    if home and not used and _is_bystander(home, installed, main, usage):
        return ChosenFiles(left=found)
    if home and (started or not main or main[0].path.parent == home):
        main = [candidate for candidate in main if candidate.path.parent == home]
        return replace(_best(main, found, collector), package_folder=home, used=used)
    usable = main or [other for other in found if other.mention is not None or not other.words & SIDE_WORDS]
    usable = [candidate for candidate in usable if candidate not in parts or used]
    if used:  # A list beside a package is that package's own, and is read only if the package is used.
        homes = {file.parent for file in nested if file.name in PACKAGING_FILES} - {root / f for f in used}
        usable = [candidate for candidate in usable if candidate.path.parent not in homes]
    return replace(_best(usable, found, collector), used=used)


def main_subfolder(hints: Hints, subfolders: Subfolders, choice: ChosenFiles) -> Path | None:
    """If the root is not a package, the package in a subfolder that the instructions install."""
    urls = [subfolders.own_folder(p) for p in hints.packages if isinstance(p, PipRequirement)]
    folders = [folder for folder in urls if folder in subfolders.packages][:1]
    if not folders and (hints.installs_package or "." in urls):
        required = (folder for folder in subfolders.packages if folder not in hints.optional_folders)
        folders = [folder for folder in required if _may_be_main(subfolders.root, folder)]
    home = subfolders.root / folders[0] if len(folders) == 1 and folders[0] else None
    return home if all(chosen.path.parent == home for chosen in choice.files) else None


def _may_be_main(root: Path, folder: str) -> bool:
    """Whether a package in a subfolder may be the project itself, and not an example or an extension."""
    is_aside = (SIDE_WORDS | VENDORED).intersection(folder.lower().split("/"))
    return not is_aside and not compiles_cuda(root / folder)


def other_lists(collector: Collector, hints: Hints) -> list[Path]:
    """The pip lists that were not read, best first."""
    paths = [file for files in walk(collector.root, depth=2, folders=200) for file in files]
    paths += [collector.root / name for name in hints.files if is_inside(name)]
    texts = [path for path in paths if path.suffix in (".txt", ".in") and path not in collector.files]
    return [c.path for c in _candidates(collector, texts, hints) if not c.words & OTHER_MACHINES][
        :_LIST_LIMIT
    ]


def _whole(main: list[Candidate], collector: Collector) -> list[Candidate]:
    """Drops a subfolder's requirements file if it lacks most of the root file's packages.

    Such a file is for only one part of the project.
    """
    usual = next((c for c in main if not c.depth and not c.unusual and c.kind == "pip"), None)
    if (
        not usual
        or main[0].kind != "pip"
        or not main[0].depth
        or main[0].path.parent.name.lower() in LIST_FOLDERS
    ):
        return main
    everything = trial(collector, usual.path)
    return [c for c in main if not c.depth or covers(trial(collector, c.path), everything)]


def _is_bystander(folder: Path, installed: list[Path], lists: list[Candidate], usage: Usage) -> bool:
    """Whether the docs neither install nor need this package, though all the lists lie in it."""
    frameworks = {table.module for table in Catalog().frameworks.values()}
    is_alone = all(each.mention is None and each.path.is_relative_to(folder) for each in lists)
    return is_alone and folder not in installed and not frameworks.isdisjoint(usage.first_imports)


def _is_of_a_part(candidate: Candidate, files: list[Path]) -> bool:
    """Whether the list lies with code of its own, which is less than half of the project's."""
    folder, code = candidate.path.parent, [file for file in files if file.suffix == ".py"]
    if candidate.mention is not None or folder.name.lower() in SETUP_FOLDERS:
        return False
    return 0 < 2 * sum(file.is_relative_to(folder) for file in code) < len(code)


def _beside_package(
    found: list[Candidate], collector: Collector, package: PackageMetadata, hints: Hints
) -> ChosenFiles:
    # A file elsewhere in the tree that the README installs is for one part of the project.
    homes = {*SETUP_FOLDERS, package.name.replace("-", "_")}
    main = [
        candidate
        for candidate in found
        if not candidate.secondary and (not candidate.depth or candidate.path.parent.name.lower() in homes)
    ]
    locked = any(os.path.isfile(package.folder / name) for name in ("uv.lock", "poetry.lock"))
    if hints.installs_package or locked:
        own = {entry.path for entry in package.dependencies or () if isinstance(entry, FileEntry)}
        main = [candidate for candidate in main if candidate.mention is not None or candidate.path in own]
    return _best(main, found, collector)


def _candidates(collector: Collector, paths: list[Path], hints: Hints) -> list[Candidate]:
    found = []
    for path in dict.fromkeys(paths):
        relative = collector.relative(path)
        mention = hints.files.index(relative) if relative in hints.files else None
        if kind := kind_of(collector, path, named=mention is not None):
            words = frozenset(re.findall(r"[a-z0-9]+", relative.lower()))
            found.append(Candidate(path, kind, words, relative.count("/"), mention))
    return sorted(found, key=lambda candidate: candidate.rank)


def _package_folder(root: Path, files: list[Path]) -> Path | None:
    folders = {
        file.parent
        for file in files
        if file.name in ("pyproject.toml", "setup.py") and file.parent.parent == root
        if not set(re.findall(r"[a-z0-9]+", file.parent.name.lower())) & SIDE_WORDS
        if not os.path.isfile(file.parent / "__init__.py")  # That is a module, whose setup.py compiles it.
    }
    return folders.pop() if len(folders) == 1 else None


def _best(ranked: list[Candidate], found: list[Candidate], collector: Collector) -> ChosenFiles:
    """The best of `ranked`, or two files that complete each other."""
    if not ranked:
        return ChosenFiles(left=found)
    best = ranked[0]
    peers = [
        other
        for other in ranked
        if other.rank[:2] == best.rank[:2]
        and (best.mention is not None or other.path.parent == best.path.parent)
    ]
    conda = next((peer for peer in peers if peer.kind == "conda"), None)
    pips = [peer for peer in peers if peer.kind == "pip"]
    if conda and pips:
        chosen = _conda_or_pip(conda, pips[0], collector)
    else:
        chosen = [conda or (pips[0] if pips else best)]
    if pips and pips[0] in chosen and pips[0].for_gpu:
        common = next((peer for peer in pips if not peer.for_gpu and not peer.unusual), None)
        if common and not covers(trial(collector, pips[0].path), trial(collector, common.path)):
            chosen.append(common)
    return ChosenFiles(chosen, [candidate for candidate in found if candidate not in chosen])


def _conda_or_pip(conda: Candidate, pip: Candidate, collector: Collector) -> list[Candidate]:
    environment, documented = trial(collector, conda.path), pip.mention is not None
    exported = any(not package.firm for package in environment.conda)
    if pip.path in environment.files:
        return [conda]
    if not covers(environment, trial(collector, pip.path)) and (documented or not exported):
        return [conda, pip]
    return [pip if documented or exported else conda]


def covers(first: Collector, second: Collector) -> bool:
    """Whether the first file names at least half of the second's packages, and so replaces it."""
    named = {package.name for package in first.requirements}
    named |= {package.name.replace("_", "-") for package in first.conda}
    wanted = {requirement.name for requirement in second.requirements}
    return 2 * len(wanted & named) >= len(wanted)


def trial(collector: Collector, path: Path) -> Collector:
    """Reads a file without adding it to the project. A file that cannot be read gives nothing."""
    scratch = Collector(collector.root, collector.unsaved)
    try:
        read_list(scratch, path)
    except BadInput:
        return Collector(collector.root)
    return scratch
