"""Hosts kept in files: saved profiles, and the JSON that `detect --json` prints."""

import json
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from provisioner.core import files
from provisioner.core.errors import BadInput
from provisioner.core.names import checked_name, is_name
from provisioner.target.host import Host
from provisioner.target.values import checked_host

_FORMAT = 1
_REMEDY = "Correct the file, or make it again with `provision detect --save NAME` on that machine."


class _Hosts(Struct, frozen=True):
    hosts: tuple[Host, ...]


class _Profile(Struct, frozen=True):
    format: int
    hosts: tuple[Host, ...]


def save_profile(folder: Path, name: str, hosts: Sequence[Host]) -> Path:
    """Replaces any profile of that name, and returns its file."""
    path = _path(folder, name)
    try:
        files.write_text(path, files.to_toml(_Profile(_FORMAT, tuple(hosts))))
    except OSError as failure:
        raise BadInput(
            f"Cannot write {path}: {failure.strerror}.", "Set PROVISION_HOME to a folder that you can write."
        ) from failure
    return path


def load_profile(folder: Path, name: str) -> tuple[Host, ...]:
    path, saved = _path(folder, name), profile_names(folder)
    if name not in saved:
        known = f" Saved profiles: {', '.join(saved)}." if saved else ""
        raise BadInput(
            f"There is no profile or file named {name!r}.{known}",
            f"Run `provision detect --save {name}` on that machine, or give a file of nvidia-smi output.",
        )
    return read_profile(path)


def profile_names(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.toml") if is_name(path.stem))


def read_profile(path: Path) -> tuple[Host, ...]:
    return _checked(files.read_versioned(path, _Profile, _FORMAT, _REMEDY).hosts, path)


def parse_detected(text: str, path: Path) -> tuple[Host, ...]:
    """The hosts in the JSON `text`, which was read from `path`."""
    remedy = "Make the file again with `provision detect --json` on that machine."
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as failure:
        raise BadInput(f"{path} is not valid JSON: {failure}.", remedy) from failure
    return _checked(files.convert(data, _Hosts, path, remedy).hosts, path)


def _path(folder: Path, name: str) -> Path:
    return folder / f"{checked_name(name, 'profile')}.toml"


def _checked(hosts: tuple[Host, ...], path: Path) -> tuple[Host, ...]:
    if not hosts:
        raise BadInput(f"{path} lists no host.", _REMEDY)
    checked = []
    for host in hosts:
        try:
            checked.append(checked_host(host))
        except BadInput as failure:
            raise BadInput(f"{path}, host {host.name!r}: {failure}", failure.findings[0].remedy) from failure
    return tuple(checked)
