"""The types of the catalog's tables. The comments in data/ explain the facts themselves."""

import datetime
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from provisioner.core import versions
from provisioner.core.causes import Cause

Supply = Literal["wheels", "conda", "pinned", "bundled"]
PtxasUse = Literal["required", "wanted", "no"]


class Table(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    source: str = ""
    unconfirmed: str = ""


class Drivers(Table, frozen=True):
    native: dict[str, str]
    lowest: dict[str, str]
    several_mig_from: str


class CompatRelease(Table, frozen=True):
    conda: str
    driver: str
    branches: tuple[str, ...]


class ForwardCompat(Table, frozen=True):
    folder: str
    libraries: tuple[str, ...]
    releases: dict[str, CompatRelease]


class Architecture(Table, frozen=True):
    family: str
    first: str
    last: str = ""
    last_driver: str = ""
    jetson: bool = False
    generic_from: str = ""
    """The first CUDA whose ordinary aarch64 builds run on this Jetson."""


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


class Breakage(Table, frozen=True):
    """A feature that fails on these GPUs when the library comes from this range of CUDA releases."""

    library: str
    cuda: str
    capabilities: str
    effect: str
    inside: str = ""
    """The releases of a framework whose built-in copy of the library is affected.

    If this is empty, the row is about the library that the environment loads.
    """


class Nvcc(Table, frozen=True):
    on_conda_forge_from: str
    conda: tuple[str, ...]
    gcc: dict[str, str]

    def newest_gcc(self, cuda: str) -> str:
        return [gcc for start, gcc in self.gcc.items() if not versions.older(cuda, start)][-1]


class Hardware(Table, frozen=True):
    drivers: Drivers
    forward_compat: ForwardCompat
    architectures: Architectures
    cudnn: tuple[CudnnRange, ...]
    defects: tuple[Defect, ...]
    breakages: tuple[Breakage, ...]
    nvcc: Nvcc
    ptxas: Ptxas

    def branch(self, driver: str) -> str:
        """The branch that a driver belongs to.

        Windows drivers, which WSL2 reports, have higher numbers than their branch: 581.57 belongs to 580.
        """
        known = [branch for branch in self.drivers.native if int(branch) <= versions.major(driver)]
        return known[-1] if known else versions.first(driver, 1)

    def native_cuda(self, driver: str) -> str | None:
        return self.drivers.native.get(self.branch(driver))

    def arrived_after(self, cuda: str, capability: str) -> str | None:
        """The first CUDA that knows this compute capability, if `cuda` is older than that."""
        ours = self.architectures.capability.get(capability)
        return ours.first if ours and versions.older(cuda, ours.first) else None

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
    """Whether only planning applies it.

    Such a combination is worth avoiding, but an existing environment that has it may still work.
    """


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


class Flags(Table, frozen=True):
    """Flags that only some releases need."""

    when: tuple[str, ...]
    """The flags are needed if an installed package meets any one of these requirements."""
    flags: dict[str, str]
    beside: tuple["Flags", ...] = ()
    """More flags, which other packages need in order to work with these."""
    unknown_to: tuple[str, ...] = ()
    """Releases that read the same variable and abort on these flags. With one installed, none is set."""

    def needed(self, packages: Mapping[str, str]) -> bool:
        return bool(installed_of(self.when, packages))

    def to_set(self, packages: Mapping[str, str]) -> list[tuple[str, str]]:
        if not self.needed(packages) or installed_of(self.unknown_to, packages):
            return []
        return [*self.flags.items(), *(flag for other in self.beside for flag in other.to_set(packages))]


class Companion(Table, frozen=True):
    """A package that must match the framework's core."""

    always: bool = False
    variants: bool = False
    """Whether it is built once for each variant of the core that it was released with."""
    labelled: str = ""
    """The releases whose x86-64 wheels have the variant as their local version."""
    unlisted: dict[str, str] = {}
    """Releases that PyPI does not have, each with the release of the core that it belongs to."""
    lowest_core: dict[str, str] = {}
    unstated_highest: dict[str, str] = {}
    """For a release that is compiled for one core and states only a lower bound, that core."""
    highest_core: dict[str, str] = {}


class Series(Struct, frozen=True, forbid_unknown_fields=True):
    """One variant of a range of releases. A series that gives neither `cuda` nor `supply` is a CPU build."""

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
    only_if_pinned: bool = False
    unconfirmed: str = ""


class FrameworkTable(Table, frozen=True):
    title: str
    core: str
    """The package with the compiled code."""
    reported: str
    """The package whose version people quote as the framework's: jax, for example, and not jaxlib."""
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
    """Whether packages built on the framework work only with its releases from about their own date."""
    small: bool = False
    """Whether its CPU wheels are small enough to try several releases."""
    has_patches: bool = False
    """Whether releases that differ only in their third number just fix bugs."""
    unsound_pythons: dict[str, str] = {}
    """By release, a Python that it has a wheel for and works badly on. It is taken only if asked for."""
    rewritten_in: str = ""
    """The first release that cannot run code written for earlier releases."""
    inner_module: str = ""
    """Where some releases keep the code that `module` stands for."""
    libraries: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    flags: dict[str, str] = {}
    extension_variables: dict[str, str] = {}
    probe_variables: dict[str, str] = {}
    cpu_variables: dict[str, str] = {}
    withdrawn: tuple[Withdrawn, ...] = ()
    code: tuple[Code, ...] = ()
    ceilings: tuple[Ceiling, ...] = ()
    one_thread: Flags | None = None
    """For releases that fail with a ptxas newer than the driver, unless they compile on one thread."""
    no_libdevice: Flags | None = None
    ptx_minutes: int = 0
    """The minutes that its first run can take on a GPU for which it has only PTX. 0 if that is quick."""
    companions: dict[str, Companion] = {}

    def flags_for(self, packages: Mapping[str, str]) -> list[tuple[str, str]]:
        """Each variable and flag to set for a GPU. `packages` has the versions of all that is installed."""
        rows = filter(None, (self.no_libdevice, self.one_thread))
        return [*self.flags.items(), *(flag for row in rows for flag in row.to_set(packages))]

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
    blas: tuple[str, ...]
    linked_late: tuple[str, ...]
    not_from_pypi: tuple[str, ...]
    replaced_channels: tuple[str, ...]
    pypi_names: dict[str, str]
    programs: dict[str, tuple[str, ...]]

    def pypi_name(self, name: str) -> str:
        return self.pypi_names.get(name) or versions.canonical(name)

    def is_cuda(self, name: str) -> bool:
        return matches(name, self.cuda) and name not in self.not_cuda

    def is_blas(self, name: str) -> bool:
        return matches(name, self.blas)

    def is_linked_late(self, name: str) -> bool:
        return matches(name, self.linked_late)

    def is_system(self, name: str) -> bool:
        return matches(name, self.system) and name not in self.not_system


class Packages(Table, frozen=True):
    basics: tuple[str, ...]
    with_frameworks: tuple[str, ...]
    slow_to_compile: tuple[str, ...]
    builds_from: dict[str, datetime.date]
    editable_from: dict[str, datetime.date]
    not_discovered: tuple[str, ...]
    extensions: tuple[str, ...]
    small_extensions: tuple[str, ...]
    extension_tools: tuple[str, ...]
    build_programs: tuple[str, ...]
    build_modules: dict[str, str]
    preferred: dict[str, str]
    only_cuda: tuple[str, ...]
    in_python: tuple[str, ...]
    other_systems: tuple[str, ...]
    misnamed: dict[str, str]
    nightlies: dict[str, str]
    repositories: dict[str, str]
    namesakes: tuple[str, ...]
    providers: dict[str, str]
    wheel_pages: dict[str, tuple[str, ...]]
    last_pythons: dict[str, str]
    moved: dict[str, str]

    def last_python(self, error: str) -> str | None:
        return next((python for sign, python in self.last_pythons.items() if sign in error), None)

    def provider(self, module: str) -> str | None:
        """The package that is known to provide this module, or to provide a parent of it."""
        parts = module.split(".")
        named = next(filter(None, (self.providers.get(".".join(parts[:n])) for n in (2, 1))), None)
        return named or (own if (own := versions.canonical(parts[0])) in self.namesakes else None)

    def wheels_at(self, url: str) -> tuple[str, ...]:
        return next((names for page, names in self.wheel_pages.items() if fnmatchcase(url, page)), ())

    def current_url(self, url: str) -> str:
        return next((new + url[len(old) :] for old, new in self.moved.items() if url.startswith(old)), url)

    def build_cutoffs(self, as_of: datetime.date, *, editable: bool) -> dict[str, datetime.date]:
        """The build tools that must be later than `as_of`, each with the date from which it will do."""
        earliest = self.editable_from if editable else self.builds_from
        return {name: date for name, date in earliest.items() if date > as_of}


class SandboxRules(Table, frozen=True):
    download_folders: tuple[str, ...]
    download_variables: tuple[str, ...]
    proxy_variables: tuple[str, ...]
    refused_programs: tuple[str, ...]
    self_building: tuple[str, ...]


class StartFacts(Table, frozen=True):
    sandbox: SandboxRules
    variables: dict[str, str]
    variables_for: dict[str, dict[str, str]]
    needs: dict[str, tuple[str, ...]]
    complaints: dict[str, tuple[str, ...]]
    drift: tuple[str, ...]
    asides: tuple[str, ...]
    no_driver: tuple[str, ...]
    driver_libraries: tuple[str, ...]
    compiles_cuda: dict[str, tuple[str, ...]]
    quiet_offline: tuple[str, ...]
    hosted_modules: tuple[str, ...]
    ends_of_help: tuple[str, ...]
    first_pythons: dict[str, str]
    about: dict[str, tuple[str, ...]]
    imported_by_calls: dict[str, dict[str, str]]
    started_by_calls: dict[str, dict[str, str]]
    libraries: dict[str, str]
    programs: dict[str, str]

    def first_python(self, error: str) -> str:
        return next((python for sign, python in self.first_pythons.items() if sign in error), "")

    def shows_drift(self, message: str) -> bool:
        return any(re.search(sign, message) for sign in self.drift)


class Address(Table, frozen=True):
    url: str


class Pythons(Table, frozen=True):
    released: dict[str, datetime.date]

    def is_too_old(self, specifier: str) -> bool:
        """Whether it pins a Python 3 that cannot be had. Such a pin gives way, whoever states it."""
        oldest = min(self.released, key=versions.numbers)
        return specifier.startswith("==3.") and not versions.overlap(specifier, f">={oldest}")


class Tracked(Table, frozen=True):
    versions: str = ""
    sdists: bool = False
    metadata: bool = True


class TrackedPackages(Table, frozen=True):
    watched: tuple[str, ...]
    for_any_python: tuple[str, ...]
    packages: dict[str, Tracked]


def for_cuda(table: dict[str, str], cuda: str) -> str | None:
    """The entry for this CUDA's minor, else for its major, else for any."""
    return table.get(versions.first(cuda, 2)) or table.get(versions.first(cuda, 1)) or table.get("any")


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def installed_of(requirements: tuple[str, ...], packages: Mapping[str, str]) -> list[str]:
    """The `packages` that meet one of the requirements, each written as "name version"."""
    return [
        f"{name} {packages[name]}"
        for name, specifier in map(versions.split, requirements)
        if name in packages and versions.admits(specifier, packages[name])
    ]
