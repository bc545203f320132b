"""What a project says about the CUDA and the torch of its author's machine."""

import re
from collections.abc import Sequence

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.extensions import makers
from provisioner.project.model import CudaHint, Index, PipRequirement
from provisioner.request.model import Bound
from provisioner.request.specs import Added
from provisioner.request.stated import Requirement, framework_of, specifier_of

# How extras, local versions, wheel names and build strings spell a CUDA: cuda12_pip, cu113, cuda11.0.221.
_FLAVOUR = re.compile(r"(?<![a-z])cu(?:da)?(9|1\d)\.?(\d)?")


def flavour_of(stated: Sequence[Requirement], indexes: Sequence[Index], catalog: Catalog) -> CudaHint | None:
    for requirement in stated:
        if isinstance(requirement, PipRequirement):
            text = " ".join((requirement.name, *requirement.extras, requirement.specifier))
        elif requirement.name in catalog.conda.flavours:
            text = "cuda" + requirement.version.lstrip("=")
        else:
            text = requirement.build
        tied = requirement.name in (*catalog.conda.flavours, *catalog.packages.extensions)
        tied = tied or bool(makers().of(requirement.name))
        if (tied or framework_of(requirement, catalog)) and (cuda := cuda_in(text)):
            return CudaHint(cuda, requirement.origin)
    for index in indexes:
        ours = catalog.is_source(index.url) or catalog.packages.wheels_at(index.url)
        if (ours or makers().torch_in(index.url)) and (cuda := cuda_in(index.url)):
            return CudaHint(cuda, index.origin)
    return None


def built_for(
    pip: Sequence[PipRequirement], indexes: Sequence[Index], catalog: Catalog
) -> list[PipRequirement]:
    """A preference for each torch that the project's pages of wheels, or its extensions' wheels, are for."""
    texts = [(index.url, index.origin) for index in indexes if not catalog.is_source(index.url)]
    texts += [(r.url or r.specifier, r.origin) for r in pip if r.name in catalog.packages.extensions]
    return [
        PipRequirement(name=makers().framework, specifier=specifier, firm=False, origin=origin)
        for text, origin in texts
        if (specifier := makers().torch_in(text))
    ]


def cuda_in(text: str) -> str | None:
    found = _FLAVOUR.search(text)
    return ".".join(filter(None, found.groups())) if found else None


def library_bounds(declared: Sequence[Requirement], catalog: Catalog) -> tuple[Bound, ...]:
    return tuple(
        Bound(library, specifier, isinstance(requirement, Added), requirement.origin)
        for requirement in declared
        if (specifier := specifier_of(requirement))
        and (library := catalog.library_of_wheel.get(requirement.name, requirement.name)) in catalog.libraries
    )
