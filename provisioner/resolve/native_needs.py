"""Finds the libraries and programs that the resolved Python packages need, and the conda layer lacks."""

import shutil
from collections.abc import Iterator, Mapping, Sequence

from provisioner.catalog.native import native
from provisioner.core import versions
from provisioner.core.failures import Failure, Kind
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
