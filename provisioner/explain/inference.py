"""Clues that take a message and the facts around it together."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from provisioner import versions
from provisioner.catalog.catalog import Catalog
from provisioner.causes import Cause
from provisioner.explain.clues import Clue, shown
from provisioner.explain.host import USUAL_ARCH, capability_of, cudnn_version, lines_naming, toolkits_of
from provisioner.explain.missing_files import absence_clues
from provisioner.explain.notes import Hit, Notes
from provisioner.explain.stack import listed_libraries
from provisioner.stack.model import Stack
from provisioner.stack.rules.device_code import miss
from provisioner.target.host import Host

_FULL = 0.9
_ROOMY = 0.6


def inferred_clues(notes: Notes, stack: Stack, hosts: Sequence[Host], catalog: Catalog) -> Iterator[Clue]:
    yield from absence_clues(notes, stack, hosts, catalog)
    yield from _second_cudnn(notes, catalog)
    yield from _gpu_age(notes, hosts, catalog)
    yield from _dropped_by_compiler(notes, catalog)
    yield from _unknown_build(notes, stack, hosts, catalog)
    yield from _full_memory(notes)


def toolkit_clues(notes: Notes, stack: Stack, hosts: Sequence[Host], catalog: Catalog) -> Iterator[Clue]:
    """Differences that break no rule, and count only where a message suspects the same."""
    built = next((one.cuda for one in stack.frameworks if one.cuda), None)
    toolkit, quote = next(iter(toolkits_of(notes).items()), (None, None))
    quotes = (quote,) if quote else ()
    if built and toolkit:
        needed, had = map(catalog.hardware.lowest_driver, (built, toolkit))
        if needed and had and versions.older(had, needed) and not any(host.driver for host in hosts):
            reason = (
                f"The build is for CUDA {built}, and a driver that came with CUDA {toolkit} does not run it."
            )
            yield Clue(Cause.DRIVER_TOO_OLD, 40, reason, quotes, inferred=True)
        if notes.shows("invalid-device-function") and versions.first(built, 2) != toolkit:
            reason = f"The build is for CUDA {built}, and an extension compiled here is for CUDA {toolkit}."
            yield Clue(Cause.MIXED_CUDA_MAJORS, 55, reason, quotes, inferred=True)
    cuda = built or toolkit
    for gpu in (gpu for host in hosts for gpu in host.gpus):
        family = catalog.hardware.architectures.capability.get(gpu.compute_capability)
        if cuda and family and versions.older(cuda, family.first):
            reason = f"CUDA {cuda} predates the {gpu.name}, which came with CUDA {family.first}."
            yield Clue(Cause.GPU_TOO_NEW, 45, reason, lines_naming(gpu, notes, catalog), inferred=True)


def has_free_memory(notes: Notes) -> bool:
    shares = [share for share, _ in _memory_use(notes)]
    return bool(shares) and max(shares) < _ROOMY


def _second_cudnn(notes: Notes, catalog: Catalog) -> Iterator[Clue]:
    listed = [one for one, _ in listed_libraries("cudnn", notes, catalog)]
    loaded = notes.first("cudnn")
    if loaded and listed and notes.first("built_cudnn"):
        version = cudnn_version(loaded[0])
        if all(versions.first(one.version, 2) != versions.first(version, 2) for one in listed):
            reason = f"cuDNN {listed[0].version} is installed, but {version} was loaded from elsewhere."
            yield Clue(Cause.LIBRARY_SHADOWED, 95, reason, (listed[0].quote, loaded[1]))
    wheels = [one for one in listed if one.name in catalog.library_of_wheel]
    if len({versions.major(one.version) for one in wheels}) < len(wheels):
        reason = "cuDNN wheels for two CUDA majors write the same files, and the last one installed wins."
        yield Clue(Cause.CUDNN_WRONG_CUDA, 60, reason, tuple(one.quote for one in wheels), inferred=True)


def _gpu_age(notes: Notes, hosts: Sequence[Host], catalog: Catalog) -> Iterator[Clue]:
    """With no code for a GPU and no word on the build, the GPU's age says on which side it falls."""
    if not notes.shows("no-kernel-image", "invalid-device-function") or notes.first("code", "built_for"):
        return
    for gpu in (gpu for host in hosts for gpu in host.gpus):
        if family := catalog.hardware.architectures.capability.get(gpu.compute_capability):
            cause, age = (
                (Cause.GPU_TOO_OLD, "have dropped") if family.last else (Cause.GPU_TOO_NEW, "still support")
            )
            reason = f"The {gpu.name} is of the {family.family} family, which new toolkits {age}."
            yield Clue(cause, 50, reason, lines_naming(gpu, notes, catalog), inferred=True)


def _dropped_by_compiler(notes: Notes, catalog: Catalog) -> Iterator[Clue]:
    """A compiler that is too new for a GPU refuses it in the same words as one that is too old."""
    if not notes.shows(Cause.PTXAS_TOO_OLD) or notes.first("ptxas"):
        return
    for value, quote in notes.values("refused").items():
        family = catalog.hardware.architectures.capability.get(capability_of(value))
        if family and family.last:
            reason = f"Compilers after CUDA {family.last} no longer know the {family.family} family."
            yield Clue(Cause.GPU_TOO_OLD, 92, reason, (quote,))


def _unknown_build(notes: Notes, stack: Stack, hosts: Sequence[Host], catalog: Catalog) -> Iterator[Clue]:
    """A build that the log does not name is probably like most builds."""
    suspected = {cause for signature, _ in shown(notes) for cause in signature.suspects}
    for framework in stack.frameworks:
        if framework.code or not framework.name or framework.name in stack.packages:
            continue
        codes = [
            build.code for build in catalog.builds(framework.name, USUAL_ARCH) if build.cuda and build.code
        ]
        for gpu in (gpu for host in hosts for gpu in host.gpus):
            misses = Counter(miss(code, gpu.compute_capability, jit=True) for code in codes)
            for cause, _ in misses.most_common(1):
                if cause and cause in suspected:
                    reason = f"Most builds of {framework.label} have no code for the {gpu.name}."
                    yield Clue(cause, 50, reason, lines_naming(gpu, notes, catalog), inferred=True)


def _full_memory(notes: Notes) -> Iterator[Clue]:
    for share, hit in sorted(_memory_use(notes), key=lambda pair: -pair[0])[:1]:
        failures = [*shown(notes), *shown(notes, last_resort=True)]
        if share >= _FULL and any(Cause.GPU_MEMORY_EXHAUSTED in one.suspects for one, _ in failures):
            reason = f"{share:.0%} of the GPU's memory was in use."
            yield Clue(Cause.GPU_MEMORY_EXHAUSTED, 65, reason, (hit.quote,), inferred=True)


def _memory_use(notes: Notes) -> Iterator[tuple[float, Hit]]:
    for hit in notes.hits.get("memory-figures", ()):
        figures = {kind: int(re.sub(r"\D", "", value)) for kind, value in hit.values.items()}
        if total := figures["total"]:
            yield (figures["used"] if "used" in figures else total - figures["free"]) / total, hit
