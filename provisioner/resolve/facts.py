"""What the repairs are handed beside the attempt and its failure."""

import datetime

from msgspec import Struct

from provisioner.catalog.catalog import Catalog
from provisioner.context import Context
from provisioner.project.model import PipRequirement
from provisioner.reconcile.releases import Trials
from provisioner.request.model import Request
from provisioner.resolve.conda_offers import Offers
from provisioner.stack.plan import Plan, Summary
from provisioner.tools import index


class Releases:
    """What `pypi` has of a package, or the extra indexes of a private one. Each question is asked once."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._uploads: dict[str, dict[str, datetime.date]] = {}

    def uploads(self, name: str) -> dict[str, datetime.date]:
        """The date of each of its files."""
        if name not in self._uploads:
            self._uploads[name] = dict(index.uploads(self._context.uv.private.place_of(name), name))
        return self._uploads[name]

    def is_private(self, name: str) -> bool:
        return bool(self._context.uv.private.files(name))

    def files(self, name: str) -> list[str]:
        return [file.filename for file in index.files(self._context.uv.private.place_of(name), name)]

    def sdist_date(self, name: str, version: str) -> datetime.date | None:
        sdist = index.sdist(self._context.uv.private.place_of(name), name, version)
        return sdist.upload_time.date() if sdist and sdist.upload_time else None

    def recorded_requirements(self, name: str, version: str) -> list[str] | None:
        return index.declared_in_sdist(self._context.uv.private.place_of(name), name, version)


class Facts(Struct, frozen=True, kw_only=True):
    catalog: Catalog
    releases: Releases
    summary: Summary
    request: Request | None = None
    """As amended. Like `plan`, it is None when a finished lock is built."""
    plan: Plan | None = None
    requirements: tuple[PipRequirement, ...] = ()
    """Those of the pip layer, as amended."""
    offers: Offers | None = None
    in_conda: tuple[str, ...] = ()
    """The Python packages of the conda layer, by their names on PyPI."""
    optional: tuple[PipRequirement, ...] = ()
    """What the project offers for this target, and does not require."""
    trials: Trials | None = None
    """Once there is a built environment."""
    relocking: bool = False
    python_stated: bool = False
    date_given: bool = False
