"""Finds the address of a locked file, and copies it into a bundle."""

import os
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from provisioner.bundle.writer import Writer, WrongHash
from provisioner.core.errors import BadInput, SourceUnavailable
from provisioner.core.redact import redact
from provisioner.lock.placeholders import VARIABLE
from provisioner.tools import index

_ATTEMPTS = 3


class Finder(Struct, frozen=True):
    """Looks where the installer would: on the find-links pages, then on the indexes."""

    find_links: Sequence[str]
    indexes: Sequence[str]

    def addresses(self, package: str, file: str) -> Iterator[str]:
        for page in (*self.find_links, *(index.page_of(url, package) for url in self.indexes)):
            # `${` is percent-encoded, because only the lock's own addresses may refer to a variable.
            yield from (f.url.replace("${", "$%7B") for f in index.listing(page) if f.filename == file)


def download(writer: Writer, member: str, addresses: Iterable[str], expected: str) -> None:
    """Copies the file from the first address that serves it with the `expected` hash.

    `${NAME}` in an address is replaced by that environment variable.
    """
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
        for _ in range(_ATTEMPTS):
            try:
                with index.opened(_expanded(url), shown=url) as response:
                    writer.add(member, response.iter_raw(), expected)
                return
            except (SourceUnavailable, WrongHash) as latest:
                failure = latest
    raise failure


def _expanded(url: str) -> str:
    if unset := next((name for name in VARIABLE.findall(url) if name not in os.environ), None):
        raise BadInput(
            f"{redact(url)} needs the variable {unset}, which is not set.",
            f"Run `export {unset}=VALUE` first.",
        )
    return VARIABLE.sub(lambda found: os.environ[found[1]], url)
