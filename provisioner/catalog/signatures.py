"""The messages that `explain` knows. data/signatures/reading.toml describes how they are written."""

import functools

from msgspec import Struct

from provisioner.catalog.catalog import DATA
from provisioner.core import files
from provisioner.core.causes import Cause

_REINSTALL = "Reinstall provision."


class Signature(Struct, frozen=True, forbid_unknown_fields=True):
    match: tuple[str, ...]
    source: str = ""
    """Where these messages were seen."""
    unconfirmed: tuple[str, ...] = ()
    """The patterns that were seen in no source."""
    means: str = ""
    suspects: dict[Cause, int] = {}
    """How strongly, out of 100, the message alone points to each cause."""
    mend: str = ""
    """The remedy for its likeliest cause, if the message allows better advice than the cause's general one.
    """
    harmless: Cause | None = None
    """The cause under which it is reported as harmless."""
    beside: tuple[str, ...] = ()
    """If given, the signature counts only in a log that also matches one of these signatures."""
    unless: tuple[str, ...] = ()
    """The signature does not count in a log that matches one of these signatures."""
    last_resort: bool = False
    """Whether the signature counts only in a log where no other message points to a cause."""
    nonfatal: bool = False
    """Whether TensorFlow may print it at startup and carry on. Any other failure then takes priority."""


class Statement(Struct, frozen=True, forbid_unknown_fields=True):
    """Messages that only state facts."""

    match: tuple[str, ...]
    source: str = ""
    unconfirmed: tuple[str, ...] = ()
    implies: dict[str, str] = {}


class Guess(Struct, frozen=True, forbid_unknown_fields=True):
    part: str
    trouble: str
    suspects: dict[Cause, int]


class Keywords(Struct, frozen=True, forbid_unknown_fields=True):
    """data/signatures/keywords.toml describes the fields."""

    alarms: tuple[str, ...]
    parts: dict[str, tuple[str, ...]]
    troubles: dict[str, tuple[str, ...]]
    meanings: tuple[Guess, ...]


class PackageNames(Struct, frozen=True, forbid_unknown_fields=True):
    """data/signatures/reading.toml describes the fields."""

    others: tuple[str, ...]
    spellings: dict[str, str]
    self_contained: tuple[str, ...]


class Removal(Struct, frozen=True, forbid_unknown_fields=True):
    """data/signatures/removals.toml describes the fields."""

    package: str
    gone_in: str
    names: tuple[str, ...]
    source: str
    mended: dict[str, str] = {}
    unconfirmed: str = ""


class Signatures(Struct, frozen=True, forbid_unknown_fields=True):
    blanks: dict[str, str]
    readings: tuple[Statement, ...]
    signatures: dict[str, Signature]
    packages: PackageNames
    keywords: Keywords
    removals: tuple[Removal, ...]


@functools.cache
def load_signatures() -> Signatures:
    folder = DATA / "signatures"
    tables = {path.stem: files.read_toml(path, _REINSTALL) for path in sorted(folder.glob("*.toml"))}
    reading = tables.pop("reading") | tables.pop("removals") | {"keywords": tables.pop("keywords")}
    named = {name: signature for table in tables.values() for name, signature in table.items()}
    return files.convert({**reading, "signatures": named}, Signatures, folder, _REINSTALL)
