"""The `binaries` check: each package that uses CUDA has its libraries, and code for each GPU."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.failures import Failure, Kind, Stage, Test
from provisioner.core.findings import Check, Finding, error, info, judged, listed, warning
from provisioner.stack.forward_compat import as_loaded
from provisioner.stack.model import Stack
from provisioner.stack.rules import device_code
from provisioner.target.host import Host
from provisioner.verify.binaries import Binary, CudaPackage, Place


class Audit(Struct, frozen=True):
    check: Check
    failures: tuple[Failure, ...]
    usable: tuple[str, ...]
    """The packages whose CUDA code can be loaded."""


def audit(
    packages: Sequence[CudaPackage], stack: Stack, hosts: Sequence[Host], catalog: Catalog, *, foreign: bool
) -> Audit:
    """Checks the packages.

    Only a `foreign` environment, which provision did not build, may use the system's libraries.
    """
    if not packages:
        return Audit(Check("binaries", "skip", "no other package uses CUDA"), (), ())
    absent: tuple[Place, ...] = ("missing",) if foreign else ("missing", "outside")
    cuda = next((versions.major(each.cuda) for each in stack.gpu_frameworks if each.cuda), None)
    findings: list[Finding] = []
    failures, usable, unchecked = [], [], []
    for package in packages:
        label = f"{package.name} {package.version}"
        choices = _choices(package, cuda, catalog)
        if not any(choices):
            message = f"{label} has a library for each of several CUDA releases, and none for CUDA {cuda}."
            findings.append(error(Cause.MIXED_CUDA_MAJORS, message, "Use another release of it."))
            continue
        best = [min(each, key=lambda b: (len(b.lacks), len(_in(b, absent)))) for each in choices if each]
        # A file that also links another missing library, such as TensorRT, is an optional plug-in.
        unchecked += [f"{binary.file} (it needs {binary.lacks[0]})" for binary in best if binary.lacks]
        if broken := [binary for binary in best if not binary.lacks and _in(binary, absent)]:
            sonames = tuple(sorted({soname for binary in broken for soname in _in(binary, absent)}))
            message = f"{label} needs {', '.join(sonames)}, which the environment lacks"
            message += f" ({listed([binary.file for binary in broken], 3)})."
            remedy = f"Use a release of {package.name} for this environment's CUDA, or add those libraries."
            # Only warn if other files of the package have kernels and can load: the broken ones are probably
            # optional.
            if all(_in(binary, absent) for binary in [b for b in best if b.code] or broken):
                findings.append(error(Cause.LIBRARY_MISSING, message, remedy))
                failures.append(_failure(package, sonames, message))
                continue
            findings.append(warning(Cause.LIBRARY_MISSING, message, remedy))
        sound = [b for each in choices for b in each if not b.lacks and not _in(b, absent)]
        usable += [package.name] if sound else []
        findings += _borrowed(label, package, [binary for binary in best if binary in sound])
        findings += _unfit(label, sound, as_loaded(hosts, stack.forward_compat, catalog), catalog)
    details = [f"all that is needed is there for {listed(usable, 8)}"] if usable else []
    details += [f"unchecked: {listed(unchecked, 4)}"] if unchecked else []
    return Audit(judged("binaries", findings, "; ".join(details)), tuple(failures), tuple(usable))


def _choices(package: CudaPackage, cuda: int | None, catalog: Catalog) -> list[list[Binary]]:
    """Groups a package's files into alternatives, of which only one is loaded.

    Files whose names differ only in numbers are alternatives. If they are for several CUDA majors and the
    package is built on a framework, only those for the framework's CUDA are kept.
    """
    groups: dict[str, list[Binary]] = {}
    for binary in package.binaries:
        groups.setdefault(re.sub(r"\d+", "", binary.file), []).append(binary)
    choices = []
    for builds in groups.values():
        follows = cuda and package.preloaded and len({_cuda_major(b, catalog) for b in builds}) > 1
        choices.append([b for b in builds if not follows or _cuda_major(b, catalog) == cuda])
    return choices


def _in(binary: Binary, places: Sequence[Place]) -> list[str]:
    return [soname for soname, place in binary.needs.items() if place in places]


def _failure(package: CudaPackage, sonames: tuple[str, ...], message: str) -> Failure:
    return Failure(
        Kind.MISSING_CUDA_LIBRARY,
        message,
        Stage.VERIFY,
        test=Test("environment", package.name),
        packages=(package.name,),
        versions={package.name: package.version},
        libraries=sonames,
        name=sonames[0],
    )


def _borrowed(label: str, package: CudaPackage, binaries: Sequence[Binary]) -> Iterator[Finding]:
    if outside := sorted({soname for binary in binaries for soname in _in(binary, ["outside"])}):
        yield info(Cause.LIBRARY_SHADOWED, f"{label} takes {listed(outside)} from outside the environment.")
    alone = [binary for binary in binaries if not package.preloaded and not binary.extends_framework]
    if hidden := sorted({soname for binary in alone for soname in _in(binary, ["off-path"])}):
        message = f"{label} needs {listed(hidden)}, which the environment has where the loader does not look."
        remedy = "Import the framework that loads them first, or put their folders on LD_LIBRARY_PATH."
        yield warning(Cause.LIBRARY_MISSING, message, remedy)


def _unfit(
    label: str, binaries: Sequence[Binary], hosts: Sequence[Host], catalog: Catalog
) -> Iterator[Finding]:
    """Reports hosts that the package cannot run on.

    The device code of all its files counts together, because some files serve only one GPU family.
    """
    code = " ".join(binary.code for binary in binaries).strip()
    # A package that loads without CUDA is often used only for its CPU code, so it gets only a warning.
    alone = any(binary.code and not binary.needs and not binary.extends_framework for binary in binaries)
    report = warning if alone else error
    cuda = min((_cuda_major(binary, catalog) for binary in binaries), default=0)
    lowest = catalog.hardware.lowest_driver(str(cuda)) if cuda else None
    for host in hosts:
        if lowest and host.driver and versions.older(host.driver, lowest):
            message = f"{label} uses CUDA {cuda}, which needs driver {lowest}; the driver is {host.driver}."
            yield report(Cause.DRIVER_TOO_OLD, message, "Use a release of it for an older CUDA.")
        for gpu in host.gpus if code else ():
            if cause := device_code.miss(code, gpu.compute_capability, jit=True):
                message = (
                    f"{label} has no code for the {gpu.name} ({device_code.sm_name(gpu.compute_capability)})."
                )
                direction = "an older" if cause is Cause.GPU_TOO_OLD else "a newer"
                yield report(cause, message, f"Use {direction} release of it.")


def _cuda_major(binary: Binary, catalog: Catalog) -> int:
    """Returns the oldest CUDA major that has every library the binary needs, or 0."""
    firsts: dict[str, int] = {}
    for library in catalog.libraries.values():
        for cuda, soname in library.sonames.items() if library.toolkit else ():
            firsts.setdefault(soname, versions.major(cuda))
    return max((firsts.get(soname, 0) for soname in binary.needs), default=0)
