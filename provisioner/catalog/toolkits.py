"""Which component versions make up each CUDA toolkit release."""

import datetime
import re
from collections.abc import Callable

from msgspec import Struct

from provisioner.catalog.published import Release
from provisioner.catalog.tables import Library, TrackedPackages
from provisioner.core import versions

METAPACKAGE = "cuda-toolkit"


class Toolkit(Struct, frozen=True):
    version: str
    minor: str
    date: datetime.date
    """The date of the first release of this minor version."""
    parts: dict[str, str]
    yanked: bool


def toolkits(
    releases: Callable[[str], dict[str, Release]], libraries: dict[str, Library], tracking: TrackedPackages
) -> tuple[Toolkit, ...]:
    found = []
    for release in releases(METAPACKAGE).values():
        minor = versions.first(release.version, 2)
        # The metapackage either pins a component, or gives its version as the lower end of a range.
        stated = {
            versions.split(line)[0]: version[1]
            for line in release.advises
            if (version := re.search(r"[=>]=(\d+(?:\.\d+)*)", line))
        }
        wheels = {
            name: wheel for name, library in libraries.items() if (wheel := library.wheel(minor)) in stated
        }
        # The metapackage was published long after the older toolkits, so the runtime's dates are used.
        runtimes = releases(wheels["cudart"]).values() if "cudart" in wheels else ()
        dates = [runtime.date for runtime in runtimes if versions.first(runtime.version, 2) == minor]
        known = [releases(name).get(stated[name]) for name in wheels.values() if name in tracking.packages]
        found.append(
            Toolkit(
                version=release.version,
                minor=minor,
                date=min(dates, default=release.date),
                parts={name: stated[wheel] for name, wheel in wheels.items()},
                yanked=release.yanked or any(part.yanked for part in known if part),
            )
        )
    return tuple(found)
