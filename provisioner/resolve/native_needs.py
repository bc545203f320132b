"""Finds the libraries and programs that Python packages or the docs ask for, and the conda layer lacks."""

import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence

from provisioner.catalog.native import native
from provisioner.core import versions
from provisioner.core.failures import Failure, Kind, Stage
from provisioner.project.model import Project
from provisioner.request.model import Request
from provisioner.resolve.providers import Providers
from provisioner.tools.conda.mamba import CondaRecord


def faults(
    records: Sequence[CondaRecord], packages: Mapping[str, str], without: Sequence[str]
) -> Iterator[Failure]:
    """Yields one failure for each Python package, so that a need that cannot be met does not block the
    others.
    """
    present = {record.name: record.version for record in records}
    for package, version in packages.items():
        bounds: dict[str, str] = {}
        for need in native().needs:
            fits = package in need.packages and (not version or versions.admits(need.versions, version))
            if fits and not any(map(shutil.which, need.unless_program)):
                bounds |= need.conda
        if unmet := {
            name: bound
            for name, bound in bounds.items()
            if name not in without
            and not (name in present and (not bound or versions.admits(bound, present[name])))
        }:
            yield Failure(Kind.NEEDS_PROGRAM, f"For {package}.", packages=tuple(unmet), versions=unmet)


def documented(
    project: Project,
    providers: Providers,
    records: Sequence[CondaRecord],
    earlier: Collection[str],
    request: Request,
) -> Iterator[Failure]:
    """conda-forge's counterparts of the docs' `apt install` lines.

    They come first all together, which takes one solve, and then one by one.
    """
    origins = {p.name: p.origin for p in project.system if p.required and p.name not in request.without}
    if not origins:
        return
    settled = {*request.without, *(record.name for record in records)}
    found = providers.of_system_packages(list(origins), earlier)
    unmet = {name: bound for name, bound in found.items() if name not in settled}
    message = f"For `apt install` in {', '.join(dict.fromkeys(each.file for each in origins.values()))}."
    for names in dict.fromkeys((tuple(unmet), *((name,) for name in unmet)) if unmet else ()):
        bounds = {name: unmet[name] for name in names}
        yield Failure(Kind.NEEDS_PROGRAM, message, Stage.CONDA, packages=names, versions=bounds)
