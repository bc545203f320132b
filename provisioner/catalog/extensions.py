"""The catalog's tables on CUDA extensions: who publishes wheels of them, and which compilers build them."""

import datetime
import functools
import re

from provisioner.catalog.catalog import read_table
from provisioner.catalog.tables import Table
from provisioner.core import sources, versions


class MakerReleases(Table, frozen=True, kw_only=True):
    """Some releases, and the builds of torch that they have wheels for."""

    releases: str | dict[str, str] = ""
    """One specifier for all of the maker's packages, or a specifier for each package."""
    since: datetime.date = datetime.date.min
    torch: str
    variants: str
    python: str = ""
    glibc: str = "2"

    def releases_of(self, package: str) -> str:
        return self.releases if isinstance(self.releases, str) else self.releases[package]


class Faulty(Table, frozen=True):
    releases: str
    torch: str
    variant: str = ""
    """If given, the wheels fail only with this variant of torch."""


class Maker(Table, frozen=True, kw_only=True):
    packages: tuple[str, ...]
    allowed_by: str = sources.EXTENSIONS
    url: str = ""
    pages: tuple[str, ...] = ()
    file: str = ""
    local: str = ""
    any_minor: bool = False
    only_if_pinned: tuple[str, ...] = ()
    wheels: tuple[MakerReleases, ...]
    faulty: tuple[Faulty, ...] = ()

    def rows_of(self, package: str) -> list[MakerReleases]:
        return [row for row in self.wheels if isinstance(row.releases, str) or package in row.releases]

    def is_faulty(self, releases: str, torch: str, variant: str) -> bool:
        """Whether the wheel of any of these releases is known not to work with that build of torch."""
        return any(
            versions.admits(row.torch, torch)
            and row.variant in ("", variant)
            and versions.overlap(row.releases, releases)
            for row in self.faulty
        )


class Abi(Table, frozen=True):
    torch: str
    variant: str = ""


class Makers(Table, frozen=True):
    framework: str
    cxx11_abi: tuple[Abi, ...]
    torch_in_names: dict[str, str]
    makers: dict[str, Maker]

    def name_of(self, package: str) -> str:
        """The name of the maker that publishes wheels of `package`, or "" if none is known."""
        return next((name for name, maker in self.makers.items() if package in maker.packages), "")

    def torch_in(self, text: str) -> str:
        """The releases of torch that the address of a page, or the name of a wheel, says it is for."""
        if text.startswith(("/", "file:")):  # A folder's name may mention a torch for any reason.
            return ""
        matches = ((re.search(pattern, text), template) for pattern, template in self.torch_in_names.items())
        return next((found.expand(template) for found, template in matches if found), "")

    def of(self, package: str) -> Maker | None:
        return self.makers.get(self.name_of(package))


class Label(Table, frozen=True):
    label: str
    nvcc: str
    packages: tuple[str, ...]
    headers: tuple[str, ...]


class GccLimit(Table, frozen=True):
    package: str
    releases: str
    cuda: str
    newest: str


class CompileCost(Table, frozen=True):
    gigabytes: int
    variables: dict[str, str]


class Compilers(Table, frozen=True):
    headers: tuple[str, ...]
    beside_old_nvcc: tuple[str, ...]
    nvidia: tuple[Label, ...]
    gcc_limits: tuple[GccLimit, ...]
    without_cuda: dict[str, str]
    job_gigabytes: int
    builds: dict[str, CompileCost]

    def label_for(self, cuda: str) -> Label | None:
        """The oldest NVIDIA label whose nvcc has the same major version as `cuda` and is at least as new."""
        same = (row for row in self.nvidia if versions.major(row.nvcc) == versions.major(cuda))
        return next((row for row in same if not versions.older(row.nvcc, cuda)), None)


@functools.cache
def makers() -> Makers:
    return read_table("extensions", Makers)


@functools.cache
def compilers() -> Compilers:
    return read_table("compilers", Compilers)
