"""Finds private packages: those for which the user's extra indexes hold files that are not public."""

import contextlib
import hashlib
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.version import Version

from provisioner.core import sources, versions
from provisioner.core.errors import SourceUnavailable
from provisioner.core.user_config.indexes import SKIP, ExtraIndex, shown
from provisioner.tools import index
from provisioner.tools.index import IndexFile

_AT_ONCE = 8
_MOST_DOWNLOADS = 3
"""How many files of one package are downloaded for comparison, if the server gives no hashes."""
_MOST_RELEASES = 10
"""How many releases of a private package are read for their requirements before resolving."""
_FILE = re.compile(r"(.+?)-(\d[^-]*?)(?:(?:-[^-]+){3,4}\.whl|\.tar\.\w+|\.tgz|\.zip)")
_NAME = re.compile(r"\s*([A-Za-z0-9][\w.-]*)\s*(?:\[[^\]]*\]\s*)?(?:$|[<>=!~;(])")


class PrivatePackages:
    def __init__(
        self,
        indexes: Sequence[ExtraIndex] = (),
        default: Callable[[], str] = str,
        public: Callable[[], str] = str,
        verdicts: Path | None = None,
        is_exempt: Callable[[str], bool] = lambda name: False,
    ) -> None:
        """`default` gives the index for all other names, and `public` the one that files are compared with.

        `verdicts` is a folder that remembers which files are copies.
        """
        self._default = default
        self.indexes, self._public, self._verdicts, self._is_exempt = indexes, public, verdicts, is_exempt
        self._files: dict[str, tuple[IndexFile, ...]] = {}
        self._needs: dict[str, list[str]] = {}
        self._locked: dict[str, tuple[str, str]] = {}

    def expect(self, name: str, filename: str, sha256: str) -> None:
        """Records that an earlier lock has this private file.

        `files` then fails if no index has it, so the public package is never taken instead.
        """
        self._locked[name] = (filename, sha256)

    def files(self, name: str) -> tuple[IndexFile, ...]:
        """The only files that may be taken for a private name. Empty for a public name."""
        if name not in self._files:
            found = [file for extra in self.indexes for file in self._private_at(extra, name)]
            self._files[name] = tuple({file.filename: file for file in reversed(found)}.values())
        if not self._files[name] and name in self._locked:
            self.url_of(name, *self._locked[name])
        return self._files[name]

    def place_of(self, name: str) -> index.Place:
        """Returns where to look up a package's releases: its private files, or else the default index."""
        return self.files(name) or self._default()

    def among(self, names: Iterable[str]) -> set[str]:
        """Returns the private packages among `names`, and the private packages that they need to run or
        build.
        """
        found: set[str] = set()
        pending = {name for name in names if self.indexes or name in self._locked}
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            while new := {n for n, has in zip(pending, pool.map(self.files, pending), strict=True) if has}:
                found |= new
                pending = {need for needs in pool.map(self._needs_of, new) for need in needs} - found
        return found

    def url_of(self, name: str, filename: str, sha256: str) -> str:
        """Returns the URL of a locked private file.

        The default index is searched too, since the user may have configured the private one there.
        """
        for extra in (*self.indexes, ExtraIndex(self._default())):
            for file in _listed(extra, name):
                if is_file(file, filename, sha256):
                    return file.url
        raise SourceUnavailable(
            f"{name} is a private package, and no index in your pip or uv configuration has the locked "
            f"{filename}.",
            "Ask the lock's author for the address of its index, and run: export PIP_EXTRA_INDEX_URL=ADDRESS",
        )

    def _private_at(self, extra: ExtraIndex, name: str) -> list[IndexFile]:
        """Returns the files of a private package in one index.

        Copies of public releases are dropped if they are newer than the index's own.
        """
        verdict = self._verdict(extra, name)
        path = self._verdicts / verdict if self._verdicts and verdict else None
        if not verdict or (path and path.exists()) or self._is_exempt(name):
            return []
        held = _listed(extra, name)
        public = {file.filename: file for file in index.files(self._public(), name)} if held else {}
        if own := list(_own(held, public)):
            newest = max(map(version_of, own))
            return [file for file in held if version_of(file) <= newest]
        if path:
            with contextlib.suppress(OSError):  # The cache may be read-only.
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
        return []

    def _verdict(self, extra: ExtraIndex, name: str) -> str | None:
        """Returns a cache key that changes whenever the index's files of this package do, or None if it has
        none.
        """
        folder = _local(extra.url if extra.flat else index.page_of(extra.url, name))
        state = None
        with _asking(extra, name):
            # List a local folder directly, which avoids the slow import of an HTTP client.
            if folder and folder.is_dir():
                paths = (p for p in folder.iterdir() if p.name == "index.html" or _name_of(p.name) == name)
                state = [f"{p} {p.stat().st_size} {p.stat().st_ctime_ns}" for p in paths if p.exists()]
            elif folder and not folder.exists():
                return None
        if state is None:
            state = [f"{file.filename} {file.sha256}" for file in _listed(extra, name)]
        return sources.digest(self._public(), extra.url, name, *sorted(state)) if state else None

    def _needs_of(self, name: str) -> list[str]:
        if name not in self._needs:
            # Read one file of each release, and prefer a wheel, which is the quickest to read.
            ordered = sorted(self.files(name), key=lambda f: (version_of(f), f.filename.endswith(".whl")))
            newest = list({version_of(file): file for file in ordered}.values())[-_MOST_RELEASES:]
            self._needs[name] = names_in(line for file in newest for line in _requirements(file))
        return self._needs[name]


def sorted_out(default: str, extras: Sequence[ExtraIndex]) -> tuple[str, list[ExtraIndex]]:
    """Returns the public index and the extra ones.

    They are swapped if the user's default index is private and PyPI is an extra.
    """
    others = [extra for extra in extras if shown(extra.url) != shown(default)]
    if not (served := [extra for extra in others if not extra.flat and not _local(extra.url)]):
        return default, others
    pypi = [extra for extra in served if shown(extra.url) == shown(index.pypi())]
    others = [extra for extra in others if extra not in pypi]
    with contextlib.suppress(SourceUnavailable):  # The step that needs that index will report the outage.
        if not index.files(default, "pip"):  # An index that lacks pip cannot be the public one.
            for extra in (each for each in (*pypi, *served) if index.files(each.url, "pip")):
                return extra.url, [ExtraIndex(default), *(each for each in others if each != extra)]
    return default, others


def names_in(requirements: Iterable[str]) -> list[str]:
    """Returns the names of the requirements that come from an index. URLs and paths are skipped."""
    return [versions.canonical(found[1]) for found in map(_NAME.match, requirements) if found]


def releases(files: Iterable[IndexFile], name: str) -> set[Version]:
    return {version_of(file) for file in files if _name_of(file.filename) == name}


def version_of(file: IndexFile) -> Version:
    found = _FILE.fullmatch(file.filename)
    return versions.parsed(found[2] if found else "0")


def is_file(file: IndexFile, filename: str, sha256: str) -> bool:
    """Whether it is the locked file.

    If its hash is unknown without a download, the installer checks it later.
    """
    return file.filename == filename and (not (file.sha256 or _local(file.url)) or _sha256(file) == sha256)


def is_missing(extra: ExtraIndex) -> bool:
    return bool((folder := _local(extra.url)) and not os.path.exists(folder))


def skip_command(extra: ExtraIndex) -> str:
    skipped = (*map(shown, os.environ.get(SKIP, "").split()), shown(extra.url))
    return f"export {SKIP}={shlex.quote(' '.join(skipped))}"


def _listed(extra: ExtraIndex, name: str) -> list[IndexFile]:
    found: Sequence[IndexFile]
    with _asking(extra, name):
        try:
            if extra.flat and _name_of(file := unquote(extra.url.rpartition("/")[2])):
                found = [IndexFile(file, extra.url)]  # pip also accepts a single file as --find-links.
            else:
                found = index.listing(extra.url if extra.flat else index.page_of(extra.url, name))
        except index.Forbidden:
            # An object store answers "forbidden" for a missing name. It is a real refusal only if the front
            # page is unavailable too.
            if extra.flat or not index.exists(f"{extra.url.rstrip('/')}/"):
                raise
            found = ()
    return [file for file in found if _name_of(file.filename) == name]


@contextlib.contextmanager
def _asking(extra: ExtraIndex, name: str) -> Iterator[None]:
    try:
        yield
    except (SourceUnavailable, OSError) as failure:
        raise SourceUnavailable(
            f"An index in your pip or uv configuration did not say whether it has {name}. {failure}",
            "Check the network, and your login for it in its URL or in ~/.netrc. "
            f"To go on without that index, run: {skip_command(extra)}",
        ) from failure


def _own(held: Sequence[IndexFile], public: dict[str, IndexFile]) -> Iterator[IndexFile]:
    """The files that the public index lacks, or has with another hash."""
    downloads = 0
    for file in sorted(held, key=version_of, reverse=True):
        if twin := public.get(file.filename):
            costly = not all(each.sha256 or _local(each.url) for each in (file, twin))
            downloads += costly
            if (costly and downloads > _MOST_DOWNLOADS) or _sha256(file) == _sha256(twin):
                continue
        yield file


def _sha256(file: IndexFile) -> str:
    if file.sha256:
        return file.sha256
    digest = hashlib.sha256()
    with index.opened(file.url) as response:
        for chunk in response.iter_raw():
            digest.update(chunk)
    return digest.hexdigest()


def _requirements(file: IndexFile) -> list[str]:
    """Returns the file's requirements, or none if it cannot be read.

    The resolver reports that if it matters.
    """
    try:
        return index.requirements(file) if file.filename.endswith(".whl") else index.named_in_sdist(file)
    except SourceUnavailable:
        return []


def _name_of(filename: str) -> str:
    return versions.canonical(found[1]) if (found := _FILE.fullmatch(filename)) else ""


def _local(url: str) -> Path | None:
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None
