"""Reads package indexes and find-links pages, and fetches their files, through unearth.

Many locks never read an index themselves, and importing unearth would add a tenth to their time. So only
the functions that use it import it.
"""

import contextlib
import datetime
import email.parser
import functools
import io
import os
import re
import tarfile
import time
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import tomli
from msgspec import Struct

from provisioner import __version__
from provisioner.core.errors import SourceUnavailable
from provisioner.core.redact import redact, with_login
from provisioner.core.user_config.pip import pip_setting
from provisioner.tools import wheels

if TYPE_CHECKING:
    from ssl import SSLContext

    from httpx2 import Client, Response

_ATTEMPTS = 3
_ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.1"}
_AS_STORED = {"Accept-Encoding": "identity"}
_DISTRIBUTION = re.compile(r".+\.(whl|egg|zip|tgz|tar(\.\w+)?)")
_SDIST_METADATA = re.compile(r"[^/]+/(?:(PKG-INFO)|(src/)?[^/]+\.egg-info/requires\.txt)")
_LOGIN_PAGE = re.compile(rb"<form|<script|password|(?<![\w-])(log|sign)[ -]?(in|on)\b", re.IGNORECASE)
_DENIED = b"<Code>AccessDenied</Code>"
_REMEDY = "Check the network and the proxy settings, or give another address with --mirror."
_LOG_IN = "Put your login for it in ~/.netrc or in its URL, or give another address with --mirror."


class NotFound(SourceUnavailable):
    """The server answered, and does not have the file."""


class Forbidden(SourceUnavailable):
    """The server answered 403."""


class Withheld(Forbidden):
    """An object store, such as S3, answered 403. It says that of a missing file too."""


class IndexFile(Struct, frozen=True):
    filename: str
    url: str
    upload_time: datetime.datetime | None = None
    requires_python: str | None = None
    yanked: bool = False
    sha256: str = ""
    """If the page gives it."""


Place = str | Sequence[IndexFile]
"""An index's address, or one package's files in its stead."""


def pypi() -> str:
    """The address of PyPI itself."""
    from unearth import PackageFinder

    return PackageFinder().sources[0]["url"]


def page_of(index: str, package: str) -> str:
    return f"{index.rstrip('/')}/{package}/"


def files(index: Place, package: str) -> tuple[IndexFile, ...]:
    return listing(page_of(index, package)) if isinstance(index, str) else tuple(index)


@functools.cache
def listing(page: str) -> tuple[IndexFile, ...]:
    """The distributions on a page of links, or in a folder. None if there is no such page."""
    from unearth import Link, collector

    if "://" not in page:
        page = Path(page).absolute().as_uri()
    if page.startswith("file:") and (folder := Path(unquote(urlsplit(page).path))).is_dir():
        if not (folder / "index.html").is_file():
            return tuple(IndexFile(path.name, path.as_uri()) for path in folder.iterdir())
        page = (folder / "index.html").as_uri()
    try:
        response = _get(page, _ACCEPT)
    except NotFound:
        return ()
    kind = response.headers.get("Content-Type", "")
    parse = collector.parse_json_response if "json" in kind else collector.parse_html_page
    try:
        links = list(parse(collector.IndexPage(Link(str(response.url)), response.text.encode(), None, kind)))
        found = tuple(
            IndexFile(
                link.filename,
                with_login(link.url_without_fragment, [page]),
                link.upload_time,
                link.requires_python,
                link.is_yanked,
                (link.hash_option or {}).get("sha256", [""])[0].lower(),
            )
            for link in links
            # A page on a server has no business naming a file of this machine.
            if _DISTRIBUTION.fullmatch(link.filename) and (page.startswith("file:") or not link.is_file)
        )
    except (ValueError, TypeError, AttributeError, AssertionError, RecursionError) as failure:
        raise SourceUnavailable(f"{redact(page)} is not a list of packages.", _REMEDY) from failure
    empty = "html" in kind and not _LOGIN_PAGE.search(response.content)
    if not (found or empty or ("json" in kind and "files" in response.json())):
        raise SourceUnavailable(f"{redact(page)} lists no files, and seems to be a login page.", _LOG_IN)
    return found


def uploads(index: Place, package: str) -> list[tuple[str, datetime.date]]:
    """Each dated file's name and date. An index that gives no dates has none."""
    return [(file.filename, file.upload_time.date()) for file in files(index, package) if file.upload_time]


def released(index: Place, package: str, version: str) -> datetime.date | None:
    pattern = re.compile(rf"-{re.escape(version)}(\.0)*(-|\.tar|\.zip)")
    return min((date for name, date in uploads(index, package) if pattern.search(name)), default=None)


def exists(url: str) -> bool:
    if url.startswith("file:"):
        return Path(unquote(urlsplit(url).path)).exists()
    try:
        with opened(url):
            return True
    except (NotFound, Withheld):
        return False


@functools.cache
def size(url: str) -> int:
    """0 if the server does not say. uv may have a login that we lack, so a refusal is no failure."""
    try:
        with opened(url) as response:
            length = response.headers.get("Content-Length", "")
    except SourceUnavailable:
        return 0
    return int(length) if length.isdecimal() else 0


def content(file: IndexFile) -> bytes:
    return _get(file.url, _AS_STORED).content


def requirements(wheel: IndexFile) -> list[str]:
    """The wheel's `Requires-Dist` lines."""
    with reading(wheel) as stream:
        return wheels.requirements(stream)


def members(wheel: IndexFile) -> list[str]:
    """The paths of the wheel's files."""
    with reading(wheel) as stream, zipfile.ZipFile(stream) as archive:
        return archive.namelist()


def mentions(wheel: IndexFile, dotted: str) -> bool:
    """Whether the wheel has this module, or its last part occurs in the source of the module before it."""
    path = dotted.replace(".", "/")
    parent, _, name = path.rpartition("/")
    with reading(wheel) as stream, zipfile.ZipFile(stream) as archive:
        members = archive.namelist()
        if any(member.startswith((f"{path}.", f"{path}/")) for member in members):
            return True
        sources = {f"{parent}.py", f"{parent}/__init__.py"}.intersection(members)
        return any(
            re.search(rb"(?m)^[^#\n]*\b%b\b" % re.escape(name.encode()), archive.read(each))
            for each in sources
        )


@contextlib.contextmanager
def reading(wheel: IndexFile) -> Iterator[IO[bytes]]:
    with opened(wheel.url) as response:
        size = int(response.headers.get("Content-Length", 0))
    try:
        yield io.BufferedReader(_RemoteFile(wheel.url, size), 1 << 17) if size else io.BytesIO(content(wheel))
    except (zipfile.BadZipFile, StopIteration) as failure:
        raise SourceUnavailable(f"{wheel.filename} is not a readable wheel.", "Try again.") from failure


def sdist(index: Place, package: str, version: str) -> IndexFile | None:
    endings = (f"-{version}.tar.gz", f"-{version}.zip")
    return next((file for file in files(index, package) if file.filename.endswith(endings)), None)


def declared_in_sdist(index: Place, package: str, version: str) -> list[str] | None:
    """The requirements that were recorded when the source distribution was made. None if it has no record."""
    source = sdist(index, package, version)
    if source is None or source.filename.endswith(".zip"):
        return None
    recorded = None
    try:
        with tarfile.open(fileobj=io.BytesIO(content(source)), mode="r|*") as archive:
            for member in archive:
                wanted = _SDIST_METADATA.fullmatch(member.name)
                if not wanted or not (stream := archive.extractfile(member)):
                    continue
                if not wanted[1]:  # What follows the first heading is for extras and other platforms.
                    return stream.read().decode(errors="replace").partition("\n[")[0].split()
                headers = email.parser.BytesHeaderParser().parsebytes(stream.read())
                if recorded := headers.get_all("Requires-Dist", []):
                    break
    except tarfile.TarError as failure:
        raise SourceUnavailable(f"{source.filename} is not a readable archive.", "Try again.") from failure
    return recorded


def named_in_sdist(source: IndexFile) -> list[str]:
    """What it needs to be built and to run, as far as its files say without a build."""
    found: list[str] = []
    with contextlib.suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(content(source))) as archive:
        for member in archive:
            name = member.name.partition("/")[2]
            if name in ("pyproject.toml", "PKG-INFO") and (stream := archive.extractfile(member)):
                text = stream.read().decode(errors="replace")
                found += named_in_pyproject(text) or re.findall(r"(?m)^Requires-Dist: (.*)", text)
    return found


def named_in_pyproject(text: str) -> list[str]:
    """Its build requirements and dependencies. A fault in the file is for the build to report."""
    try:
        tables = tomli.loads(text)
        keys = (("build-system", "requires"), ("project", "dependencies"))
        return [str(line) for table, key in keys for line in tables.get(table, {}).get(key, ())]
    except (ValueError, TypeError, AttributeError, RecursionError):
        return []


@contextlib.contextmanager
def opened(url: str, headers: Mapping[str, str] = _AS_STORED, shown: str = "") -> Iterator["Response"]:
    """The response to a GET, unread. A failure, even while reading, names `shown` if that is given."""
    import httpx2
    from unearth.utils import get_netrc_auth

    shown = redact(shown or url)
    try:
        login = None if urlsplit(url).username else get_netrc_auth(url)
        with _client().stream("GET", url, headers=headers, auth=login) as response:
            if not response.is_success:
                status = response.status_code
                if status == 403 and _DENIED in next(response.iter_bytes(1024), b""):
                    raise Withheld(f"{shown} does not exist, or is not public.", _REMEDY)
                raise {404: NotFound, 410: NotFound, 403: Forbidden}.get(status, SourceUnavailable)(
                    f"{shown} answered {status} {response.reason_phrase}.",
                    _LOG_IN if status in (401, 403) else _REMEDY,
                )
            yield response
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as failure:
        raise SourceUnavailable(f"Cannot reach {shown}: {redact(str(failure))}.", _REMEDY) from failure


def _get(url: str, headers: Mapping[str, str], attempt: int = 1) -> "Response":
    try:
        with opened(url, headers) as response:
            response.read()
            return response
    except SourceUnavailable as failure:
        if isinstance(failure, NotFound | Forbidden) or attempt == _ATTEMPTS:
            raise
    time.sleep(attempt / 2)
    return _get(url, headers, attempt + 1)


def _certificates() -> "SSLContext":
    """The bundle that the user names, or else the system's.

    httpx2 finds the system's where a standalone Python does not, as on RHEL 8.
    """
    import ssl

    import httpx2

    named = (os.environ.get("SSL_CERT_FILE"), os.environ.get("REQUESTS_CA_BUNDLE"), pip_setting("cert"))
    if bundle := next(filter(os.path.isfile, filter(None, named)), None):
        return ssl.create_default_context(cafile=bundle)
    return httpx2.create_ssl_context(trust_env=not named[0])  # It would fail on a file that is missing.


@functools.cache
def _client() -> "Client":
    """With the certificates, proxy and trusted hosts that uv is given."""
    import urllib.request

    from unearth.fetchers import PyPIClient

    def stay_remote(response: "Response") -> None:
        if response.has_redirect_location and urlsplit(response.headers["Location"]).scheme == "file":
            raise ValueError("it redirects to a file of this machine")

    return PyPIClient(
        trusted_hosts=(os.environ.get("UV_INSECURE_HOST") or pip_setting("trusted-host") or "").split(),
        verify=_certificates(),
        proxy=None if urllib.request.getproxies() else pip_setting("proxy"),
        headers={"User-Agent": f"provision/{__version__}"},
        timeout=60,
        follow_redirects=True,
        event_hooks={"response": [stay_remote]},
    )


class _RemoteFile(io.RawIOBase):
    """A file read through range requests, so that a wheel's metadata costs kilobytes."""

    def __init__(self, url: str, size: int) -> None:
        self._url, self._size, self._position = url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._position + len(buffer), self._size)
        if end <= start:
            return 0
        data = _get(self._url, {"Range": f"bytes={start}-{end - 1}", **_AS_STORED}).content
        if len(data) == self._size:  # The server ignored the range.
            data = data[start:end]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
