"""Reads a folder or one dependency file into a Project."""

import contextlib
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.findings import info, listed, warning
from provisioner.project import digests
from provisioner.project.code.guesses import adopt_imports
from provisioner.project.collector import Collector, one_line
from provisioner.project.declared import read_declared
from provisioner.project.discovery import (
    GPU_WORD,
    OTHER_MACHINES,
    Candidate,
    ChosenFiles,
    choose,
    main_subfolder,
    trial,
)
from provisioner.project.docs import prose
from provisioner.project.docs.hints import Hints, read_hints
from provisioner.project.formats.metadata import PACKAGING_FILES, read_metadata
from provisioner.project.formats.package import PackageMetadata
from provisioner.project.formats.pythons import read_python_version
from provisioner.project.formats.script import read_script
from provisioner.project.history import read_history
from provisioner.project.layout import enclosing_root, listing
from provisioner.project.model import CudaHint, PipRequirement, Project, SetupArguments
from provisioner.project.recipe import Recipe
from provisioner.project.subfolders import Subfolders
from provisioner.project.submodules import empty_submodules, fill_command
from provisioner.project.usage import Usage

T = TypeVar("T")

_LOCKED = {"uv.lock": "pyproject.toml", "poetry.lock": "pyproject.toml", "Pipfile.lock": "Pipfile"}


def read_project(
    path: Path,
    *,
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    unsaved: Mapping[Path, bytes] | None = None,
    computed: Mapping[Path, SetupArguments] | None = None,
) -> Project:
    """Reads the project, and runs none of its code.

    `unsaved` maps files to new contents, which are read in place of those on disk. `computed` holds what a
    setup.py gave when the caller ran it.
    """
    root, file = _locate(path)
    collector = Collector(root, dict(unsaved or {}), dict(computed or {}))
    if os.path.isfile(root / ".python-version"):
        read_python_version(collector, root / ".python-version")
    if file and file.suffix == ".py" and file.name not in PACKAGING_FILES:
        return _read_script(collector, file)
    package, tool = read_metadata(collector, root)
    hints = read_hints(collector, package.name)
    subfolders = Subfolders(root, hints.folders)
    usage = Usage(root, subfolders.packages, hints.commands)
    choice = ChosenFiles() if file else choose(collector, package, hints, usage)
    is_told_where = False
    if not (file or choice.package_folder or package.installable or package.has_dependencies):
        choice.package_folder = main_subfolder(hints, subfolders, choice)
        is_told_where = bool(choice.package_folder)
    if choice.package_folder:
        package, tool = read_metadata(collector, choice.package_folder)
    files = [file] if file and file.name not in PACKAGING_FILES else [chosen.path for chosen in choice.files]
    if not hints.steps and len(parts := {each.parent for each in files} - {root}) == 1:
        hints = read_hints(collector, package.name, *parts)  # The root's README leaves installing to it.
    files += [new for new in collector.unsaved if not new.exists()]
    with_package = not file or not files
    read_declared(collector, files, package, tool, with_package=with_package, extras=extras, groups=groups)
    collector.raise_problems()

    inferred = not file and not files and not package.has_dependencies
    if inferred and not package.installable and (script := _only_script(root)):
        return _read_script(collector, script)
    declared = () if is_told_where else tuple(collector.requirements)
    instructions = Recipe(collector, hints, package, tool, subfolders, [*extras, *groups])
    if inferred:
        _adopt_hints(collector, hints, package.name)
    unlisted = inferred and not collector.files and not package.installable and package.dependencies is None
    if unlisted:
        adopt_imports(collector, hints.mentions)
    if inferred:
        instructions.follow_bullets()
    if package.folder != root and package.installable:
        _require_subfolder(collector, package)
    instructions.use_checkout()
    if not file:
        instructions.follow_steps(inferred=inferred)
        instructions.add_default_groups()
        instructions.add_used_packages(choice.used)
        instructions.add_used_extras(usage)
    if with_package:
        instructions.add_machine_extras()
    instructions.note_compiled()
    if unlisted and not collector.requirements:
        raise _nothing_found(collector, choice)
    if not inferred and not collector.requirements and not collector.conda:
        collector.warn(collector.origin(file or next(iter(files), root)), "No packages are listed.")
    _explain_choice(collector, choice)
    _note_other_packages(collector, hints, instructions.compiled)
    in_root = package.folder == root and package.installable
    optional = _first_of_each(instructions.optional(), _substance)
    project = replace(
        _project(collector, hints, file), inferred=inferred, declared=declared, optional=optional
    )
    if package.computed_in and (with_package or extras):
        project = replace(project, setup_script=package.computed_in.file, is_incomplete=package.has_unknowns)
    return replace(project, name=package.name, installable=True) if in_root else project


def _read_script(collector: Collector, file: Path) -> Project:
    """Reads a script with a `# /// script` header. The rest of its folder is ignored."""
    header = read_script(collector, file)
    if not header:
        message = f"{collector.relative(file)} has no `# /// script` header that lists its dependencies."
        raise BadInput(message, "Give --project its folder, or a dependency file.")
    collector.files, collector.pythons = [file], []
    read_declared(collector, [], *header, with_package=True, extras=(), groups=(), locked=False)
    collector.raise_problems()
    return _project(collector, Hints(), file)


def _only_script(root: Path) -> Path | None:
    found = []
    for file in [file for file in listing(root)[0] if file.suffix == ".py"][:200]:
        with contextlib.suppress(BadInput):
            found += [file] if read_script(Collector(root), file) else []
    return found[0] if len(found) == 1 else None


def _project(collector: Collector, hints: Hints, file: Path | None) -> Project:
    history = read_history(collector)
    setups = [step for step in reversed(hints.steps) if step.command.is_setup]
    return Project(
        root=collector.root,
        file=file,
        setup_flags={folder: step.command.own_flags for step in setups for folder in step.folders},
        unsaved=collector.unsaved,
        digests=digests.of_files(collector, file),
        files=tuple(dict.fromkeys(map(collector.relative, collector.files))),
        changed=history.changed,
        uncommitted=history.uncommitted,
        added_later=history.added_later,
        empty_submodules=tuple(empty_submodules(collector.root)),
        pythons=_first_of_each(
            collector.pythons + hints.pythons, lambda preference: (preference.specifier, preference.firm)
        ),
        requirements=_first_of_each(collector.requirements, _substance),
        declared=tuple(collector.requirements),
        constraints=_first_of_each(collector.constraints, _substance),
        overrides=tuple(collector.overrides),
        conda=tuple(collector.conda),
        channels=tuple(dict.fromkeys(collector.channels)),
        indexes=_first_of_each(collector.indexes, lambda index: (index.kind, index.url, index.packages)),
        hints=_first_of_each(hints.packages, lambda hint: replace(hint, origin=None)),
        system=_first_of_each(sorted(hints.system, key=lambda p: not p.required), lambda p: p.name),
        mentions=_first_of_each(hints.mentions, lambda mention: (mention.word, mention.exact)),
        cuda_hints=_first_of_each(_index_cuda(collector) + hints.cuda, lambda hint: hint.version),
        variables=tuple(collector.variables.items()),
        notes=tuple(dict.fromkeys(collector.notes)),
    )


def _locate(path: Path) -> tuple[Path, Path | None]:
    """The root, and the one file to read if `path` names one."""
    if os.path.isdir(path):
        return path.resolve(), None
    if not os.path.isfile(path):
        remedy = "Give --project a folder, a dependency file or a git URL."
        raise BadInput(f"There is no project at {one_line(str(path))}.", remedy)
    file = path.parent.resolve() / _LOCKED.get(path.name, path.name)
    if not os.path.isfile(file):
        raise BadInput(f"{path.name} has no {file.name} beside it.", "Restore it, or name another file.")
    return file.parent if file.name in PACKAGING_FILES else enclosing_root(file), file


def _adopt_hints(collector: Collector, hints: Hints, own_name: str) -> None:
    """For a project with no dependency file, takes the requirements from the install lines of its docs.

    The first mention of each package wins.
    """
    offers = {step.origin for step in hints.steps if step.context.called_optional}
    branches = {step.origin for step in hints.steps if step.context.in_branch}
    others = (hint for hint in hints.packages if not _is_other_build(hint.name, own_name))
    sure = [hint for hint in others if hint.origin not in branches]
    lines = [hint for hint in sure if hint.origin not in offers] or sure
    packages = _first_of_each(lines, lambda hint: hint.name or getattr(hint, "url", ""))
    if not packages:
        return
    for package in packages:
        if isinstance(package, PipRequirement):
            collector.requirements.append(package)
        else:
            collector.conda.append(package)
    origins = {package.origin for package in packages}
    collector.indexes += [index for index in hints.indexes if index.origin in origins]
    collector.channels += hints.channels
    pages = list(dict.fromkeys(package.origin.file for package in packages))
    collector.files += [collector.root / page for page in pages]
    message = (
        f"No file lists the project's dependencies, so they come from the install lines in {listed(pages)}."
    )
    collector.notes.append(warning(Cause.PROJECT_FILES, message, "Correct them with --with and --without."))


def _is_other_build(name: str, own_name: str) -> bool:
    """Whether it is the project itself for some hardware, as `NAME-gpu` is."""
    stem, _, word = name.rpartition("-")
    return bool(own_name) and stem == own_name and bool(word in OTHER_MACHINES or GPU_WORD.fullmatch(word))


class NothingListed(BadInput):
    """The folder has no dependency file, no install line and no import of a known package."""


def _nothing_found(collector: Collector, choice: ChosenFiles) -> BadInput:
    message = f"{one_line(str(collector.root))} has no dependency file and no documented install line."
    remedy = (
        "Name packages with --with, add a requirements.txt, environment.yml or pyproject.toml, "
        "or name a file with --project."
    )
    if names := [collector.relative(left.path) for left in choice.left]:
        remedy = f"Name one of these with --project: {listed(names)}."
    if empty := empty_submodules(collector.root):
        remedy = f"Its submodules are empty: run `{fill_command(collector.root, *empty)}`. Else: {remedy}"
    return NothingListed(message, remedy, more=tuple(dict.fromkeys(collector.notes)))


def _require_subfolder(collector: Collector, package: PackageMetadata) -> None:
    file = next(package.folder / name for name in PACKAGING_FILES if os.path.isfile(package.folder / name))
    path = collector.relative(package.folder)
    path = f"./{path}" if path.startswith("-") else path
    collector.requirements.append(
        PipRequirement(name=package.name, path=path, editable=True, origin=collector.origin(file))
    )


def _explain_choice(collector: Collector, choice: ChosenFiles) -> None:
    left = [candidate for candidate in choice.left if candidate.path not in collector.files]
    if not left:
        return
    read = listed(list(dict.fromkeys(map(collector.relative, collector.files)))) or "no dependency file"
    message = f"Read {read}; left out {listed([collector.relative(candidate.path) for candidate in left])}."
    report = warning if _is_toss_up(choice, left) else info
    collector.notes.insert(
        0, report(Cause.PROJECT_FILES, message, "To read another file, name it with --project.")
    )
    if conda := next((found for found in left if found.kind == "conda" and not found.secondary), None):
        collector.pythons += [
            replace(preference, firm=False) for preference in trial(collector, conda.path).pythons
        ]


def _is_toss_up(choice: ChosenFiles, left: Sequence[Candidate]) -> bool:
    """Whether a file in another folder ranks as high as the chosen one."""
    return any(
        other.rank[:4] == chosen.rank[:4] and other.path.parent != chosen.path.parent
        for chosen in choice.files[:1]
        for other in left
    )


def _note_other_packages(collector: Collector, hints: Hints, compiled: Iterable[PipRequirement]) -> None:
    required = {requirement.path for requirement in (*collector.requirements, *compiled)}
    if folders := [folder for folder in hints.folders if folder not in required | hints.optional_folders]:
        message = f"This also installs ./{listed(folders)}, which no dependency file names. It is left out."
        remedy = f"If you need it, add the line '-e ./{folders[0]}' to the project's requirements."
        collector.warn(hints.folders[folders[0]], message, remedy)


def _index_cuda(collector: Collector) -> list[CudaHint]:
    return [
        CudaHint(version, index.origin)
        for index in collector.indexes
        if index.url.startswith("http")
        for version in prose.cuda_versions(index.url)
    ]


def _substance(requirement: PipRequirement) -> Hashable:
    return replace(requirement, origin=None)


def _first_of_each(items: Iterable[T], key: Callable[[T], Hashable]) -> tuple[T, ...]:
    firsts: dict[Hashable, T] = {}
    for item in items:
        firsts.setdefault(key(item), item)
    return tuple(firsts.values())
