"""Gathers what the docs and their install scripts say.

All of it is treated as a preference, and nothing in the docs causes an error.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier

from provisioner.core.versions import canonical
from provisioner.project.collector import Collector, Malformed
from provisioner.project.docs import prose
from provisioner.project.docs.bullets import Bullet, find_bullets
from provisioner.project.docs.installs import Install, apt_packages, parse_install
from provisioner.project.docs.pages import DOCKERFILE, Command, Line, page_text, read_page
from provisioner.project.docs.surroundings import Surroundings
from provisioner.project.formats.conda_spec import checked_channel, parse_conda
from provisioner.project.formats.pip_spec import parse_requirement
from provisioner.project.formats.pythons import minor_range
from provisioner.project.layout import is_inside, listing, readmes, walk
from provisioner.project.model import (
    CondaRequirement,
    CudaHint,
    Index,
    Mention,
    Origin,
    PipRequirement,
    PythonRequirement,
    SystemPackage,
)

_PAGE = re.compile(r"(install(ation|ing)?|setup|getting[-_]started|get[-_]started)\.(md|rst|txt)|install")
_GUIDE = re.compile(r"[\w.-]*(install|set[-_]?up|quick[-_]?start|get(ting)?[-_]?started)[\w.-]*\.(mdx?|rst)")
_GUIDE_WORD = re.compile(
    r"docs?|source|src|en|guides?|user|mdx?|rst|gpu|linux|cuda|readme|environment"
    r"|install(ation|ing)?|set|up|setup|quick|start|quickstart|get|getting|started|gettingstarted"
)
_LINK = re.compile(r"\]\((?:\./)?([\w/.-]+)[)#]")
_REPOSITORY = re.compile(r"(https://git[\w.]+/[\w-]+/[\w.-]*\w)/?(?![\w/-]|\.\w)")
_COMMIT = re.compile(r"(?i)\bcommit\b.{0,12}?\b([0-9a-f]{7,40})\b")
_OTHER_HARDWARE = re.compile(r"cpu|rocm|amd|tpu|xpu|mac|docs?\b|dev|test|ci\b")
_INSTALL_SCRIPT = re.compile(r"instal|set_?up|(?<![a-z])(v?env|dep(s|end)|requirem|bootstrap)")
_OTHER_SCRIPT = re.compile(r"download|data|prepar|train|eval|test|demo|infer|run|docker")
_ONLY_A_PYTHON = re.compile(r"(?i)\s*[-*+]\s+python ?(3\.\d{1,2})\s*")
_INSTALLERS = {"pip", "python", "conda", "mamba", "uv", "poetry", "pipenv", "virtualenv"}


class Step(Struct):
    """One command of the instructions."""

    origin: Origin
    context: Surroundings
    command: Install
    packages: list[PipRequirement | CondaRequirement]
    files: list[str] = []
    folders: dict[str, tuple[str, ...]] = {}
    """The packages that it installs from the checkout, with their extras. "/" is the project by its name."""


class Hints(Struct):
    packages: list[PipRequirement | CondaRequirement] = []
    system: list[SystemPackage] = []
    pythons: list[PythonRequirement] = []
    cuda: list[CudaHint] = []
    mentions: list[Mention] = []
    indexes: list[Index] = []
    channels: list[str] = []
    files: list[str] = []
    """The dependency files that install lines name, in order."""
    folders: dict[str, Origin] = {}
    """The packages in subfolders that install lines name."""
    optional_folders: set[str] = set()
    """Those of `folders` that the text calls optional."""
    installs_package: bool = False
    """Whether the documentation installs the project from its packaging files."""
    steps: list[Step] = []
    """The install commands of the pages and of their scripts, but not those of Dockerfiles."""
    bullets: list[Bullet] = []
    lines: list[Line] = []
    commands: list[tuple[str, ...]] = []
    """The words of the pages' other commands, without a leading `uv run`."""
    uses_uv_run: bool = False
    repositories: list[PipRequirement] = []
    """Those that a page clones and installs, or sends its reader to install. The project may be one."""


def read_hints(collector: Collector, own_name: str, part: Path | None = None) -> Hints:
    """`part` is a subfolder whose README counts too."""
    hints, of_part = Hints(), readmes(listing(part)[0]) if part else []
    for path in dict.fromkeys([*_pages(collector.root), *_guides(collector.root), *of_part]):
        folder = collector.relative(path.parent) if path in of_part else "."
        page, docker = read_page(collector.root, path, folder=folder), DOCKERFILE.fullmatch(path.name.lower())
        lines = list(page.lines)
        hints.repositories += [*_installed_clones(page.commands), *_linked_repositories(page.lines)]
        for command in page.commands:
            words = command.shell.words
            if command.in_script and not _is_in_install_script(command):
                continue
            if install := parse_install(command.shell.program, words[1:]):
                step = _step(hints, command, install, collector.root, own_name)
                if not docker:
                    _add_step(hints, collector.root, step)
            elif named := apt_packages(command.shell.program, words[1:]):
                required = not docker and command.context.is_unconditional and not command.context.is_aside
                hints.system += [SystemPackage(name, required, command.origin) for name in named]
            elif not docker and (own := words[2:] if words[:2] == ("uv", "run") else words):
                hints.commands.append(own)
            if command.in_script and (install or {"venv", "virtualenv", "pyenv"}.intersection(words)):
                lines.append(Line(command.origin, " ".join(words), command.context))
            hints.uses_uv_run |= not docker and words[:2] == ("uv", "run")
        hints.bullets += find_bullets(page.lines)
        hints.lines += page.lines
        _add_versions(hints, lines)
    return hints


def _installed_clones(commands: Iterable[Command]) -> Iterator[PipRequirement]:
    """`git clone URL`, `cd NAME` and `pip install -e .` come to the same as `pip install git+URL`."""
    url, branch, folder, here = "", "", "", ""
    for command in commands:
        words = command.shell.words
        if words[:2] == ("git", "clone"):
            url, here = next((word for word in words if word.startswith("https://")), ""), ""
            folder = os.path.basename(words[-1].rstrip("/")).removesuffix(".git")
            branch = next((b for a, b in itertools.pairwise(words) if a in ("-b", "--branch")), "")
        elif words[:1] in (("cd",), ("pushd",)):
            here = os.path.normpath(os.path.join(here, words[-1]))
        elif words[:2] == ("git", "checkout") and words[2:] and os.path.basename(here) == folder:
            branch = words[-1]
        elif url and (install := parse_install(command.shell.program, words[1:])):
            places = ["."] if install.tool == "own" else [word.partition("[")[0] for word in install.packages]
            local = (place for place in places if install.tool != "conda" and ("/" in place or place == "."))
            if any(os.path.basename(os.path.normpath(os.path.join(here, each))) == folder for each in local):
                with contextlib.suppress(Malformed):
                    text = f"git+{url}@{branch}" if branch else f"git+{url}"
                    yield replace(parse_requirement(text, command.origin), firm=False)


def _linked_repositories(lines: Iterable[Line]) -> Iterator[PipRequirement]:
    for line in lines:
        if not (urls := _REPOSITORY.findall(line.text)):
            continue
        words = _REPOSITORY.sub("", line.text)
        if line.context.about_installing or ("install" in words.lower() and not line.context.is_aside):
            commit = _COMMIT.search(words)
            at = f"@{commit[1]}" if commit and len(urls) == 1 else ""
            for url in urls:
                yield PipRequirement(
                    name="", url=f"git+{url}{at}", firm=False, is_link=True, origin=line.origin
                )


def _is_in_install_script(command: Command) -> bool:
    """Whether the command is in a script that sets up the project.

    A script that fetches data or trains may install a tool too, but that is not a dependency of the project.
    """
    name = os.path.basename(command.origin.file).lower()
    in_instructions = command.context.about_installing and not _OTHER_SCRIPT.search(name)
    return name.endswith(".sh") and bool(in_instructions or _INSTALL_SCRIPT.search(name))


def _guides(root: Path) -> list[Path]:
    """Quickstarts and install pages in the root, under docs/, and wherever the README links to one."""
    files = listing(root)[0]
    links = [link for path in readmes(files) for link in _LINK.findall(page_text(path))]
    files += [
        root / link
        for link in map(os.path.normpath, links)
        if is_inside(link) and os.path.isfile(root / link)
    ]
    files += [
        file for name in ("docs", "doc") for found in walk(root / name, depth=2, folders=30) for file in found
    ]
    guides = [path for path in dict.fromkeys(files) if _GUIDE.fullmatch(path.name.lower())]
    return [path for path in guides if _is_general(os.path.relpath(path, root))][:4]


def _is_general(page: str) -> bool:
    """Whether a guide is for everyone. One for a single part, machine or language has an unusual path."""
    return all(map(_GUIDE_WORD.fullmatch, re.findall(r"[a-z]+", page.lower())))


def _pages(root: Path) -> list[Path]:
    files, folders = listing(root)
    inner = [folder for folder in folders if folder.name.lower() in ("docs", "doc", "docker")]
    inner += [folder / "source" for folder in inner if os.path.isdir(folder / "source")]
    nested = [file for folder in inner for file in listing(folder)[0]]
    dockerfiles = [path for path in files + nested if DOCKERFILE.fullmatch(path.name.lower())]
    return [
        *readmes(files),
        *(path for path in files + nested if _PAGE.fullmatch(path.name.lower())),
        *[path for path in dockerfiles if not _OTHER_HARDWARE.search(path.name.lower())][:3],
    ]


def _step(hints: Hints, command: Command, install: Install, root: Path, own_name: str) -> Step:
    """Adds the command's packages, indexes and channels to `hints`."""
    origin = command.origin
    step = Step(origin, command.context, install, [])
    step.files = [_located(command, root, file, os.path.isfile) for file in install.files]
    if install.tool == "own":
        step.folders[_located(command, root, ".", _is_package)] = ()
    for word in install.packages if install.tool != "own" else ():
        with contextlib.suppress(Malformed):
            package: PipRequirement | CondaRequirement
            if install.tool == "conda":
                package = parse_conda(word, origin, firm=False)
            else:
                package = replace(parse_requirement(word, origin), firm=False)
            if isinstance(package, PipRequirement) and package.path:
                step.folders[_located(command, root, package.path, _is_package)] = package.extras
            elif own_name and own_name == (package.name or _repository_name(word)):
                step.folders["/"] = package.extras if isinstance(package, PipRequirement) else ()
            elif package.name not in _INSTALLERS and "$" not in word:
                step.packages.append(package)
    hints.packages += step.packages
    for url, links in install.indexes:
        if re.fullmatch(r"https?://[^\s\\$]+", url) and url.isprintable():
            hints.indexes.append(Index("find-links" if links else "index", url, origin))
    with contextlib.suppress(Malformed):
        hints.channels += [checked_channel(channel) for channel in install.channels]
    return step


def _add_step(hints: Hints, root: Path, step: Step) -> None:
    hints.steps.append(step)
    hints.files += step.files
    for folder in step.folders:
        if folder in (".", "/"):
            hints.installs_package = True
        elif is_inside(folder) and _is_package(root / folder):
            hints.folders.setdefault(folder, step.origin)
            hints.optional_folders.update([folder] if step.context.called_optional else ())


def _located(command: Command, root: Path, written: str, exists: Callable[[Path], bool]) -> str:
    """A path of the command, relative to the root, whether or not anything is there."""
    if found := command.locate(root, written, exists):
        return found[1]
    return os.path.normpath(os.path.join(command.folders[0] if command.in_script else ".", written))


def _is_package(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in ("pyproject.toml", "setup.py"))


def _repository_name(url: str) -> str:
    return canonical(re.split("[@#]", url.rstrip("/").rpartition("/")[2])[0].removesuffix(".git"))


def _with_pythons_joined(lines: Iterable[Line]) -> Iterator[Line]:
    """A list with one Python in each item offers them all, as "Python 3.9, 3.10" does."""
    for is_list, group in itertools.groupby(lines, lambda line: bool(_ONLY_A_PYTHON.fullmatch(line.text))):
        items = list(group)
        named = ", ".join(found for each in items for found in _ONLY_A_PYTHON.findall(each.text))
        yield from [replace(items[0], text=f"Python {named}")] if is_list else items


def _add_versions(hints: Hints, lines: list[Line]) -> None:
    """A Python that a command installs comes first, then those that the text names or rules out."""
    commanded: list[PythonRequirement] = []
    mentioned: list[PythonRequirement] = []
    for line in _with_pythons_joined(lines):
        text, origin = line.text, line.origin
        hints.cuda += [CudaHint(version, origin) for version in prose.cuda_versions(text)]
        hints.mentions += [Mention(*release, origin) for release in prose.releases(text)]
        creates = re.search(r"(conda|mamba) create|venv|virtualenv|\bpyenv |\buv (sync|run|python) ", text)
        for specifier in prose.python_versions(text):
            with contextlib.suppress(InvalidSpecifier):
                python = PythonRequirement(minor_range(specifier), False, origin, from_docs=True)
                (commanded if creates else mentioned).append(python)
    hints.pythons += commanded + sorted(mentioned, key=lambda python: python.specifier.startswith("!="))
