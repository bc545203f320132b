"""Reads pip and conda requirements alike, with PyPI's names and version syntax."""

from provisioner.catalog.catalog import Catalog
from provisioner.core.redact import redact
from provisioner.project.model import CondaRequirement, PipRequirement
from provisioner.request import specs

Requirement = PipRequirement | CondaRequirement


def name_of(requirement: Requirement, catalog: Catalog) -> str:
    if isinstance(requirement, CondaRequirement):
        return catalog.conda.pypi_name(requirement.name)
    return requirement.known_as


def framework_of(requirement: Requirement, catalog: Catalog) -> str | None:
    return catalog.framework_of(name_of(requirement, catalog))


def specifier_of(requirement: Requirement) -> str:
    if isinstance(requirement, CondaRequirement):
        return specs.as_specifier(requirement.version)
    return specs.without_local(requirement.specifier)


def cited(requirement: Requirement) -> str:
    if isinstance(requirement, CondaRequirement):
        return f"{redact(specs.conda_text(requirement))} ({requirement.origin})"
    return f"{redact(specs.pip_text(requirement))} ({requirement.origin})"
