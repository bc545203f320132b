"""Warnings for a GPU that is newer than the stack, where the stack runs but some features fail."""

from collections.abc import Iterator, Sequence

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import Breakage, installed_of
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Check, Finding, info, judged, warning
from provisioner.stack.model import Framework, Stack
from provisioner.stack.rules import device_code
from provisioner.stack.rules.host_rules import listed_gpus, named
from provisioner.target.host import Host


def cuda_knows_gpus(stack: Stack, host: Host, catalog: Catalog) -> Check:
    releases = [cuda for each in stack.gpu_frameworks if (cuda := _release_of("cudart", each, stack))]
    if not releases or not host.gpus:
        return Check("cuda-gpu", "skip", "no GPU or no CUDA build")
    oldest = min(releases, key=versions.numbers)
    findings = list(broken_libraries(stack, host, catalog).values()) or [
        info(Cause.GPU_TOO_NEW, f"CUDA {oldest} predates {named(gpu)}, which came with CUDA {first}.")
        for gpu in host.gpus
        if (first := catalog.hardware.arrived_after(oldest, gpu.compute_capability))
    ]
    detail = "is older than a GPU" if findings else f"knows {listed_gpus(host)}"
    findings += [finding for _, finding in _through_ptx(stack, host, catalog)]
    return judged("cuda-gpu", findings, f"CUDA {oldest} {detail}")


def predates(cuda: str | None, hosts: Sequence[Host], catalog: Catalog) -> bool:
    capabilities = {gpu.compute_capability for host in hosts for gpu in host.gpus}
    return bool(cuda and any(catalog.hardware.arrived_after(cuda, each) for each in capabilities))


def broken_libraries(stack: Stack, host: Host, catalog: Catalog) -> dict[str, Finding]:
    """The libraries that are known not to work on one of the host's GPUs, each with its warning."""
    found = {}
    for row in catalog.hardware.breakages:
        for gpu in (gpu for gpu in host.gpus if versions.admits(row.capabilities, gpu.compute_capability)):
            for framework in stack.gpu_frameworks:
                cuda = _release_in(row, framework, stack, catalog)
                if cuda and "." in cuda and versions.admits(row.cuda, cuda):
                    first = catalog.hardware.arrived_after(cuda, gpu.compute_capability)
                    found[row.library] = warning(
                        Cause.GPU_TOO_NEW,
                        f"CUDA {cuda} predates {named(gpu)}. {framework.label} runs there, but {row.effect}.",
                        f"If you need them, use a release that has a build for CUDA {first} or newer.",
                    )
    return found


def ptx_seconds(stack: Stack, host: Host, catalog: Catalog) -> int:
    """The extra seconds that the first kernels can take on this host while the driver compiles PTX."""
    return 60 * max((minutes for minutes, _ in _through_ptx(stack, host, catalog)), default=0)


def _through_ptx(stack: Stack, host: Host, catalog: Catalog) -> Iterator[tuple[int, Finding]]:
    for framework in stack.gpu_frameworks:
        table = catalog.frameworks.get(framework.name)
        for gpu in host.gpus if table and table.ptx_minutes else ():
            direct, compiled = (
                not device_code.miss(framework.code, gpu.compute_capability, jit=jit) for jit in (False, True)
            )
            if table and compiled and not direct:
                message = (
                    f"{framework.label} has only PTX for {named(gpu)}. The driver compiles that on the first "
                    f"run, which can take {table.ptx_minutes} minutes, and verifying waits for it."
                )
                yield (
                    table.ptx_minutes,
                    warning(Cause.GPU_TOO_NEW, message, "A later release may have code for it."),
                )


def _release_in(row: Breakage, framework: Framework, stack: Stack, catalog: Catalog) -> str | None:
    if not row.inside:
        return _release_of(row.library, framework, stack)
    ours = catalog.framework_of(versions.split(row.inside)[0]) == framework.name
    return framework.cuda if ours and installed_of((row.inside,), stack.packages) else None


def _release_of(library: str, framework: Framework, stack: Stack) -> str | None:
    """The CUDA release of a library. For a conda or bundled toolkit, cuBLAS stands for all of them."""
    components = filter(None, map(stack.component, (library, "cublas")))
    return next((component.cuda for component in components if component.cuda), framework.cuda)
