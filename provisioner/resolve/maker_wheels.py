"""Looks for the wheels that a plan expects from their makers, and settles the plan on what is there."""

import datetime
import functools
import posixpath
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from provisioner.catalog.extensions import Maker, MakerReleases, makers
from provisioner.context import Context
from provisioner.core import sources, versions
from provisioner.core.causes import Cause
from provisioner.core.errors import NoStack, SourceUnavailable
from provisioner.core.findings import Finding, listed, warning
from provisioner.core.redact import redact
from provisioner.install import addresses
from provisioner.install.addresses import PageUnavailable
from provisioner.lock.amendments import Action
from provisioner.project.model import Index, PipRequirement
from provisioner.request import specs
from provisioner.request.model import Request
from provisioner.request.stated import cited
from provisioner.resolve.answers import Answers
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.previous import Previous
from provisioner.stack import prebuilt
from provisioner.stack.extensions import Extensions, Support
from provisioner.stack.plan import Pin, Plan, Reason
from provisioner.stack.prebuilt import WheelKey
from provisioner.tools import index, wheels
from provisioner.tools.index import IndexFile
from provisioner.tools.pylock import Resolved
from provisioner.tools.uv import Question, Where

_MOST_RELEASES = 12
"""Of a maker that has no page of links, each release takes a request."""


class Found(Struct, frozen=True):
    release: str
    file: IndexFile
    pin: Pin


class MakerWheels:
    """For one plan. Each address is asked once."""

    def __init__(self, context: Context, request: Request, plan: Plan, previous: Previous) -> None:
        self._context, self._request, self._plan, self._previous = context, request, plan, previous
        summary = plan.summary
        self._extensions = Extensions(
            plan.extensions.builds, summary.python, summary.hosts, request, context.catalog
        )
        self._notes: dict[str, Finding] = {}
        self._offers = functools.cache(self._ask)
        self._choose = functools.cache(self._look_for)
        self._hashed: Answers[dict[str, Resolved]] = Answers()
        self.found: dict[str, Found] = {}
        """In the latest attempt."""

    @property
    def notes(self) -> list[Finding]:
        return [note for name, note in self._notes.items() if name not in self.found]

    def settled(self, attempt: Attempt) -> Plan:
        """The plan, with the address of each wheel that was found, and a compiler for the other packages."""
        plan, wanted, self.found = self._plan, self._extensions.wanted, {}
        _check_pages(self._request.indexes)
        pinned = (r.name for r in plan.pip if r.firm and versions.exact(r.specifier))
        for name in dict.fromkeys((*wanted, *pinned)):
            bounds = [a.values[0] for a in attempt.made(Action.BOUND) if a.package == name]
            if found := self._choose(name, *bounds):
                self.found[name] = found
        key = self._extensions.key
        own = [
            n
            for n in plan.extensions.wheels
            if key and n not in self.found and self._project_has_wheel(n, key)
        ]
        ready = [name for name in wanted if name in (*self.found, *own)]
        if not self.found and not plan.extensions.wheels:
            return plan
        for fault in self._extensions.faults(ready):
            raise NoStack(f"{self._lacking()} {fault.message}".strip(), fault.remedy, cause=fault.cause)
        return replace(
            _with_support(plan, self._extensions.support(plan.summary.cuda, ready)),
            pip=tuple(
                replace(r, specifier="", url=self.found[r.name].file.url, firm=True)
                if r.name in self.found
                else r
                for r in plan.pip
            ),
            constraints=tuple(r for r in plan.constraints if r.name not in self.found),
            overrides=tuple(r for r in plan.overrides if r.name not in self.found),
        )

    def swapped(self, resolved: Mapping[str, Resolved], asked: Question, where: Where) -> dict[str, Resolved]:
        """The answer, with its makers' wheel for each release that the resolver took from PyPI."""
        answer, wanted = dict(resolved), self._extensions.wanted
        for name, package in resolved.items():
            plain = not (package.direct or package.path or "+" in package.version or name in wanted)
            if plain and (found := self._choose(name, f"=={package.version}")):
                self.found[name] = found
                question = Question(
                    requirements=(f"{name} @ {found.file.url}",),
                    dependencies=False,
                    python=asked.python,
                    arch=asked.arch,
                    glibc=asked.glibc,
                )
                ask = functools.partial(self._context.uv.resolve, question, where)
                answer |= self._hashed.recall(question, ask, self._context.step(f"Hashing {name}"))
        return {name: replace(p, direct=False) if name in self.found else p for name, p in answer.items()}

    def _look_for(self, name: str, *bounds: str) -> Found | None:
        maker, key = makers().of(name), self._extensions.key
        if not maker or not key or not self._uses(maker, name, key):
            return None
        if (stated := prebuilt.specifier_of(name, self._request, key)) is None:
            return None
        if self._context.uv.private.files(name) or self._project_has_wheel(name, key):
            return None
        specifier = ",".join(filter(None, (stated, *bounds, self._earlier(name, stated, *bounds))))
        promised = name in self._plan.extensions.wheels
        if maker.allowed_by != sources.EXTENSIONS and not (promised := any(key.rows(name, specifier))):
            return None
        try:
            with self._context.step(f"Looking for a wheel of {name}"):
                found = next(filter(self._is_as_pinned, self._candidates(name, specifier, maker, key)), None)
        except PageUnavailable as failure:
            if promised:
                raise
            # The plan never counted on it.
            message = f"The source `{failure.source}` did not say whether it has a wheel of {name}."
            self._notes[name] = warning(Cause.SOURCE_UNAVAILABLE, message, failure.findings[0].remedy)
            return None
        if promised and not found:
            message = f"The source `{maker.allowed_by}` has no wheel of {name}{specifier} for {_label(key)}."
            self._notes[name] = warning(Cause.CHANGED, message)
        return found

    def _uses(self, maker: Maker, name: str, key: WheelKey) -> bool:
        """Whether the package is to come from this maker, if it has a wheel."""
        request, source = self._request, maker.allowed_by
        if source == sources.EXTENSIONS:
            return source in request.sources
        if pin := next(iter(self._pinned_builds(name)), None):
            if source not in request.sources and not request.indexes:
                message = f"{cited(pin)} comes from the source `{source}`, which is not allowed."
                plain = name + specs.without_local(pin.specifier)
                remedy = f"Add {source} to --sources, or take PyPI's build with --with '{plain}'."
                raise NoStack(message, remedy, cause=Cause.SOURCE_UNAVAILABLE)
            return source in request.sources
        # A measured package was chosen by its wheel on PyPI, which suits a torch from PyPI.
        asked = source in request.named_sources and name not in self._context.catalog.gpu_packages.packages
        return source in request.sources and name not in maker.only_if_pinned and (key.takes(maker) or asked)

    def _pinned_builds(self, name: str) -> list[PipRequirement]:
        """The project's firm pins on the package that have a local version."""
        return [r for r in self._plan.pip if r.firm and r.name == name and "+" in r.specifier]

    def _project_has_wheel(self, name: str, key: WheelKey) -> bool:
        """Then the resolver finds that one."""
        links, indexes = addresses.own_indexes(self._context, self._request.indexes)
        pages = (*links, *(index.page_of(url, name) for url in indexes))
        return any(_parsed(file, name, key) for page in pages for file in _readable(page))

    def _is_as_pinned(self, found: Found) -> bool:
        """A firm pin may name one build of the release. On PyTorch's index, the build follows torch's."""
        ours = self._pinned_builds(found.pin.name) if found.pin.source == sources.EXTENSIONS else ()
        return all(versions.admits(r.specifier, found.file.filename.split("-")[1]) for r in ours)

    def _earlier(self, name: str, *bounds: str) -> str:
        """Locking again keeps a release for as long as the frameworks stay."""
        earlier, version = self._previous.stack, self._previous.pip.get(name)
        if not earlier or not version or earlier.entry.plan.frameworks != self._plan.summary.frameworks:
            return ""
        pin = specs.without_local(f"=={version}")
        return pin if versions.overlap(pin, *bounds) else ""

    def _candidates(self, name: str, specifier: str, maker: Maker, key: WheelKey) -> Iterator[Found]:
        """The best first: a preferred release, the newest of the plan's time, and then the next after it."""
        on_pages = {each.release: each for each in self._offers(name, "")} if maker.pages else {}
        dates = self._dates(name) if on_pages or maker.file else {}
        pins = filter(None, map(versions.exact, specifier.split(",")))
        releases = [
            release
            for release in (on_pages if maker.pages else dates or pins)
            if versions.admits(specifier, release)
            and not maker.is_faulty(f"=={release}", key.torch, key.variant)
        ]
        stated = (*self._plan.pip, *self._plan.constraints)
        preferences = [specs.without_local(r.specifier) for r in stated if r.name == name and not r.firm]
        as_of = self._plan.summary.framework_as_of or self._plan.summary.as_of
        timely = [release for release in releases if dates.get(release, as_of) <= as_of]
        # A page has only what was built in its torch's time. Files may be of any later release.
        late = [release for release in releases if release not in timely and (on_pages or not timely)]
        ordered = [*sorted(timely, key=versions.parsed, reverse=True), *sorted(late, key=versions.parsed)]
        ordered.sort(
            key=lambda release: (
                sum(not versions.admits(preference, release) for preference in preferences),
                versions.parsed(release).is_prerelease,
            )
        )
        for number, release in enumerate(ordered):
            if on_pages:
                yield on_pages[release]
            elif number < _MOST_RELEASES or any(key.rows(name, f"=={release}")):
                yield from self._offers(name, release)

    def _dates(self, name: str) -> dict[str, datetime.date]:
        """Of its releases on PyPI."""
        dates: dict[str, datetime.date] = {}
        for file in _readable(index.page_of(self._context.uv.index_url, name)):
            if file.filename.endswith(".tar.gz"):
                release = file.filename.removesuffix(".tar.gz").rpartition("-")[2]
                dates[release] = file.upload_time.date() if file.upload_time else datetime.date.min
        return dates

    def _ask(self, name: str, release: str) -> list[Found]:
        """The fitting wheels on the maker's page, or the file of one release."""
        maker, key = makers().of(name), self._extensions.key
        assert maker and key
        row = _row_for(maker, name, release, key)
        variant = key.variant_in(row, maker) if maker.any_minor else key.variant
        if not variant or versions.older(key.glibc, row.glibc):
            return []
        fields = key.fields(name) | {"variant": variant, "release": release}
        fields["local"] = maker.local.format_map(fields)
        folder = f"{makers().name_of(name)}/" if maker.url else ""
        for place in (pattern.format_map(fields) for pattern in maker.pages or (maker.file,)):
            page, file = (place, "") if maker.pages else posixpath.split(place)
            pin = Pin(name, maker.allowed_by, folder + page + ("/" if file else ""))
            offered, flat = addresses.offered(self._context, pin, file)
            # In one folder, only its local version tells what a wheel was built for.
            named = [fields["local"]] if maker.local else []
            locals_ = named if flat else [*named, variant, ""]
            if found := list(_fitting(offered, pin, key, locals_)):
                return found
        return []

    def _lacking(self) -> str:
        words = []
        for name in (name for name in self._notes if name not in self.found):
            maker = makers().of(name)
            others = [each.release for each in self._offers(name, "")] if maker and maker.pages else []
            words += [self._notes[name].message, *([f"It has {listed(others)}."] if others else [])]
        return " ".join(words)


def _row_for(maker: Maker, name: str, release: str, key: WheelKey) -> MakerReleases:
    """The catalog's nearest row, which says how an unlisted wheel would have been built."""
    rows = maker.rows_of(name)
    if not release:
        return next((row for row in rows if versions.admits(row.torch, key.torch)), rows[-1])
    return next((row for row in rows if versions.overlap(row.releases_of(name), f">={release}")), rows[-1])


def _fitting(
    offered: Sequence[IndexFile], pin: Pin, key: WheelKey, locals_: Sequence[str]
) -> Iterator[Found]:
    for file in offered:
        version = _parsed(file, pin.name, key)
        if version and (version.local or "") in map(str.lower, locals_):
            yield Found(version.public, file, replace(pin, requirement=f"{pin.name}=={version.public}"))


def _parsed(file: IndexFile, package: str, key: WheelKey) -> Version | None:
    """Its version, if it is a wheel of that package for the planned Python."""
    try:
        name, version, _, tags = parse_wheel_filename(file.filename)
    except InvalidWheelFilename:
        return None
    ours = wheels.tags(key.python, key.arch, versions.numbers(key.glibc)[-1])
    return version if name == package and not tags.isdisjoint(ours) else None


def _check_pages(indexes: Sequence[Index]) -> None:
    """The resolver would report a deleted page in an object store as a failed login."""
    for page in (each for each in indexes if each.kind == "find-links"):
        try:
            index.listing(page.url)
        except index.Withheld as failure:
            raise NoStack(
                f"{redact(page.url)} ({page.origin}) was deleted, or is not public.",
                "Remove it there. provision then looks for a wheel itself, or compiles the package.",
                cause=Cause.SOURCE_UNAVAILABLE,
            ) from failure
        except SourceUnavailable:
            continue  # uv may have a login that we lack. If not, it reports the failure.


def _readable(page: str) -> Sequence[IndexFile]:
    """uv may have a login that we lack. If not, it reports the failure."""
    try:
        return index.listing(page)
    except SourceUnavailable:
        return ()


def _with_support(plan: Plan, new: Support) -> Plan:
    old = plan.extensions
    *reasons, date = (r for r in plan.summary.reasons if (r.part, r.choice, r.why) not in old.reasons)
    return replace(
        plan,
        summary=replace(plan.summary, reasons=(*reasons, *(Reason(*each) for each in new.reasons), date)),
        pins=(*(pin for pin in plan.pins if pin.requirement not in old.pip), *map(Pin, new.pip)),
        conda_stack=(*(spec for spec in plan.conda_stack if spec not in old.conda), *new.conda),
        compiler=new.compiler,
        extensions=new,
        findings=(*(finding for finding in plan.findings if finding not in old.findings), *new.findings),
    )


def _label(key: WheelKey) -> str:
    return f"torch {key.torch}+{key.variant} and Python {key.python}"
