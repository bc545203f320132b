"""The releases of a package that are worth a trial."""

import contextlib
import datetime
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from provisioner.core import versions
from provisioner.resolve.wheel_pythons import usable_tags
from provisioner.stack.plan import Summary
from provisioner.tools.index import IndexFile


class TrialRelease(Struct, frozen=True):
    version: str
    date: datetime.date | None
    file: IndexFile
    python: str
    """The planned Python, or else the nearest that has a wheel of it."""


def worth_trying(
    name: str,
    files: Iterable[IndexFile],
    plan: Summary,
    pythons: Sequence[str],
    since: datetime.date,
    *,
    compiles: bool,
) -> list[TrialRelease]:
    """Oldest first: the final releases with a wheel for one of `pythons`, or all if it `compiles`."""
    place = versions.numbers(plan.python)[1]
    nearest_first = sorted({plan.python, *pythons}, key=lambda each: abs(versions.numbers(each)[1] - place))
    usable = [usable_tags(replace(plan, python=python)) for python in nearest_first]
    best: dict[Version, tuple[int, TrialRelease]] = {}
    for file in files:
        with contextlib.suppress(ValueError):
            wheel = parse_wheel_filename(file.filename) if file.filename.endswith(".whl") else None
            named, version = wheel[:2] if wheel else parse_sdist_filename(file.filename)
            date = file.upload_time and file.upload_time.date()
            if (
                named != name
                or version.is_prerelease
                or version.local
                or file.yanked
                or (date or since) < since
            ):
                continue
            for rank, python in enumerate(nearest_first, 0 if wheel else len(nearest_first)):
                fits = bool(wheel[3] & usable[rank]) if wheel else compiles
                if fits and versions.overlap(file.requires_python or "", f"=={python}.*"):
                    if version not in best or rank < best[version][0]:
                        best[version] = rank, TrialRelease(str(version), date, file, python)
                    break
    return [best[version][1] for version in sorted(best)]
