"""Checks the facts about a host that come from a person or a file."""

import re

from msgspec.structs import replace

from provisioner.core.errors import BadInput
from provisioner.target.host import Host

ARCHES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}


def checked_driver(text: str) -> str:
    driver = text.strip()
    if re.fullmatch(r"[1-9][0-9]{2}(\.[0-9]{1,3}){0,2}", driver):
        return driver
    looks_like_cuda = re.fullmatch(r"[0-9]{1,2}(\.[0-9]+){0,2}", driver)
    raise BadInput(
        f"{text!r} {'looks like a CUDA version, not' if looks_like_cuda else 'is not'} a driver version.",
        "Give what nvidia-smi prints as 'Driver Version', such as 535.104.05 or 535.",
    )


def checked_glibc(text: str) -> str:
    """Checks a glibc version. "0" is accepted, and stands for a system without glibc."""
    if found := re.fullmatch(r"(2\.[0-9]{1,2})(\.[0-9]+)?|0", text.strip()):
        return found[1] or found[0]
    raise BadInput(f"{text!r} is not a glibc version.", "Give what `ldd --version` prints, such as 2.28.")


def checked_arch(text: str) -> str:
    if arch := ARCHES.get(text.strip().lower().replace("-", "_")):
        return arch
    raise BadInput(f"The processor {text!r} is not supported.", "Use x86_64 or aarch64.")


def is_minor_version(text: str) -> bool:
    """Whether `text` is written as compute capabilities and CUDA releases are."""
    return re.fullmatch(r"[1-9][0-9]?\.[0-9]", text) is not None


def checked_host(host: Host) -> Host:
    if host.gpus and host.driver is None:
        raise BadInput("It has GPUs but no driver.", "Add the driver's version.")
    if host.driver is not None and not host.gpus:
        raise BadInput("It has a driver but no GPU.", "Add its GPUs, or use --cpu if none is wanted.")
    for gpu in host.gpus:
        if not is_minor_version(gpu.compute_capability):
            raise BadInput(f"{gpu.compute_capability!r} is not a compute capability.", 'Write it as "8.6".')
    if host.driver_api is not None and not is_minor_version(host.driver_api):
        raise BadInput(f"{host.driver_api!r} is not a CUDA version.", 'Write driver_api as "12.2".')
    return replace(
        host,
        driver=None if host.driver is None else checked_driver(host.driver),
        glibc=checked_glibc(host.glibc),
        arch=checked_arch(host.arch),
    )
