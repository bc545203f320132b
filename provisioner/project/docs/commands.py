"""Finds pip, uv and conda commands in documentation and Dockerfiles."""

import re
import shlex
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from provisioner.project.formats.requirements import logical_lines

_LINE_LIMIT = 20_000
_START = re.compile(
    r"""(?:(?:[-*>$%!]|\d+\.|\([\w.-]+\)|RUN|sudo|--mount=\S+\s|-[HE]
      | [A-Z_][A-Z0-9_]*=(?:"[^"]*"|'[^']*'|\S*)(?=\s))\s*){0,12}
    (?:\S*/)?(?:
        (?P<pip>(?:uv\s+|python[\d.]*\s+-m\s+)?pip[\d.]*(?:\s+-\S+){0,5}\s+install|uv\s+add|uv\s+pip\s+sync)
      | (?P<conda>(?:conda|mamba|micromamba)\s+(?:env\s+)?(?:create|install|update))
      | (?P<own>(?:uv|poetry|pdm|pipenv)\s+(?:install|sync)|python[\d.]*\s+setup\.py\s+(?:install|develop))
    )(?:\s|$)""",
    re.VERBOSE,
)
_CODE = re.compile(r"`([^`]+)`|<(?:code|pre)>([^<]+)")
_VERBS = re.compile(r"install|create|update|sync|add|develop|cd |clone")
_CD = re.compile(r"[\s$>%]*cd\s+[\"']?([^\s\"']+)")
_FILE_OPTIONS = {"pip": ("-r", "--requirement"), "conda": ("-f", "--file"), "own": ()}
_INDEX_OPTIONS = ("-f", "--find-links", "-i", "--index-url", "--extra-index-url", "--index")
_WITH_VALUE = {
    *_INDEX_OPTIONS,
    *("-r", "--requirement", "--file", "-c", "--channel", "--constraint", "-n", "--name", "-p", "--prefix"),
    *("--python", "-t", "--target", "--trusted-host", "--no-binary", "--only-binary", "--upgrade-strategy"),
    *("--global-option", "--install-option", "--config-settings", "-C", "--timeout", "--default-timeout"),
    *("--retries", "--cache-dir", "--root", "--src", "--progress-bar", "--use-feature", "--use-deprecated"),
    *("--extra", "--group", "--clone", "--solver", "--torch-backend", "--index-strategy", "--proxy"),
}
_OWN_OPTIONS = ("--no-group", "--extras", "-E", "--with")
_PROSE = {"and", "or", "to", "if", "then", "for", "the", "in", "with", "from", "which"}


class Command(Struct):
    tool: Literal["pip", "conda", "own"]
    """`own` installs the project from its packaging files, as `uv sync` does."""
    line: int
    packages: list[str] = []
    files: list[str] = []
    indexes: list[tuple[str, bool]] = []
    """Each URL, and whether it is a page of links."""
    channels: list[str] = []
    moves: tuple[str, ...] = ()
    """The folders that `cd` has entered since the last heading or `git clone`."""
    options: dict[str, list[str]] = {}
    is_uv_sync: bool = False
    editables: list[str] = []
    """Those of `packages` that follow -e, where a bare name is a folder."""

    def values(self, *options: str) -> list[str]:
        return [
            word
            for option in options
            for word in re.findall(r"[\w.-]+", " ".join(self.options.get(option, ())))
        ]


def find_commands(text: str) -> Iterator[Command]:
    # A heading starts again at the root. As it is, it would be dropped as a comment.
    lines = ["cd /" if line.startswith("##") else line for line in text.split("\n")]
    moves: tuple[str, ...] = ()
    cloned = ""
    for number, line in logical_lines(lines):
        if len(line) > _LINE_LIMIT or not _VERBS.search(line):
            continue
        for code in ["".join(groups) for groups in _CODE.findall(line)] or [line]:
            for part in re.split(r"&&|\|\|?|;(?!\s*(?:python_|sys_|platform_|os_))", code):
                if start := _START.match(part.strip()):
                    tool: Literal["pip", "conda", "own"] = (
                        "pip" if start["pip"] else "conda" if start["conda"] else "own"
                    )
                    command = Command(
                        tool, number, moves=moves, is_uv_sync=(start["own"] or "").startswith("uv")
                    )
                    yield _parsed(command, part.strip()[start.end() :])
                elif move := _CD.match(part):
                    folder = move[1].rstrip("/")
                    moves = () if folder in ("", cloned) else (*moves[-8:], folder)
                elif "git clone " in part:
                    last = [word for word in part.split() if not word.startswith("-")][-1]
                    moves, cloned = (), last.rpartition("/")[2].removesuffix(".git")


def _parsed(command: Command, arguments: str) -> Command:
    try:
        words = iter(shlex.split(re.sub(r"(?<=\S) @ (?=\S)", "@", arguments)))
    except ValueError:
        return command
    option = ""
    for word in words:
        if word in _PROSE or re.match(r"\d?[<>]|\(", word):
            break
        if not word.startswith("-"):
            command.packages.append(word)
            command.editables += [word] if option in ("-e", "--editable") else []
            option = ""
            continue
        option, _, value = word.partition("=")
        option = "-r" if re.fullmatch(r"-[Uqv]+r", option) else option
        values = command.options.setdefault(option, [])
        if option not in _WITH_VALUE and not (command.tool == "own" and option in _OWN_OPTIONS):
            continue
        values.append(value := value or next(words, ""))
        if option in _FILE_OPTIONS[command.tool]:
            command.files.append(value)
        elif command.tool == "pip" and option in _INDEX_OPTIONS:
            command.indexes.append((value, option in ("-f", "--find-links")))
        elif command.tool == "conda" and option in ("-c", "--channel"):
            command.channels.append(value)
    return command
