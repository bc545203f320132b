"""Finds the address of a locked file, and copies it into a bundle."""

import contextlib
import html
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.request import url2pathname

import msgspec

from provisioner.bundle.bundle_writer import Writer, WrongHash
from provisioner.errors import BadInput, SourceUnavailable
from provisioner.redact import with_login
from provisioner.tools import web

_ATTEMPTS = 3
_ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.1"}
_HREF = re.compile(r"""<a\s[^>]*?href\s*=\s*["']?([^"'\s>]+)""", re.IGNORECASE)


class _Link(msgspec.Struct):
    url: str


class _Page(msgspec.Struct):
    files: list[_Link]


class Finder:
    """Looks where the installer would: on the find-links pages, then on the indexes."""

    def __init__(self, find_links: Sequence[str], indexes: Sequence[str]) -> None:
        self._flat, self._indexes = find_links, indexes
        self._pages: dict[str, dict[str, str]] = {}

    def addresses(self, package: str, file: str) -> Iterator[str]:
        for page in (*self._flat, *(f"{index.rstrip('/')}/{package}/" for index in self._indexes)):
            if page not in self._pages:
                self._pages[page] = {_file_name(link): link for link in _links(page)}
            if file in self._pages[page]:
                yield self._pages[page][file]


def download(writer: Writer, member: str, addresses: Iterable[str], expected: str) -> None:
    """From the first address that has the file with the `expected` hash."""
    if known := writer.members.get(member):
        if len(expected) == len(known.sha256) and expected != known.sha256:
            raise BadInput(
                f"The lock's stacks have two different files called {member.rpartition('/')[2]}.",
                "Create an environment of each stack, and bundle those.",
            )
        return
    failure: Exception = SourceUnavailable(
        f"No source offers {member.rpartition('/')[2]}. It may have been withdrawn.",
        "If you have a copy, give --mirror SOURCE=URL. Otherwise lock again.",
    )
    for url in addresses:
        for _ in range(_ATTEMPTS):  # A connection that breaks shows as a wrong hash.
            try:
                with web.opened(url) as response:
                    writer.add(member, response, expected)
                return
            except (SourceUnavailable, WrongHash) as latest:
                failure = latest
    raise failure


def _links(page: str) -> list[str]:
    if "://" not in page:
        page = Path(page).absolute().as_uri()
    if page.startswith("file://") and (folder := Path(url2pathname(page[7:]))).is_dir():
        if not (folder / "index.html").is_file():
            return [path.as_uri() for path in folder.iterdir()]
        page = (folder / "index.html").as_uri()
    try:
        with web.opened(page, _ACCEPT) as response:
            body, base = response.read(), response.url
    except web.NotFound:
        return []
    links = [html.unescape(link) for link in _HREF.findall(body.decode(errors="replace"))]
    with contextlib.suppress(msgspec.DecodeError):
        links = [link.url for link in msgspec.json.decode(body, type=_Page).files]
    joined = (urllib.parse.urljoin(base, link) for link in links)
    # A page on a server has no business naming a file of this machine.
    return [with_login(url, [page]) for url in joined if page.startswith("file:") or url.startswith("http")]


def _file_name(url: str) -> str:
    return urllib.parse.unquote(urllib.parse.urlsplit(url).path.rpartition("/")[2])
