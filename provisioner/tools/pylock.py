"""Reads a resolver's answer from pylock.toml (PEP 751), taking one file for each package.

`packaging.pylock` would refuse answers that uv gives and installs, such as an sdist that ends in `.tar.bz2`.
"""

import datetime
import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from packaging.tags import Tag
from packaging.utils import BuildTag, parse_wheel_filename

from provisioner.core import files


class Resolved(Struct, frozen=True, kw_only=True):
    name: str
    version: str = ""
    url: str = ""
    """Where the file was found, or the whole of a git or archive requirement."""
    file: str = ""
    sha256: str = ""
    size: int = 0
    uploaded: datetime.date | None = None
    direct: bool = False
    """True if the requirement gave a URL, so that no index was used."""
    path: Path | None = None
    editable: bool = False
    private: bool = False
    """True if it comes from one of the user's extra indexes."""


def preferences(pins: Mapping[str, str]) -> str:
    packages = [{"name": name, "version": version} for name, version in sorted(pins.items())]
    return files.to_toml({"lock-version": "1.0", "created-by": "provision", "packages": packages})


def read(path: Path, tags: Sequence[Tag]) -> dict[str, Resolved]:
    """Reads the packages. `tags` holds the target's wheel tags, the best first."""
    ranks = {tag: -rank for rank, tag in enumerate(tags)}
    packages = files.read_toml(path).get("packages", [])
    return {package["name"]: _resolved(package, path.parent, ranks) for package in packages}


def _resolved(package: dict[str, Any], folder: Path, ranks: Mapping[Tag, int]) -> Resolved:
    name, version = package["name"], package.get("version", "")
    if vcs := package.get("vcs"):
        url = f"{vcs['type']}+{vcs['url']}@{vcs['commit-id']}{_subdirectory(vcs)}"
        return Resolved(name=name, version=version, url=url, direct=True)
    local = package.get("directory") or package.get("archive", {})
    if "path" in local:
        path = (folder / local["path"]).resolve()
        return Resolved(name=name, version=version, path=path, editable=local.get("editable", False))
    wheels = package.get("wheels")
    chosen = max(wheels, key=lambda wheel: _fit(wheel, ranks)) if wheels else local or package["sdist"]
    every = [*(wheels or ()), package.get("sdist", {})]
    uploaded = min((file["upload-time"] for file in every if "upload-time" in file), default=None)
    return Resolved(
        name=name,
        version=version,
        url=(chosen.get("url") or (folder / chosen["path"]).resolve().as_uri()) + _subdirectory(chosen),
        file=_file_name(chosen),
        sha256=chosen.get("hashes", {}).get("sha256", ""),
        size=chosen.get("size", 0),
        uploaded=uploaded and uploaded.date(),
        direct=bool(local),
    )


def _subdirectory(entry: dict[str, Any]) -> str:
    return f"#subdirectory={entry['subdirectory']}" if entry.get("subdirectory") else ""


def _file_name(entry: dict[str, Any]) -> str:
    location = urllib.parse.urlsplit(entry.get("url") or entry["path"]).path
    return str(entry.get("name") or urllib.parse.unquote(location.rpartition("/")[2]))


def _fit(wheel: dict[str, Any], ranks: Mapping[Tag, int]) -> tuple[int, BuildTag]:
    _, _, build, tags = parse_wheel_filename(_file_name(wheel))
    return max(ranks.get(tag, -len(ranks)) for tag in tags), build
