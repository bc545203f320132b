"""The addresses that go into an export: from the user's configuration, and without their credentials."""

import re
import urllib.parse
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from provisioner.catalog.extensions import makers
from provisioner.context import Context
from provisioner.core import sources
from provisioner.core.causes import Cause
from provisioner.core.errors import NoStack, SourceUnavailable
from provisioner.core.findings import Finding, warning
from provisioner.core.redact import redact
from provisioner.install import addresses
from provisioner.lock.model import CondaPackage, LockedStack, PipPackage
from provisioner.lock.placeholders import VARIABLE
from provisioner.project.model import Project
from provisioner.tools import index
from provisioner.tools.conda.mamba import CondaRecord, Platform

_CAUSE = Cause.NOT_EXPORTED
_AT_ONCE = 8


class AddressBook:
    """Where a stack's files are. Each is looked up only if a format asks for it."""

    def __init__(self, context: Context, stack: LockedStack, project: Project | None) -> None:
        self._context = context.serving(project.root if project else None)
        self._stack, self._project = stack, project
        self.notes: list[Finding] = []
        """Warnings about the addresses that have been returned so far."""

    def conda(self, packages: Sequence[CondaPackage]) -> list[str]:
        channels = self._project.all_channels if self._project else []
        urls = addresses.conda_urls(self._context, packages, channels)
        return [self._public(url.rpartition("#")[0]) for url in urls]

    def conda_records(self, names: Sequence[str]) -> list[CondaRecord]:
        """All that conda-forge lists under these names."""
        self._require(sources.CONDA_FORGE)
        entry = self._stack.entry
        with self._context.step("Reading the conda packages' records"):
            platform = Platform(entry.plan.hosts[0].arch, entry.glibc)
            return self._context.mamba.search(names, [sources.CONDA_FORGE], platform)

    def pip_options(self) -> list[str]:
        """The lines of a requirements file that name the indexes and find-links pages."""
        return [
            f"--index-url {self._public(self._context.uv.index_url)}",
            *(f"--extra-index-url {self._public(url)}" for url in self._own("index")),
            *(f"--find-links {self._public(url)}" for url in (*self._pages, *self._own("find-links"))),
        ]

    def pip_files(self, packages: Sequence[PipPackage]) -> list[str]:
        """Each file's URL. One that the lock has is given as it is there."""
        for package in packages:
            if not package.url:
                self._require(package.source)
        with self._context.step("Finding the pip packages' files"), ThreadPoolExecutor(_AT_ONCE) as pool:
            found = list(pool.map(self._file, packages, [self._places(package) for package in packages]))
        return list(map(self._public, found))

    def needs_url(self, package: PipPackage) -> bool:
        """Whether the package must be given by URL.

        Nothing else tells a private package from a public one, or one of a maker's wheels from its other
        builds.
        """
        pinned = any(pin.name == package.name for pin in self._stack.entry.pins)
        return (
            package.private
            or package.source == sources.EXTENSIONS
            or bool(pinned and makers().of(package.name))
        )

    def _file(self, package: PipPackage, pages: Sequence[str]) -> str:
        return addresses.file_url(self._context, self._stack, package) or _listed(package, pages)

    def _places(self, package: PipPackage) -> list[str]:
        """The pages that may list its file."""
        if package.url or self.needs_url(package):
            return []
        on_pypi = index.page_of(self._context.uv.index_url, package.name)
        if package.source == sources.PYPI:
            return [on_pypi]
        if package.source == sources.PROJECT:
            indexes = (index.page_of(url, package.name) for url in self._own("index"))
            return [*indexes, *self._own("find-links")]
        # Older locks may give the page's source for a file that is really on PyPI.
        return [*self._pages, on_pypi]

    @cached_property
    def _pages(self) -> list[str]:
        """The find-links pages of the pins.

        Only a mirror is contacted, because only its layout is unknown.
        """
        pins = [
            p for p in self._stack.entry.pins if p.source != sources.EXTENSIONS and not makers().of(p.name)
        ]
        mirrors = self._context.settings.sources.mirrors
        mirrored = [pin for pin in pins if pin.source in mirrors]
        for pin in mirrored:
            self._require(pin.source)
        known = self._context.catalog.addresses
        usual = (f"{known[pin.source].url}/{pin.page}" for pin in pins if pin not in mirrored)
        return list(dict.fromkeys([*addresses.pages(self._context, mirrored), *usual]))

    def _own(self, kind: str) -> list[str]:
        """The project's own indexes or pages, if the stack takes anything from them."""
        needed = [p.name for p in self._stack.pip if p.source == sources.PROJECT and not p.url]
        if needed and self._project is None:
            raise SourceUnavailable(
                f"{', '.join(needed)}: only the project's files name the index that this comes from.",
                "Give the project's folder with --project.",
            )
        indexes = self._project.indexes if needed and self._project else ()
        urls = (i.url for i in indexes if i.kind == kind and not self._context.catalog.is_source(i.url))
        return [url if "://" in url else Path(url).as_uri() for url in urls]

    def _require(self, source: str) -> None:
        if source not in self._context.settings.sources.allowed:
            message = f"This export has to ask the source `{source}` for its files, which is not allowed."
            raise NoStack(message, f"Add {source} to --sources.", cause=Cause.SOURCE_UNAVAILABLE)

    def _public(self, url: str) -> str:
        as_locked = VARIABLE.search(url) and any(url == p.url for p in self._stack.pip)
        public = url if as_locked else redact(url)
        if public != url:
            message = f"The login for {urllib.parse.urlsplit(public).hostname} is left out."
            self.notes.append(warning(_CAUSE, message, "Each reader gives their own, as in ~/.netrc."))
        if public.startswith(("file:", "git+file:")):
            message = "It names folders on this machine, which other machines and containers may lack."
            self.notes.append(warning(_CAUSE, message, "Serve them over HTTP, and export it again."))
        # Quote it, so that no address can break a line or a word of the exported file.
        quoted = urllib.parse.quote(public, safe="%/:@?&=+!#~,;[]")
        return re.sub(r"%24%7B([A-Z0-9_]+)%7D", r"${\1}", quoted) if as_locked else quoted


def _listed(package: PipPackage, pages: Sequence[str]) -> str:
    if package.url:
        return package.url
    name = urllib.parse.unquote(package.file)
    for page in pages:
        for file in index.listing(page):
            if file.filename == name:
                return file.url
    raise SourceUnavailable(
        f"{name} is not listed at {redact(' or '.join(pages)) or 'any index of the project'}.",
        "If it was withdrawn, give a copy with --mirror, or pass the environment on with `provision bundle`.",
    )
