"""Derives build records and measurements for releases that the catalog does not have yet."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from provisioner.catalog import derive, measured, published
from provisioner.commands.common.wheel_measurement import new_measurements
from provisioner.context import Context
from provisioner.core import files, sources, versions
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, NoStack, SourceUnavailable
from provisioner.tools import index


def refresh(context: Context, packages: Sequence[str], output: Path | None) -> dict[str, list[str]]:
    """Writes new records into the user's overlay, or every record into `output`. Returns the new versions."""
    catalog, tracking = context.catalog, context.catalog.tracking
    if sources.PYPI not in context.settings.sources.allowed:
        raise NoStack(
            "The source `pypi` is not allowed.", "Add it to --sources.", cause=Cause.SOURCE_UNAVAILABLE
        )
    names = (*tracking.packages, *catalog.gpu_packages.packages)
    for package in packages:
        if package not in names:
            raise BadInput(f"The catalog does not track {package!r}.", f"Choose from {', '.join(names)}.")
    # A project's mirror is not used, because every project plans with the result.
    url, found = context.serving(None).uv.index_url, {}

    def records(package: str) -> Iterator[published.Release]:
        tracked, known = tracking.packages[package], catalog.releases(package)
        listed = derive.by_version(index.files(url, package), tracked)
        if len(listed) * 2 < len(catalog.shipped(package)):
            raise SourceUnavailable(
                f"The index lists suspiciously few releases of {package}.", "Use a complete mirror."
            )
        for version, release_files in listed.items():
            fresh = output is not None or version not in known
            reader = index.requirements if fresh and tracked.metadata else None
            release = derive.release(version, release_files, tracking, reader)
            yield release if fresh else replace(known[version], yanked=release.yanked, derived=False)

    # Shipped measurements have a folder of their own, so `output` gets them only if they are named.
    named = packages or (tracking.packages if output else names)
    wanted = [package for package in named if package in tracking.packages]
    with context.step(f"Reading the releases of {len(wanted)} packages"), ThreadPoolExecutor(6) as pool:
        derived = dict(zip(wanted, pool.map(lambda package: list(records(package)), wanted), strict=True))
    for package, releases in derived.items():
        found[package] = [r.version for r in releases if r.version not in catalog.releases(package)]
        kept = [release for release in releases if output or release not in catalog.shipped(package)]
        path = (output or context.settings.catalog_overlay) / f"{package}.toml"
        if kept:
            files.write_text(path, published.to_text(package, kept))
        else:
            path.unlink(missing_ok=True)
    for package in (package for package in named if package in catalog.gpu_packages.packages):
        with context.step(f"Measuring the new wheels of {package}"):
            found[package] = _measure(context, package, url, output)
    return {package: new for package, new in found.items() if new}


def _measure(context: Context, package: str, url: str, output: Path | None) -> list[str]:
    """Saves after each release, because one can take minutes to download."""
    path = (output or context.settings.catalog_overlay / "measured") / f"{package}.toml"
    rows, new = list(context.catalog.measured(package)), []
    for row in new_measurements(package, url, context.catalog):
        new.append(row.release.version)
        rows = sorted([*rows, row], key=lambda each: versions.parsed(each.release.version))
        files.write_text(path, measured.to_text(package, rows))
    if output:
        files.write_text(path, measured.to_text(package, rows))
    return new[::-1]
