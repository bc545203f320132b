"""From a project and a target to plans. Nothing here touches the network."""

from collections.abc import Sequence

from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.extensions import makers
from provisioner.catalog.native import native
from provisioner.context import Context
from provisioner.core import sources, versions
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, NoStack
from provisioner.core.findings import Finding, warning
from provisioner.core.redact import redact
from provisioner.project.bot_pins import with_lone_raises_freed
from provisioner.project.code.extensions import compiles_at_run_time, compiles_cuda
from provisioner.project.model import Index, PipRequirement, Project
from provisioner.request import specs
from provisioner.request.builder import build_request
from provisioner.request.flavours import cuda_in
from provisioner.request.model import Overrides, Request
from provisioner.stack.extensions import ASKED
from provisioner.stack.plan import Plan, plan_of
from provisioner.stack.solver.partition import partition
from provisioner.stack.solver.refusal import refuse
from provisioner.stack.solver.search import Search
from provisioner.target.host import Host
from provisioner.target.site_toolkit import toolkit_release


def host_groups(
    context: Context, project: Project, overrides: Overrides, hosts: Sequence[Host]
) -> list[tuple[Host, ...]]:
    """The hosts, in as few groups as can each share a stack."""
    for source in (sources.CONDA_FORGE, sources.PYPI):
        if source not in context.settings.sources.allowed:
            message = (
                f"The source `{source}` is not allowed, but Python comes from conda-forge and pip from PyPI."
            )
            raise NoStack(message, f"Add {source} to --sources.", cause=Cause.SOURCE_UNAVAILABLE)
    for host in hosts:
        if host.glibc == "0" or host.arch not in ("x86_64", "aarch64"):
            raise BadInput(
                f"{host.name} is not a glibc Linux on x86-64 or aarch64.", "No build exists for it."
            )
    if len(hosts) == 1:
        return [tuple(hosts)]
    groups = []
    for arch in dict.fromkeys(host.arch for host in hosts):
        alike = [host for host in hosts if host.arch == arch]
        groups += partition(request_for(context, project, overrides, alike), alike, context.catalog)
    return groups


def request_for(
    context: Context,
    project: Project,
    overrides: Overrides,
    hosts: Sequence[Host],
    discovered: Sequence[PipRequirement] = (),
) -> Request:
    project = with_lone_raises_freed(project, context.catalog)

    def built(found: Sequence[PipRequirement]) -> Request:
        allowed, arch = context.settings.sources.allowed, hosts[0].arch
        return build_request(
            project,
            overrides,
            allowed,
            context.catalog,
            arch=arch,
            today=context.today,
            discovered=found,
            gpu=any(host.gpus for host in hosts),
        )

    request = built(discovered)
    # A framework that a repair brought must not displace those that the code imports.
    brought = {specs.MENDING, *(each.origin for each in discovered)}
    if all(framework.origin in brought for framework in request.frameworks):
        from provisioner.project.code.guesses import of_unreached_frameworks
        from provisioner.project.code.imports import imported_modules

        imported = imported_modules(project.root)
        own = [(project.name, ".")] if project.installable else []
        unwanted = {*request.without, *of_unreached_frameworks(project.root, imported, context.catalog, own)}
        unwanted.update(() if any(host.gpus for host in hosts) else context.catalog.packages.only_cuda)
        in_code = [
            PipRequirement(name=table.reported, origin=imported[table.module])
            for table in context.catalog.frameworks.values()
            if table.module in imported and table.reported not in unwanted
        ]
        request = built([*discovered, *in_code]) if in_code else request
    compiled = [r.name for r in request.pip if r.name in context.catalog.packages.extensions]
    compiled += [r.path for r in request.pip if r.path and compiles_cuda(project.root / r.path)]
    if project.installable and project.name not in request.without and compiles_cuda(project.root):
        compiled.append(".")
    site = toolkit_release(context.settings.cuda_home) if context.settings.cuda_home else None
    nvcc = [ASKED] if overrides.nvcc else []
    nvcc += _compiling_at_run_time(project, request, context.catalog) if any(h.gpus for h in hosts) else ()
    request = replace(request, extensions=tuple(dict.fromkeys(compiled)), site_cuda=site, nvcc=tuple(nvcc))
    if not (misfits := _pages_for_another_torch(request, hosts, context.catalog)):
        return request
    project = replace(
        project,
        indexes=tuple(index for index in project.indexes if index not in misfits),
        notes=(*project.notes, *misfits.values()),
    )
    return request_for(context, project, overrides, hosts, discovered)


def _pages_for_another_torch(
    request: Request, hosts: Sequence[Host], catalog: Catalog
) -> dict[Index, Finding]:
    """The project's pages whose wheels would not import with the torch that it gets, each with a warning."""
    pages = {index: wanted for index in request.indexes if (wanted := makers().torch_in(index.url))}
    choice = next(iter(Search(request, hosts, catalog)), None) if pages else None
    found = {}
    for build in (option.build for option in choice.options) if choice else ():
        for page, wanted in pages.items() if build.framework == makers().framework else ():
            cuda = cuda_in(page.url)
            # PyPI's torch has CUDA inside even in a plan for the CPU.
            same_cuda = not cuda or (
                versions.major(cuda) == versions.major(build.cuda) if build.cuda else not build.series.local
            )
            if not same_cuda or not versions.admits(wanted, build.version):
                message = (
                    f"Not using {redact(page.url)} ({page.origin}): its wheels are not for {build.label}."
                )
                found[page] = warning(Cause.CHANGED, message)
    return found


def _compiling_at_run_time(project: Project, request: Request, catalog: Catalog) -> list[str]:
    names = {*(r.name for r in request.pip), *(catalog.conda.pypi_name(r.name) for r in request.conda)}
    packages = [name for name in native().compile_at_run_time if name in names]
    can = any(catalog.frameworks[each.framework].extension_variables for each in request.frameworks)
    return [*packages, "."] if can and compiles_at_run_time(project.root) else packages


def first_plan(context: Context, request: Request, hosts: Sequence[Host]) -> Plan:
    search = Search(request, hosts, context.catalog)
    if choice := next(iter(search), None):
        return plan_of(choice, search)
    raise refuse(search)
