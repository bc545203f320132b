"""The Python of a conda layer, installed in the cache so that the pip layer can be resolved with it.

Source distributions need that Python to state their dependencies, and only the installed conda packages
show their names on PyPI.
"""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from provisioner.context import Context
from provisioner.core import sources
from provisioner.core.files import matching
from provisioner.core.redact import redact
from provisioner.envs import inventory
from provisioner.envs.store import check_location, remove_tree
from provisioner.install.addresses import conda_urls
from provisioner.resolve.conda_offers import Offers
from provisioner.target.machine import bare_host
from provisioner.tools.conda.mamba import CondaRecord, Platform, closure

_COMPLETE = ".complete"


def likely_interpreter(context: Context, python: str) -> Path | None:
    """Guesses the interpreter before the conda layer is solved.

    It is the newest cached prefix from the same channel that has this minor version and no Python packages.
    """
    markers = matching(context.cache / "pythons", f"{python}.*/{_COMPLETE}")
    prefixes = (marker.parent for marker in sorted(markers, key=os.path.getmtime, reverse=True))
    return next(
        (
            prefix
            for prefix in prefixes
            if f"-{_origin(context)}-" in prefix.name
            and (prefix / "bin/python").exists()
            and not inventory.installed(prefix)
        ),
        None,
    )


def has_python_of(prefix: Path, records: Sequence[CondaRecord]) -> bool:
    return any(
        (prefix / "conda-meta" / f"python-{record.version}-{record.build}.json").exists()
        for record in records
        if record.name == "python"
    )


def interpreter(context: Context, offers: Offers, records: Sequence[CondaRecord]) -> Path:
    """A prefix with the Python and the Python packages among `records`."""
    check_location(context.cache, "PROVISION_CACHE")
    if offers.platform.arch != (here := bare_host()).arch:
        names = [f"{r.name}=={r.version}" for r in records if r.is_python or r.name == "python"]
        records = context.conda_resolver.solve(names, offers.channels, Platform(here.arch, here.glibc))
    needed = closure(["python"], records)
    chosen = [record for record in records if record in needed or record.is_python]
    digest = hashlib.sha256(
        " ".join(sorted(record.fn + record.md5 for record in chosen)).encode()
    ).hexdigest()
    urls = conda_urls(context, offers.locked(chosen), offers.channels)
    cache = context.mamba.apart(urls) or context.cache
    prefix = cache / "pythons" / f"{needed[0].version}-{_origin(context)}-{digest[:12]}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (marker := prefix / _COMPLETE).exists() or not (prefix / "bin/python").exists():
            remove_tree(prefix)
            with context.step("Installing a Python to resolve with"):
                context.mamba.install(prefix, urls)
            marker.touch()
    return prefix


def _origin(context: Context) -> str:
    """Returns a digest of conda-forge's address for a prefix's name.

    A cached Python is thus run only by those who use the same address.
    """
    return sources.digest(redact(context.mamba.channel_url(sources.CONDA_FORGE)))[:8]
