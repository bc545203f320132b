"""Turns the sources that a plan or a lock names into addresses, from the user's configuration."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote, unquote

from provisioner.catalog.extensions import makers
from provisioner.context import Context
from provisioner.core import sources
from provisioner.core.errors import BadInput, SourceUnavailable
from provisioner.core.redact import redact
from provisioner.lock.model import CondaPackage, LockedStack, PipPackage
from provisioner.project.model import Index
from provisioner.stack.plan import Pin
from provisioner.tools import index
from provisioner.tools.index import IndexFile, page_of


class PageUnavailable(SourceUnavailable):
    def __init__(self, pin: Pin, cause: SourceUnavailable) -> None:
        super().__init__(
            f"{pin.requirement} comes from the source `{pin.source}`, which did not deliver. {cause}",
            f"If you have a copy of it, give --mirror {pin.source}=URL.",
        )
        self.source = pin.source


def conda_urls(context: Context, packages: Iterable[CondaPackage], channels: Sequence[str]) -> list[str]:
    """The URL of each package, with its hash. `channels` are the project's, as its files write them."""
    written = {sources.channel_name(channel): channel for channel in channels}
    urls = []
    for package in packages:
        channel = written.get(package.channel, package.channel) or sources.CONDA_FORGE
        if package.source == sources.NVIDIA:
            channel = nvidia_channel(context, package.channel)
        base = context.conda_installer.channel_url(channel)
        urls.append(f"{base}/{package.subdir}/{package.file}#{package.sha256 or package.md5}")
    return urls


def nvidia_channel(context: Context, label: str) -> str:
    """The URL of one label of NVIDIA's channel, on the mirror or else where conda is configured to look."""
    name, mirror = sources.nvidia_channel(label), context.settings.sources.mirrors.get(sources.NVIDIA)
    return (mirror or context.conda_installer.channel_url(sources.NVIDIA)) + name.removeprefix(sources.NVIDIA)


def own_indexes(context: Context, named: Iterable[Index]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The project's find-links pages and indexes, apart from those that are one of our sources."""
    links, indexes = [], []
    for own in (each for each in named if not context.catalog.is_source(each.url)):
        if own.kind == "find-links":
            links.append(own.url)
        elif own.packages:  # This index may supply only these packages, so list just their pages.
            links += [page_of(own.url, package) for package in own.packages]
        else:
            indexes.append(own.url)
    return tuple(links), tuple(indexes)


def pages(context: Context, pins: Iterable[Pin]) -> tuple[str, ...]:
    """The find-links pages of the frameworks' pins that are not on PyPI. Each is checked to exist."""
    ours = (pin for pin in pins if pin.page and not makers().of(pin.name))
    return tuple(dict.fromkeys(page(context, pin) for pin in ours))


def page(context: Context, pin: Pin) -> str:
    with _asking(pin):
        return _first_present(_places(context, pin))


def offered(context: Context, pin: Pin, file: str = "") -> tuple[Sequence[IndexFile], bool]:
    """The files that a maker offers for a pin, and whether they come from a flat mirror.

    If `file` is given, only that file is looked for.
    """
    place, *flat = _places(context, pin)
    with _asking(pin):
        if place not in flat:
            url = place + quote(file)
            if file and index.exists(url):
                return [IndexFile(file, url)], False
            if not file and (files := _listing(place)):
                return files, False
        rest = _listing(flat[0]) if flat else ()
        return [each for each in rest if file in ("", each.filename)], True


def file_url(context: Context, stack: LockedStack, package: PipPackage) -> str:
    """The URL of a private package's file or of a maker's wheel.

    Other packages get "", because their name and version are enough to find them.
    """
    if package.private:
        return context.uv.private.url_of(package.name, unquote(package.file), package.sha256)
    maker = makers().of(package.name)
    pin = next((pin for pin in stack.entry.pins if pin.name == package.name), None)
    if not pin or not (maker or pin.source == sources.EXTENSIONS):
        return ""
    file = unquote(package.file)
    if maker and maker.file and pin.source not in context.settings.sources.mirrors:
        return _places(context, pin)[0] + quote(file)
    for each in offered(context, pin, file if maker and maker.file else "")[0]:
        if each.filename == file:
            return each.url
    raise PageUnavailable(pin, SourceUnavailable(f"It does not list {file}."))


def _places(context: Context, pin: Pin) -> tuple[str, ...]:
    """A mirror may copy the source's layout, or be one flat page or folder of wheels."""
    if mirror := context.settings.sources.mirrors.get(pin.source):
        return (mirror, mirror) if mirror.endswith(".html") else (f"{mirror}/{pin.page}", f"{mirror}/")
    if address := context.catalog.addresses.get(pin.source):
        return (f"{address.url}/{pin.page}",)
    name, _, rest = pin.page.partition("/")
    if name not in makers().makers:
        raise BadInput(f"The lock takes {pin.name} from {name}, which is not known.", "Upgrade provision.")
    return (f"{makers().makers[name].url}/{rest}",)


def _listing(page: str) -> Sequence[IndexFile]:
    """These pages are public, so one that an object store withholds does not exist."""
    try:
        return index.listing(page)
    except index.Withheld:
        return ()


@functools.cache
def _first_present(places: tuple[str, ...]) -> str:
    if found := next(filter(index.exists, places), None):
        return found
    raise SourceUnavailable(f"{redact(places[-1])} does not exist.")


@contextlib.contextmanager
def _asking(pin: Pin) -> Iterator[None]:
    try:
        yield
    except SourceUnavailable as failure:
        raise PageUnavailable(pin, failure) from failure
