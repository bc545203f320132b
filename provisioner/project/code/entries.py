"""Finds a project's entry points: its packages, its console scripts, and what its README runs."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from provisioner.core import versions
from provisioner.core.errors import BadInput
from provisioner.core.files import decode
from provisioner.project.code.main_modules import main_modules
from provisioner.project.code.sources import program_texts, sources_of
from provisioner.project.docs.examples import find_examples
from provisioner.project.docs.pages import Command, page_text, read_page
from provisioner.project.docs.shell import parse_commands
from provisioner.project.docs.surroundings import Surroundings
from provisioner.project.layout import is_inside, listing, readmes
from provisioner.project.model import Origin

_MOST, _MOST_INNER = 16, 8
_MOST_EXPORTS = 40
_MOST_EXAMPLES = 3
_MANAGER = "uv|poetry|pdm|pipenv|pixi"
_LAUNCHER = re.compile(
    rf"python[\d.]*|ipython|torchrun|accelerate|deepspeed|streamlit|gradio|{_MANAGER}|\$\{{?PYTHON\w*\}}?"
)
_IMPORT_LINE = re.compile(r"^\s*(?:from|import) (.*)", re.MULTILINE)
_IMPORTED = re.compile(r"^(?:from|import) (\w+)", re.MULTILINE)
_PLACEHOLDER = re.compile(
    r"""\s[\[{] | [=/]\{ | [=/_]\[[A-Za-z_ ]+\] | <[^\s\d=] | \.\.\. | \N{HORIZONTAL ELLIPSIS} | \*\*\* | `
    | \$(?!\{?(?:PWD|PYTHONPATH)\b|\(pwd\))
    | (?<![A-Za-z])(?i:path[/_-](?:to|of)[/_-] | your[/_ -] | xxx)
    | [\s=/"'](?:[A-Z]+_)*(?:PATH|DIR|FILE|NAME|ROOT)(?![\w=])
    """,
    re.VERBOSE,
)
_NO_COMMAND = re.compile(r"\s-m\s+\S+\.py\b|[A-Za-z]\.$")
"""`python -m train.py` cannot run, and a line that ends in a full stop is a sentence."""
_ALTERNATIVE = re.compile(r"( \w[\w.-]*)(?: or(?: \w[\w.-]*)?)+(?= --?\w|$)")
"""As in `--net small or large`. The first is taken."""
_MAIN_WORK = re.compile(r"train|main|infer|generate|run")
_SIDE_WORK = re.compile(
    r"download|prepar|preproc|convert|export|setup|install|plot|visuali[sz]"
    r"|(?:^|\.)(?:gen|make|create|build|process)\w*_data"
    r"|(?:_to_|2)(?:np[yz]|h5|hdf5|lmdb|json|csv|pkl|onnx|tfrecords?)\b"
)
_AMONG_DATA = re.compile(r"data(sets?)?/(?!.*train).*")
_ASKS_FOR_HELP = re.compile(r"\s(-h|--help\w*|--version)(\s|$)")
NOT_ENTRIES = re.compile(r"setup|conftest|noxfile|hubconf|versioneer|_.*|test_.*|.*_test")
_DEPENDENCY_FILE = re.compile(r"requirements.*\.txt|.*env.*\.ya?ml|setup\.py|pyproject\.toml")
SIDE_FOLDERS = re.compile(
    r"tests?|docs?|examples?|scripts?|tools?|benchmarks?|configs?|notebooks?|demos?|apps?"
)


class Entry(Struct, frozen=True):
    name: str
    kind: Literal["package", "module", "script", "code"]
    """A package is imported, and so are the imports of a block of code. A module or a script is run."""
    target: str
    """The module's name, the script's path from the root, or the import statements."""
    folder: str = "."
    """Where it is run."""
    path: tuple[str, ...] = ()
    """What its command puts on PYTHONPATH, relative to the root."""
    command: str | None = None
    """The documented command line, to be pasted into a shell in the project's root.

    It has the `cd` and the variables that the docs give it. It is None if the entry is not from the docs,
    or if the line has a placeholder, is part of a sentence or needs another program, such as `srun` or a
    browser.
    """
    commands: tuple[str, ...] = ()
    """Every such line that the docs have for it."""
    essential: bool = False
    """Whether it is the project's own package. If that fails to import, the project does not start."""
    documented: bool = False
    """Whether the docs or the user run it as a command. If the docs run none, the root's scripts count."""
    example: str = ""
    """The whole block of code, to be run after its imports. Only docs without a run have any."""

    @property
    def is_side_work(self) -> bool:
        """Whether it fetches, converts or plots, and so can work in a project whose real work is dead."""
        return bool(_SIDE_WORK.search(self.name.rpartition("/")[2]) or _AMONG_DATA.fullmatch(self.name))

    @property
    def is_main_work(self) -> bool:
        return not self.is_side_work and bool(_MAIN_WORK.search(self.command or self.name))

    @property
    def is_named_as_main(self) -> bool:
        """Surer than `is_main_work`, since a word of the arguments may only be a folder of data."""
        return not self.is_side_work and bool(_MAIN_WORK.search(self.name))


def find_entries(
    root: Path, packages: Sequence[tuple[str, str]], console_scripts: Mapping[str, str]
) -> list[Entry]:
    """`packages` has the name and the folder of each distribution that is installed from the project.

    `console_scripts` has the module of each program that they install.
    """
    found = [
        entry
        for name, folder in packages
        for entry in _packages(root / folder, name, essential=folder == ".")
    ]
    documented: list[Entry] = []
    for readme in readmes(listing(root)[0]):
        page = read_page(root, readme, script_depth=1)
        documented += _commands(root, page.commands, console_scripts)
        documented += [
            Entry(f"{readme.name}:{each.line}", "code", each.imports, example=each.code)
            for each in find_examples(page.code)
        ]
    if not any(entry.documented for entry in documented):
        documented += _of_parts(root, console_scripts)
    run = {entry.target for entry in documented}
    found += [Entry(module, "package", module) for module in console_scripts.values() if module not in run]
    found += documented
    if all(entry.kind == "code" for entry in found):
        found += root_scripts(root)
    if all(entry.kind == "code" for entry in found):
        found += [*_packages(root, "", essential=False), *inner_scripts(root)]
    firsts: dict[tuple[str, str], Entry] = {}
    for entry in found:
        first = firsts.setdefault((entry.kind, entry.target), entry)
        lines = (*first.commands, entry.command) if entry.command else first.commands
        firsts[entry.kind, entry.target] = replace(first, command=next(iter(lines), None), commands=lines)
    every = list(firsts.values())
    main = run_of(every)
    own = () if main else (entry.target for entry in every if entry.essential)
    inner = [module for package in own for module in main_modules(root, package)]
    every += [Entry(module, "package", module) for module in inner if ("package", module) not in firsts]
    kept = sorted(every, key=lambda entry: (entry != main, not entry.essential, not entry.documented))[:_MOST]
    whole = [] if main else [entry for entry in every if entry.example][:_MOST_EXAMPLES]
    return [entry if entry in whole else replace(entry, example="") for entry in every if entry in kept]


def run_of(entries: Sequence[Entry]) -> Entry | None:
    """The entry whose command is the project's run: the first that trains or infers."""
    runnable = [entry for entry in entries if entry.command and not entry.is_side_work]
    return min(runnable, key=lambda entry: not entry.is_main_work, default=None)


def named_entry(root: Path, text: str) -> Entry:
    """The script, module or whole command that --entry names."""
    if os.path.isfile(root / text):
        return Entry(text, "script", text, documented=True)
    if text.split()[1:]:
        return command_entry(root, text)
    if text.endswith(".py") or not all(part.isidentifier() for part in text.split(".")):
        raise BadInput(
            f"--entry {text!r} is neither a script in {root} nor the name of a module.",
            "Give its path from there.",
        )
    is_runnable = any(_is_module(base / text.replace(".", "/")) for base in (root, root / "src"))
    return Entry(text, "module" if is_runnable else "package", text, documented=True)


def command_entry(root: Path, text: str) -> Entry:
    """A command of the user's, with the project's script that it starts if there is one."""
    commands = [
        Command(each, Origin("--entry"), Surroundings(""), (".",), False) for each in parse_commands(text)
    ]
    launched = next(_commands(root, commands, {}), Entry(text, "code", ""))
    return replace(launched, command=text, documented=True)


def root_scripts(root: Path) -> Iterator[Entry]:
    """A file that the others only import is a library. That it imports would hide that they all die."""
    paths = [
        each for each in listing(root)[0] if each.suffix == ".py" and not NOT_ENTRIES.fullmatch(each.stem)
    ]
    texts = {path: decode(data) for path, data in program_texts(root, [Path(each.name) for each in paths])}
    imported = {name for text in texts.values() for name in _IMPORTED.findall(text)}
    # A subfolder's `import train` may mean a file of its own.
    deeper = (decode(data) for _, data in program_texts(root, sources_of(root)))
    imported |= {name for text in deeper for name in _IMPORTED.findall(text) if not _MAIN_WORK.search(name)}
    for path, text in sorted(texts.items(), key=lambda each: each[0].stem not in ("main", "train")):
        if "__main__" in text or path.stem not in imported:
            yield Entry(path.name, "script", path.name, documented=True)


def _of_parts(root: Path, console_scripts: Mapping[str, str]) -> Iterator[Entry]:
    """A README may send its reader to those of subfolders. One with its own dependencies stands apart."""
    named = {
        word for readme in readmes(listing(root)[0]) for word in re.findall(r"[\w-]+", page_text(readme))
    }
    for part in listing(root)[1]:
        if part.name not in named or SIDE_FOLDERS.fullmatch(part.name.lower()):
            continue
        if not any(_DEPENDENCY_FILE.fullmatch(file.name) for file in listing(part, 500)[0]):
            for readme in readmes(listing(part)[0]):
                commands = read_page(root, readme, script_depth=1, folder=part.name).commands
                yield from _commands(root, commands, console_scripts)


def inner_scripts(root: Path) -> list[Entry]:
    """Each is started in its own folder. Imported files are left out, and most modules of packages."""
    sources = sources_of(root)
    packages = {each.parent for each in sources if each.name == "__init__.py"}
    texts = {path: decode(data) for path, data in program_texts(root, sources)}
    lines = (line for text in texts.values() for line in _IMPORT_LINE.findall(text))
    imported = {word for line in lines for word in re.findall(r"\w+", line)}

    def is_main_work(path: Path) -> bool:
        return bool(_MAIN_WORK.search(path.name.lower()))

    scripts = [
        path
        for path, text in texts.items()
        if path.stem not in imported and not NOT_ENTRIES.fullmatch(path.stem)
        if "__main__" in text or is_main_work(path)
        if path.parent not in packages or ("__main__" in text and is_main_work(path) and "from ." not in text)
    ]
    scripts.sort(key=is_main_work, reverse=True)
    chosen = scripts[:_MOST_INNER]
    return [Entry(str(path), "script", str(path), str(path.parent), path=(".",)) for path in chosen]


def _packages(folder: Path, name: str, *, essential: bool) -> Iterator[Entry]:
    """The import package named like the distribution, or else all but `tests`, `docs` and the like."""
    inner = [path for base in (folder, folder / "src") for path in listing(base)[1]]
    names = [path.name for path in inner if path.name.isidentifier() and os.path.isfile(path / "__init__.py")]
    own = [each for each in names if versions.canonical(each) == name]
    if "src" in names:  # It is then a package itself, and its folders are no packages of their own.
        names = [each for each in names if os.path.isfile(folder / each / "__init__.py")]
    chosen = own or [each for each in names if not SIDE_FOLDERS.fullmatch(each.lower())]
    return (Entry(each, "package", each, essential=essential and len(chosen) == 1) for each in chosen)


def _commands(root: Path, commands: Sequence[Command], console_scripts: Mapping[str, str]) -> Iterator[Entry]:
    exports: list[tuple[Command, str]] = []
    for command in commands:
        words = command.shell.words
        if command.shell.is_export:
            exports = [*exports[-_MOST_EXPORTS:], *((command, word) for word in command.shell.settings)]
        launchers = (n for n, word in enumerate(words) if _LAUNCHER.fullmatch(word.rpartition("/")[2]))
        is_direct = bool(words and re.fullmatch(r"\./.*\.py", words[0]))
        if is_direct and command.context.in_sentence and not words[1:]:  # "The model is in `./model.py`."
            is_direct = os.access(root / words[0], os.X_OK)
        start = 0 if is_direct else next(launchers, None)
        entry = None if start is None else _launched(root, command, words[start:])
        if words[1:] and (module := console_scripts.get(words[0])):
            start, entry = 0, Entry(module, "package", module)
        if not entry:
            continue
        settings = [(entry.folder, word) for word in command.shell.settings]
        settings += [(export.folders[0], word) for export, word in exports]
        path = tuple(dict.fromkeys(part for each in settings for part in _search_path(*each, entry.folder)))
        nearby = [word for export, word in exports if _are_together(export, command)]
        line = None if start else _command_line(command, nearby, entry.folder)
        if line and is_direct and not os.access(root / entry.target, os.X_OK):  # The docs say to chmod it.
            line = line.replace(words[0], f"python {words[0]}", 1)
        yield replace(entry, path=path, command=line, documented=True)


def _launched(root: Path, command: Command, words: Sequence[str]) -> Entry | None:
    """The first of a launcher's arguments that is the project's code."""
    for before, word in zip(("", *words), words, strict=False):
        if word.endswith(".py") and (found := _script(root, command, word)):
            folder, script = found
            return None if Path(script).name == "setup.py" else Entry(script, "script", script, folder)
        if before in ("-m", "--module") and all(part.isidentifier() for part in word.split(".")):
            for base in ("", "src/"):
                if found := command.locate(root, base + word.replace(".", "/"), _is_module):
                    return Entry(word, "module", word, found[0])
            if word in ("pip", "pytest", "unittest", "venv"):
                return None
    return None


def _script(root: Path, command: Command, word: str) -> tuple[str, str] | None:
    """Its working folder and its path. Docs may leave out the `cd` to the one folder that has it."""
    if found := command.locate(root, word, os.path.isfile):
        return found
    folders = [each.name for each in listing(root)[1]] if is_inside(word) and not command.in_script else []
    holders = [folder for folder in folders if os.path.isfile(root / folder / word)]
    return (holders[0], os.path.normpath(f"{holders[0]}/{word}")) if len(holders) == 1 else None


def _is_module(path: Path) -> bool:
    return os.path.isfile(f"{path}.py") or os.path.isfile(path / "__main__.py")


def _are_together(export: Command, command: Command) -> bool:
    """Whether `export` runs unconditionally, in the same script or block of code as `command`."""
    same_block = export.context.block == command.context.block
    return same_block and export.origin.file == command.origin.file and not export.shell.conditional


def _command_line(command: Command, exports: Sequence[str], folder: str) -> str | None:
    # `uv run` and its like would build an environment of their own.
    text = re.sub(
        rf"^(?:{_MANAGER}) run (\S+\.py\b)?",
        lambda run: f"python {run[1]}" if run[1] else "",
        command.shell.text,
    )
    text = re.sub(r"^python3\.\d+(?=\s)", "python", text)  # Any other would be the machine's.
    text = _ALTERNATIVE.sub(r"\1", text)
    # provision decides which GPUs the command may take.
    settings = (
        word for word in (*exports, *command.shell.settings) if not word.startswith("CUDA_VISIBLE_DEVICES=")
    )
    line = " ".join([*settings, text])
    if not text or _ASKS_FOR_HELP.search(text) or re.match(rf"(?:{_MANAGER}|streamlit) |-", text):
        return None
    if _PLACEHOLDER.search(line) or _NO_COMMAND.search(line):
        return None
    return line if folder == "." else f"cd {shlex.quote(folder)} && {line}"


def _search_path(set_in: str, setting: str, run_in: str) -> Iterator[str]:
    """`$PWD` is the folder in which the variable is set. A relative path starts where Python is run."""
    name, _, value = setting.partition("=")
    for part in re.sub("[\"']", "", value).split(":") if name == "PYTHONPATH" else ():
        part, is_absolute = re.subn(r"^(\$\(pwd\)|`pwd`|\$\{?PWD\}?)", ".", part)
        if part and "$" not in part and not part.startswith(("/", "~")):
            yield os.path.normpath(os.path.join(set_in if is_absolute else run_in, part))
