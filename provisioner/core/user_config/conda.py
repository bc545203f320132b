"""A channel's address according to the user's conda configuration."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from provisioner.core import files
from provisioner.core.errors import BadInput

_FOLDERS = (
    *("/etc/conda", "/var/lib/conda", "$CONDA_ROOT", "$MAMBA_ROOT_PREFIX"),
    *("$XDG_CONFIG_HOME/conda", "~/.config/conda", "~/.conda"),
    *("$XDG_CONFIG_HOME/mamba", "~/.config/mamba", "~/.mamba"),
)
_NAMES = (".condarc", "condarc", "condarc.d/*.y*ml", ".mambarc", "mambarc", "mambarc.d/*.y*ml")


def read(paths: Sequence[str] = ()) -> dict[str, Any]:
    """Merges the configuration files at `paths`, or else the usual ones. Later files take priority."""
    import yaml  # Too slow to load for every command.

    merged: dict[str, Any] = {}
    for path in filter(os.path.isfile, map(os.path.expanduser, paths or _usual())):
        try:
            text = files.read_text(Path(path)) if os.access(path, os.R_OK) else ""
            found = yaml.safe_load(os.path.expandvars(text))
        # The error is not passed on: it quotes the line, which may hold a login.
        except (yaml.YAMLError, ValueError):
            raise BadInput(f"{path} is not valid YAML.", "Correct your conda configuration.") from None
        for key, value in found.items() if isinstance(found, dict) else ():
            both = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merged[key] | value if both else value
    alias = os.environ.get("MAMBA_CHANNEL_ALIAS") or os.environ.get("CONDA_CHANNEL_ALIAS")
    return merged | ({"channel_alias": alias} if alias else {})


def url_of(channel: str, configuration: Mapping[str, Any]) -> str | None:
    def entry(key: str) -> Any:
        return table.get(channel) if isinstance(table := configuration.get(key), dict) else None

    if "://" in channel:
        return channel.rstrip("/")
    if mirrors := entry("mirrored_channels"):
        return str(mirrors[0] if isinstance(mirrors, list) else mirrors).rstrip("/")
    base = entry("custom_channels") or configuration.get("channel_alias")
    return f"{str(base).rstrip('/')}/{channel}" if base else None


def _usual() -> Iterator[str]:
    """Where conda and mamba look. An active environment's files are left out, as it may be a project's."""
    installed = os.environ.get("CONDA_EXE", "").rpartition("/bin/")[0]
    for folder in (os.path.expanduser(os.path.expandvars(each)) for each in (installed, *_FOLDERS)):
        if os.path.isabs(folder):
            for name in _NAMES:
                yield from sorted(glob.glob(f"{glob.escape(folder)}/{name}"))
    yield from ("~/.condarc", "~/.mambarc", os.environ.get("CONDARC", ""), os.environ.get("MAMBARC", ""))
