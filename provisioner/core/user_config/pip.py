"""The settings in the user's pip configuration that uv would otherwise ignore."""

import configparser
import os
from pathlib import Path

from provisioner.core import files
from provisioner.core.errors import BadInput


def pip_setting(key: str) -> str | None:
    """`key` as pip would see it for an install: from its variable, else from its files."""
    if value := os.environ.get(f"PIP_{key.upper().replace('-', '_')}"):
        return value
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return None
    system = [f"{folder}/pip/pip.conf" for folder in os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    config_home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    user = [chosen] if chosen else [f"{Path.home()}/.pip/pip.conf", f"{config_home}/pip/pip.conf"]
    parser = _Parser(strict=False, inline_comment_prefixes=("#", ";"))
    for path in map(Path, (*system, "/etc/pip.conf", *user)):
        if path.is_absolute() or chosen:
            parser.add(path)
    values = (parser.get(section, key, fallback="") for section in ("install", "global"))
    return next(filter(None, values), None)


class _Parser(configparser.RawConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr.lower().replace("_", "-").removeprefix("--")

    def add(self, path: Path) -> None:
        """A malformed file is an error, as it is for pip: it may name the index of a private package."""
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            return
        try:
            self.read_string(files.read_text(path))
        # The error is not passed on: it quotes the line, which may hold a login.
        except configparser.Error as failure:
            line = getattr(failure, "lineno", None) or getattr(failure, "errors", [(1,)])[0][0]
            remedy = "Correct that line. Settings have the form `key = value`, under a heading like [global]."
            raise BadInput(f"{path}:{line} is not valid pip configuration.", remedy) from None
