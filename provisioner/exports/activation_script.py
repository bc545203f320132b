"""A script that adds provision's activation to an environment that another tool built."""

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.native import native, rows_for
from provisioner.core.render import render
from provisioner.envs.activation import Activation
from provisioner.envs.library_links import SYSTEM_FOLDERS, runtime_folder
from provisioner.envs.toolkit import toolkit_folder
from provisioner.exports import limits
from provisioner.exports.model import Source


def activation_script(source: Source, activation: Activation, catalog: Catalog, *, hooks: bool = True) -> str:
    """The script links the CUDA files into one folder.

    With `hooks`, it also makes conda set the variables.
    """
    stack, activation = source.stack, limits.shareable(activation)[0]
    changes = [(name, value, "") for name, value in activation.variables]
    # conda rewrites PATH around the hooks, and ptxas is linked into bin/ anyway.
    changes += [(name, value, ":") for name, value in activation.prepend if name != "PATH"]
    changes += [(name, value, " ") for name, value in activation.flags]
    return render(
        "export-activation.py",
        source=source,
        placeholder=activation.prefix,
        changes=changes if hooks else (),
        runtime=native().runtime.files if rows_for([native().runtime], stack.versions) else (),
        linked=stack.entry.libraries_on_path,
        runtime_folder=runtime_folder(activation.prefix).relative_to(activation.prefix),
        system=SYSTEM_FOLDERS,
        gpu=stack.entry.plan.accelerator == "cuda",
        toolkit=toolkit_folder(activation.prefix).relative_to(activation.prefix),
        wheels=[package.name for package in stack.pip if package.name.startswith("nvidia-")],
        conda=[package.name for package in stack.conda if catalog.conda.is_cuda(package.name)],
        frameworks=[package.name for package in stack.pip if catalog.framework_of(package.name)],
        aliases=[(alias, pattern) for alias, some in catalog.library_aliases.items() for pattern in some],
        patterns=[pattern for library in catalog.libraries.values() for pattern in library.files],
    )
