"""Derives build records for releases that the catalog does not have yet."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from provisioner.catalog import derive, published
from provisioner.context import Context
from provisioner.core import files, sources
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
    for package in packages:
        if package not in tracking.packages:
            raise BadInput(
                f"The catalog does not track {package!r}.", f"Choose from {', '.join(tracking.packages)}."
            )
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

    wanted = list(packages or tracking.packages)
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
    return {package: versions for package, versions in found.items() if versions}
