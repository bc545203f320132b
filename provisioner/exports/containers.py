"""A Dockerfile and an Apptainer definition. Each is one file, and needs no build context."""

from collections.abc import Sequence
from pathlib import Path

from provisioner.catalog.catalog import Catalog
from provisioner.core.findings import Finding
from provisioner.core.render import render
from provisioner.envs.activation import Activation
from provisioner.exports import limits
from provisioner.exports.activation_script import activation_script
from provisioner.exports.model import Document, Source
from provisioner.exports.pip_files import pip_lines

PREFIX = Path("/opt/env")


def dockerfile(source: Source, activation: Activation, catalog: Catalog) -> Document:
    """The variables are set with ENV, so that `docker exec` and Kubernetes have them too."""
    activation, notes = limits.shareable(activation, line_breaks=False)
    on_gpu = source.stack.entry.plan.accelerator == "cuda"
    script = activation_script(source, activation, catalog, hooks=False) if on_gpu else ""
    return _recipe("export-dockerfile", source, activation, script, notes)


def apptainer(source: Source, activation: Activation, catalog: Catalog) -> Document:
    activation, notes = limits.shareable(activation)
    script = activation_script(source, activation, catalog)
    return _recipe("export-apptainer.def", source, activation, script, notes)


def _recipe(
    template: str, source: Source, activation: Activation, script: str, left_out: Sequence[Finding]
) -> Document:
    stack, notes = source.stack, (*left_out, *limits.of_packages(source, expands=False))
    system = ["ca-certificates"]
    if any(not package.file.endswith(".whl") for package in stack.pip):
        system.append("build-essential")
    if any(package.url.startswith("git+") for package in stack.pip):
        system.append("git")
    urls = source.addresses.conda(stack.conda)
    text = render(
        template,
        source=source,
        notes=notes,
        activation=activation,
        gpu=stack.entry.plan.accelerator == "cuda",
        system=sorted(system),
        urls=[f"{url}#{p.sha256 or p.md5}" for p, url in zip(stack.conda, urls, strict=True)],
        lines=pip_lines(source),
        script=script,
    )
    return Document(text, notes)
