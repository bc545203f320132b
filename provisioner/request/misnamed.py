"""Requirements that cannot install as they are written, although their meaning is plain."""

from collections.abc import Sequence

from msgspec.structs import replace

from provisioner.catalog.tables import Packages, matches
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, info
from provisioner.core.redact import redact
from provisioner.project.model import PipRequirement
from provisioner.request.stated import cited


def mended(
    requirements: Sequence[PipRequirement], table: Packages
) -> tuple[list[PipRequirement], list[Finding]]:
    kept, changes = [], []
    for requirement in requirements:
        if requirement.url or requirement.path:
            if (url := table.current_url(requirement.url)) != requirement.url:
                changes.append(f"{cited(requirement)} no longer answers; using {redact(url)}.")
                requirement = replace(requirement, url=url)
        elif requirement.name in table.in_python:
            changes.append(f"{cited(requirement)} is part of Python, and is left out.")
            continue
        elif not requirement.marker and matches(requirement.name, table.other_systems):
            changes.append(f"{cited(requirement)} is for another system, and is left out.")
            continue
        elif not requirement.marker and (name := table.misnamed.get(requirement.name)):
            changes.append(f"{cited(requirement)} is taken to mean {name}.")
            # The misnamed package is often a placeholder at 0.0.x, and such a version means nothing here.
            real = versions.overlap(requirement.specifier, ">=0.1")
            requirement = replace(requirement, name=name, specifier=requirement.specifier if real else "")
        elif (name := table.nightlies.get(requirement.name)) and (
            pin := versions.exact(requirement.specifier)
        ):
            changes.append(f"{cited(requirement)} is taken to mean {name}.")
            if any(other.name == name for other in requirements):
                continue
            requirement = replace(requirement, name=name, specifier=f"=={versions.first(pin, 2)}.*")
        kept.append(requirement)
    return kept, [info(Cause.CHANGED, message) for message in changes]
