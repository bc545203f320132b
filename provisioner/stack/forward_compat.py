"""Tells on which machines NVIDIA's forward-compatibility package stands in for the driver's libcuda.

Activation asks the same of the machine that it runs on, with the same branches and GPU names.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.target.gpus import is_data_centre
from provisioner.target.host import Gpu, Host


def as_loaded(hosts: Sequence[Host], release: str | None, catalog: Catalog) -> tuple[Host, ...]:
    """The hosts, each with the driver whose libcuda loads if the environment has that cuda-compat."""
    package = catalog.hardware.forward_compat.releases.get(release or "")
    return tuple(
        replace(host, driver=package.driver, driver_api=release)
        if package
        and host.driver
        and versions.first(host.driver, 1) in package.branches
        and all(_is_served(gpu, host.driver, package.driver, catalog) for gpu in host.gpus)
        else host
        for host in hosts
    )


def _is_served(gpu: Gpu, own: str, newer: str, catalog: Catalog) -> bool:
    """Whether it is a data-centre GPU that both the machine's `own` driver and the `newer` one know."""
    hardware = catalog.hardware
    ours = hardware.architectures.capability.get(gpu.compute_capability)
    family = hardware.architectures.capability.get(f"{versions.major(gpu.compute_capability)}.0")
    if not ours or not family or not is_data_centre(gpu):
        return False
    dropped = ours.last_driver and versions.older(ours.last_driver, hardware.branch(newer))
    return not dropped and not versions.older(hardware.native_cuda(own) or "0", family.first)
