"""Reads a folder or one dependency file into a Project."""

import contextlib
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from provisioner.causes import Cause
from provisioner.errors import BadInput
from provisioner.findings import info, listed, warning
from provisioner.project import digests
from provisioner.project.code.guesses import adopt_imports
from provisioner.project.declared import read_declared
from provisioner.project.discovery import Candidate, ChosenFiles, choose, main_subfolder, trial
from provisioner.project.docs import prose
from provisioner.project.docs.hints import Hints, read_hints
from provisioner.project.formats.metadata import PACKAGING_FILES, read_metadata
from provisioner.project.formats.package import PackageMetadata
from provisioner.project.formats.pythons import read_python_version
from provisioner.project.formats.script import read_script
from provisioner.project.history import read_history
from provisioner.project.layout import enclosing_root, listing
from provisioner.project.model import CudaHint, PipRequirement, Project
from provisioner.project.reading import Reading, one_line
from provisioner.project.recipe import Recipe
from provisioner.project.subfolders import Subfolders
from provisioner.project.submodules import empty_submodules, fill_command

T = TypeVar("T")

_LOCKED = {"uv.lock": "pyproject.toml", "poetry.lock": "pyproject.toml", "Pipfile.lock": "Pipfile"}


def read_project(
    path: Path,
    *,
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    unsaved: Mapping[Path, bytes] | None = None,
) -> Project:
    """Reads the project as it will be once the `unsaved` files are written."""
    root, file = _locate(path)
    reading = Reading(root, dict(unsaved or {}))
    if os.path.isfile(root / ".python-version"):
        read_python_version(reading, root / ".python-version")
    if file and file.suffix == ".py" and file.name not in PACKAGING_FILES:
        return _read_script(reading, file)
    package, tool = read_metadata(reading, root)
    hints = read_hints(reading, package.name)
    subfolders = Subfolders(root, hints.folders)
    choice = ChosenFiles() if file else choose(reading, package, hints)
    is_told_where = False
    if not (file or choice.package_folder or package.installable or package.has_dependencies):
        choice.package_folder = main_subfolder(hints, subfolders, choice)
        is_told_where = bool(choice.package_folder)
    if choice.package_folder:
        package, tool = read_metadata(reading, choice.package_folder)
    files = [file] if file and file.name not in PACKAGING_FILES else [chosen.path for chosen in choice.files]
    files += [new for new in reading.unsaved if not new.exists()]
    with_package = not file or not files
    read_declared(reading, files, package, tool, with_package=with_package, extras=extras, groups=groups)
    reading.raise_problems()

    inferred = not file and not files and not package.has_dependencies
    if inferred and not package.installable and (script := _only_script(root)):
        return _read_script(reading, script)
    declared = () if is_told_where else tuple(reading.requirements)
    instructions = Recipe(reading, hints, package, tool, subfolders, [*extras, *groups])
    if inferred:
        _adopt_hints(reading, hints)
    unlisted = inferred and not reading.files and not package.installable and package.dependencies is None
    if unlisted:
        adopt_imports(reading, hints.mentions)
    if inferred:
        instructions.follow_bullets()
    if package.folder != root and package.installable:
        _require_subfolder(reading, package)
    instructions.use_checkout()
    if not file:
        instructions.follow_steps(inferred=inferred)
        instructions.add_default_groups()
    if with_package:
        instructions.add_machine_extras()
    instructions.note_compiled()
    if unlisted and not reading.requirements:
        raise _nothing_found(reading, choice)
    if not inferred and not reading.requirements and not reading.conda:
        reading.warn(reading.origin(file or next(iter(files), root)), "No packages are listed.")
    _explain_choice(reading, choice)
    _note_other_packages(reading, hints, instructions.compiled)
    in_root = package.folder == root and package.installable
    optional = _first_of_each(instructions.optional(), _substance)
    project = replace(_project(reading, hints, file), inferred=inferred, declared=declared, optional=optional)
    return replace(project, name=package.name, installable=True) if in_root else project


def _read_script(reading: Reading, file: Path) -> Project:
    """A script with a header needs nothing else of the folder that it is in."""
    header = read_script(reading, file)
    if not header:
        message = f"{reading.relative(file)} has no `# /// script` header that lists its dependencies."
        raise BadInput(message, "Give --project its folder, or a dependency file.")
    reading.files, reading.pythons = [file], []
    read_declared(reading, [], *header, with_package=True, extras=(), groups=(), locked=False)
    reading.raise_problems()
    return _project(reading, Hints(), file)


def _only_script(root: Path) -> Path | None:
    found = []
    for file in [file for file in listing(root)[0] if file.suffix == ".py"][:200]:
        with contextlib.suppress(BadInput):
            found += [file] if read_script(Reading(root), file) else []
    return found[0] if len(found) == 1 else None


def _project(reading: Reading, hints: Hints, file: Path | None) -> Project:
    changed, uncommitted = read_history(reading)
    return Project(
        root=reading.root,
        file=file,
        digests=digests.of_files(reading, file),
        files=tuple(dict.fromkeys(map(reading.relative, reading.files))),
        changed=changed,
        uncommitted=uncommitted,
        empty_submodules=tuple(empty_submodules(reading.root)),
        pythons=_first_of_each(
            reading.pythons + hints.pythons, lambda preference: (preference.specifier, preference.firm)
        ),
        requirements=_first_of_each(reading.requirements, _substance),
        declared=tuple(reading.requirements),
        constraints=_first_of_each(reading.constraints, _substance),
        overrides=tuple(reading.overrides),
        conda=tuple(reading.conda),
        channels=tuple(dict.fromkeys(reading.channels)),
        indexes=_first_of_each(reading.indexes, lambda index: (index.kind, index.url, index.packages)),
        hints=_first_of_each(hints.packages, lambda hint: replace(hint, origin=None)),
        mentions=_first_of_each(hints.mentions, lambda mention: (mention.word, mention.exact)),
        cuda_hints=_first_of_each(_index_cuda(reading) + hints.cuda, lambda hint: hint.version),
        variables=tuple(reading.variables.items()),
        notes=tuple(dict.fromkeys(reading.notes)),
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


def _adopt_hints(reading: Reading, hints: Hints) -> None:
    """With no dependency file, the first mention of each package in an install line is the requirement."""
    offers = {step.origin for step in hints.steps if step.context.called_optional}
    branches = {step.origin for step in hints.steps if step.context.in_branch}
    sure = [hint for hint in hints.packages if hint.origin not in branches]
    lines = [hint for hint in sure if hint.origin not in offers] or sure
    packages = _first_of_each(lines, lambda hint: hint.name or getattr(hint, "url", ""))
    if not packages:
        return
    for package in packages:
        if isinstance(package, PipRequirement):
            reading.requirements.append(package)
        else:
            reading.conda.append(package)
    origins = {package.origin for package in packages}
    reading.indexes += [index for index in hints.indexes if index.origin in origins]
    reading.channels += hints.channels
    pages = list(dict.fromkeys(package.origin.file for package in packages))
    reading.files += [reading.root / page for page in pages]
    message = (
        f"No file lists the project's dependencies, so they come from the install lines in {listed(pages)}."
    )
    reading.notes.append(warning(Cause.PROJECT_FILES, message, "Correct them with --with and --without."))


class NothingListed(BadInput):
    """The folder has no dependency file, no install line and no import of a known package."""


def _nothing_found(reading: Reading, choice: ChosenFiles) -> BadInput:
    message = f"{one_line(str(reading.root))} has no dependency file and no documented install line."
    remedy = (
        "Name packages with --with, add a requirements.txt, environment.yml or pyproject.toml, "
        "or name a file with --project."
    )
    if names := [reading.relative(left.path) for left in choice.left]:
        remedy = f"Name one of these with --project: {listed(names)}."
    if empty := empty_submodules(reading.root):
        remedy = f"Its submodules are empty: run `{fill_command(reading.root, *empty)}`. Else: {remedy}"
    return NothingListed(message, remedy, more=tuple(dict.fromkeys(reading.notes)))


def _require_subfolder(reading: Reading, package: PackageMetadata) -> None:
    file = next(package.folder / name for name in PACKAGING_FILES if os.path.isfile(package.folder / name))
    path = reading.relative(package.folder)
    path = f"./{path}" if path.startswith("-") else path
    reading.requirements.append(
        PipRequirement(name=package.name, path=path, editable=True, origin=reading.origin(file))
    )


def _explain_choice(reading: Reading, choice: ChosenFiles) -> None:
    left = [candidate for candidate in choice.left if candidate.path not in reading.files]
    if not left:
        return
    read = listed(list(dict.fromkeys(map(reading.relative, reading.files)))) or "no dependency file"
    message = f"Read {read}; left out {listed([reading.relative(candidate.path) for candidate in left])}."
    report = warning if _is_toss_up(choice, left) else info
    reading.notes.insert(
        0, report(Cause.PROJECT_FILES, message, "To read another file, name it with --project.")
    )
    if conda := next((found for found in left if found.kind == "conda" and not found.secondary), None):
        reading.pythons += [
            replace(preference, firm=False) for preference in trial(reading, conda.path).pythons
        ]


def _is_toss_up(choice: ChosenFiles, left: Sequence[Candidate]) -> bool:
    """Whether a file in another folder ranks as high as the chosen one."""
    return any(
        other.rank[:4] == chosen.rank[:4] and other.path.parent != chosen.path.parent
        for chosen in choice.files[:1]
        for other in left
    )


def _note_other_packages(reading: Reading, hints: Hints, compiled: Iterable[PipRequirement]) -> None:
    required = {requirement.path for requirement in (*reading.requirements, *compiled)}
    if folders := [folder for folder in hints.folders if folder not in required | hints.optional_folders]:
        message = f"This also installs ./{listed(folders)}, which no dependency file names. It is left out."
        remedy = f"If you need it, add the line '-e ./{folders[0]}' to the project's requirements."
        reading.warn(hints.folders[folders[0]], message, remedy)


def _index_cuda(reading: Reading) -> list[CudaHint]:
    return [
        CudaHint(version, index.origin)
        for index in reading.indexes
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
