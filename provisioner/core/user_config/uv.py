"""The indexes that the user's uv variables and uv.toml name."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct

from provisioner.core import files

_REMEDY = "Correct your uv configuration."


class UvIndex(Struct, frozen=True):
    url: str
    name: str = ""
    default: bool = False
    explicit: bool = False
    """It serves only the packages that a uv project assigns to it."""
    format: str = "simple"


class _Table(Struct, frozen=True, rename="kebab"):
    index: tuple[UvIndex, ...] = ()
    index_url: str = ""
    extra_index_url: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()


def from_variables() -> Iterator[UvIndex]:
    """The indexes that uv's environment variables name. A relative path is left as the user wrote it."""
    default = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    yield from [_named(default, default=True)] if default else ()
    for variable in ("UV_INDEX", "UV_EXTRA_INDEX_URL"):
        yield from map(_named, os.environ.get(variable, "").split())
    yield from (UvIndex(url, format="flat") for url in os.environ.get("UV_FIND_LINKS", "").split(",") if url)


def from_files() -> Iterator[UvIndex]:
    """The indexes in uv's configuration files, in uv's order of priority.

    A uv.toml in the current folder belongs to a project, and is not read.
    """
    for path in _paths():
        written = files.read_toml(path, _REMEDY)
        for table in (
            files.convert(part, _Table, path, _REMEDY) for part in (written.get("pip", {}), written)
        ):
            for each in (
                *table.index,
                *([UvIndex(table.index_url, default=True)] if table.index_url else ()),
                *map(UvIndex, table.extra_index_url),
                *(UvIndex(url, format="flat") for url in table.find_links),
            ):
                url = _with_login(each.url, each.name) if "://" in each.url else str(path.parent / each.url)
                yield UvIndex(url, each.name, each.default, each.explicit, each.format)


def _paths() -> list[Path]:
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [Path(chosen).absolute()] if os.path.isfile(chosen) else []
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        return []
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "uv/uv.toml")
    folders = (*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc")
    system = [path for folder in folders if os.path.isfile(path := Path(folder, "uv/uv.toml"))]
    return [path for path in (user, *system[:1]) if path.is_absolute() and os.path.isfile(path)]


def _named(text: str, *, default: bool = False) -> UvIndex:
    """uv's variables take URL or NAME=URL."""
    name, url = found.groups() if (found := re.fullmatch(r"([\w.-]+)=(.+)", text)) else ("", text)
    return UvIndex(_with_login(url, name), name, default)


def _with_login(url: str, name: str) -> str:
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name.upper())
    user, password = (
        quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")
    )
    if not (name and (user or password) and url.startswith("http")) or "@" in url:
        return url
    return url.replace("://", f"://{user}:{password}@", 1)
