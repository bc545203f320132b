"""Reads a package index through its JSON API (PEP 691)."""

import datetime
import email.parser
import io
import re
import tarfile
import urllib.parse
import zipfile

import msgspec

from provisioner.errors import SourceUnavailable
from provisioner.redact import redact
from provisioner.tools import web, wheels


class NoDates(SourceUnavailable):
    """The index serves only HTML."""


class IndexFile(msgspec.Struct, frozen=True, rename="kebab"):
    filename: str
    url: str
    size: int | None = None
    upload_time: datetime.datetime | None = None
    requires_python: str | None = None
    yanked: bool | str = False


class _Page(msgspec.Struct):
    files: list[IndexFile]


def files(index: str, package: str) -> list[IndexFile]:
    """Every file of `package`; none if the index does not know it."""
    page = f"{index.rstrip('/')}/{package}/"
    try:
        body = web.get(page, {"Accept": "application/vnd.pypi.simple.v1+json"})
        listed = msgspec.json.decode(body, type=_Page).files
    except web.NotFound:
        return []
    except msgspec.DecodeError as failure:
        raise NoDates(
            f"{redact(page)} does not serve the JSON index API, which has the release dates.",
            "Give an index that does with --mirror pypi=URL.",
        ) from failure
    return [msgspec.structs.replace(file, url=urllib.parse.urljoin(page, file.url)) for file in listed]


def uploads(index: str, package: str) -> list[tuple[str, datetime.date]]:
    """Each dated file's name and date. An index that gives no dates has none."""
    try:
        return [
            (file.filename, file.upload_time.date()) for file in files(index, package) if file.upload_time
        ]
    except NoDates:
        return []


def released(index: str, package: str, version: str) -> datetime.date | None:
    pattern = re.compile(rf"-{re.escape(version)}(\.0)*(-|\.tar|\.zip)")
    return min((date for name, date in uploads(index, package) if pattern.search(name)), default=None)


def content(file: IndexFile) -> bytes:
    return web.get(file.url)


def requirements(wheel: IndexFile) -> list[str]:
    """The wheel's `Requires-Dist` lines."""
    remote = web.RemoteFile(wheel.url, wheel.size) if wheel.size else None
    try:
        return wheels.requirements(
            io.BufferedReader(remote, 1 << 17) if remote else io.BytesIO(web.get(wheel.url))
        )
    except (zipfile.BadZipFile, StopIteration) as failure:
        raise SourceUnavailable(f"{wheel.filename} is not a readable wheel.", "Try again.") from failure


def sdist(index: str, package: str, version: str) -> IndexFile | None:
    try:
        listed = files(index, package)
    except NoDates:
        return None
    return next(
        (file for file in listed if file.filename.endswith((f"-{version}.tar.gz", f"-{version}.zip"))), None
    )


def declared_in_sdist(index: str, package: str, version: str) -> list[str] | None:
    """The requirements that were recorded when the source distribution was made. None if it has no record."""
    source = sdist(index, package, version)
    if source is None or source.filename.endswith(".zip"):
        return None
    recorded = None
    with web.opened(source.url) as response, tarfile.open(fileobj=response, mode="r|gz") as archive:
        for member in archive:
            wanted = re.fullmatch(r"[^/]+/(PKG-INFO|(src/)?[^/]+\.egg-info/requires\.txt)", member.name)
            if wanted and (stream := archive.extractfile(member)):
                if (
                    wanted[1] != "PKG-INFO"
                ):  # What follows the first heading is for extras and other platforms.
                    return stream.read().decode().partition("\n[")[0].split()
                recorded = (
                    email.parser.BytesHeaderParser().parsebytes(stream.read()).get_all("Requires-Dist", [])
                )
                if recorded:
                    break
    return recorded
