"""The date as of which a project is planned."""

import datetime
from collections.abc import Sequence

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.project.model import Project
from provisioner.request.model import SETTLING, Bound, Overrides, RequiredFramework


def date_of(
    project: Project,
    overrides: Overrides,
    frameworks: Sequence[RequiredFramework],
    catalog: Catalog,
    *,
    arch: str,
    today: datetime.date,
) -> tuple[datetime.date, str, bool]:
    """The date, the reason for it, and whether it is a guess."""
    if overrides.as_of:
        return min(overrides.as_of, today), "given with --as-of", False
    changed = project.changed
    # A README changes for many reasons, so its pins date the project better than its history does.
    pins = [
        dated
        for required in (frameworks if project.inferred or not changed else ())
        for bound in required.bounds
        if bound.specifier.startswith("==") and (dated := _dated(required, bound, catalog, arch))
    ]
    if pins:
        released, reason = max(pins, key=lambda pin: pin[0])
        if not changed or released < changed:
            lacking = "dependency file" if changed else "history"
            return min(released + SETTLING, today), f"no {lacking}; {reason}", True
    if changed:
        return min(changed + SETTLING, today), f"dependency files last changed on {changed}", False
    return today, "no history and no dated pin, so today", True


def _dated(
    required: RequiredFramework, pin: Bound, catalog: Catalog, arch: str
) -> tuple[datetime.date, str] | None:
    if pin.name in catalog.frameworks[required.framework].companions:
        dates = {release.version: release.date for release in catalog.releases(pin.name).values()}
    else:
        dates = {build.version: build.date for build in catalog.builds(required.framework, arch)}
    if released := max((d for v, d in dates.items() if versions.admits(pin.specifier, v)), default=None):
        return released, f"{pin.name}{pin.specifier} came out on {released}"
    first = min(dates, key=versions.parsed, default=None)
    if first and not versions.overlap(pin.specifier, f">={first}"):
        return dates[first], f"{pin.name}{pin.specifier} is older than {first}, of {dates[first]}"
    return None
