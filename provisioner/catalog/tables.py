"""The shapes of the catalog's written tables. The comments in data/ explain the facts themselves."""

import datetime
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from provisioner import versions
from provisioner.causes import Cause

Supply = Literal["wheels", "conda", "pinned", "bundled"]
PtxasUse = Literal["required", "wanted", "no"]


class Table(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    source: str = ""
    unconfirmed: str = ""


class Drivers(Table, frozen=True):
    native: dict[str, str]
    lowest: dict[str, str]


class Architecture(Table, frozen=True):
    family: str
    first: str
    last: str = ""
    last_driver: str = ""


class Architectures(Table, frozen=True):
    capability: dict[str, Architecture]


class CudnnRange(Table, frozen=True):
    versions: str
    lowest: str
    highest: str


class Ptxas(Table, frozen=True):
    sound_from: str
    system_toolkit: str


class Defect(Table, frozen=True):
    library: str
    versions: str
    capabilities: str
    effect: str


class Nvcc(Table, frozen=True):
    on_conda_forge_from: str
    conda: tuple[str, ...]
    gcc: dict[str, str]

    def newest_gcc(self, cuda: str) -> str:
        return [gcc for start, gcc in self.gcc.items() if not versions.older(cuda, start)][-1]


class Hardware(Table, frozen=True):
    drivers: Drivers
    architectures: Architectures
    cudnn: tuple[CudnnRange, ...]
    defects: tuple[Defect, ...]
    nvcc: Nvcc
    ptxas: Ptxas

    def native_cuda(self, driver: str) -> str | None:
        known = [
            cuda for branch, cuda in self.drivers.native.items() if int(branch) <= versions.major(driver)
        ]
        return known[-1] if known else None

    def lowest_driver(self, cuda: str) -> str | None:
        return for_cuda(self.drivers.lowest, cuda)


class Query(Table, frozen=True):
    symbol: str
    style: Literal["property", "pair", "cuda", "nccl"]


class Library(Table, frozen=True):
    title: str
    wheels: dict[str, str]
    toolkit: bool = True
    """Whether it is released as part of the CUDA toolkit."""
    on_demand: bool = False
    """Whether a framework can start, and do most of its work, without it."""
    sonames: dict[str, str] = {}
    files: tuple[str, ...] = ()
    aliases: dict[str, tuple[str, ...]] = {}
    kernels: tuple[str, ...] = ()
    query: Query | None = None
    cuda_symbol: str = ""
    self_checks: tuple[str, ...] = ()
    lazy_parts: dict[str, tuple[str, ...]] = {}
    no_older_than: tuple[str, ...] = ()
    brings: tuple[str, ...] = ()

    def wheel(self, cuda: str) -> str | None:
        return for_cuda(self.wheels, cuda)

    def soname(self, cuda: str, cudnn: str | None) -> str | None:
        pattern = for_cuda(self.sonames, cuda)
        return pattern and pattern.format(cuda=versions.first(cuda, 2), cudnn=versions.first(cudnn or "", 1))


class Correction(Table, frozen=True):
    when: tuple[str, ...]
    needs: str
    reason: str
    cause: Cause = Cause.PYTHON_PACKAGE_DRIFT
    planning_only: bool = False
    """Worth avoiding, but no proof that an existing environment is broken."""


class Withdrawn(Table, frozen=True):
    version: str
    date: datetime.date
    pythons: tuple[str, ...]
    glibc: str


class Code(Table, frozen=True):
    code: str
    versions: str = ""
    cuda: str = ""
    arch: str = ""


class Ceiling(Table, frozen=True):
    versions: str
    capability: str


class OneThread(Table, frozen=True):
    """Releases that fail with a ptxas newer than the driver, unless they compile on one thread."""

    versions: str
    flags: dict[str, str]


class Companion(Table, frozen=True):
    """A package that must match the framework's core."""

    always: bool = False
    variants: bool = False
    lowest_core: dict[str, str] = {}
    highest_core: dict[str, str] = {}


class Series(Struct, frozen=True, forbid_unknown_fields=True):
    """One variant of a run of releases. With neither `cuda` nor `supply`, a CPU build."""

    versions: str = ""
    package: str = ""
    plugins: tuple[str, ...] = ()
    local: str = ""
    source: str = "pypi"
    page: str = ""
    cuda: str | None = None
    cudnn: str | None = None
    toolkits: str = ""
    supply: Supply = "wheels"
    arches: tuple[str, ...] = ()
    may_not_exist: bool = False
    unconfirmed: str = ""


class FrameworkTable(Table, frozen=True):
    title: str
    core: str
    """The package with the compiled code."""
    reported: str
    """The package whose version people mean."""
    module: str
    binaries: tuple[str, ...]
    ptxas: PtxasUse
    memory_advice: str
    builds: tuple[Series, ...]
    aliases: tuple[str, ...] = ()
    gpu_names: tuple[str, ...] = ()
    yields_to: tuple[str, ...] = ()
    implied_by: tuple[str, ...] = ()
    dependents_follow: bool = False
    """Whether the packages built on it work only with the releases of their own time."""
    small: bool = False
    """Whether its CPU wheels are small enough to try several releases."""
    rewritten_in: str = ""
    """A release that does not run the code written for those before it."""
    libraries: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    flags: dict[str, str] = {}
    extension_variables: dict[str, str] = {}
    probe_variables: dict[str, str] = {}
    cpu_variables: dict[str, str] = {}
    withdrawn: tuple[Withdrawn, ...] = ()
    code: tuple[Code, ...] = ()
    ceilings: tuple[Ceiling, ...] = ()
    one_thread: OneThread | None = None
    companions: dict[str, Companion] = {}

    def one_thread_flags(self, packages: Mapping[str, str]) -> dict[str, str]:
        needed, version = self.one_thread, packages.get(self.core)
        return needed.flags if needed and version and versions.admits(needed.versions, version) else {}

    def owns(self, package: str) -> bool:
        return package == self.core or package in self.companions or matches(package, self.aliases)


class CondaCudnn(Table, frozen=True):
    version: str
    cuda: str


class Conda(Table, frozen=True):
    toolkits: tuple[str, ...]
    cudnn: tuple[CondaCudnn, ...]
    flavours: tuple[str, ...]
    cuda: tuple[str, ...]
    not_cuda: tuple[str, ...]
    follows_framework: tuple[str, ...]
    system: tuple[str, ...]
    not_system: tuple[str, ...]
    not_from_pypi: tuple[str, ...]
    replaced_channels: tuple[str, ...]
    pypi_names: dict[str, str]
    programs: dict[str, tuple[str, ...]]

    def pypi_name(self, name: str) -> str:
        return self.pypi_names.get(name) or versions.canonical(name)

    def is_cuda(self, name: str) -> bool:
        return matches(name, self.cuda) and name not in self.not_cuda

    def is_system(self, name: str) -> bool:
        return matches(name, self.system) and name not in self.not_system


class Packages(Table, frozen=True):
    basics: tuple[str, ...]
    with_frameworks: tuple[str, ...]
    editable_from: dict[str, datetime.date]
    extensions: tuple[str, ...]
    extension_tools: tuple[str, ...]
    build_modules: dict[str, str]
    preferred: dict[str, str]
    in_python: tuple[str, ...]
    other_systems: tuple[str, ...]
    misnamed: dict[str, str]
    namesakes: tuple[str, ...]
    providers: dict[str, str]
    wheel_pages: dict[str, tuple[str, ...]]
    last_pythons: dict[str, str]
    moved: dict[str, str]

    def last_python(self, error: str) -> str | None:
        return next((python for sign, python in self.last_pythons.items() if sign in error), None)

    def provider(self, module: str) -> str | None:
        """The package that is known to have this module, or the one that it is in."""
        parts = module.split(".")
        named = next(filter(None, (self.providers.get(".".join(parts[:n])) for n in (2, 1))), None)
        return named or (own if (own := versions.canonical(parts[0])) in self.namesakes else None)

    def wheels_at(self, url: str) -> tuple[str, ...]:
        return next((names for page, names in self.wheel_pages.items() if fnmatchcase(url, page)), ())

    def current_url(self, url: str) -> str:
        return next((new + url[len(old) :] for old, new in self.moved.items() if url.startswith(old)), url)

    def editable_cutoffs(self, as_of: datetime.date) -> dict[str, datetime.date]:
        return {name: date for name, date in self.editable_from.items() if date > as_of}


class Starting(Table, frozen=True):
    variables: dict[str, str]
    needs: dict[str, tuple[str, ...]]
    about: dict[str, tuple[str, ...]]
    libraries: dict[str, str]
    programs: dict[str, str]


class Address(Table, frozen=True):
    url: str


class Pythons(Table, frozen=True):
    released: dict[str, datetime.date]


class Tracked(Table, frozen=True):
    versions: str = ""
    sdists: bool = False
    metadata: bool = True


class Tracking(Table, frozen=True):
    watched: tuple[str, ...]
    packages: dict[str, Tracked]


def for_cuda(table: dict[str, str], cuda: str) -> str | None:
    """The entry for this CUDA's minor, else for its major, else for any."""
    return table.get(versions.first(cuda, 2)) or table.get(versions.first(cuda, 1)) or table.get("any")


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
