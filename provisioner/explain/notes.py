"""Gathers what a log says, without judging it. What is kept is bounded, however long the log is."""

import functools
import itertools
import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.signatures import Gist, load_signatures
from provisioner.explain.keywords import gists_in
from provisioner.explain.packages import Listed, PackageReader
from provisioner.explain.patterns import Pattern
from provisioner.explain.stream import excerpts
from provisioner.explain.text import Passage, Quote
from provisioner.target.smi import SeenGpu, scan_smi

_MOST_KEPT = 24
_MOST_PACKAGES = 200
_MOST_MATCHES = 400
_SMI_ROW = re.compile(r"\| *\d+ +[A-Z]|\bGPU \d+:|Product Name|driver_version|, *[3-9]\d\d\.\d")
_BARE_GPU = re.compile(
    r"(?<![\w./=-])"
    r"(?:G?[ABHVP][1-8]00|A[2-6][05]00|K[248]0[cm]?|[MP][46]0|T4|L40?S?|A[134]0G?|[1-5]0[5-9]0 ?(?i:ti)"
    r"|GT ?(?:[67]\d0|1030)|MX[1-5]\d0)\b"
)


class Hit(Struct, frozen=True):
    quote: Quote
    values: dict[str, str]
    """What filled the pattern's blanks."""


class Notes:
    def __init__(self) -> None:
        self.hits: dict[str, list[Hit]] = {}
        """By signature."""
        self.facts: dict[str, dict[str, Quote]] = {}
        """For each kind of blank, its values in the order in which they were met."""
        self.packages: dict[str, Listed] = {}
        self.gpus: dict[SeenGpu, Quote] = {}
        self.gists: list[tuple[Gist, Quote]] = []

    def first(self, *kinds: str) -> tuple[str, Quote] | None:
        """The first value of the first of these kinds that has one."""
        return next((item for kind in kinds for item in self.facts.get(kind, {}).items()), None)

    def shows(self, *signatures: str) -> bool:
        """Whether the text holds a message of one of these, whether or not it counts."""
        return any(map(self.hits.get, signatures))

    def values(self, kind: str) -> Mapping[str, Quote]:
        return self.facts.get(kind, {})


def take_notes(chunks: Iterable[bytes], catalog: Catalog) -> Notes:
    notes, packages = Notes(), PackageReader(catalog)
    phrases = itertools.chain(packages.phrases(), *(pattern.phrases() for pattern, _, _ in _patterns()))
    for first_line, text in excerpts(chunks, phrases):
        passage = Passage(first_line, text)
        known_rows = _note_messages(passage, notes)
        _note_gpus(passage, notes)
        notes.gists += itertools.islice(gists_in(passage, known_rows), _MOST_KEPT - len(notes.gists))
        for listed in packages.read(passage):
            known = notes.packages.get(listed.name)
            if _detail(listed) > _detail(known) if known else len(notes.packages) < _MOST_PACKAGES:
                notes.packages[listed.name] = listed
    return notes


def _detail(listed: Listed) -> tuple[bool, bool, int]:
    return bool(listed.local or listed.build), listed.exact, listed.version.count(".")


@functools.cache
def _patterns() -> list[tuple[Pattern, str, Mapping[str, str]]]:
    """Each pattern, with the name of its signature or the facts that it implies."""
    table = load_signatures()
    return [
        *((Pattern(text, table.blanks), "", one.implies) for one in table.readings for text in one.match),
        *(
            (Pattern(text, table.blanks), name, {})
            for name, one in table.signatures.items()
            for text in one.match
        ),
    ]


def _note_messages(passage: Passage, notes: Notes) -> set[int]:
    """Returns the rows that a signature accounts for, other than a vague one."""
    signatures, known_rows = load_signatures().signatures, set[int]()
    for pattern, signature, implied in _patterns():
        for found in itertools.islice(pattern.matches(passage.squeezed), _MOST_MATCHES):
            if pattern.starts_line and not passage.starts_row(found.start()):
                continue
            if signature and not signatures[signature].last_resort:
                known_rows.update(passage.rows_of(*found.span()))
            values = {**implied, **found.groupdict()}
            hits = notes.hits.setdefault(signature, []) if signature else None
            new_hit = (
                hits is not None and len(hits) < _MOST_KEPT and all(hit.values != values for hit in hits)
            )
            new_facts = [
                (known, value)
                for kind, value in values.items()
                if value not in (known := notes.facts.setdefault(kind, {})) and len(known) < _MOST_KEPT
            ]
            if new_hit or new_facts:
                quote = passage.quote_squeezed(*found.span())
                for known, value in new_facts:
                    known[value] = quote
                if hits is not None and new_hit:
                    hits.append(Hit(quote, values))
    return known_rows


def _note_gpus(passage: Passage, notes: Notes) -> None:
    """Names that nvidia-smi printed, and well-known models that stand alone."""
    text = passage.text
    for found in itertools.islice(_SMI_ROW.finditer(text), _MOST_KEPT):
        quote = passage.quote(found.start())
        for machine in scan_smi(quote.text):
            if machine.driver and not notes.values("driver"):
                notes.facts["driver"] = {machine.driver: quote}
            for gpu in machine.gpus[: _MOST_KEPT - len(notes.gpus)]:
                notes.gpus.setdefault(gpu, quote)
    if not notes.values("model") and (bare := _BARE_GPU.search(text)):
        notes.facts["model"] = {bare[0]: passage.quote(bare.start())}
