"""The compiler for a project's CUDA extensions: an nvcc to match the stack, and a GCC that it accepts."""

from collections.abc import Sequence

from msgspec import Struct

from provisioner import versions
from provisioner.catalog.builds import Build
from provisioner.catalog.catalog import Catalog
from provisioner.causes import Cause
from provisioner.findings import Finding, error
from provisioner.request.model import Request
from provisioner.stack.rules import device_code
from provisioner.target.host import Host


class Compiler(Struct, frozen=True):
    cuda: str
    site: bool
    """Whether nvcc comes from --cuda-home. A lock does not hold that path."""
    capabilities: tuple[str, ...]
    packages: tuple[str, ...]
    """Names, or paths in the project."""


def faults(build: Build, request: Request, catalog: Catalog) -> tuple[Finding, ...]:
    if not build.cuda or not (packages := _compiled(request)) or not _from_site(build.cuda, catalog):
        return ()
    return tuple(filter(None, [site_fault(build.cuda, request.site_cuda, packages)]))


def _compiled(request: Request) -> tuple[str, ...]:
    return tuple(name for name in request.extensions if name not in request.prebuilt)


def site_fault(cuda: str, site: str | None, packages: Sequence[str]) -> Finding | None:
    major = versions.major(cuda)
    if site and versions.major(site) == major:
        return None
    names = ", ".join("the project" if name == "." else name for name in packages)
    has = f"--cuda-home is CUDA {site}" if site else "conda-forge has none"
    remedy = f"Give a CUDA {major} toolkit with --cuda-home DIR, or leave that package out with --without."
    return error(Cause.NVCC_MISSING, f"Building {names} needs an nvcc of CUDA {major}, and {has}.", remedy)


def compiler_for(
    cuda: str | None, request: Request, hosts: Sequence[Host], catalog: Catalog
) -> Compiler | None:
    if not cuda or not (packages := _compiled(request)):
        return None
    site = _from_site(cuda, catalog)
    release = request.site_cuda or cuda if site else cuda
    known = device_code.toolkit_code(release, catalog.hardware).split()
    table = [c for c in catalog.hardware.architectures.capability if device_code.sm_name(c) in known]
    # An nvcc that predates a GPU can still build for the nearest older member of its family.
    nearest = {
        next(
            (c for c in reversed(table) if not device_code.miss(device_code.sm_name(c), ours, jit=False)),
            ours,
        )
        for host in hosts
        for ours in (gpu.compute_capability for gpu in host.gpus)
    }
    return Compiler(release, site, tuple(sorted(nearest, key=versions.numbers)), packages)


def conda_specs(compiler: Compiler, arch: str, catalog: Catalog) -> tuple[str, ...]:
    from provisioner.tools.mamba import SUBDIRS

    nvcc = catalog.hardware.nvcc
    gcc = f"gxx_{SUBDIRS[arch]} <{int(nvcc.newest_gcc(compiler.cuda)) + 1}"
    return (gcc,) if compiler.site else (f"cuda-version={compiler.cuda}", *nvcc.conda, gcc)


def _from_site(cuda: str, catalog: Catalog) -> bool:
    return versions.older(cuda, catalog.hardware.nvcc.on_conda_forge_from)
