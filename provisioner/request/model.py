"""The solver's input: a project's requirements and the user's overrides, sorted by kind."""

import datetime
import functools

from msgspec import Struct

from provisioner.core.findings import Finding
from provisioner.project.model import (
    CondaRequirement,
    CudaHint,
    Index,
    Origin,
    PipRequirement,
    PythonRequirement,
)

SETTLING = datetime.timedelta(days=30)
"""The time that a package's dependencies are assumed to need to catch up with a change in it."""


class Overrides(Struct, frozen=True, kw_only=True, omit_defaults=True, rename={"with_": "with"}):
    """What the user said beyond the project's files. A lock keeps these."""

    python: str | None = None
    as_of: datetime.date | None = None
    with_: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    check: str | None = None
    entries: tuple[str, ...] = ()
    nvcc: bool = False
    added: tuple[str, ...] = ()
    """The entries of `with_` that came from `add`. A later `create` keeps them."""
    dropped: tuple[str, ...] = ()
    """The entries of `without` that came from `drop`. A later `create` keeps them."""


class Bound(Struct, frozen=True):
    """A bound on the version of a framework's package or of a CUDA library."""

    name: str
    specifier: str
    firm: bool
    origin: Origin
    marker: str = ""


class RequiredFramework(Struct, frozen=True):
    framework: str
    origin: Origin
    only_loads_data: bool
    bounds: tuple[Bound, ...]
    companions: tuple[str, ...]
    from_conda: bool = False
    """Whether the user asked for conda-forge's build of its core, as in `--with conda-forge::jaxlib`."""


class RequiredPackage(Struct, frozen=True):
    """One of the catalog's GPU packages. It is wanted where any of `markers` holds."""

    name: str
    origin: Origin
    bounds: tuple[Bound, ...]
    markers: tuple[str, ...]


class Request(Struct, frozen=True, kw_only=True):
    frameworks: tuple[RequiredFramework, ...]
    gpu_packages: tuple[RequiredPackage, ...] = ()
    pythons: tuple[PythonRequirement, ...]
    date: datetime.date
    date_reason: str
    date_is_guess: bool
    """True when neither history nor the user gave the date."""
    today: datetime.date
    sources: tuple[str, ...]
    flavour: CudaHint | None
    """The CUDA that the project's own requirements ask for."""
    cuda_hint: CudaHint | None
    """The CUDA that its prose mentions, which only breaks ties."""
    library_bounds: tuple[Bound, ...]
    cuda_wheels: tuple[PipRequirement, ...] = ()
    """The project's requirements on packages that a framework brings, such as NVIDIA's wheels.

    Some of them are in `pip` too.
    """
    pip: tuple[PipRequirement, ...]
    constraints: tuple[PipRequirement, ...]
    overrides: tuple[PipRequirement, ...]
    conda: tuple[CondaRequirement, ...]
    without: tuple[str, ...]
    extensions: tuple[str, ...] = ()
    """The packages that compile CUDA code. "." is the project itself."""
    prebuilt: tuple[str, ...] = ()
    """The extensions that the project itself takes as wheels. They need no compiler."""
    site_cuda: str | None = None
    """The release of the toolkit that --cuda-home names."""
    nvcc: tuple[str, ...] = ()
    """What compiles kernels at run time: "--nvcc" if the user asked, else packages; "." is the project."""
    conda_builds: dict[str, set[tuple[str, str]]] = {}
    """For each framework that has been looked up, the pairs of release and Python that conda-forge has."""
    channels: tuple[str, ...]
    indexes: tuple[Index, ...]
    named_sources: tuple[str, ...] = ()
    """The catalog's sources, such as `pytorch`, whose address the project gives as an index."""
    notes: tuple[Finding, ...]


@functools.cache
def applies(marker: str, python: str, arch: str) -> bool:
    """Whether a requirement's marker holds on Linux under that Python."""
    if not marker:
        return True
    from packaging.markers import Marker

    full = f"{python}.99"  # Conda gives the newest patch release.
    return Marker(marker).evaluate(
        {
            "python_version": python,
            "python_full_version": full,
            "implementation_version": full,
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
            "os_name": "posix",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": arch,
            "extra": "",
        }
    )
