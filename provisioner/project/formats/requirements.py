"""pip's requirements files, and the same lines wherever else they appear."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct, structs
from msgspec.structs import replace

from provisioner.project.collector import DEPTH_LIMIT, Collector, Malformed, check_count, quoted
from provisioner.project.formats.pip_spec import locate, parse_requirement
from provisioner.project.formats.pythons import add_python
from provisioner.project.model import Index, Origin, PipRequirement
from provisioner.project.submodules import empty_submodules, submodule_of

_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-f": "--find-links",
    "-i": "--index-url",
    "-U": "--upgrade",
    "-C": "--config-settings",
}
_INDEXES = ("--index-url", "--extra-index-url", "--find-links")
_WITH_VALUE = {
    *_INDEXES,
    *("--requirement", "--constraint", "--editable", "--hash", "--no-binary", "--only-binary"),
    *("--trusted-host", "--use-feature", "--config-settings", "--global-option", "--install-option"),
}
_FLAGS = {
    *("--pre", "--prefer-binary", "--require-hashes", "--no-index", "--no-deps", "--upgrade"),
    *("--no-build-isolation", "--no-cache-dir", "--user", "--force-reinstall"),
}
_HARMLESS = {"--hash", "--require-hashes", "--upgrade", "--no-cache-dir", "--user", "--force-reinstall"}
_COMMAND = re.compile(r"!?(?:python3? -m )?pip3? install\s")
_PIN = re.compile(r"[A-Za-z][\w.-]*(\[[\w,-]+\])?==\d[\w.+*]*")

Options = list[tuple[str, str]]


class LineSettings(Struct, frozen=True):
    """Settings for reading requirement lines. `chain` holds the files that included this one."""

    folder: Path
    firm: bool = True
    constraints: bool = False
    chain: tuple[Path, ...] = ()


def read_requirements(collector: Collector, path: Path, context: LineSettings | None = None) -> None:
    context = context or LineSettings(path.parent)
    real = path.resolve()
    if (real, context.constraints) in collector.included:
        return
    collector.included.add((real, context.constraints))
    collector.files.append(path)
    context = replace(context, folder=path.parent, chain=(*context.chain, real))
    for count, (number, line) in enumerate(logical_lines(collector.text(path).split("\n"))):
        check_count(count, origin := collector.origin(path, number))
        read_line(collector, line, origin, context)


def logical_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Joins continued lines and drops comments. Each line has the number that it starts on."""
    parts: list[str] = []
    start = 0
    for number, line in enumerate([*lines, ""], 1):
        if parts and line.lstrip().startswith("#"):
            continue
        line = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].rstrip()
        start = start if parts else number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(parts).strip():
                yield start, joined
            parts = []


def read_line(collector: Collector, line: str, origin: Origin, context: LineSettings) -> None:
    try:
        command = _COMMAND.match(line)
        requirements, options = _split_command(line[command.end() :]) if command else _split_line(line)
        for text in requirements:
            add_requirement(collector, parse_requirement(text, origin), context)
        for option, value in options:
            _apply(collector, option, value, origin, context)
    except Malformed as failure:
        collector.reject(origin, failure)


def _split_line(line: str) -> tuple[list[str], Options]:
    """Several pins may have been pasted into one line. Unpinned words alone may be prose."""
    start = re.search(r"(?:^|\s)-[-A-Za-z]", line)
    text, rest = (line[: start.start()], line[start.start() :]) if start else (line, "")
    return text.split() if all(map(_PIN.fullmatch, text.split())) else [text], _options(rest)


def _split_command(arguments: str) -> tuple[list[str], Options]:
    """In a pasted pip command, options may stand anywhere."""
    requirements: list[str] = []
    options: Options = []
    for word in (words := iter(_words(arguments))):
        if (option := _SHORT.get(word, word)) in _WITH_VALUE:
            value = next(words, "")
            options.append(_checked(option, "" if value.startswith("-") else value))
        elif word.startswith("-"):
            options += _options(word)
        else:
            requirements.append(word)
    return requirements, options


def _options(text: str) -> Options:
    found = []
    for part in re.split(r"\s(?=-[-A-Za-z])", text.strip()) if text else ():
        match = re.fullmatch(r"(--[\w-]*|-\w)\s*=?(.*)", part.strip(), re.DOTALL)
        option, value = (_SHORT.get(match[1], match[1].lower()), match[2].strip()) if match else (part, "")
        found.append(_checked(option, " ".join(_words(value)) if value.startswith(("'", '"')) else value))
    return found


def _checked(option: str, value: str) -> tuple[str, str]:
    if option not in _WITH_VALUE and option not in _FLAGS:
        raise Malformed(f"{quoted(option)} is not an option of requirements files.", "Correct or remove it.")
    if bool(value) != (option in _WITH_VALUE):
        needs = "takes no value" if value else "needs a value"
        raise Malformed(f"{option} {needs}.", "Give each requirement a line of its own.")
    return option, value


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise Malformed(f"{quoted(text)} has an unclosed quote.", "Close it.") from None


def _apply(collector: Collector, option: str, value: str, origin: Origin, context: LineSettings) -> None:
    if option == "--editable":
        if locate(value.partition("[")[0], (context.folder, collector.root), collector.root):
            value = value if value.startswith(("/", ".")) else f"./{value}"
        add_requirement(collector, structs.replace(parse_requirement(value, origin), editable=True), context)
    elif option in ("--requirement", "--constraint"):
        constraints = context.constraints or option == "--constraint"
        _include(collector, value, origin, replace(context, constraints=constraints))
    elif option in _INDEXES:
        add_index(collector, value, origin, context.folder, links=option == "--find-links")
    elif option not in _HARMLESS:
        collector.note(origin, f"{option} is ignored.")


def _include(collector: Collector, written: str, origin: Origin, context: LineSettings) -> None:
    if re.match(r"https?://", written):
        raise Malformed(f"{quoted(written)} is a remote file.", "Download it, and include the copy.")
    name = re.sub(r"^file:(//)?", "", written).replace("\\", "/")
    path = Path(os.path.normpath(context.folder / name))
    if not os.path.isfile(path):
        if folder := submodule_of(collector.relative(path), empty_submodules(collector.root)):
            collector.requirements.append(PipRequirement(name="", path=folder, origin=origin))
            return
        raise Malformed(f"The included file {quoted(written)} does not exist.", "Correct the path.")
    if path.resolve() in context.chain:
        raise Malformed(f"Including {quoted(written)} makes a cycle.", "Remove this line.")
    if len(context.chain) >= DEPTH_LIMIT:
        raise Malformed(f"Includes are nested {DEPTH_LIMIT} deep.", "Flatten them.")
    read_requirements(collector, path, context)


def add_index(
    collector: Collector,
    url: str,
    origin: Origin,
    folder: Path,
    *,
    links: bool = False,
    packages: tuple[str, ...] = (),
) -> None:
    if not re.fullmatch(r"(?:https?://|\$\{)[^\s\\]+", url) or not url.isprintable():
        written = unquote(re.sub(r"^file:(//)?", "", url))
        paths = [os.path.normpath(base / written) for base in (folder, collector.root)]
        found = next((path for path in paths if written and os.path.exists(path)), "")
        if not found or not found.isprintable() or re.search(r"\s[-#]", found):
            collector.warn(origin, f"{quoted(url)} is neither a URL nor a usable folder, and is ignored.")
            return
        url = found if links else Path(found).as_uri()
    collector.indexes.append(Index("find-links" if links else "index", url, origin, packages))


def add_requirement(collector: Collector, requirement: PipRequirement, context: LineSettings) -> None:
    """Records a parsed requirement. A requirement on the project itself gets the path "."."""
    origin = requirement.origin
    check_count(len(collector.requirements) + len(collector.constraints), origin)
    if requirement.name == "python":
        add_python(collector, requirement.specifier, origin, firm=context.firm)
        return
    if (requirement.name, requirement.specifier) == ("pkg-resources", "==0.0.0"):
        collector.note(origin, "pkg-resources 0.0.0 is an artifact of Debian's pip freeze, and is left out.")
        return
    found: PipRequirement | None = structs.replace(requirement, firm=context.firm)
    if found and found.path:
        found = _on_disk(collector, found, context)
    if found:
        (collector.constraints if context.constraints else collector.requirements).append(found)


def _on_disk(
    collector: Collector, requirement: PipRequirement, context: LineSettings
) -> PipRequirement | None:
    written = requirement.path
    if path := locate(written, (context.folder, collector.root), collector.root):
        return structs.replace(requirement, path=path)
    if not re.match(r"[/~]|[A-Za-z]:[/\\]", written):
        raise Malformed(
            f"{quoted(written)} is neither an archive nor a folder with a pyproject.toml or setup.py.",
            "Correct the path. If it is a submodule, run: git submodule update --init --recursive",
        )
    if not requirement.name:
        message = f"{quoted(written)} is not on this machine, and is left out."
        collector.warn(requirement.origin, message, "If the project needs it, add it with --with.")
        return None
    message = "Packages at paths of another machine (name @ file://...) are taken by name."
    collector.note(Origin(requirement.origin.file), message)
    return structs.replace(requirement, path="", editable=False, firm=False)
