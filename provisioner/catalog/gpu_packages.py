"""Lists a GPU package's builds, by combining its table in the catalog with measurements of its wheels."""

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, field

from provisioner.catalog.builds import row_for
from provisioner.catalog.measured import MeasuredBinary, Measurement
from provisioner.catalog.published import Release
from provisioner.catalog.tables import Library, Table, matches
from provisioner.core import versions

# auditwheel puts a hash in the name of each library that it copies into a wheel.
_COPY = re.compile(r"(lib\w+)-[0-9a-f]{8}\.so\.([\d.]+)")


class PtxasVariable(Table, frozen=True):
    """The variable that makes these releases use another ptxas than their own."""

    releases: str
    variable: str
    cuda: str = ""
    """The CUDA releases whose ptxas they accept."""


class PackageTable(Table, frozen=True):
    binaries: tuple[str, ...]
    versions: str = ""
    by_name: tuple[str, ...] = ()
    """Libraries that the package needs but does not link to. It loads them by name when it runs."""
    other_indexes: tuple[str, ...] = ()
    """Indexes that publish different builds under the same names. The measurements do not apply to those."""
    framework: str = ""
    """The framework that the package is compiled against. The two must use the same CUDA."""
    built_for: dict[str, str] = field(default_factory=dict)
    """The releases of the framework that it accepts, for when its metadata does not say.

    Each row applies from that release of the package until the next row's.
    """
    variants_from: str = ""
    """From this release on, the framework's own index has a build of the package for each CUDA variant."""
    links_at_import: bool = False
    """Whether it needs its CUDA libraries even without a GPU."""
    file_of_cuda: str = ""
    """For a package that ships one file for each CUDA release and loads the one that matches the framework.

    This pattern captures the CUDA major and minor version from such a file's name.
    """
    nearest_file_from: str = ""
    """From this release on, it falls back to the file for another CUDA minor version if none matches."""
    brought_by: str = ""
    """A framework that pins this package. When that framework is used, its pin decides the release."""
    ptxas_variables: tuple[PtxasVariable, ...] = ()


class GpuPackages(Table, frozen=True):
    same_folders: tuple[int, ...]
    ptx: dict[str, str]
    packages: dict[str, PackageTable]


class CudaUse(Struct, frozen=True):
    """The CUDA libraries that a release needs, and the device code that it contains."""

    cuda: str
    """The CUDA release that it was built with, or only the major version if its files say no more."""
    cudnn: str | None
    libraries: tuple[str, ...]
    code: str
    compilers: tuple[str, ...] = ()
    """The versions of the ptxas programs that it ships instead of compiled device code."""
    unsupplied: tuple[str, ...] = ()
    """Sonames for which the catalog knows no wheel."""


class PackageBuild(Struct, frozen=True, eq=False):
    package: str
    table: PackageTable
    release: Release
    built_for: str
    """The releases of its framework that it accepts."""
    uses: tuple[CudaUse, ...]
    """Empty if it has no CUDA code. There are several if it has a file for each CUDA release."""

    @property
    def label(self) -> str:
        return f"{self.package} {self.release.version}"

    def use_with(self, cuda: str) -> CudaUse | None:
        """The entry of `uses` that the package loads when the framework was built with `cuda`."""
        same = [use for use in self.uses if versions.major(use.cuda) == versions.major(cuda)]
        nearest = self.table.nearest_file_from
        if self.table.file_of_cuda and not (
            nearest and versions.admits(f">={nearest}", self.release.version)
        ):
            same = [use for use in same if use.cuda == cuda]
        earlier = [use for use in same if not versions.older(cuda, use.cuda)]
        return next(iter(earlier[::-1] or same), None)


def package_builds(
    package: str,
    facts: GpuPackages,
    measured: Sequence[Measurement],
    core: str,
    libraries: Mapping[str, Library],
) -> tuple[PackageBuild, ...]:
    """`core` is the core package of its framework, if it has one."""
    table = facts.packages[package]

    def build(one: Measurement) -> PackageBuild:
        groups = [(binary,) for binary in one.binaries] if table.file_of_cuda else [one.binaries]
        uses = (_use(group, one.release, table, facts, libraries) for group in groups if group)
        stated = (specifier for name, specifier in map(versions.split, one.release.requires) if name == core)
        built_for = next(stated, "") or row_for(table.built_for, one.release.version)
        return PackageBuild(package, table, one.release, built_for, tuple(filter(None, uses)))

    return tuple(map(build, measured))


def library_of(soname: str, libraries: Mapping[str, Library]) -> str | None:
    return next((name for name, library in libraries.items() if matches(soname, library.files)), None)


def cuda_majors(sonames: Sequence[str], libraries: Mapping[str, Library]) -> list[int]:
    """The CUDA major versions that provide all of these sonames.

    Libraries that are not part of the toolkit are ignored. The result is empty if no other is left.
    """
    fitting = [
        {versions.major(cuda) for cuda in libraries[name].sonames if _is(soname, libraries[name], cuda)}
        for soname in sonames
        if (name := library_of(soname, libraries)) and libraries[name].toolkit
    ]
    known = list(filter(None, fitting))
    return sorted(set.intersection(*known)) if known else []


def cudnn_major(sonames: Sequence[str]) -> str | None:
    return next(
        (versions.first(s.partition(".so.")[2], 1) for s in sonames if s.startswith("libcudnn")), None
    )


def _is(soname: str, library: Library, cuda: str) -> bool:
    """Compares only the number after ".so", so that libcublasLt.so.11 counts like libcublas.so.11."""
    return soname.partition(".so")[2] == library.sonames[cuda].partition(".so")[2]


def _use(
    binaries: Sequence[MeasuredBinary],
    release: Release,
    table: PackageTable,
    facts: GpuPackages,
    libraries: Mapping[str, Library],
) -> CudaUse | None:
    sonames = [soname for binary in binaries for soname in _outside(binary, table, libraries)]
    told = [cuda for binary in binaries for cuda in _built_with(binary, table, facts)]
    majors = cuda_majors(sonames, libraries)
    cuda = next((c for c in told if not majors or versions.major(c) in majors), majors and str(majors[-1]))
    if not cuda:
        return None
    # The CUDA wheels that its extras ask for hold libraries that it loads by name at run time.
    advised = dict(map(versions.split, release.advises if not table.framework else ()))
    names = {library_of(soname, libraries) for soname in sonames}
    names |= {name for name, library in libraries.items() if library.wheel(cuda) in advised}
    wanted_cudnn = advised.get(libraries["cudnn"].wheel(cuda) or "", "").lstrip("~>=")
    code = " ".join(dict.fromkeys(entry for binary in binaries for entry in binary.code.split()))
    return CudaUse(
        cuda=cuda,
        cudnn=cudnn_major(sonames) or versions.first(wanted_cudnn, 1) or None,
        libraries=tuple(name for name in libraries if name in names),
        code=code,
        compilers=tuple(binary.nvcc for binary in binaries if binary.file.startswith("ptxas")),
        unsupplied=tuple(soname for soname in sonames if not library_of(soname, libraries)),
    )


def _outside(binary: MeasuredBinary, table: PackageTable, libraries: Mapping[str, Library]) -> Iterator[str]:
    """The sonames that the environment must supply.

    A library that was copied into the wheel is left out, except libcudnn: that file only loads cuDNN's other
    libraries, so cuDNN is still needed.
    """
    for soname in binary.links:
        if not (copy := _COPY.fullmatch(soname)):
            yield soname
        elif copy[1] == "libcudnn":
            yield f"libcudnn.so.{versions.major(copy[2])}"
    yield from (soname for soname in binary.names if library_of(soname, libraries) in table.by_name)


def _built_with(binary: MeasuredBinary, table: PackageTable, facts: GpuPackages) -> Iterator[str]:
    """Yields each clue to the CUDA release that the binary was built with, the most reliable first."""
    if table.file_of_cuda and (named := re.search(table.file_of_cuda, binary.file)):
        yield f"{named[1]}.{named[2]}"
    copies = filter(None, map(_COPY.fullmatch, binary.links))
    yield from (versions.first(copy[2], 2) for copy in copies if copy[1] == "libcudart")
    yield from filter(None, (binary.nvcc, facts.ptx.get(binary.ptx)))
