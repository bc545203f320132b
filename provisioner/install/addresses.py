"""Turns the sources that a plan or a lock names into addresses, from the user's configuration."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from provisioner import sources
from provisioner.context import Context
from provisioner.errors import SourceUnavailable
from provisioner.lock.model import CondaPackage
from provisioner.project.model import Index
from provisioner.stack.plan import Pin
from provisioner.tools.index import NotFound, opened, page_of


class PageUnavailable(SourceUnavailable):
    def __init__(self, pin: Pin, cause: SourceUnavailable) -> None:
        super().__init__(
            f"{pin.requirement} comes from the source `{pin.source}`, which did not answer. {cause}",
            f"If you have a copy of it, give --mirror {pin.source}=URL.",
        )
        self.source = pin.source


def conda_urls(context: Context, packages: Iterable[CondaPackage], channels: Sequence[str]) -> list[str]:
    """`channels` are the project's own, as it writes them."""
    written = {sources.channel_name(channel): channel for channel in channels}
    urls = []
    for package in packages:
        channel = written.get(package.channel, package.channel) or sources.CONDA_FORGE
        base = context.conda_installer.channel_url(channel)
        urls.append(f"{base}/{package.subdir}/{package.file}#{package.sha256 or package.md5}")
    return urls


def own_indexes(context: Context, named: Iterable[Index]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The project's find-links pages and indexes, apart from those that are one of our sources."""
    links, indexes = [], []
    for index in (index for index in named if not context.catalog.is_source(index.url)):
        if index.kind == "find-links":
            links.append(index.url)
        elif index.packages:  # It may supply only these, so list just their pages.
            links += [page_of(index.url, package) for package in index.packages]
        else:
            indexes.append(index.url)
    return tuple(links), tuple(indexes)


def pages(context: Context, pins: Iterable[Pin]) -> tuple[str, ...]:
    """The find-links pages of the pins that are not on PyPI. Each has answered."""
    found: dict[tuple[str, str], str] = {}
    for pin in pins:
        if pin.page and (pin.source, pin.page) not in found:
            try:
                found[pin.source, pin.page] = _page(context, pin)
            except SourceUnavailable as failure:
                raise PageUnavailable(pin, failure) from failure
    return tuple(dict.fromkeys(found.values()))


def _page(context: Context, pin: Pin) -> str:
    """A mirror may copy the source's layout, or be one flat page or folder of wheels."""

    mirror = context.settings.sources.mirrors.get(pin.source)
    base = mirror or context.catalog.addresses[pin.source].url
    candidates = (
        [base] if base.endswith(".html") else [f"{base}/{pin.page}", *([f"{base}/"] if mirror else [])]
    )
    if base.startswith("file://"):
        if present := [url for url in candidates if Path(unquote(url[7:])).exists()]:
            return present[0]
        raise SourceUnavailable(f"{base} does not exist.")
    for url in candidates[:-1]:
        try:
            with opened(url):
                return url
        except NotFound:
            continue
    with opened(candidates[-1]):
        return candidates[-1]
