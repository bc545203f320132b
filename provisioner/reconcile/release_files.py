"""The releases of a package that are worth a trial."""

import contextlib
import datetime
from collections.abc import Iterable

from msgspec import Struct
from packaging.utils import parse_sdist_filename, parse_wheel_filename

from provisioner.core import versions
from provisioner.resolve.wheel_pythons import usable_tags
from provisioner.stack.plan import Summary
from provisioner.tools.index import IndexFile


class TrialRelease(Struct, frozen=True):
    version: str
    date: datetime.date | None
    file: IndexFile


def worth_trying(name: str, files: Iterable[IndexFile], plan: Summary) -> list[TrialRelease]:
    """Oldest first: the final releases that have a wheel for this Python, or no wheel for any."""
    usable = usable_tags(plan)
    fitting, sources, with_wheels = {}, {}, set()
    for file in files:
        with contextlib.suppress(ValueError):
            wheel = parse_wheel_filename(file.filename) if file.filename.endswith(".whl") else None
            named, version = wheel[:2] if wheel else parse_sdist_filename(file.filename)
            runs = versions.overlap(file.requires_python or "", f"=={plan.python}.*")
            if named != name or version.is_prerelease or version.local or file.yanked or not runs:
                continue
            candidate = TrialRelease(str(version), file.upload_time and file.upload_time.date(), file)
            if not wheel:
                sources[version] = candidate
            elif wheel[3] & usable:
                fitting[version] = candidate
            with_wheels |= {version} if wheel else set()
    # A package that needs compiling is not compiled for a trial.
    compiled = any(not candidate.file.filename.endswith("-any.whl") for candidate in fitting.values())
    plain = (
        {}
        if compiled
        else {version: found for version, found in sources.items() if version not in with_wheels}
    )
    return [candidate for _, candidate in sorted((plain | fitting).items())]
