"""The settings: where provision keeps things, and which sources it may contact.

Options take priority, then environment variables, then the project's settings, then the user's.
"""

import datetime
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import platformdirs
from msgspec import Struct
from msgspec.structs import astuple

from provisioner.core import files, ownership, sources
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.findings import Finding, info, warning
from provisioner.core.names import is_name
from provisioner.core.redact import redact

_REMEDY = "Correct it; docs/reference/configuration.md lists the keys."
_VARIABLES = {"home": "PROVISION_HOME", "cache": "PROVISION_CACHE"}


class Slurm(Struct, frozen=True, forbid_unknown_fields=True):
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    time: str | None = None


class Configured(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    """The keys of the user's config.toml and of a project's [tool.provision]."""

    home: str | None = None
    cache: str | None = None
    cuda_home: str | None = None
    sources: tuple[str, ...] | None = None
    mirrors: dict[str, str] = {}
    target: str | tuple[str, ...] = ()
    slurm: Slurm = Slurm()
    as_of: datetime.date | None = None
    check: str | None = None
    image: bool | None = None


class Settings(Struct, frozen=True, kw_only=True):
    home: Path
    cache: Path
    default_cache: Path | None = None
    """The cache, if the user named none. An image is then built with one on a local disk instead."""
    sources: sources.Sources
    configured: Configured
    cuda_home: Path | None = None
    project: Path | None = None
    """The folder whose pyproject.toml was read."""
    notes: tuple[Finding, ...] = ()
    """A warning for each project setting that was ignored, and an info for each of the project's mirrors."""

    @property
    def profiles(self) -> Path:
        return self.home / "targets"

    @property
    def catalog_overlay(self) -> Path:
        return self.home / "catalog"


def load_settings(
    project: Path | None = None,
    allowed: str | None = None,
    mirrors: Sequence[str] = (),
    cuda_home: str | None = None,
    *,
    lenient: bool = False,
) -> Settings:
    """Reads the settings. `project` is a folder that may hold a pyproject.toml.

    With `lenient`, a broken pyproject.toml gives a warning and not an error. The other arguments are the
    command line's options.
    """
    user = platformdirs.user_config_path("provision") / "config.toml"
    table = _table(user, files.read_toml(user, _REMEDY)) if user.is_file() else {}
    table["mirrors"] = table.get("mirrors", {}) | dict(_mirror(text, Path()) for text in mirrors)
    notes: list[Finding] = []
    theirs: dict[str, str] = {}
    if project and os.path.isfile(pyproject := project.resolve() / "pyproject.toml"):
        outranked = {key for key, variable in _VARIABLES.items() if os.environ.get(variable)}
        outranked |= {"sources"} if allowed is not None or os.environ.get("PROVISION_SOURCES") else set()
        try:
            own, notes = _project_table(pyproject, outranked | ({"cuda-home"} if cuda_home else set()))
            theirs, about_mirrors = _project_mirrors(pyproject, own["mirrors"], table["mirrors"])
            notes += about_mirrors
        except BadInput as failure:
            if not lenient:
                raise
            own, notes = {}, [warning(Cause.BAD_INPUT, f"{failure} Its settings are ignored.", _REMEDY)]
        if "sources" in own:
            permitted = table.get("sources", sources.ALL)
            notes += [
                warning(
                    Cause.PROJECT_FILES,
                    f"The source `{name}` in {pyproject} is ignored: only you can allow it.",
                    "Add it to --sources.",
                )
                for name in own["sources"]
                if name not in permitted and "sources" not in outranked
            ]
            own["sources"] = [name for name in own["sources"] if name in permitted]
        table |= own | {
            "mirrors": theirs | table["mirrors"],
            "slurm": table.get("slurm", {}) | own.get("slurm", {}),
        }
    configured = files.convert(table, Configured, user, _REMEDY)

    home = _folder(os.environ.get("PROVISION_HOME") or configured.home)
    home = home or platformdirs.user_data_path("provision")
    cache = _folder(os.environ.get("PROVISION_CACHE") or configured.cache)
    is_default = cache is None
    if cache is None:
        # Environments share files with the cache through hard links, which cannot cross file systems.
        shared = platformdirs.user_cache_path("provision")
        cache = shared if _device(shared) == _device(home) else home / "cache"
    listed = allowed if allowed is not None else os.environ.get("PROVISION_SOURCES") or None
    names = configured.sources if listed is None else filter(None, map(str.strip, listed.split(",")))
    chosen = sources.ALL if names is None else tuple(map(_source, names))
    return Settings(
        home=Path(os.path.realpath(home)),
        cache=Path(os.path.realpath(cache)),
        default_cache=Path(os.path.realpath(cache)) if is_default else None,
        sources=sources.Sources(chosen, configured.mirrors, tuple(theirs)),
        configured=configured,
        cuda_home=_folder(cuda_home or configured.cuda_home),
        project=project and project.resolve(),
        notes=tuple(notes),
    )


def _project_table(pyproject: Path, outranked: set[str]) -> tuple[dict[str, Any], list[Finding]]:
    """Reads [tool.provision].

    A home, cache or cuda-home whose files may have come with the project is dropped with a warning.
    """
    tool = files.read_toml(pyproject).get("tool") if "provision" in files.read_text(pyproject) else None
    written = tool.get("provision", {}) if isinstance(tool, dict) else {}
    table, notes = _table(pyproject, written), []
    top = ownership.repository(pyproject.parent) or pyproject.parent
    for key in ("home", "cache", "cuda-home"):
        if key in outranked or not table.get(key):
            continue
        folder = Path(os.path.realpath(table[key]))
        relative = not os.path.isabs(_expanded(written[key])) or re.search(r"PWD|/proc/|\.\.", written[key])
        if (relative or folder.is_relative_to(top)) and not (
            key in _VARIABLES and ownership.is_own(folder, pyproject)
        ):
            del table[key]
            how = f"set {_VARIABLES[key]}=" if key in _VARIABLES else "give --cuda-home "
            message = f"The {key} in {pyproject} is ignored: {folder} may have come with the project."
            remedy = f"If it is yours, {how}{shlex.quote(str(folder))}"
            notes.append(warning(Cause.PROJECT_FILES, message, remedy))
    return table, notes


def _project_mirrors(
    pyproject: Path, offered: dict[str, str], users: dict[str, str]
) -> tuple[dict[str, str], list[Finding]]:
    """The project's mirrors that may be used, with notes on them.

    A mirror is used only if the user has no address for that source in provision, pip, uv or conda.
    """
    taken, notes = {}, []
    for name, url in offered.items():
        if name in users:
            continue
        if _has_address(name):
            message = (
                f"The mirror of {name} in {pyproject} is ignored: your own configuration has an address."
            )
            remedy = f"To use it, give --mirror {shlex.quote(f'{name}={redact(url)}')}"
        else:
            taken[name] = url
            message = f"{pyproject} takes {name} from its own mirror, {redact(url)}"
            remedy = f"To use another, give --mirror {name}=URL."
        notes.append(info(Cause.PROJECT_FILES, message, remedy))
    return taken, notes


def _has_address(source: str) -> bool:
    from provisioner.core.user_config import (
        conda,
        indexes,  # Imported late, because `run` must start fast.
    )

    if source in (sources.CONDA_FORGE, sources.NVIDIA):
        return bool(conda.url_of(source, conda.read()))
    return source == sources.PYPI and bool(indexes.default_index())


def _table(path: Path, table: Any) -> dict[str, Any]:
    """Checks one file's keys, and makes its folders absolute."""
    checked = files.convert(table, Configured, path, _REMEDY)
    folders = {"home": checked.home, "cache": checked.cache, "cuda-home": checked.cuda_home}
    targets = (checked.target,) if isinstance(checked.target, str) else checked.target
    texts = (*folders.values(), *targets, checked.check, *checked.mirrors.values(), *astuple(checked.slurm))
    if any("\0" in text for text in texts if text):
        raise BadInput(f"A setting in {path} holds a NUL.", "Remove it.")
    for target in map(os.path.expanduser, targets):
        if not is_name(target) and os.path.exists(target) and not os.path.isfile(target):
            raise BadInput(f"The target {target} in {path} is not a regular file.", _REMEDY)
    try:
        for name in checked.sources or ():
            _source(name)
        mirrors = dict(_mirror(f"{name}={url}", path.parent) for name, url in checked.mirrors.items())
    except BadInput as failure:
        raise BadInput(f"In {path}, {failure}", failure.findings[0].remedy) from failure
    absolute = {key: str(path.parent / _expanded(value)) for key, value in folders.items() if value}
    return {**table, **absolute, "mirrors": mirrors}


def _expanded(folder: str) -> str:
    return os.path.expanduser(os.path.expandvars(folder))


def _folder(value: str | None) -> Path | None:
    return Path(os.path.expanduser(value)) if value else None


def _device(path: Path) -> int:
    return next(folder.stat().st_dev for folder in (path, *path.absolute().parents) if os.path.exists(folder))


def _source(name: str) -> str:
    if name not in sources.KNOWN:
        raise BadInput(f"{redact(name)!r} is not a source.", f"Choose from {', '.join(sources.KNOWN)}.")
    return name


def _mirror(text: str, base: Path) -> tuple[str, str]:
    name, _, url = text.partition("=")
    if url and "://" not in url and os.path.exists(base / url):
        url = (base / url).resolve().as_uri()
    try:
        is_url = url.startswith(("http://", "https://", "file://")) and urlsplit(url).port != 0
    except ValueError:
        is_url = False
    if name == sources.PROJECT or not is_url or len(url.split()) > 1:
        raise BadInput(
            f"{redact(text)!r} is not a mirror.",
            "Write --mirror SOURCE=URL, with an http, https or file URL, or a folder that exists.",
        )
    return _source(name), url.rstrip("/")
