"""CUDA's own rules for which compiled code runs on which GPU."""

import functools
import re
from typing import Literal

from provisioner.catalog.tables import Hardware
from provisioner.core import versions
from provisioner.core.causes import Cause

Miss = Literal[Cause.GPU_TOO_OLD, Cause.GPU_TOO_NEW]


@functools.cache
def _entries(code: str) -> tuple[tuple[bool, tuple[int, int], str], ...]:
    """For each entry: whether it is PTX, its capability and its suffix."""
    found = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", code)
    return tuple(
        (kind == "compute", (int(major), int(minor)), suffix) for kind, major, minor, suffix in found
    )


def miss(code: str, capability: str, *, jit: bool) -> Miss | None:
    """Why `code` has nothing for the GPU. `jit` is whether the driver can compile this code's PTX."""
    gpu, entries = versions.numbers(capability), _entries(code)
    for is_ptx, target, suffix in entries:
        if target > gpu or (is_ptx and not jit) or (suffix == "a" and target != gpu):
            continue
        if target[0] == gpu[0] or (is_ptx and not suffix):
            return None
    return Cause.GPU_TOO_OLD if all(target > gpu for _, target, _ in entries) else Cause.GPU_TOO_NEW


def toolkit_code(cuda: str, hardware: Hardware) -> str:
    """What that toolkit can compile for, which is also what its libraries are built for."""
    return " ".join(
        sm_name(capability)
        for capability, architecture in hardware.architectures.capability.items()
        if not versions.older(cuda, architecture.first)
        and not (architecture.last and versions.older(architecture.last, cuda))
    )


def sm_name(capability: str) -> str:
    return f"sm_{capability.replace('.', '')}"
