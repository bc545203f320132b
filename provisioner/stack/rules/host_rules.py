"""Rules about whether a stack runs on a machine."""

from collections.abc import Iterator, Sequence

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import Defect, installed_of
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Check, Finding, error, info, judged, warning
from provisioner.stack.model import Component, Framework, Stack
from provisioner.stack.rules import device_code
from provisioner.target.host import Gpu, Host


def native_cuda(host: Host, catalog: Catalog) -> str | None:
    return catalog.hardware.native_cuda(host.driver) if host.driver else host.driver_api


def oldest_native_cuda(hosts: Sequence[Host], catalog: Catalog) -> str | None:
    natives = [cuda for host in hosts if host.gpus and (cuda := native_cuda(host, catalog))]
    return min(natives, key=versions.numbers, default=None)


def defects(host: Host, catalog: Catalog) -> list[Defect]:
    ours = [gpu.compute_capability for gpu in host.gpus]
    return [d for d in catalog.hardware.defects if any(versions.admits(d.capabilities, c) for c in ours)]


def driver_runs_cuda(stack: Stack, host: Host, catalog: Catalog) -> Check:
    users = [(framework.label, framework.cuda) for framework in stack.gpu_frameworks if framework.cuda]
    if not users and (runtime := stack.component("cudart")) and runtime.cuda:
        users = [(f"The CUDA {runtime.cuda} runtime", runtime.cuda)]
    if not users or not host.driver:
        return Check("driver", "skip", "no driver or no CUDA build")
    findings = [
        error(
            Cause.DRIVER_TOO_OLD,
            f"{label} needs driver {lowest} or newer; the driver is {host.driver}.",
            "Update the driver, or use a build for an older CUDA.",
        )
        for label, cuda in users
        if (lowest := catalog.hardware.lowest_driver(cuda)) and versions.older(host.driver, lowest)
    ]
    compat = stack.forward_compat and host.driver_api == stack.forward_compat
    runner = f"the libcuda of {host.driver}" if compat else host.driver
    return judged("driver", findings, f"{runner} runs CUDA {versions.major(users[0][1])}")


def driver_knows_gpu(stack: Stack, host: Host, catalog: Catalog) -> Check:
    native = native_cuda(host, catalog)
    if not host.driver or not host.gpus or not native:
        return Check("driver-gpu", "skip", "no driver or no GPU")
    table, findings = catalog.hardware.architectures.capability, []
    for gpu in host.gpus:
        ours = table.get(gpu.compute_capability)
        if (
            ours
            and ours.last_driver
            and versions.older(ours.last_driver, catalog.hardware.branch(host.driver))
        ):
            message = f"Driver {host.driver} does not run {named(gpu)}."
            remedy = f"Its last driver branch is {ours.last_driver}."
            findings.append(error(Cause.GPU_TOO_OLD, message, remedy))
        family = table.get(f"{versions.major(gpu.compute_capability)}.0")
        if family and versions.older(native, family.first):
            message = f"Driver {host.driver} predates {named(gpu)}."
            remedy = f"Install a driver for CUDA {family.first} or newer."
            findings.append(error(Cause.DRIVER_TOO_OLD, message, remedy))
    return judged("driver-gpu", findings, f"{host.driver} supports each GPU")


def is_gpu_build(stack: Stack, host: Host, catalog: Catalog) -> Check:
    known = [framework for framework in stack.frameworks if framework.gpu is not None]
    if not known or not host.gpus:
        return Check("gpu-build", "skip", "no GPU is wanted, or the build is not known")
    findings = [
        error(Cause.CPU_ONLY_BUILD, f"{framework.label} has no GPU code.", "Install a CUDA build of it.")
        for framework in known
        if not framework.gpu
    ]
    return judged("gpu-build", findings, ", ".join(framework.label for framework in known))


def framework_serves_gpus(stack: Stack, host: Host, catalog: Catalog) -> Check:
    frameworks = [framework for framework in stack.gpu_frameworks if framework.code or framework.cuda]
    if not frameworks or not host.gpus:
        return Check("framework-code", "skip", "no GPU or no CUDA build")
    findings = []
    for framework in frameworks:
        for gpu in host.gpus:
            if fault := _not_for_jetson(framework, gpu, stack, host, catalog):
                findings.append(fault)
                continue
            capability = gpu.compute_capability
            jit = _can_jit(framework.cuda, host, catalog)
            cause = device_code.miss(framework.code, capability, jit=jit) if framework.code else None
            if not cause and framework.ceiling and versions.older(framework.ceiling, capability):
                cause = Cause.GPU_TOO_NEW
            if not cause and framework.cuda and not stack.components:
                # No libraries are known, so judge the newest that this build could run with.
                major = versions.major(framework.cuda)
                newest = framework.cuda if major < 11 else str(major)
                code = device_code.toolkit_code(newest, catalog.hardware)
                cause = device_code.miss(code, capability, jit=False)
            if cause:
                findings.append(_no_code(cause, framework.label, gpu))
    return judged("framework-code", findings, f"has code for {listed_gpus(host)}")


def _not_for_jetson(
    framework: Framework, gpu: Gpu, stack: Stack, host: Host, catalog: Catalog
) -> Finding | None:
    """The catalog's builds are for servers. An installed build may be JetPack's, so only its code tells."""
    ours = catalog.hardware.architectures.capability.get(gpu.compute_capability)
    if not ours or not ours.jetson or device_code.sm_name(gpu.compute_capability) in framework.code.split():
        return None
    if not stack.planned and not framework.code:
        return None
    releases = filter(None, (framework.cuda, native_cuda(host, catalog)))
    if ours.generic_from and not any(versions.older(cuda, ours.generic_from) for cuda in releases):
        return None
    message = f"{framework.label} is built for servers, and does not run on {named(gpu)}."
    remedy = "Install NVIDIA's builds for JetPack yourself."
    if ours.generic_from:
        message += (
            f" On that Jetson, the build and the driver must both be for CUDA {ours.generic_from} or newer."
        )
        remedy = "Update JetPack and use such a build, or install NVIDIA's builds for your JetPack yourself."
    return error(Cause.GPU_TOO_NEW, message, remedy)


def libraries_serve_gpus(stack: Stack, host: Host, catalog: Catalog) -> Check:
    libraries = [
        component
        for component in stack.components
        if (entry := catalog.libraries.get(component.name)) and entry.kernels and not component.fault
    ]
    if not libraries or not host.gpus:
        return Check("library-code", "skip", "no GPU or no CUDA library")
    findings = [f for lib in libraries for gpu in host.gpus for f in _unserved(lib, gpu, host, catalog)]
    findings += [
        warning(
            Cause.LIBRARY_TOO_OLD,
            f"{catalog.libraries[d.library].title} {library.version} {d.effect} on this GPU.",
        )
        for d in defects(host, catalog)
        for library in libraries
        if library.name == d.library and library.version and versions.admits(d.versions, library.version)
    ]
    files = sum(len(library.code) for library in libraries)
    subject = f"each of {files} files has" if files else "each library has"
    return judged("library-code", findings, f"{subject} code for {listed_gpus(host)}")


def ptxas_serves_gpus(stack: Stack, host: Host, catalog: Catalog) -> Check:
    ptxas = stack.component("ptxas")
    users = [framework for framework in stack.gpu_frameworks if framework.ptxas != "no"]
    if not ptxas or not ptxas.version or not users or not host.gpus:
        return Check("ptxas-targets", "skip", "no GPU or no ptxas")
    plain = f"ptxas {ptxas.version}"
    name = plain + (f" ({ptxas.path})" if ptxas.path else "")
    report = error if stack.planned or any(user.ptxas == "required" for user in users) else warning
    known = ptxas.code.get("ptxas", device_code.toolkit_code(ptxas.version, catalog.hardware))
    findings = []
    for gpu in host.gpus:
        if device_code.sm_name(gpu.compute_capability) not in known.split():
            ours = catalog.hardware.architectures.capability.get(gpu.compute_capability)
            cause, span = Cause.PTXAS_TOO_OLD, f"{ours.first} or newer" if ours else "a newer CUDA"
            if ours and ours.last and versions.older(ours.last, ptxas.version):
                cause, span = Cause.GPU_TOO_OLD, f"{ours.last} or older"
            message = f"{name} cannot compile for {named(gpu)}."
            findings.append(report(cause, message, f"Use ptxas of {span}."))
    native = native_cuda(host, catalog)
    if native and versions.older(native, ptxas.version):
        message = f"is newer than driver {host.driver}, which is for CUDA {native}"
        if versions.major(native) < versions.major(ptxas.version):
            remedy = f"Use a ptxas of CUDA {versions.major(native)}."
            findings.append(
                report(Cause.PTXAS_NEWER_THAN_DRIVER, f"{name} {message} and cannot load its output.", remedy)
            )
        else:
            findings.append(_on_one_thread(f"{plain} {message}.", stack, catalog))
    return judged("ptxas-targets", findings, f"compiles for {listed_gpus(host)}")


def _on_one_thread(message: str, stack: Stack, catalog: Catalog) -> Finding:
    cause = Cause.PTXAS_NEWER_THAN_DRIVER
    tables = filter(None, (catalog.frameworks.get(framework.name) for framework in stack.gpu_frameworks))
    row = next((t.one_thread for t in tables if t.one_thread and t.one_thread.needed(stack.packages)), None)
    if row is None:
        return info(cause, f"{message} That works; XLA will warn and compile on one thread.")
    flags = " ".join(f"{variable}={flag}" for variable, flag in row.flags.items())
    message += f" This release then works only with {flags}"
    if aborting := installed_of(row.unknown_to, stack.packages):
        remedy = "Use a later release of one of the two, or update the driver."
        return error(cause, f"{message}, on which {aborting[0]} aborts.", remedy)
    return (info if stack.planned else warning)(cause, f"{message}, which provision's activation sets.")


def platform_fits(stack: Stack, host: Host, catalog: Catalog) -> Check:
    findings = [
        error(
            Cause.GLIBC_TOO_OLD,
            f"{framework.label} needs glibc {framework.glibc}; {host.name} has {host.glibc}.",
            "Use an older release of it, or a newer operating system.",
        )
        for framework in stack.frameworks
        if framework.glibc and host.glibc and versions.older(host.glibc, framework.glibc)
    ]
    if stack.arch and host.arch and stack.arch != host.arch:
        message = f"The stack is for {stack.arch}; {host.name} is {host.arch}."
        findings.append(error(Cause.WRONG_PROCESSOR, message, "Lock again for that machine."))
    return judged("platform", findings, f"{host.arch}, glibc {host.glibc}")


def _unserved(library: Component, gpu: Gpu, host: Host, catalog: Catalog) -> Iterator[Finding]:
    entry, capability = catalog.libraries[library.name], gpu.compute_capability
    name = f"{entry.title} {library.version}" if library.version else f"{entry.title} of CUDA {library.cuda}"
    if library.code:
        jit = _can_jit(library.cuda, host, catalog)
        for file, code in library.code.items():
            if cause := device_code.miss(code, capability, jit=jit):
                yield _no_code(cause, f"{name} ({file})", gpu)
                return
    elif library.name == "cudnn" and library.version:
        span = next(row for row in catalog.hardware.cudnn if versions.admits(row.versions, library.version))
        if versions.older(capability, span.lowest):
            yield _no_code(Cause.GPU_TOO_OLD, name, gpu)
        elif versions.older(span.highest, capability):
            yield _no_code(Cause.GPU_TOO_NEW, name, gpu)
    elif entry.toolkit and library.cuda:
        code = device_code.toolkit_code(library.cuda, catalog.hardware)
        if cause := device_code.miss(code, capability, jit=False):
            yield _no_code(cause, f"CUDA {library.cuda}", gpu)


def _can_jit(cuda: str | None, host: Host, catalog: Catalog) -> bool:
    native = native_cuda(host, catalog)
    return not (cuda and native and versions.older(native, cuda))


def _no_code(cause: device_code.Miss, subject: str, gpu: Gpu) -> Finding:
    direction = "an older" if cause == Cause.GPU_TOO_OLD else "a newer"
    return error(cause, f"{subject} has no code for {named(gpu)}.", f"Use {direction} release of it.")


def named(gpu: Gpu) -> str:
    capability = f"compute capability {gpu.compute_capability}"
    return capability if gpu.compute_capability in gpu.name else f"the {gpu.name} ({capability})"


def listed_gpus(host: Host) -> str:
    return ", ".join(dict.fromkeys(device_code.sm_name(gpu.compute_capability) for gpu in host.gpus))
