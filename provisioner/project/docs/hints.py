"""What the README, the install pages and the Dockerfile say. Nothing here is firm or an error."""

import contextlib
import os
import re
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier

from provisioner.files import decode
from provisioner.project.docs import prose
from provisioner.project.docs.bullets import Bullet, find_bullets
from provisioner.project.docs.commands import Command, find_commands
from provisioner.project.docs.sections import Surroundings, contexts
from provisioner.project.formats.conda_spec import checked_channel, parse_conda
from provisioner.project.formats.lists import is_our_own
from provisioner.project.formats.pip_spec import parse_requirement
from provisioner.project.formats.pythons import minor_range
from provisioner.project.layout import listing, walk
from provisioner.project.model import (
    CondaRequirement,
    CudaHint,
    Index,
    Mention,
    Origin,
    PipRequirement,
    PythonRequirement,
)
from provisioner.project.reading import Malformed, Reading, plain
from provisioner.versions import canonical

_README = re.compile(r"readme(\.(md|rst|txt|markdown))?")
_PAGE = re.compile(r"(install(ation|ing)?|setup|getting[-_]started|get[-_]started)\.(md|rst|txt)|install")
_GUIDE = re.compile(r"[\w.-]*(install|set[-_]?up|quick[-_]?start|get(ting)?[-_]?started)[\w.-]*\.(mdx?|rst)")
_GUIDE_WORDS = {
    *(
        "doc",
        "docs",
        "source",
        "src",
        "en",
        "guide",
        "guides",
        "user",
        "md",
        "mdx",
        "rst",
        "gpu",
        "linux",
        "cuda",
    ),
    *(
        "install",
        "installation",
        "installing",
        "setup",
        "set",
        "up",
        "quickstart",
        "quick",
        "start",
        "environment",
    ),
    *("get", "getting", "started", "gettingstarted", "readme"),
}
_LINK = re.compile(r"\]\((?:\./)?([\w/.-]+)[)#]")
_DOCKERFILE = re.compile(r"dockerfile([._-].*)?|.*\.dockerfile")
_OTHER_HARDWARE = re.compile(r"cpu|rocm|amd|tpu|xpu|mac|docs?\b|dev|test|ci\b")
_SIZE_LIMIT = 500_000
_INSTALLERS = {"pip", "python", "conda", "mamba", "uv", "poetry", "pipenv", "virtualenv"}


class Step(Struct):
    """One command of the instructions."""

    origin: Origin
    context: Surroundings
    command: Command
    packages: list[PipRequirement | CondaRequirement]
    files: list[str] = []
    folders: dict[str, tuple[str, ...]] = {}
    """The packages that it installs from the checkout, with their extras."""


class Hints(Struct):
    packages: list[PipRequirement | CondaRequirement] = []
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
    """Those that the lines just above the command call optional."""
    installs_package: bool = False
    """Whether the documentation installs the project from its packaging files."""
    steps: list[Step] = []
    """Without those of Dockerfiles."""
    bullets: list[Bullet] = []
    uses_uv_run: bool = False


def read_hints(reading: Reading, own_name: str) -> Hints:
    hints = Hints()
    pages = _pages(reading.root)
    for path in dict.fromkeys(pages + _guides(reading.root)):
        text = _text(path)
        if is_our_own(text):
            continue
        docker = _DOCKERFILE.fullmatch(path.name.lower()) is not None
        text = _substituted(text) if docker else text
        file = reading.relative(path)
        rows, commands = text.split("\n"), list(find_commands(text))
        around = contexts(rows, {command.line for command in commands})
        for command in commands:
            origin, before = Origin(file, command.line), len(hints.packages)
            bare = [word for word in command.editables if not re.search(r"[/:]|^\.", word)]
            command.packages = [f"./{word}" if word in bare else word for word in command.packages]
            places = _add_command(hints, command, origin, own_name)
            if not docker:
                hints.steps.append(Step(origin, around[command.line - 1], command, hints.packages[before:]))
                above = " ".join(row[:500] for row in rows[max(0, command.line - 4) : command.line]).lower()
                _add_places(hints, reading.root, hints.steps[-1], places, optional="optional" in above)
        hints.bullets += find_bullets(rows, around, file)
        hints.uses_uv_run |= not docker and "uv run " in text
        _add_versions(hints, text, file)
    return hints


def _text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return plain(decode(stream.read(_SIZE_LIMIT)))
    except OSError:
        return ""


def _guides(root: Path) -> list[Path]:
    """Quickstarts and install pages in the root, under docs/, and wherever the README links to one."""
    files = listing(root)[0]
    links = [
        link for path in files if _README.fullmatch(path.name.lower()) for link in _LINK.findall(_text(path))
    ]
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
    """Not the guide to one part, one machine or one translation: every word of its path is a usual one."""
    return set(re.findall(r"[a-z]+", page.lower())) <= _GUIDE_WORDS


def _pages(root: Path) -> list[Path]:
    files, folders = listing(root)
    inner = [folder for folder in folders if folder.name.lower() in ("docs", "doc", "docker")]
    inner += [folder / "source" for folder in inner if os.path.isdir(folder / "source")]
    nested = [file for folder in inner for file in listing(folder)[0]]
    dockerfiles = [path for path in files + nested if _DOCKERFILE.fullmatch(path.name.lower())]
    return [
        *(path for path in files if _README.fullmatch(path.name.lower())),
        *(path for path in files + nested if _PAGE.fullmatch(path.name.lower())),
        *[path for path in dockerfiles if not _OTHER_HARDWARE.search(path.name.lower())][:3],
    ]


def _substituted(text: str) -> str:
    """A Dockerfile with the defaults of its ARG and ENV lines filled in."""
    values: dict[str, str] = {}
    lines = []
    for line in text.split("\n"):
        line = re.sub(r"\$\{(\w+)\}|\$(\w+)", lambda use: values.get(use[1] or use[2], use[0]), line[:2000])
        if setting := re.match(r"\s*(?:ARG|ENV)\s+(\w+)[= ](.{1,200})", line):
            values[setting[1]] = setting[2].strip().strip("\"'")
        lines.append(line)
    return "\n".join(lines)


def _add_command(hints: Hints, command: Command, origin: Origin, own_name: str) -> dict[str, tuple[str, ...]]:
    """The folders that it installs, as written, and their extras. "/" is the project under its name."""
    if command.tool == "own":
        return {".": ()}
    places = {}
    for word in command.packages:
        with contextlib.suppress(Malformed):
            package: PipRequirement | CondaRequirement
            if command.tool == "conda":
                package = parse_conda(word, origin, firm=False)
            else:
                package = replace(parse_requirement(word, origin), firm=False)
            if isinstance(package, PipRequirement) and package.path:
                places[package.path] = package.extras
            elif own_name and own_name == (package.name or _repository_name(word)):
                places["/"] = ()
            elif package.name not in _INSTALLERS and "$" not in word:
                hints.packages.append(package)
    for url, links in command.indexes:
        if re.fullmatch(r"https?://[^\s\\$]+", url) and url.isprintable():
            hints.indexes.append(Index("find-links" if links else "index", url, origin))
    with contextlib.suppress(Malformed):
        hints.channels += [checked_channel(channel) for channel in command.channels]
    return places


def _add_places(
    hints: Hints, root: Path, step: Step, places: dict[str, tuple[str, ...]], *, optional: bool
) -> None:
    """A path is looked for where `cd` has led, and then at the root."""
    here = _entered(root, step.command.moves)
    for file in step.command.files:
        inside = os.path.normpath(os.path.join(here, file))
        step.files.append(inside if os.path.isfile(root / inside) else os.path.normpath(file))
    hints.files += step.files
    for place, extras in places.items():
        paths = (os.path.normpath(os.path.join(base, place)) for base in (here, "."))
        folder = next((path for path in paths if _is_package(root, path)), os.path.normpath(place))
        step.folders[folder] = extras
        if folder in (".", "/"):
            hints.installs_package = True
        elif _is_package(root, folder):
            hints.folders.setdefault(folder, step.origin)
            hints.optional_folders.update([folder] if optional else ())


def _entered(root: Path, moves: tuple[str, ...]) -> str:
    here = "."
    for move in moves:
        # A path may start with the name of the clone.
        paths = map(os.path.normpath, (os.path.join(here, move), move, move.partition("/")[2]))
        here = next((path for path in paths if is_inside(path) and os.path.isdir(root / path)), ".")
    return here


def is_inside(path: str) -> bool:
    return path.isprintable() and not path.startswith(("..", "/"))


def _is_package(root: Path, folder: str) -> bool:
    files = (root / folder / name for name in ("pyproject.toml", "setup.py"))
    return is_inside(folder) and any(map(os.path.isfile, files))


def _repository_name(url: str) -> str:
    return canonical(re.split("[@#]", url.rstrip("/").rpartition("/")[2])[0].removesuffix(".git"))


def _add_versions(hints: Hints, text: str, file: str) -> None:
    """The Python that a command creates an environment with outranks one that a sentence names."""
    commanded: list[PythonRequirement] = []
    mentioned: list[PythonRequirement] = []
    for number, line in enumerate(text.split("\n"), 1):
        origin = Origin(file, number)
        hints.cuda += [CudaHint(version, origin) for version in prose.cuda_versions(line)]
        hints.mentions += [Mention(*release, origin) for release in prose.releases(line)]
        for version in prose.managed_pythons(line):
            commanded.append(PythonRequirement(minor_range(version), False, origin))
        for specifier in prose.python_versions(line):
            preferences = commanded if re.search(r"(conda|mamba) create|venv|virtualenv", line) else mentioned
            with contextlib.suppress(InvalidSpecifier):
                preferences.append(PythonRequirement(minor_range(specifier), False, origin))
    hints.pythons += commanded + mentioned
