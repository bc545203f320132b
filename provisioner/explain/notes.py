"""Gathers what a log says, without judging it."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.signatures import load_signatures
from provisioner.core import versions
from provisioner.explain.excerpt import excerpt
from provisioner.explain.keywords import guess
from provisioner.explain.packages import listed_packages
from provisioner.explain.patterns import matches
from provisioner.explain.text import Passage, Quote
from provisioner.explain.tracebacks import read_traceback
from provisioner.target.smi import SeenGpu, scan_smi

_MOST_KEPT = 24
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
    def __init__(self, chunks: Iterable[str], catalog: Catalog) -> None:
        passage = Passage(excerpt(chunks))
        self.hits: dict[str, list[Hit]] = defaultdict(list)
        """By signature."""
        self.facts: dict[str, dict[str, Quote]] = defaultdict(dict)
        """For each kind of blank, its values in the order in which they were met."""
        self.gpus: dict[SeenGpu, Quote] = {}
        self.packages = listed_packages(passage, catalog)
        self.raised = read_traceback(passage.text)
        at = passage.text.rfind(self.raised.message.partition("\n")[0]) if self.raised else -1
        self.raised_at = (passage.quote(at),) if 0 <= at < len(passage.text) else ()
        known = self._note_messages(passage)
        self._note_gpus(passage)
        guesses = (
            (found, passage.quoted(index, index, 0))
            for index, row in enumerate(passage.rows)
            if index not in known and (found := guess(row))
        )
        self.guesses = list(itertools.islice(guesses, _MOST_KEPT))

    def first(self, *kinds: str) -> tuple[str, Quote] | None:
        """The first value, and its quote, of the first of these kinds of fact that the log has."""
        return next((item for kind in kinds for item in self.facts.get(kind, {}).items()), None)

    def shows(self, *signatures: str) -> bool:
        """Whether the log matches one of these signatures, without their `beside` and `unless` conditions."""
        return any(map(self.hits.get, signatures))

    def _note_messages(self, passage: Passage) -> set[int]:
        """Records the messages that match.

        Returns the rows that a signature other than a vague one explains.
        """
        table, known_rows = load_signatures(), set[int]()
        patterns = [("", text, one.implies) for one in table.readings for text in one.match]
        patterns += [(name, text, {}) for name, one in table.signatures.items() for text in one.match]
        for name, pattern, implied in patterns:
            for found in itertools.islice(matches(pattern, table.blanks, passage.squeezed), _MOST_MATCHES):
                if pattern.startswith("^") and not passage.starts_row(found.start()):
                    continue
                if name and not table.signatures[name].last_resort:
                    known_rows.update(passage.rows_of(*found.span()))
                values = implied | {kind: _dotted(kind, text) for kind, text in found.groupdict().items()}
                hits = self.hits[name]
                is_new = name and len(hits) < _MOST_KEPT and all(hit.values != values for hit in hits)
                if is_new or any(value not in self.facts[kind] for kind, value in values.items()):
                    hits.append(Hit(passage.quote_squeezed(*found.span()), values))
                    for kind, value in values.items():
                        self.facts[kind].setdefault(value, hits[-1].quote)
        return known_rows

    def _note_gpus(self, passage: Passage) -> None:
        """Names that nvidia-smi printed, and well-known models that stand alone."""
        for found in itertools.islice(_SMI_ROW.finditer(passage.text), _MOST_KEPT):
            quote = passage.quote(found.start())
            for machine in scan_smi(quote.text):
                if machine.driver and not self.facts["driver"]:
                    self.facts["driver"] = {machine.driver: quote}
                self.gpus = dict.fromkeys(machine.gpus, quote) | self.gpus
        if not self.facts["model"] and (bare := _BARE_GPU.search(passage.text)):
            self.facts["model"] = {bare[0]: passage.quote(bare.start())}


def _dotted(kind: str, text: str) -> str:
    """A version as people write it: 8.6 from sm_86, CUDA 12.2 from 12020, cuDNN 8.9.7 from 8907 or 8,9,7."""
    if kind in ("capability", "refused"):
        digits = re.sub(r"\D", "", text)
        return f"{digits[:-1]}.{digits[-1]}"
    if kind.endswith(("_cuda", "runtime", "driver_api")):
        packed = text.isdigit() and int(text) >= 1000
        return f"{int(text) // 1000}.{int(text) % 1000 // 10}" if packed else versions.first(text, 2)
    if kind.endswith("cudnn") and text.isdigit():
        major, rest = divmod(int(text), 1000 if len(text) == 4 else 10000)
        return f"{major}.{rest // 100}.{rest % 100}"
    return ".".join(re.findall(r"\d+", text)) if kind.endswith("cudnn") else text
