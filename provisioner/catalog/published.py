"""Build records: what a package's own published metadata says, one TOML file for each package."""

import datetime
from collections.abc import Iterable

from msgspec import Struct

from provisioner.core import files
from provisioner.core.render import render

FORMAT = 1


class Wheels(Struct, frozen=True, omit_defaults=True):
    pythons: tuple[str, ...] = ()
    """Empty for a wheel that suits any Python."""
    glibc: str = ""


class Release(Struct, frozen=True, omit_defaults=True):
    version: str
    date: datetime.date
    requires_python: str = ""
    wheels: dict[str, Wheels] = {}
    """The keys are processors, such as "x86_64". Empty for a pure Python package."""
    requires: tuple[str, ...] = ()
    """Its requirements on the packages that the catalog watches."""
    advises: tuple[str, ...] = ()
    """The CUDA wheels that its extras ask for."""
    yanked: bool = False
    derived: bool = False
    """Whether only the user's `catalog refresh` found it. No shipped correction can know of it then."""


class Published(Struct, frozen=True):
    format: int
    releases: tuple[Release, ...]


def to_text(package: str, releases: Iterable[Release]) -> str:
    rows = [files.inline_toml(release) for release in releases]
    return render("published.toml", package=package, format=FORMAT, rows=rows)
