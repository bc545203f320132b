"""What the repairs are handed beside the attempt and its failure. It is gathered first, so they do no I/O."""

import contextlib
import datetime
import re
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.errors import SourceUnavailable
from provisioner.core.failures import Failure, Kind, Stage
from provisioner.project.model import PipRequirement
from provisioner.request.model import Request
from provisioner.resolve.conda_offers import Offers
from provisioner.resolve.pip_layer import PipLayer
from provisioner.resolve.providers import Provider
from provisioner.resolve.wheel_pythons import wheels_of
from provisioner.stack.plan import Plan, Summary
from provisioner.tools import index, wheels


class Facts(Struct, frozen=True, kw_only=True):
    catalog: Catalog
    summary: Summary
    request: Request | None = None
    """As amended. Like `plan`, it is None when a finished lock is built."""
    plan: Plan | None = None
    root: Path | None = None
    """The project's folder."""
    written: datetime.date | None = None
    """When the files that name its packages last changed. Their pins may give it an earlier date."""
    requirements: tuple[PipRequirement, ...] = ()
    """Those of the pip layer, as amended."""
    in_conda: tuple[str, ...] = ()
    """The Python packages of the conda layer, by their names on PyPI."""
    layer: PipLayer | None = None
    installed: dict[str, str] = {}
    """The version of each Python package. This and `layer` are known once the stack has resolved."""
    optional: tuple[PipRequirement, ...] = ()
    """What the project offers for this target and does not require, unless it compiles CUDA."""
    is_ready_made: bool = False
    """Whether the missing module is a CUDA extension of which a source has a wheel for this plan."""
    pythons: tuple[str, ...] = ()
    """Those that mending may move to, oldest first. Only the planned one if a file or an option fixes it."""
    date_given: bool = False

    # The rest is about the packages that the failure names.
    files: dict[str, list[str]] = {}
    uploads: dict[str, dict[str, datetime.date]] = {}
    """For each package, the date of each of its files."""
    sdist_date: datetime.date | None = None
    recorded_requirements: list[str] | None = None
    """Those that the sdist states without being built."""
    wheel_requirements: list[str] | None = None
    """Those of its wheel without the bounds that are not valid. None unless it has such a bound."""
    providers: dict[str, tuple[Provider, ...]] = {}
    """What conda-forge shows to hold each missing module, library or program."""
    unused: tuple[PipRequirement, ...] = ()
    """The pins in a `pip freeze` that cannot be installed, and that the project's code does not import."""
    at_odds: tuple[PipRequirement, ...] = ()
    """Those that the code does not import, and that conflict with other lines of the same freeze."""
    before_bots: dict[str, str] = {}
    """For each pin that a bot raised, the version that a person had pinned."""
    on_framework: bool = False
    """Whether the package that is most to blame depends on a planned framework."""
    conda_release: tuple[str, str] | None = None
    """conda-forge's name and version for the release which does not build, or else for the next one."""

    def allows(self, name: str, version: str) -> bool:
        """Whether the requirements on this package admit that release."""
        return all(versions.admits(r.specifier, version) for r in self.requirements if r.name == name)

    def is_pinned(self, name: str, *, firmly: bool = False) -> bool:
        pins = (r for r in self.requirements if r.firm or not firmly)
        return any(r.name == name and versions.exact(r.specifier) for r in pins)

    def pythons_with(self, frameworks: Mapping[str, str]) -> list[str]:
        """Those of `pythons` on which these releases of the frameworks run."""
        arch = self.summary.hosts[0].arch
        builds = [
            [each for each in self.catalog.builds(name, arch) if each.version == version.partition("+")[0]]
            for name, version in frameworks.items()
        ]
        return [
            python
            for python in self.pythons
            if all(any(python in (each.pythons or (python,)) for each in own) for own in builds if own)
        ]


class Releases:
    """What `pypi` has of a package, or the extra indexes of a private one."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._files: dict[str, list[str]] = {}

    def files(self, names: Collection[str]) -> dict[str, list[str]]:
        """Empty if the index does not answer us. uv may have a login or a cache that we lack."""

        def of(name: str) -> list[str]:
            return [file.filename for file in index.files(self._context.uv.private.place_of(name), name)]

        new = [name for name in names if name not in self._files]
        with contextlib.suppress(SourceUnavailable), ThreadPoolExecutor(8) as pool:
            self._files |= dict(zip(new, pool.map(of, new), strict=True))
            return {name: self._files[name] for name in names}
        return {}

    def added_to(self, facts: Facts, failure: Failure, offers: Offers | None = None) -> Facts:
        facts = replace(facts, uploads={name: self._uploads(name) for name in failure.late})
        if failure.kind is not Kind.BUILD or not (name := failure.package):
            return facts
        version = failure.versions[name]
        if "://" in version:  # It comes from a folder or a URL. PyPI's package of that name is another one.
            return facts
        with contextlib.suppress(SourceUnavailable):  # As above. Some repairs need none of this.
            place = self._context.uv.private.place_of(name)
            sdist = index.sdist(place, name, version)
            unbuilt = failure.modules and failure.stage is Stage.LOCK
            facts = replace(
                facts,
                uploads={name: self._uploads(name)},
                sdist_date=sdist.upload_time.date() if sdist and sdist.upload_time else None,
                recorded_requirements=index.declared_in_sdist(place, name, version) if unbuilt else None,
                wheel_requirements=self._wheel_requirements(facts.summary, name, version),
            )
        return replace(facts, conda_release=self._in_conda(facts, offers, name, version)) if offers else facts

    def _wheel_requirements(self, plan: Summary, name: str, version: str) -> list[str] | None:
        files = {file.filename: file for file in index.files(self._context.uv.private.place_of(name), name)}
        for wheel in wheels_of(files, version, plan)[:1]:
            stated = index.requirements(files[wheel])
            if (valid := list(map(wheels.without_invalid_bound, stated))) != stated:
                return valid
        return None

    def _uploads(self, name: str) -> dict[str, datetime.date]:
        return dict(index.uploads(self._context.uv.private.place_of(name), name))

    def _in_conda(self, facts: Facts, offers: Offers, name: str, version: str) -> tuple[str, str] | None:
        own = (r.name for r in facts.requirements if r.url or r.path)
        is_public = name not in own and not self._context.uv.private.files(name)
        if not is_public or name in facts.in_conda or not re.fullmatch(r"\d[\w.]*", version):
            return None
        if name in facts.catalog.packages.extensions:  # Conda's build would bring its own framework.
            return None
        theirs = next((conda for conda, pypi in facts.catalog.conda.pypi_names.items() if pypi == name), name)
        offers.look_up([theirs])
        built = [record.version for record in offers.fitting(theirs, f">={version}") if record.is_python]
        return (theirs, min(built, key=versions.parsed)) if built else None
