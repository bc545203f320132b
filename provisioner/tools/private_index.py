"""Makes a resolver take private names from the user's extra indexes alone, whatever the versions.

The resolver is given a generated index of their files, and constraints that rule out every other release.
"""

import html
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from provisioner.core import files, versions
from provisioner.core.errors import BadInput, Unresolvable
from provisioner.core.failures import Failure, Kind
from provisioner.core.findings import listed
from provisioner.core.user_config.indexes import SKIP, shown
from provisioner.tools import index
from provisioner.tools.index import IndexFile
from provisioner.tools.private_packages import names_in, releases
from provisioner.tools.pylock import Resolved

Offered = Mapping[str, Sequence[IndexFile]]
"""The files of each private name."""

_DEFAULT_BACKEND = ("setuptools", "wheel")
_REMEDY = f"To do without one of those indexes, put its address in {SKIP}."


def write(folder: Path, offered: Offered) -> str:
    """Writes an index of the private files, and returns its address.

    The links may hold a login, so only the user may be able to read `folder`.
    """
    for name, own in offered.items():
        (page := folder / "private" / name / "index.html").parent.mkdir(parents=True, exist_ok=True)
        page.write_text("".join(map(_link, own)), encoding="utf-8")
    return (folder / "private").as_uri()


def constraints(offered: Offered, indexes: Collection[str], find_links: Collection[str]) -> Iterator[str]:
    """Yields constraints that exclude the releases which only `indexes` and `find_links` have."""
    for name, own in offered.items():
        pages = (*(index.page_of(url, name) for url in indexes), *find_links)
        others = releases((file for page in pages for file in index.listing(page)), name)
        ours = releases(own, name)
        # Do not write `!=2.0` if there is a private 2.0+lab: it would exclude that too, and 2.0+lab wins
        # anyway.
        others -= {other for other in others for our in ours if other == our or str(other) == our.public}
        if others:
            yield name + ",".join(f"!={version}" for version in sorted(others))


def named_by(lines: Iterable[str]) -> Iterator[str]:
    """The names that these requirements ask an index for, and those that their local folders declare."""
    for line in lines:
        if local := re.search(r"file://([^\s\[#]+)", line):
            yield from names_in(_declared(Path(unquote(local[1]))))
        else:
            yield from names_in([line])


def named_in(failure: Unresolvable) -> set[str]:
    """Returns the packages that a resolver's failure names."""
    about = failure.failure
    needed = re.findall(r"depends? on (\w[\w.-]*\w)", str(failure))
    return set(map(versions.canonical, (*about.packages, *about.absent, *about.versions, *needed)))


def explained(failure: Unresolvable, offered: Offered) -> Unresolvable:
    """Adds to a conflict the reason why the public releases of its private packages were not used."""
    first, *rest = failure.findings
    if names := sorted(named_in(failure) & offered.keys()):
        why = " ".join(_only(name, offered[name]) for name in names)
        first = replace(first, message=f"{first.message}\n{why}", remedy=f"{first.remedy} {_REMEDY}")
        failure.findings, failure.args = (first, *rest), (first.message,)
    return failure


def checked(package: Resolved, own: Sequence[IndexFile]) -> Resolved:
    """Checks that the resolver chose a private file.

    It falls back on a public file of the same release if no private one suits the Python.
    """
    for file in own:
        if file.filename == package.file and _place(file.url) == _place(package.url):
            return replace(package, url=file.url, private=True)
    raise Unresolvable(
        f"{_only(package.name, own)} None of those files suits this Python and machine.",
        f"Give another --python. {_REMEDY}",
        failure=Failure(Kind.PIP_CONFLICT, packages=(package.name,), absent=(package.name,)),
    )


def _only(name: str, own: Sequence[IndexFile]) -> str:
    held = listed([str(version) for version in sorted(releases(own, name), reverse=True)])
    return f"{name} is private, so it comes only from your extra indexes, which have {held}."


def _place(url: str) -> str:
    return os.path.realpath(unquote(urlsplit(url).path)) if url.startswith("file:") else unquote(shown(url))


def _declared(folder: Path) -> list[str]:
    if not folder.is_dir():
        return []
    try:
        return index.named_in_pyproject(files.read_text(folder / "pyproject.toml")) or [*_DEFAULT_BACKEND]
    except BadInput:
        return [*_DEFAULT_BACKEND]


def _link(file: IndexFile) -> str:
    attributes = {
        "href": file.url + (f"#sha256={file.sha256}" if file.sha256 else ""),
        "data-requires-python": file.requires_python,
        "data-upload-time": file.upload_time and file.upload_time.isoformat(),
        "data-yanked": "yanked" if file.yanked else None,
    }
    written = " ".join(f'{key}="{html.escape(value)}"' for key, value in attributes.items() if value)
    return f"<a {written}>{html.escape(file.filename)}</a>\n"
