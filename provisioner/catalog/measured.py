"""Measurements of the real wheels of GPU packages other than the frameworks."""

from collections.abc import Iterable

from msgspec import Struct

from provisioner.catalog.published import Release
from provisioner.core import files
from provisioner.core.render import render

FORMAT = 1


class MeasuredBinary(Struct, frozen=True, omit_defaults=True):
    """One file of an x86-64 wheel that uses CUDA."""

    file: str
    links: tuple[str, ...] = ()
    """The CUDA libraries that the loader must find for it. A copy in the wheel has a hash in its name."""
    names: tuple[str, ...] = ()
    """Other CUDA libraries whose names occur in the file, which it may load at run time."""
    code: str = ""
    nvcc: str = ""
    """The version of the nvcc that compiled it, if the file records that."""
    ptx: str = ""
    """The version of its PTX."""


class Measurement(Struct, frozen=True, omit_defaults=True):
    release: Release
    binaries: tuple[MeasuredBinary, ...] = ()


class Measured(Struct, frozen=True):
    format: int
    releases: tuple[Measurement, ...]


def to_text(package: str, releases: Iterable[Measurement]) -> str:
    rows = [files.inline_toml(release) for release in releases]
    return render("measured.toml", package=package, format=FORMAT, rows=rows)
