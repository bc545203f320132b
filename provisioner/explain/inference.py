"""Clues that combine a message with other facts in the log.

Unless it is decisive, such a clue counts only if a message already suggests its cause.
"""

import re
from collections.abc import Iterator, Sequence

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.explain.clues import Clue
from provisioner.explain.host import gpus_of, toolkits_of
from provisioner.explain.notes import Notes
from provisioner.explain.stack import listed_libraries
from provisioner.stack.model import Stack
from provisioner.target.host import Host

_FULL = 0.9


def inferred_clues(notes: Notes, stack: Stack, hosts: Sequence[Host], catalog: Catalog) -> Iterator[Clue]:
    yield from _second_cudnn(notes, catalog)
    yield from _gpu_age(notes, stack, hosts, catalog)
    yield from _full_memory(notes)


def _second_cudnn(notes: Notes, catalog: Catalog) -> Iterator[Clue]:
    listed = [one for one, _ in listed_libraries("cudnn", notes, catalog)]
    if listed and (loaded := notes.first("cudnn")) and notes.first("built_cudnn"):
        version, quote = loaded
        if all(versions.first(one.version, 2) != versions.first(version, 2) for one in listed):
            reason = f"cuDNN {listed[0].version} is installed, but {version} was loaded from elsewhere."
            yield Clue(Cause.LIBRARY_SHADOWED, 95, reason, (listed[0].quote, quote))


def _gpu_age(notes: Notes, stack: Stack, hosts: Sequence[Host], catalog: Catalog) -> Iterator[Clue]:
    """A GPU that is too old gives the same error as one that is too new, so its family is used to decide."""
    cuda = next((one.cuda for one in stack.frameworks if one.cuda), next(iter(toolkits_of(notes)), None))
    no_code = notes.shows("no-kernel-image") and not notes.first("code", "built_for")
    newest = max(map(versions.major, catalog.hardware.drivers.lowest))
    for gpu in (gpu for host in hosts for gpu in host.gpus):
        if not (family := catalog.hardware.architectures.capability.get(gpu.compute_capability)):
            continue
        quotes = tuple(quote for seen, quote in gpus_of(notes, catalog).items() if seen == gpu)
        refused = gpu.compute_capability in notes.facts["refused"] and not notes.first("ptxas")
        if cuda and catalog.hardware.arrived_after(cuda, gpu.compute_capability):
            reason = f"CUDA {cuda} predates the {gpu.name}, which came with CUDA {family.first}."
            yield Clue(Cause.GPU_TOO_NEW, 60, reason, quotes, inferred=True)
        elif family.last and (no_code or refused or versions.major(family.last) < newest - 1):
            reason = f"The {gpu.name} is of the {family.family} family, which CUDA drops after {family.last}."
            yield Clue(Cause.GPU_TOO_OLD, 95 if refused else 50, reason, quotes, inferred=not refused)
        elif no_code:
            reason = f"The {gpu.name} is of the {family.family} family, which new toolkits still support."
            yield Clue(Cause.GPU_TOO_NEW, 50, reason, quotes, inferred=True)


def _full_memory(notes: Notes) -> Iterator[Clue]:
    for hit in notes.hits["memory-figures"]:
        figures = {kind: int(re.sub(r"\D", "", value)) for kind, value in hit.values.items()}
        total = figures["total"]
        used = figures["used"] if "used" in figures else total - figures["free"]
        if total and used >= _FULL * total:
            reason = f"{used / total:.0%} of the GPU's memory was in use."
            yield Clue(Cause.GPU_MEMORY_EXHAUSTED, 65, reason, (hit.quote,), inferred=True)
            return
