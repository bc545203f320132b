"""A requirement of either layer, in PyPI's terms."""

import re

from provisioner import versions
from provisioner.catalog.catalog import Catalog
from provisioner.project.model import CondaRequirement, PipRequirement
from provisioner.redact import redact
from provisioner.request import specs

Requirement = PipRequirement | CondaRequirement


def name_of(requirement: Requirement, catalog: Catalog) -> str:
    if isinstance(requirement, CondaRequirement):
        return catalog.conda.pypi_name(requirement.name)
    if requirement.name:
        return requirement.name
    # A URL that states no name goes by its last part, so that --without can name it.
    last = (requirement.url or requirement.path).rstrip("/").rpartition("/")[2]
    return versions.canonical(re.split(r"[@#?]|\.git\b", last)[0])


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
