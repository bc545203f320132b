"""Finds a project's entry points: its packages, its console scripts, and what its README runs."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from provisioner import files, versions
from provisioner.errors import BadInput
from provisioner.project.layout import listing

_MOST = 40
_README = re.compile(r"readme(\.(md|rst|txt|markdown))?", re.IGNORECASE)
_LAUNCHER = re.compile(
    r"python[\d.]*|ipython|torchrun|accelerate|deepspeed|streamlit|gradio|uv|\$\{?PYTHON\w*\}?"
)
_SHELL = re.compile(r"(ba|z)?sh|sbatch|source")
_IMPORT = re.compile(
    r"^(?:>>> )? *(import [\w., ]+$|from \w[\w.]* import (?:\([^()]*\)|[\w*, ]+$))", re.MULTILINE
)
_PASTEABLE = re.compile(
    r"(\w+=\S* )*(python[\d.]*( -[a-zA-Z]+)* (\S+\.py|-m \S+)"
    r"|torchrun|accelerate|deepspeed|streamlit|gradio|\./\S+)( .*)?"
)
_PLACEHOLDER = re.compile(r"(^|[ =])[\[<{]|\.\.\.|\$")
_NOT_ENTRIES = re.compile(r"setup|conftest|noxfile|hubconf|versioneer|_.*|test_.*|.*_test")
_SIDE_FOLDERS = re.compile(
    r"tests?|docs?|examples?|scripts?|tools?|benchmarks?|configs?|notebooks?|demos?|apps?"
)


class Entry(Struct, frozen=True):
    name: str
    kind: Literal["package", "module", "script", "code"]
    """A package is imported. Of a module, a script or a block of code, only the imports are run."""
    target: str
    """The module's name, the script's path from the root, or the import statements."""
    folder: str = "."
    """Where it is run."""
    path: tuple[str, ...] = ()
    """What its command puts on PYTHONPATH, relative to the root."""
    command: str = ""
    """As the README has it, if that can be pasted in the project's root."""
    essential: bool = False
    """The project's own package, without which nothing else counts."""
    documented: bool = False
    """Whether the project's docs, or the user, run it as a command."""


def find_entries(
    root: Path, packages: Sequence[tuple[str, str]], console_modules: Sequence[str]
) -> list[Entry]:
    """`packages` has the name and the folder of each distribution that is installed from the project."""
    found = [
        entry
        for name, folder in packages
        for entry in _packages(root / folder, name, essential=folder == ".")
    ]
    found += [Entry(module, "module", module) for module in console_modules]
    for readme in (path for path in listing(root)[0] if _README.fullmatch(path.name)):
        text = _text(readme)
        found += [replace(entry, documented=True) for entry in _commands(root, text, follow=True)]
        found += _code_blocks(readme.name, text)
    if not found:
        scripts = (
            path
            for path in listing(root)[0]
            if path.suffix == ".py" and not _NOT_ENTRIES.fullmatch(path.stem)
        )
        found = [Entry(path.name, "script", path.name) for path in scripts] or list(
            _packages(root, "", essential=False)
        )
    firsts: dict[tuple[str, str], Entry] = {}
    for entry in found:
        first = firsts.setdefault((entry.kind, entry.target), entry)
        firsts[entry.kind, entry.target] = replace(
            first, command=first.command or entry.command, documented=first.documented or entry.documented
        )
    return list(firsts.values())[:_MOST]


def named_entry(root: Path, text: str) -> Entry:
    """For --entry."""
    if os.path.isfile(root / text):
        return Entry(text, "script", text, documented=True)
    if text.endswith(".py") or not all(part.isidentifier() for part in text.split(".")):
        raise BadInput(
            f"--entry {text!r} is neither a script in {root} nor the name of a module.",
            "Give its path from there.",
        )
    return Entry(text, "module", text, documented=True)


def _packages(folder: Path, name: str, *, essential: bool) -> Iterator[Entry]:
    """The one that bears the distribution's name, or else all that are not plainly beside the point."""
    inner = [path for base in (folder, folder / "src") for path in listing(base)[1]]
    names = [path.name for path in inner if path.name.isidentifier() and os.path.isfile(path / "__init__.py")]
    own = [each for each in names if versions.canonical(each) == name]
    chosen = own or [each for each in names if not _SIDE_FOLDERS.fullmatch(each.lower())]
    return (Entry(each, "package", each, essential=essential and len(chosen) == 1) for each in chosen)


def _commands(root: Path, text: str, *, follow: bool, here: str = ".") -> Iterator[Entry]:
    """With `follow`, also those of the shell scripts that it runs."""
    exported: tuple[str, ...] = ()
    for line in re.sub(r"\\[ \t]*\n", " ", text).split("\n"):
        for command in re.split(r"&&|[;|`]", line[:2000]):
            words = _words(command)
            path = tuple(
                part for word in words if word.startswith("PYTHONPATH=") for part in _search_path(word)
            )
            if words[:1] == ["export"]:
                exported += path
            elif words[:1] == ["cd"] and words[1:]:
                here = next(_inside(root, here, words[1], os.path.isdir), ".")
            for number, word in enumerate(words):
                if _LAUNCHER.fullmatch(word.rpartition("/")[2]):
                    yield from _launched(root, here, words[number + 1 :], (*path, *exported), command)
                    break
                run = word.startswith("./") or (number and _SHELL.fullmatch(words[number - 1]))
                if run and word.endswith(".py"):
                    yield from _launched(root, here, [word], (*path, *exported), command)
                elif run and follow and word.endswith((".sh", ".slurm", ".sbatch")):
                    for script in _inside(root, here, word, os.path.isfile):
                        lines = re.sub(r"(?m)^\s*#.*", "", _text(root / script))
                        yield from _commands(root, lines, follow=False, here=here)


def _launched(
    root: Path, here: str, words: Sequence[str], path: tuple[str, ...], command: str
) -> Iterator[Entry]:
    """The first of a launcher's arguments that is the project's code."""
    shown = " ".join(_words(command, unquoted=False)).removeprefix("uv run ")
    if not _PASTEABLE.fullmatch(shown) or _PLACEHOLDER.search(shown):
        shown = ""
    for before, word in zip(("", *words), words, strict=False):
        if word.endswith(".py"):
            for script in _inside(root, here, word, os.path.isfile):
                folder = here if os.path.isfile(root / here / word) else "."
                if Path(script).name != "setup.py":
                    yield Entry(script, "script", script, folder, path, shown if folder == "." else "")
                return
        elif before in ("-m", "--module") and all(part.isidentifier() for part in word.split(".")):
            for base in (here, ".", "src"):
                place = root / base / word.replace(".", "/")
                if os.path.isfile(f"{place}.py") or os.path.isfile(place / "__main__.py"):
                    folder = "." if base == "src" else base
                    yield Entry(word, "module", word, folder, path, shown if folder == "." else "")
                    return
            if word in ("pip", "pytest", "unittest", "venv"):
                return


def _code_blocks(file: str, text: str) -> Iterator[Entry]:
    for block in re.finditer(
        r"(?ms)^[ \t]*```[ \t]*(?:python3?|py|pycon)?[ \t]*\n(.*?)^[ \t]*```|^[ \t]*```.*?^[ \t]*```", text
    ):
        code = re.sub(r"(?m)[ \t]*(#.*)?$", "", block[1] or "")
        margin = min((len(line) - len(line.lstrip()) for line in code.split("\n") if line), default=0)
        # What is indented further is under a condition, or in a function.
        statements = [
            found[1] for found in _IMPORT.finditer(code) if len(found[0]) - len(found[0].lstrip()) <= margin
        ]
        if statements:
            yield Entry(f"{file}:{text.count(chr(10), 0, block.start()) + 1}", "code", "\n".join(statements))


def _words(command: str, *, unquoted: bool = True) -> list[str]:
    command = re.sub(r"^\s*([$>%]\s|!)|\s#.*", "", command)
    with contextlib.suppress(ValueError):
        return shlex.split(command) if unquoted else command.split()
    return command.split()


def _search_path(setting: str) -> Iterator[str]:
    for part in setting.partition("=")[2].split(":"):
        part = re.sub(r"^(\$\(pwd\)|\$\{?PWD\}?)", ".", part)
        if part and "$" not in part and not part.startswith(("/", "~")):
            yield os.path.normpath(part)


def _inside(root: Path, here: str, written: str, is_there: Callable[[Path], bool]) -> Iterator[str]:
    """At most one path from the root. It may be written from where `cd` has led."""
    for path in map(os.path.normpath, (os.path.join(here, written), written)):
        if path.isprintable() and not path.startswith(("..", "/")) and is_there(root / path):
            yield path
            return


def _text(path: Path) -> str:
    try:
        return files.read_text(path)[:500_000]
    except BadInput:
        return ""
