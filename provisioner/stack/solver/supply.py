"""Adds NVIDIA's wheels for a GPU package to those that a stack has, even of another CUDA major."""

import datetime
from collections.abc import Iterator, Sequence

from msgspec import Struct

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.gpu_packages import CudaUse, cuda_majors, cudnn_major, library_of
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, error
from provisioner.stack import rules
from provisioner.stack.model import Component, Stack
from provisioner.stack.rules import host_rules, newer_gpus
from provisioner.target.host import Host


class Supplied(Struct, frozen=True):
    """A library that the environment has."""

    library: str
    cuda: str
    version: str | None
    owner: str
    """The framework or package that needs it."""
    loadable: bool = True
    """Whether other packages can load it. They cannot rely on a copy inside a framework's wheel."""

    def wheel(self, catalog: Catalog) -> str | None:
        return catalog.libraries[self.library].wheel(self.cuda)

    def soname(self, catalog: Catalog) -> str | None:
        return catalog.libraries[self.library].soname(self.cuda, self.version)

    @property
    def component(self) -> Component:
        return Component(name=self.library, version=self.version, cuda=self.cuda)


class Supplier:
    def __init__(
        self, hosts: Sequence[Host], when: datetime.date, wanted: Sequence[str], catalog: Catalog
    ) -> None:
        """`wanted` holds the requirements on NVIDIA's wheels that are to be kept where they fit."""
        self.hosts, self.when, self.catalog = hosts, when, catalog
        self.wanted = list(map(versions.split, wanted))

    def supply(self, label: str, use: CudaUse, held: Sequence[Supplied]) -> list[Supplied] | Finding:
        """Returns the libraries that must be added to `held`, or the reason why they cannot be."""
        added = []
        for name in use.libraries:
            library, ours = self.catalog.libraries[name], Supplied(name, use.cuda, use.cudnn, label)
            alike = [each for each in held if each.library == name]
            if name == "cudnn" and (clash := self.cudnn_clash(ours, alike)):
                return clash
            if any(
                each.loadable and each.soname(self.catalog) == ours.soname(self.catalog) for each in alike
            ):
                continue
            choices = list((self.of_toolkit if library.toolkit else self.of_its_own)(ours, held))
            if not choices:
                message = f"{label} needs {library.title} of CUDA {use.cuda}, of which there is no wheel."
                return error(Cause.LIBRARY_MISSING, message, "Use a later release of it.")
            chosen = next((choice for choice in choices if not self.faults(choice)), choices[0])
            if faults := self.faults(chosen):
                return error(faults[0].cause, f"{label} needs {library.title}. {faults[0].message}")
            added.append(chosen)
        return added

    def cudnn_clash(self, ours: Supplied, others: Sequence[Supplied]) -> Finding | None:
        """Two cuDNNs can be installed together only if both their own majors and their CUDA majors differ."""
        for other in others:
            one, two = ((versions.major(e.version or "0"), versions.major(e.cuda)) for e in (ours, other))
            same_wheel = one[1] == two[1] and other.loadable
            if one != two and (one[0] == two[0] or same_wheel):
                message = (
                    f"{ours.owner} needs cuDNN {one[0]} for CUDA {one[1]}, and {other.owner} needs "
                    f"cuDNN {two[0]} for CUDA {two[1]}. The two cannot be installed together."
                )
                return error(
                    Cause.CUDNN_WRONG_CUDA if one[0] == two[0] else Cause.CUDNN_MAJOR_MISMATCH, message
                )
        return None

    def of_toolkit(self, ours: Supplied, held: Sequence[Supplied]) -> Iterator[Supplied]:
        """Versions of a toolkit library, best first: the toolkit in use, then one of the package's date."""
        there = {each.cuda for each in held if self.catalog.libraries[each.library].toolkit}
        native = host_rules.oldest_native_cuda(self.hosts, self.catalog)
        toolkits = [
            toolkit
            for toolkit in reversed(self.catalog.toolkits)
            if versions.major(toolkit.minor) == versions.major(ours.cuda)
            and ours.library in toolkit.parts
            and not toolkit.yanked
        ]
        for toolkit in sorted(
            toolkits,
            key=lambda toolkit: (
                self.unwanted(ours, toolkit.parts[ours.library]),
                toolkit.minor not in there,
                versions.older(toolkit.minor, ours.cuda),
                newer_gpus.predates(toolkit.minor, self.hosts, self.catalog),
                bool(native and versions.older(native, toolkit.minor)),
                self.distance(toolkit.date),
            ),
        ):
            yield Supplied(ours.library, toolkit.minor, toolkit.parts[ours.library], ours.owner)

    def of_its_own(self, ours: Supplied, held: Sequence[Supplied]) -> Iterator[Supplied]:
        """Releases of cuDNN or NCCL, best first: the one a framework bundles, then by the package's date."""
        carried = [each.version for each in held if each.library == ours.library and each.version]
        major = ours.version if ours.library == "cudnn" else None
        releases = [
            release
            for release in self.catalog.releases(ours.wheel(self.catalog) or "").values()
            if not release.yanked and major in (None, versions.first(release.version, 1))
        ]
        for release in sorted(
            releases,
            key=lambda release: (
                not any(f"{release.version}.".startswith(f"{version}.") for version in carried),
                self.unwanted(ours, release.version),
                self.distance(release.date),
            ),
        ):
            yield Supplied(ours.library, versions.first(ours.cuda, 1), release.version, ours.owner)

    def unwanted(self, ours: Supplied, version: str) -> int:
        wheel = ours.wheel(self.catalog)
        return sum(name == wheel and not versions.admits(bound, version) for name, bound in self.wanted)

    def distance(self, date: datetime.date) -> tuple[bool, datetime.timedelta]:
        return date > self.when, abs(date - self.when)

    def faults(self, one: Supplied) -> tuple[Finding, ...]:
        return rules.violations(Stack(components=(one.component,), planned=True), self.hosts, self.catalog)


def wheels_for(
    sonames: Sequence[str],
    cuda: str | None,
    cudnn: str | None,
    hosts: Sequence[Host],
    when: datetime.date,
    catalog: Catalog,
) -> tuple[str, ...]:
    """Pins that supply these missing sonames beside a stack of that CUDA and cuDNN. Empty if none can."""
    names = [library_of(soname, catalog.libraries) for soname in sonames]
    majors = cuda_majors(sonames, catalog.libraries)
    if not cuda or not all(names):
        return ()
    ours = cuda if not majors or versions.major(cuda) in majors else str(majors[-1])
    held = [Supplied("cudnn", cuda, cudnn, "")] if cudnn else []
    held += [Supplied("cudart", cuda, None, "", loadable=False)]
    use = CudaUse(ours, cudnn_major(sonames), tuple(dict.fromkeys(filter(None, names))), "")
    lowest = catalog.hardware.lowest_driver(ours) or "0"
    if any(host.driver and versions.older(host.driver, lowest) for host in hosts):
        return ()
    added = Supplier(hosts, when, (), catalog).supply("", use, held)
    return () if isinstance(added, Finding) else tuple(f"{a.wheel(catalog)}=={a.version}" for a in added)
