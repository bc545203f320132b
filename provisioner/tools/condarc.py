"""A channel's address according to the user's conda configuration."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from provisioner import files

_USUAL = ("/etc/conda/.condarc", "~/.condarc", "~/.mambarc")


def read(paths: Sequence[str] = ()) -> dict[str, Any]:
    """Later files win. With none given, reads the usual ones."""
    merged: dict[str, Any] = {}
    for name in paths or (*_USUAL, os.environ.get("CONDARC", "")):
        if os.path.isfile(path := os.path.expanduser(name)):
            with contextlib.suppress(yaml.YAMLError):
                found = yaml.safe_load(os.path.expandvars(files.read_text(Path(path))))
                merged |= found if isinstance(found, dict) else {}
    alias = os.environ.get("MAMBA_CHANNEL_ALIAS") or os.environ.get("CONDA_CHANNEL_ALIAS")
    return merged | ({"channel_alias": alias} if alias else {})


def url_of(channel: str, configuration: Mapping[str, Any]) -> str | None:
    if "://" in channel:
        return channel.rstrip("/")
    if mirrors := (configuration.get("mirrored_channels") or {}).get(channel):
        return str(mirrors[0]).rstrip("/")
    base = (configuration.get("custom_channels") or {}).get(channel) or configuration.get("channel_alias")
    return f"{base.rstrip('/')}/{channel}" if base else None
