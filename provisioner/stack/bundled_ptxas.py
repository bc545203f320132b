"""Replaces the ptxas inside a package, such as Triton, when it is too old for a target's GPU."""

from collections.abc import Iterator, Mapping, Sequence

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.gpu_packages import PackageBuild
from provisioner.core import versions
from provisioner.stack.rules import device_code
from provisioner.target.host import Gpu, Host


def unknown_gpus(releases: Sequence[str], hosts: Sequence[Host], catalog: Catalog) -> list[Gpu]:
    """The GPUs for which no ptxas of these CUDA releases compiles."""
    known = " ".join(device_code.toolkit_code(each, catalog.hardware) for each in releases).split()
    gpus = dict.fromkeys(gpu for host in hosts for gpu in host.gpus)
    return [gpu for gpu in gpus if device_code.sm_name(gpu.compute_capability) not in known]


def variable_for(build: PackageBuild, ptxas: str, hosts: Sequence[Host], catalog: Catalog) -> str | None:
    """The variable that points the package at this ptxas. None if that is needless, or no help."""
    own = [compiler for use in build.uses for compiler in use.compilers]
    if not own or not unknown_gpus(own, hosts, catalog) or unknown_gpus([ptxas], hosts, catalog):
        return None
    for row in build.table.ptxas_variables:
        if versions.admits(row.releases, build.release.version) and versions.admits(row.cuda, ptxas):
            return row.variable
    return None


def variables(
    packages: Mapping[str, str], ptxas: str, hosts: Sequence[Host], catalog: Catalog
) -> Iterator[str]:
    """The variables that an environment with these packages must set to the path of its ptxas."""
    for name, table in catalog.gpu_packages.packages.items():
        for build in catalog.package_builds(name) if table.ptxas_variables and name in packages else ():
            if build.release.version == packages[name] and (
                found := variable_for(build, ptxas, hosts, catalog)
            ):
                yield found
