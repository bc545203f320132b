"""The machine that a log was written on, as far as the log and the user tell."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.explain.notes import Notes
from provisioner.explain.text import Quote
from provisioner.stack.rules.device_code import sm_name
from provisioner.target.host import Gpu, Host
from provisioner.target.smi import SeenGpu, identify

UNKNOWN_HOST = Host(name="the machine", glibc="", arch="")


def hosts_of(notes: Notes, given: Sequence[Host], catalog: Catalog) -> tuple[Host, ...]:
    """The `given` hosts, with the facts that they lack filled in from the log."""
    driver, glibc = driver_of(notes, catalog), notes.first("glibc")
    return tuple(
        replace(
            host,
            driver=host.driver or (driver[0] if driver else None),
            gpus=host.gpus or tuple(gpus_of(notes, catalog)),
            glibc=host.glibc or (glibc[0] if glibc else ""),
        )
        for host in given or (UNKNOWN_HOST,)
    )


def driver_of(notes: Notes, catalog: Catalog) -> tuple[str, Quote] | None:
    """The driver's version. If the log gives only its CUDA level, the branch that has that level."""
    if stated := notes.first("driver"):
        return stated
    if not (level := notes.first("driver_api")):
        return None
    branches = catalog.hardware.drivers.native
    return next(((branch, level[1]) for branch, native in branches.items() if native == level[0]), None)


def toolkits_of(notes: Notes) -> dict[str, Quote]:
    """The CUDA releases that the log says are installed, most reliable first.

    Some are only a major version.
    """
    # If the log also describes the driver, ignore "CUDA Version": people copy it from nvidia-smi, where it is
    # the driver's level and not a toolkit.
    stated = () if notes.first("driver", "driver_api") else ("stated_cuda",)
    toolkits: dict[str, Quote] = {}
    for kind in ("nvcc", "toolkit", "named_cuda", *stated):
        for version, quote in notes.facts[kind].items():
            toolkits.setdefault(versions.first(version, 2), quote)
    return toolkits


def gpus_of(notes: Notes, catalog: Catalog) -> dict[Gpu, Quote]:
    """A stated compute capability outranks a name, and nvidia-smi's names outrank a passing mention."""
    mentioned = (
        {SeenGpu(_as_written(name, at)): at for name, at in notes.facts[kind].items()}
        for kind in ("gpu", "model")
    )
    candidates = (
        {gpu: quote for seen, quote in fragments.items() if (gpu := identify(seen))}
        for fragments in (notes.gpus, *mentioned)
    )
    named = next(filter(None, candidates), {})
    names = {gpu.compute_capability: gpu.name for gpu in named}
    stated = notes.facts["capability"] or notes.facts["refused"]
    return {
        Gpu(names.get(capability, f"{sm_name(capability)} GPU"), capability): quote
        for capability, quote in stated.items()
        if capability in catalog.hardware.architectures.capability
    } or named


def _as_written(squeezed: str, quote: Quote) -> str:
    """Recovers a GPU's name as the log wrote it, with the spaces that matching removed."""
    found = re.search(" ?".join(map(re.escape, squeezed)), quote.text, re.IGNORECASE)
    return found[0] if found else squeezed.upper()


def same_release(one: str, other: str) -> bool:
    """Whether two versions agree in all the parts that both have, as "12" and "12.1" do."""
    return not versions.older(one, other) and not versions.older(other, one)
