"""Installs a locked stack into a new prefix."""

import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.native import native, rows_for
from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, NoStack
from provisioner.core.findings import Finding, warning
from provisioner.envs import space
from provisioner.envs.activation import (
    Activation,
    Compat,
    CudaHome,
    Default,
    LibraryFolder,
    load_templates,
    write_activation,
)
from provisioner.envs.library_links import link_libraries, link_runtime, runtime_folder
from provisioner.envs.store import check_location
from provisioner.envs.toolkit import hide_system_nvcc, link_toolkit, toolkit_folder
from provisioner.image import layout, workspace
from provisioner.install import addresses
from provisioner.install.pip_layer import PipInstallation
from provisioner.lock import variables as brought
from provisioner.lock.model import LockedStack
from provisioner.stack import bundled_ptxas, extensions
from provisioner.target.gpus import gpu_table
from provisioner.target.machine import bare_host
from provisioner.target.site_toolkit import toolkit_release
from provisioner.tools.process import beside


def check_buildable(context: Context, stack: LockedStack, prefix: Path | None) -> None:
    """Raises an error for anything that is known to prevent the build before a download starts."""
    settings, compiler = context.settings, stack.entry.compiler
    check_location(settings.home, "PROVISION_HOME")
    if (arch := stack.entry.plan.hosts[0].arch) != bare_host().arch:
        raise BadInput(
            f"This stack is for {arch}, and cannot be built on {bare_host().arch}.",
            "Build it on such a machine.",
        )
    for source in sorted(stack.sources - set(settings.sources.allowed)):
        message = f"The lock takes packages from the source `{source}`, which is not allowed."
        raise NoStack(
            message, f"Add {source} to --sources, or lock again without it.", cause=Cause.SOURCE_UNAVAILABLE
        )
    if compiler and compiler.site:
        site = toolkit_release(settings.cuda_home) if settings.cuda_home else None
        if fault := extensions.site_fault(compiler.cuda, site, compiler.packages):
            raise NoStack(fault.message, fault.remedy, cause=fault.cause)
    is_image = bool(prefix and layout.is_image(prefix))
    local = workspace.made() if is_image else None
    space.check_space(stack, settings.home, context.cache, local)
    # The files of an earlier trial are counted as used, but this build replaces them.
    if prefix and not (prefix / "conda-meta").exists():
        space.check_files(stack, local or prefix, context.cache, is_image=is_image)
    if is_image:
        context.squashfs  # noqa: B018 (If the programs cannot be had, say so before building.)


def unused_cuda(context: Context, stack: LockedStack) -> Finding | None:
    """A warning, to give before the download, if a stack for the CPU brings CUDA's libraries."""
    catalog, allowed = context.catalog, context.settings.sources.allowed
    size = sum(package.size for package in stack.pip if package.name in catalog.library_of_wheel)
    if stack.entry.plan.cuda or not size:
        return None
    names = (*stack.entry.plan.frameworks, *stack.entry.plan.cpu_frameworks)
    builds = (each for name in names for each in catalog.frameworks[name].builds)
    lacking = sorted({each.source for each in builds if each.local == "cpu"}.difference(allowed))
    amount, wanted = space.readable(size), ",".join((*allowed, *lacking))
    message = f"This environment is for the CPU, but its packages bring {amount} of CUDA wheels."
    remedy = f"To do without them, stop this and add: --sources {wanted}" if lacking else ""
    return warning(Cause.CHANGED, message, remedy)


def install_packages(
    context: Context, pip: PipInstallation, activation: Activation, *, refetch: bool
) -> None:
    """Installs everything except source builds.

    With `refetch`, mamba checks its cache and unpacks damaged packages again.
    """
    prefix, stack = pip.prefix, pip.stack
    with beside(pip.download_wheels) as downloading, beside(load_templates), ExitStack() as linking:
        with context.step(f"Installing {len(stack.conda)} conda packages"):
            urls = addresses.conda_urls(context, stack.conda, pip.project.all_channels if pip.project else [])
            linking.enter_context(context.conda_installer.installing(prefix, urls, recheck=refetch))
        size = space.readable(sum(package.size for package in pip.wheels))
        with (
            context.step(f"Installing {len(pip.wheels)} wheels ({size})"),
            beside(partial(write_activation, activation)) as writing,
        ):
            downloading.result()
            pip.install_wheels()
            writing.result()
    link_runtime(prefix)
    link_libraries(prefix, stack.entry.libraries_on_path)
    if stack.entry.plan.accelerator == "cuda":
        link_toolkit(prefix, context.catalog)
        if stack.entry.lacks_nvcc and stack.entry.plan.cuda:
            hide_system_nvcc(prefix, stack.entry.plan.cuda)
    space.note_downloads(stack, context.cache)


def activation_of(
    context: Context, name: str, prefix: Path, given: Mapping[str, str], stack: LockedStack
) -> Activation:
    """`given` has the variables of --env."""
    variables = {"PYTHONNOUSERSITE": "1", **stack.entry.mending_variables}
    flags: dict[str, str] = {}
    prepend: list[tuple[str, str]] = []
    if stack.entry.plan.accelerator == "cuda":
        toolkit, compiler = toolkit_folder(prefix), stack.entry.compiler
        prepend = [("PATH", str(toolkit / "bin")), ("LD_LIBRARY_PATH", str(toolkit / "lib"))]
        variables["CUDA_ROOT"] = str(toolkit)
        for table in (context.catalog.frameworks[framework] for framework in stack.entry.plan.frameworks):
            variables |= {key: value.format(toolkit=toolkit) for key, value in table.variables.items()}
            for key, value in table.flags_for(
                {p.name: p.version for p in stack.pip} | stack.entry.stack.packages
            ):
                flags[key] = f"{flags.get(key, '')} {value.format(toolkit=_flag_value(toolkit))}".lstrip()
            for key, value in table.extension_variables.items() if compiler else ():
                variables[key] = value.format(
                    capabilities=";".join(compiler.capabilities if compiler else ())
                )
        if ptxas := stack.entry.plan.ptxas:
            named = bundled_ptxas.variables(stack.versions, ptxas, stack.entry.plan.hosts, context.catalog)
            variables |= dict.fromkeys(named, str(toolkit / "bin/ptxas"))
        if compiler:
            site = context.settings.cuda_home if compiler.site else None
            variables["CUDA_HOME"] = str(site.absolute() if site else toolkit)
            variables["CUDAARCHS"] = ";".join(
                capability.replace(".", "") for capability in compiler.capabilities
            )
    variables |= brought.harmless(stack.entry.variables, context.catalog) | dict(given)
    cuda = stack.entry.plan.cuda if stack.entry.lacks_nvcc and "CUDA_HOME" not in variables else None
    needs, packages = native(), stack.versions
    if rows_for([needs.runtime], packages) or stack.entry.libraries_on_path:
        prepend.append(("LD_LIBRARY_PATH", str(runtime_folder(prefix))))
    return Activation(
        prefix,
        name,
        tuple(prepend),
        tuple(variables.items()),
        tuple(flags.items()),
        context.store.leases(prefix),
        tuple(
            Default(row.variable, row.value, row.unless, tuple(f.format(prefix=prefix) for f in row.files))
            for row in rows_for(needs.defaults, packages)
        ),
        tuple(LibraryFolder(row.path, row.named_by, row.inside) for row in rows_for(needs.folders, packages)),
        CudaHome(versions.major(cuda), str(toolkit_folder(prefix))) if cuda else None,
        compat_of(stack.entry.plan.forward_compat, prefix, context.catalog),
    )


def compat_of(release: str | None, prefix: Path, catalog: Catalog) -> Compat | None:
    if release is None:
        return None
    table = catalog.hardware.forward_compat
    if (package := table.releases.get(release)) is None:
        raise BadInput(f"The lock has cuda-compat {release}, which the catalog lacks.", "Upgrade provision.")
    dropped = (
        tuple(versions.numbers(capability))
        for capability, row in catalog.hardware.architectures.capability.items()
        if row.last_driver and versions.older(row.last_driver, catalog.hardware.branch(package.driver))
    )
    return Compat(
        str(prefix / table.folder), package.branches, gpu_table().data_centre, max(dropped, default=())
    )


def _flag_value(path: Path) -> str:
    """Quotes a path for XLA_FLAGS.

    XLA reads double quotes with backslash escapes, and does not join quoted parts as a shell does.
    """
    text = str(path)
    return text if shlex.quote(text) == text else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
