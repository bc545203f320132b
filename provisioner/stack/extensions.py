"""Decides how a plan gets each CUDA extension: as a ready-made wheel, or by compiling it."""

import datetime
from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.builds import Build
from provisioner.catalog.catalog import Catalog
from provisioner.catalog.extensions import Label, compilers, makers
from provisioner.core import sources, versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, error, info, warning
from provisioner.request.model import Request, applies
from provisioner.stack import prebuilt
from provisioner.stack.rules import device_code
from provisioner.target.host import Host

ASKED = "--nvcc"
"""The entry of `Request.nvcc` that means the user gave --nvcc. The other entries are inferred."""
_WORTH_A_WHEEL = datetime.timedelta(days=365)
"""A framework up to this much older is chosen if the extensions then need no compiling."""


class Compiler(Struct, frozen=True, omit_defaults=True):
    cuda: str
    site: bool
    """Whether nvcc comes from --cuda-home. A lock does not hold that path."""
    capabilities: tuple[str, ...]
    packages: tuple[str, ...]
    """The packages that it builds. Each is a name, or a path in the project."""
    run_time: tuple[str, ...] = ()
    """The packages that call nvcc later, when the environment is in use."""


class Support(Struct, frozen=True, kw_only=True):
    """What the extensions add to a plan."""

    builds: tuple[Build, ...]
    wheels: tuple[str, ...] = ()
    """The packages that come from the source `extensions`."""
    compiler: Compiler | None = None
    lacks_nvcc: bool = False
    """Something compiles at run time, and no source has an nvcc for it."""
    conda: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    reasons: tuple[tuple[str, str, str], ...] = ()
    findings: tuple[Finding, ...] = ()


class Extensions:
    """The project's extensions, given the chosen framework builds and one Python."""

    def __init__(
        self, builds: Sequence[Build], python: str, hosts: Sequence[Host], request: Request, catalog: Catalog
    ) -> None:
        self.builds, self.python, self.hosts = tuple(builds), python, hosts
        self.request, self.catalog = request, catalog

    @property
    def key(self) -> prebuilt.WheelKey | None:
        return prebuilt.key_of(self.builds, self.python, self.hosts)

    @property
    def wanted(self) -> list[str]:
        """The extensions that the plan must provide. The project's own wheels are left out."""
        request, arch = self.request, self.hosts[0].arch

        def is_wanted(name: str) -> bool:
            own = [r for r in request.pip if r.name == name]
            supplied = name in request.prebuilt and (request.indexes or any(r.url or r.path for r in own))
            return not supplied and (not own or any(applies(r.marker, self.python, arch) for r in own))

        return list(filter(is_wanted, request.extensions))

    def listed(self, allowed: Collection[str]) -> list[str]:
        """The wanted extensions for which the catalog lists a wheel."""
        key = self.request.extensions and sources.EXTENSIONS in allowed and self.key
        return [name for name in self.wanted if prebuilt.is_listed(name, self.request, key)] if key else []

    def cost(self, days_from_ideal: int) -> int:
        """The number of extensions that must be compiled.

        Wheels are counted only if the framework is from about the project's date.
        """
        late = any(build.date > self.request.date for build in self.builds)
        near = not days_from_ideal or (days_from_ideal <= _WORTH_A_WHEEL.days and not late)
        return len(self.wanted) - len(self.listed(self.request.sources) if near else ())

    def faults(self, wheels: Collection[str] | None = None) -> tuple[Finding, ...]:
        """Reports an nvcc that is needed and that no source has.

        `wheels` names the extensions whose wheels were found. By default the catalog's list is used.
        """
        if not self.request.extensions and ASKED not in self.request.nvcc:
            return ()
        lacking = (build.cuda for build in self.builds if build.cuda and not self._has_nvcc(build.cuda))
        wheels = self.listed(self.request.sources) if wheels is None else wheels
        # An extension of torch is no reason to reject a build of another framework.
        compiled = [n for n in self.wanted if n not in wheels and (self.key or not makers().of(n))]
        if (cuda := next(lacking, None)) and (compiled or ASKED in self.request.nvcc):
            return (error(Cause.NVCC_MISSING, *self._no_nvcc(cuda, compiled, (ASKED,))),)
        return ()

    def support(self, cuda: str | None, wheels: Collection[str] | None = None) -> Support:
        """What the extensions add to a plan whose libraries come from the CUDA release `cuda`."""
        request = self.request
        wheels = tuple(self.listed(request.sources) if wheels is None else wheels)
        compiled = tuple(name for name in self.wanted if name not in wheels)
        reasons = [("Extensions", ", ".join(wheels), "their makers' wheels for this stack")] if wheels else []
        plain = Support(builds=self.builds, wheels=wheels, reasons=tuple(reasons))
        if not cuda or not (compiled or request.nvcc):
            return plain
        if not self._has_nvcc(cuda):
            message, remedy = self._no_nvcc(cuda, compiled, request.nvcc)
            message += f" Compiling will fail unless CUDA_HOME names a CUDA {versions.major(cuda)} toolkit."
            missing = warning(Cause.NVCC_MISSING, message, remedy)
            return replace(plain, lacks_nvcc=bool(request.nvcc), findings=(missing,))
        site = self._from_site(cuda)
        label = None if site else self._label(cuda)
        release = site or (label.nvcc if label else cuda)
        compiler = Compiler(release, bool(site), self._capabilities(release), compiled, request.nvcc)
        origin = "--cuda-home" if site else sources.NVIDIA if label else sources.CONDA_FORGE
        purposes = [f"to build {_named(compiled)}"] if compiled else []
        purposes += [f"for {_run_time(request.nvcc)}"] if request.nvcc else []
        return Support(
            builds=self.builds,
            wheels=wheels,
            compiler=compiler,
            conda=tuple(self._conda_specs(compiler, label)),
            pip=self.catalog.packages.extension_tools,
            reasons=(*reasons, ("nvcc", release, f"from {origin}, {' and '.join(purposes)}")),
            findings=tuple(self._compiling(compiled)),
        )

    def _on_conda_forge(self, cuda: str) -> bool:
        return not versions.older(cuda, self.catalog.hardware.nvcc.on_conda_forge_from)

    def _from_site(self, cuda: str) -> str | None:
        site = self.request.site_cuda
        fits = site and versions.major(site) == versions.major(cuda) and not self._on_conda_forge(cuda)
        return site if fits else None

    def _label(self, cuda: str) -> Label | None:
        # Conda's cudatoolkit has files of the same names as NVIDIA's packages.
        clashes = any(build.series.supply == "conda" for build in self.builds)
        return None if clashes or self._on_conda_forge(cuda) else compilers().label_for(cuda)

    def _has_nvcc(self, cuda: str) -> bool:
        from_nvidia = sources.NVIDIA in self.request.sources and self._label(cuda)
        return bool(self._on_conda_forge(cuda) or self._from_site(cuda) or from_nvidia)

    def _no_nvcc(self, cuda: str, compiled: Sequence[str], run_time: Sequence[str]) -> tuple[str, str]:
        """Returns the message and the remedy for a missing nvcc."""
        request, major = self.request, versions.major(cuda)
        need = f"Building {_named(compiled)} needs" if compiled else f"For {_run_time(run_time)}, it takes"
        has = f"--cuda-home is CUDA {request.site_cuda}" if request.site_cuda else "conda-forge has none"
        ways = []
        if (
            compiled
            and sources.EXTENSIONS not in request.sources
            and {*compiled} <= {*self.listed(sources.ALL)}
        ):
            ways.append(f"take ready-made wheels with {self._allowing(sources.EXTENSIONS)}")
        if self._label(cuda):
            ways.append(f"take one from NVIDIA's conda channel with {self._allowing(sources.NVIDIA)}")
        ways.append(f"give a CUDA {major} toolkit with --cuda-home DIR")
        ways += ["leave that package out with --without"] if compiled else []
        return f"{need} an nvcc of CUDA {major}, and {has}.", f"You can {', or '.join(ways)}."

    def _allowing(self, source: str) -> str:
        return f"--sources {','.join((*self.request.sources, source))}"

    def _compiling(self, compiled: Sequence[str]) -> Iterator[Finding]:
        if named := [name for name in compiled if name in self.catalog.packages.extensions]:
            barred = sources.EXTENSIONS not in self.request.sources and {*named} & {*self.listed(sources.ALL)}
            yield info(
                Cause.CHANGED,
                f"To be compiled from source, which can take long: {_named(named)}. The result is cached.",
                f"For ready-made wheels, add {self._allowing(sources.EXTENSIONS)}." if barred else "",
            )

    def _capabilities(self, release: str) -> tuple[str, ...]:
        hardware = self.catalog.hardware
        known = device_code.toolkit_code(release, hardware).split()
        table = [c for c in hardware.architectures.capability if device_code.sm_name(c) in known]
        # An nvcc that predates a GPU can still build for the nearest older member of its family.
        nearest = {
            next(
                (c for c in reversed(table) if not device_code.miss(device_code.sm_name(c), ours, jit=False)),
                ours,
            )
            for host in self.hosts
            for ours in (gpu.compute_capability for gpu in host.gpus)
        }
        return tuple(sorted(nearest, key=versions.numbers))

    def _conda_specs(self, compiler: Compiler, label: Label | None) -> Iterator[str]:
        from provisioner.tools.conda.mamba import SUBDIRS

        nvcc, table, subdir = self.catalog.hardware.nvcc, compilers(), SUBDIRS[self.hosts[0].arch]
        no_headers = any(build.series.supply == "bundled" for build in self.builds)
        if label:
            names = (*label.packages, *(label.headers if no_headers else ()))
            yield from (f"{sources.nvidia_channel(label.label)}::{name}" for name in names)
            yield from (spec.format(subdir=subdir) for spec in table.beside_old_nvcc)
        elif not compiler.site:
            yield from (f"cuda-version={compiler.cuda}", *nvcc.conda, *(table.headers if no_headers else ()))
        limits = (
            row.newest
            for row in table.gcc_limits
            for build in self.builds
            if build.package == row.package
            and versions.admits(row.releases, build.version)
            and versions.admits(row.cuda, compiler.cuda)
        )
        yield f"gxx_{subdir} <{min(map(int, (nvcc.newest_gcc(compiler.cuda), *limits))) + 1}"


def site_fault(cuda: str, site: str | None, packages: Sequence[str]) -> Finding | None:
    """Checks that --cuda-home suits a lock that takes its nvcc from there."""
    major = versions.major(cuda)
    if site and versions.major(site) == major:
        return None
    need = f"Building {_named(packages)}" if packages else "This lock"
    has = f"--cuda-home is CUDA {site}" if site else "conda-forge has none"
    remedy = f"Give a CUDA {major} toolkit with --cuda-home DIR, or lock again with the source `nvidia`."
    return error(Cause.NVCC_MISSING, f"{need} needs an nvcc of CUDA {major}, and {has}.", remedy)


def _named(packages: Sequence[str]) -> str:
    return ", ".join("the project" if name == "." else name for name in packages)


def _run_time(users: Sequence[str]) -> str:
    return f"kernels built at run time ({_named(users)})"
