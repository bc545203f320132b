"""Tells a run that nobody meant for a GPU, where a framework's notes about absent CUDA are no fault."""

from collections.abc import Sequence

from provisioner.catalog.catalog import Catalog
from provisioner.explain.clues import Clue
from provisioner.explain.host import toolkits_of
from provisioner.explain.notes import Notes
from provisioner.target.host import Host


def is_cpu_run(notes: Notes, hosts: Sequence[Host], clues: Sequence[Clue], catalog: Catalog) -> bool:
    """Whether a note that allows for a machine with no GPU is all that is wrong, and none was wanted."""
    hedged = notes.shows("only-if-gpu-wanted") and not notes.first("failure")
    return hedged and all(clue.aside for clue in clues) and not _wants_gpu(notes, hosts, catalog)


def _wants_gpu(notes: Notes, hosts: Sequence[Host], catalog: Catalog) -> bool:
    for_gpu = {"cudatoolkit", "cudnn", "tensorflow-gpu", *catalog.library_of_wheel}
    return (
        any(host.driver or host.gpus for host in hosts)
        or bool(toolkits_of(notes))
        or not for_gpu.isdisjoint(notes.packages)
        or notes.shows("gpu-libraries-skipped", "no-device", "gpu-asked-for")
    )
