"""Reads the arguments of a pip, uv, Poetry, conda or apt command that installs something."""

import itertools
import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

_INSTALL = re.compile(
    r"""(?:conda\ run\ (?:--[\w-]+\ )*-[np]\ \S+\ (?:--[\w-]+\ )*)?
    (?:(?P<pip>(?:uv\ |python[\d.]*\ -m\ )?pip[\d.]*(?:\ -\S+){0,5}\ install|uv\ add|uv\ pip\ sync)
      | (?P<conda>(?:conda|mamba|micromamba)\ (?:env\ )?(?:create|install|update))
      | (?:uv|poetry|pdm|pipenv)\ (?:install|sync)|python[\d.]*\ setup\.py\ (?:install|develop)
    )(?!\S)""",
    re.VERBOSE,
)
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
_OF_SETUPTOOLS = {"--user", "--no-deps", "--force", "--record", "--install-dir", "--home", "--verbose"}
_PROSE = {"and", "or", "to", "if", "then", "for", "the", "in", "with", "from", "which"}


class Install(Struct):
    tool: Literal["pip", "conda", "own"]
    """`own` installs the project from its packaging files, as `uv sync` does."""
    is_uv_sync: bool
    is_setup: bool = False
    packages: list[str] = []
    files: list[str] = []
    indexes: list[tuple[str, bool]] = []
    """Each URL, and whether it is a page of links."""
    channels: list[str] = []
    options: dict[str, list[str]] = {}

    @property
    def own_flags(self) -> tuple[str, ...]:
        """Those of `setup.py develop` that setuptools does not know, so that the script itself reads them."""
        flags = (each for each in self.options if re.fullmatch(r"--\w[\w-]*", each))
        return tuple(flag for flag in flags if flag not in _OF_SETUPTOOLS and flag not in _WITH_VALUE)

    def values(self, *options: str) -> list[str]:
        given = " ".join(value for option in options for value in self.options.get(option, ()))
        return re.findall(r"[\w.-]+", given)


def parse_install(program: str, arguments: Sequence[str]) -> Install | None:
    """None for a command that installs nothing."""
    start = _INSTALL.match(" ".join([program, *arguments[:10]]))
    if not start:
        return None
    tool: Literal["pip", "conda", "own"] = "pip" if start["pip"] else "conda" if start["conda"] else "own"
    install = Install(tool, is_uv_sync=tool == "own" and program == "uv", is_setup="setup.py" in start[0])
    words, option = iter(arguments[start[0].count(" ") :]), ""
    for word in words:
        if word in _PROSE or word.startswith(("<", ">", "(")):
            break
        if word == "@" and install.packages:
            install.packages[-1] += f"@{next(words, '')}"
        elif word.startswith("-"):
            option, _, value = word.partition("=")
            option = "-r" if re.fullmatch(r"-[Uqv]+r", option) else option
            install.options.setdefault(option, [])
            if option in _WITH_VALUE or (tool == "own" and option in _OWN_OPTIONS):
                _add_option(install, option, value or next(words, ""))
        else:
            is_folder = option in ("-e", "--editable") and not re.search(r"[/:]|^\.", word)
            install.packages.append(f"./{word}" if is_folder else word)
            option = ""
    return install


def apt_packages(program: str, arguments: Sequence[str]) -> list[str]:
    """The names after `apt install`, without any version or architecture. Empty for another command."""
    if program not in ("apt", "apt-get") or "install" not in arguments:
        return []
    words = itertools.takewhile(lambda word: word not in _PROSE, arguments[arguments.index("install") + 1 :])
    found = (re.fullmatch(r"([a-z0-9][a-z0-9.+-]{1,63})(?::\w+)?(?:=\S+)?", word) for word in words)
    return [name[1] for name in found if name and not name[1].endswith((".deb", "-"))]


def _add_option(install: Install, option: str, value: str) -> None:
    install.options[option].append(value)
    if option in _FILE_OPTIONS[install.tool]:
        install.files.append(value)
    elif install.tool == "pip" and option in _INDEX_OPTIONS:
        install.indexes.append((value, option in ("-f", "--find-links")))
    elif install.tool == "conda" and option in ("-c", "--channel"):
        install.channels.append(value)
