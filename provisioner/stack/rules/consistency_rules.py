"""Rules about whether the parts of a stack fit each other."""

import itertools
from collections.abc import Iterator

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Check, Finding, error, judged, warning
from provisioner.request import specs
from provisioner.stack.model import Component, Need, Stack
from provisioner.target.host import Host

_ONE_RELEASE = "Use the libraries of one toolkit release."


def libraries_load(stack: Stack, host: Host, catalog: Catalog) -> Check:
    libraries = [component for component in stack.components if component.name not in ("ptxas", "libdevice")]
    if not any(library.path or library.fault for library in libraries):
        return Check("libraries", "skip", "nothing was loaded")
    findings = [
        error(
            Cause.LIBRARY_MISSING,
            f"{_title(library, catalog)} does not load: {library.fault}",
            "Install it again.",
        )
        for library in libraries
        if library.fault
    ]
    return judged("libraries", findings, ", ".join(_named(library, catalog) for library in libraries))


def cudnn_fits(stack: Stack, host: Host, catalog: Catalog) -> Check:
    cudnn = stack.component("cudnn")
    if not cudnn or not cudnn.version:
        return Check("cudnn", "skip", "its version is not known")
    findings = []
    for framework in stack.gpu_frameworks:
        if framework.cudnn:
            built = versions.first(framework.cudnn, 2)
            message = f"{framework.label} was built with cuDNN {built}; this is cuDNN {cudnn.version}."
            remedy = f"Use a cuDNN {versions.major(built)}, {built} or newer."
            if versions.major(cudnn.version) != versions.major(built):
                findings.append(error(Cause.CUDNN_MAJOR_MISMATCH, message, remedy))
            elif versions.older(cudnn.version, built):
                findings.append(error(Cause.CUDNN_TOO_OLD, message, remedy))
        if framework.cuda and cudnn.cuda and versions.major(cudnn.cuda) != versions.major(framework.cuda):
            ours = versions.major(framework.cuda)
            message = (
                f"cuDNN {cudnn.version} is built for CUDA {versions.major(cudnn.cuda)}, "
                f"but {framework.label} uses CUDA {ours}."
            )
            findings.append(error(Cause.CUDNN_WRONG_CUDA, message, f"Use the CUDA {ours} build of cuDNN."))
    built_for = f", built for CUDA {versions.major(cudnn.cuda)}" if cudnn.cuda else ""
    return judged("cudnn", findings, f"{cudnn.version}{built_for}")


def toolkit_fits(stack: Stack, host: Host, catalog: Catalog) -> Check:
    frameworks = [(framework, framework.cuda) for framework in stack.gpu_frameworks if framework.cuda]
    libraries = list(_toolkit_libraries(stack, catalog))
    if not frameworks or not (libraries or len(frameworks) > 1):
        return Check("toolkit", "skip", "no CUDA library is known")
    findings = []
    for (one, ours), (other, theirs) in itertools.combinations(frameworks, 2):
        if versions.major(ours) != versions.major(theirs):
            message = f"{one.label} uses CUDA {ours}, but {other.label} uses CUDA {theirs}."
            # Two majors have different sonames and can share a process, though their cuDNNs may clash.
            report = error if stack.planned else warning
            findings.append(report(Cause.MIXED_CUDA_MAJORS, message, "Use builds for one CUDA major."))
    majors = {versions.major(cuda) for _, cuda in frameworks}
    for (framework, built), (library, cuda) in itertools.product(frameworks, libraries):
        message = (
            f"{_named(library, catalog)} is from CUDA {cuda}; {framework.label} needs {framework.toolkits}."
        )
        if versions.major(cuda) not in majors:
            findings.append(error(Cause.MIXED_CUDA_MAJORS, message, _ONE_RELEASE))
        elif versions.major(cuda) == versions.major(built) and not _may_admit(framework.toolkits, cuda):
            remedy = "Use the libraries of a toolkit in that range."
            findings.append(error(Cause.LIBRARY_TOO_OLD, message, remedy))
    for (linker, ours), (user, theirs) in itertools.product(libraries, libraries):
        if user.name in catalog.libraries[linker.name].no_older_than and versions.older(ours, theirs):
            message = f"{_named(linker, catalog)} is older than {_named(user, catalog)}, from CUDA {theirs}."
            findings.append(error(Cause.LIBRARY_TOO_OLD, message, _ONE_RELEASE))
    releases = sorted({cuda for _, cuda in libraries}, key=versions.numbers)
    return judged("toolkit", findings, f"libraries from CUDA {', '.join(releases)}")


def compiler_present(stack: Stack, host: Host, catalog: Catalog) -> Check:
    users = [framework for framework in stack.gpu_frameworks if framework.ptxas != "no"]
    ptxas, libdevice = stack.component("ptxas"), stack.component("libdevice")
    if not users or not (ptxas or libdevice):
        return Check("ptxas", "skip", "not needed, or not known")
    required = any(framework.ptxas == "required" for framework in users)
    report, user = (error, users[0].label) if required else (warning, f"XLA in {users[0].label}")
    findings = [
        report(
            Cause(f"{part.name}-missing"),
            f"{user} needs {part.name}: {part.fault}.",
            "Install NVIDIA's nvcc wheel for that CUDA, which has both." if required else "",
        )
        for part in (ptxas, libdevice)
        if part and part.fault
    ]
    sound = catalog.hardware.ptxas.sound_from
    if ptxas and ptxas.version and versions.older(ptxas.version, sound):
        message = f"ptxas {ptxas.version} is known to give wrong results."
        findings.append(report(Cause.PTXAS_TOO_OLD, message, f"Use ptxas {sound} or newer."))
    found = [" ".join(filter(None, (p.name, p.version))) for p in (ptxas, libdevice) if p and not p.fault]
    if not found and not required:
        return Check("ptxas", "skip", "there is none, and only XLA needs it", tuple(findings))
    return judged("ptxas", findings, " with ".join(found))


def needs_hold(stack: Stack, host: Host, catalog: Catalog) -> Check:
    needs = (*stack.needs, *corrections(stack, catalog))
    if not needs:
        return Check("versions", "skip", "no bound applies")
    findings: list[Finding] = []
    for need in needs:
        remedy = f"Use {need.name}{need.specifier}."
        if need.name == "toolkit":
            releases = (cuda for _, cuda in _toolkit_libraries(stack, catalog))
            wrong = [cuda for cuda in releases if not _may_admit(need.specifier, cuda)]
        else:
            version = _version(stack, need.name)
            fits = versions.admits if stack.planned or need.name in stack.packages else _may_admit
            wrong = [version] if version and not fits(need.specifier, version) else []
        findings += [error(need.cause, f"{_stated(need)}, but it is {found}.", remedy) for found in wrong[:1]]
    for one, other in itertools.combinations(needs, 2):
        undecided = one.name == other.name and _version(stack, one.name) is None
        if undecided and not versions.overlap(one.specifier, other.specifier):
            message = f"{_stated(one)}, but {_stated(other)}."
            remedy = "One of the two has to give way."
            pins = [pin for each in (one, other) if (pin := versions.exact(each.specifier))]
            if stack.planned and pins[1:] and str(specs.WITH) not in (one.owner, other.owner):
                remedy += f" To take the later, add: --with {one.name}=={max(pins, key=versions.parsed)}"
            findings.append(error(Cause.PIN_CONFLICT, message, remedy))
    return judged("versions", findings, f"{len(needs)} known bounds hold")


def corrections(stack: Stack, catalog: Catalog) -> Iterator[Need]:
    """The catalog's corrections that this stack triggers."""
    for correction in catalog.corrections:
        stated = map(versions.split, correction.when)
        conditions = [(name, specifier, _version(stack, name)) for name, specifier in stated]
        triggered = all(found and versions.admits(specifier, found) for _, specifier, found in conditions)
        if triggered and (stack.planned or not correction.planning_only):
            owner = " with ".join(f"{name} {found}" for name, _, found in conditions)
            yield Need(owner, *versions.split(correction.needs), correction.cause, correction.reason)


def _version(stack: Stack, name: str) -> str | None:
    component = stack.component(name)
    return component.version if component else stack.packages.get(name)


def _may_admit(specifier: str, version: str) -> bool:
    """A library reports fewer digits than its package has, so "9.10.2" may well be 9.10.2.21."""
    if versions.admits(specifier, version):
        return True
    return "!=" not in specifier and versions.overlap(specifier, f"=={versions.first(version, 9)}.*")


def _toolkit_libraries(stack: Stack, catalog: Catalog) -> Iterator[tuple[Component, str]]:
    for component in stack.components:
        entry = catalog.libraries.get(component.name)
        if entry and entry.toolkit and entry.sonames and component.cuda:
            yield component, component.cuda


def _stated(need: Need) -> str:
    return f"{need.owner} needs {need.name}{need.specifier}" + (f" ({need.reason})" if need.reason else "")


def _title(component: Component, catalog: Catalog) -> str:
    return catalog.libraries[component.name].title


def _named(component: Component, catalog: Catalog) -> str:
    return " ".join(filter(None, (_title(component, catalog), component.version)))
