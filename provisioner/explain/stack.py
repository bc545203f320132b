"""Builds the partial stacks that a log describes, from what was surely loaded to what is only mentioned."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import asdict, replace

from provisioner.catalog.builds import Build
from provisioner.catalog.catalog import Catalog
from provisioner.catalog.signatures import load_signatures
from provisioner.core import versions
from provisioner.explain.host import same_release, toolkits_of
from provisioner.explain.notes import Notes
from provisioner.explain.packages import Listed
from provisioner.stack import installed
from provisioner.stack.model import Component, Framework, Stack
from provisioner.stack.rules.device_code import sm_name
from provisioner.stack.solver import options

_CONDA_CUDA = re.compile(r"cu(?:da)?_?(1\d)(?:\.?(\d))?")
_UNNAMED = Framework(name="", label="The framework", gpu=True)


class Stacks(Struct, frozen=True):
    """Three views of the stack. Each contains the one before it."""

    loaded: Stack
    """The libraries that a framework said it was using."""
    listed: Stack
    """With the installed packages, which may not be what was loaded."""
    nearby: Stack
    """With the machine's own toolkit, which the framework may never have touched."""


def stacks_of(notes: Notes, arch: str, catalog: Catalog) -> Stacks:
    packages = {
        name: listed.version for name, listed in notes.packages.items() if name not in catalog.libraries
    }
    packages |= {
        kind: next(iter(values))
        for kind, values in notes.facts.items()
        if values and (kind == "python" or catalog.framework_of(kind))
    }
    present = [name for name in catalog.frameworks if any(map(catalog.frameworks[name].owns, packages))]
    # A long list of packages holds frameworks that the failing program never imported.
    active = [name for name in catalog.frameworks if name in notes.facts["framework"]] or present
    if set(active) <= notes.facts["bystander"].keys():
        active = [name for name in present if name not in active] or active
    packages = {k: v for k, v in packages.items() if catalog.framework_of(k) in (None, *active)}
    frameworks = tuple(_framework(name, packages, notes, arch, catalog) for name in active)
    if not frameworks and notes.first("gpu_build"):
        frameworks = (_UNNAMED,)
    frameworks = tuple(_as_stated(one, notes) if len(frameworks) == 1 else one for one in frameworks)
    if len(frameworks) > 1 and notes.first("built_cudnn", "code", "built_for"):
        frameworks += (_as_stated(_UNNAMED, notes),)

    stacks: list[Stack] = []
    components: dict[str, Component] = {}
    for found in (_loaded(notes), _listed(notes, frameworks, catalog), _nearby(notes, frameworks)):
        for component in found:
            known = components.setdefault(component.name, component)
            if known.version and component.version and same_release(known.version, component.version):
                components[component.name] = replace(known, cuda=known.cuda or component.cuda)
        stacks.append(
            installed.stack_of(frameworks, tuple(components.values()), packages if stacks else {}, catalog)
        )
    return Stacks(*stacks)


def listed_libraries(name: str, notes: Notes, catalog: Catalog) -> list[tuple[Listed, str | None]]:
    """The listed packages that contain this library, each with its CUDA major version."""
    found: list[tuple[Listed, str | None]] = [
        (notes.packages[wheel], cuda)
        for cuda, wheel in catalog.libraries[name].wheels.items()
        if wheel in notes.packages
    ]
    if conda := notes.packages.get(name):
        build = _CONDA_CUDA.search(conda.build)
        found.append((conda, build[1] if build else None))
    return found


def _framework(name: str, packages: dict[str, str], notes: Notes, arch: str, catalog: Catalog) -> Framework:
    """Describes a framework by the facts that all of its builds that fit the log have in common."""
    table = catalog.frameworks[name]
    core = installed.core_of(name, packages, catalog)
    version = packages.get(core or table.reported)
    label = f"{core or table.reported} {version}" if version else table.title
    listed = notes.packages.get(core or "")
    if listed and "cpu" in (listed.local or listed.build):
        return Framework(name=name, label=f"{label} ({listed.local or listed.build})", gpu=False)
    builds = [
        build
        for build in catalog.builds(name, arch)
        if version and versions.parsed(build.version) == versions.parsed(version)
        if build.package == core or not core or core == table.core
    ]
    cuda = _stated_cuda(name, listed, notes)
    possible = [
        options.framework_of(build, catalog) for build in _narrowed(builds, listed, cuda, packages, notes)
    ]
    if not possible:
        gpu = True if cuda or notes.first("built_cudnn", "code") else None
        return Framework(name=name, label=label, gpu=gpu, cuda=cuda, ptxas=table.ptxas)
    fields = [asdict(one) for one in possible]
    agreed = {key: value for key, value in fields[0].items() if all(one[key] == value for one in fields)}
    for key in ("cuda", "cudnn"):
        majors = {one[key] and versions.first(one[key], 1) for one in fields}
        if key not in agreed and len(majors) == 1:
            agreed[key] = majors.pop()
    if listed and listed.build:
        # conda's builds choose their own cuDNN and device code.
        agreed = {key: value for key, value in agreed.items() if key not in ("cudnn", "code", "glibc")}
    return Framework(**{"label": label, "gpu": None, "cuda": cuda, **agreed})


def _stated_cuda(name: str, listed: Listed | None, notes: Notes) -> str | None:
    if stated := notes.first(f"{name}_cuda"):
        return stated[0]
    found = _CONDA_CUDA.search(listed.local or listed.build) if listed else None
    return ".".join(filter(None, found.groups())) if found else None


def _narrowed(
    builds: Sequence[Build], listed: Listed | None, cuda: str | None, packages: dict[str, str], notes: Notes
) -> Sequence[Build]:
    if listed and listed.local:
        return [build for build in builds if build.series.local == listed.local]
    if with_plugin := [b for b in builds if b.series.plugins and b.series.plugins[0] in packages]:
        return with_plugin
    for_gpu = [build for build in builds if build.cuda]
    if cuda:
        return [build for build in for_gpu if same_release(build.cuda or "", cuda)]
    default = [build for build in builds if not build.series.local and not build.series.plugins][:1]
    if listed and listed.exact and default and (default[0].cuda or not notes.first("gpu_build")):
        return default
    return for_gpu


def _as_stated(framework: Framework, notes: Notes) -> Framework:
    """Applies what the framework printed about its own build, which takes priority over the catalog."""
    if built := notes.first("built_cudnn"):
        framework = replace(framework, gpu=True, cudnn=built[0])
    entries = re.findall(r"(?:sm|compute)_\d+", next(iter(notes.facts["code"]), ""))
    if entries := entries or [sm_name(capability) for capability in notes.facts["built_for"]]:
        framework = replace(framework, gpu=True, code=" ".join(entries), ceiling=None)
    return framework


def _loaded(notes: Notes) -> Iterator[Component]:
    if cudnn := notes.first("cudnn"):
        yield Component(name="cudnn", version=cudnn[0])
    if ptxas := notes.first("ptxas"):
        yield Component(name="ptxas", version=ptxas[0])
    if runtime := notes.first("runtime"):
        yield Component(name="cudart", cuda=runtime[0])


def _listed(notes: Notes, frameworks: Sequence[Framework], catalog: Catalog) -> Iterator[Component]:
    majors = {versions.first(framework.cuda, 1) for framework in frameworks if framework.cuda}
    for name, library in catalog.libraries.items():
        # Where wheels for two CUDA majors are listed, the framework's own is the one that it looks for.
        found = sorted(listed_libraries(name, notes, catalog), key=lambda pair: pair[1] not in majors)
        for listed, major in found[:1]:
            release = catalog.release_of(name, listed.version, major) if major and library.toolkit else None
            major = major or (_cudnn_cuda(notes) if name == "cudnn" else None)
            yield Component(name=name, version=listed.version, cuda=release or major)
    if nvcc := notes.packages.get("cuda-nvcc"):
        yield Component(name="ptxas", version=nvcc.version)
    if (toolkit := notes.packages.get("cudatoolkit")) and uses_toolkit(frameworks):
        yield Component(name="cudart", cuda=versions.first(toolkit.version, 2))


def _nearby(notes: Notes, frameworks: Sequence[Framework]) -> Iterator[Component]:
    # If no framework is known, a search for a CUDA library is taken as the sign that the toolkit is used.
    if not (uses_toolkit(frameworks) if frameworks else notes.shows("library-not-found")):
        return
    if nvcc := notes.first("nvcc"):
        yield Component(name="ptxas", version=nvcc[0])
    if toolkit := next(iter(toolkits_of(notes)), None):
        yield Component(name="cudart", cuda=toolkit)
    if cudnn := notes.first("system_cudnn"):
        yield Component(name="cudnn", version=cudnn[0], cuda=_cudnn_cuda(notes))


def _cudnn_cuda(notes: Notes) -> str | None:
    return next(iter(notes.facts["cudnn_cuda"]), None)


def uses_toolkit(frameworks: Sequence[Framework]) -> bool:
    return any(one.name not in load_signatures().packages.self_contained for one in frameworks)
