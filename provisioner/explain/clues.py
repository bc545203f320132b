"""Turns notes into clues, by the catalog's signatures and by the rules that judge every stack."""

import re
from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.signatures import Signature, load_signatures
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.explain.host import driver_of, gpus_of
from provisioner.explain.notes import Hit, Notes
from provisioner.explain.stack import Stacks
from provisioner.explain.text import Quote
from provisioner.stack import rules
from provisioner.target.host import Host

DECISIVE = 75
_LOADED, _LISTED, _NEARBY, _BORNE_OUT = 92, 65, 35, 74


class Clue(Struct, frozen=True):
    cause: Cause
    weight: int
    """How strongly, out of 100, this clue alone points to the cause. A clue of 0 only adds its text."""
    reason: str
    quotes: tuple[Quote, ...] = ()
    remedy: str = ""
    inferred: bool = False
    """Whether it follows from versions, and not from a complaint in the log."""
    library: str = ""
    nonfatal: bool = False
    """Whether the program carried on after it."""


def shown(notes: Notes, *, last_resort: bool = False) -> Iterator[tuple[Signature, Hit]]:
    """The signatures that count in this log, each with its first line."""
    for name, signature in load_signatures().signatures.items():
        hits = notes.hits.get(name) if signature.last_resort == last_resort else None
        accompanied = not signature.beside or notes.shows(*signature.beside)
        if hits and accompanied and not notes.shows(*signature.unless):
            yield signature, min(hits, key=lambda hit: hit.quote)


def signature_clues(notes: Notes, *, last_resort: bool = False) -> Iterator[Clue]:
    for signature, hit in shown(notes, last_resort=last_resort):
        nonfatal = signature.nonfatal and notes.shows("start-up-note")
        for cause, weight in signature.suspects.items():
            remedy = signature.mend if weight == max(signature.suspects.values()) else ""
            yield Clue(cause, weight, signature.means, (hit.quote,), remedy, nonfatal=nonfatal)


def last_resort_clues(notes: Notes) -> list[Clue]:
    """Clues for a log that matches no clear signature.

    These come from the vague signatures. The guesses from keywords are added if one of them weighs more.
    """
    vague = list(signature_clues(notes, last_resort=True))
    guessed = [
        Clue(cause, weight, f"An unfamiliar message names {guess.part} and {guess.trouble}.", (quote,))
        for guess, quote in (() if notes.shows("program-fault") else notes.guesses)
        for cause, weight in guess.suspects.items()
    ]
    strongest = max((clue.weight for clue in vague), default=0)
    return vague + guessed if any(clue.weight > strongest for clue in guessed) else vague


def rule_clues(
    stacks: Stacks, hosts: Sequence[Host], notes: Notes, suspected: Collection[str], catalog: Catalog
) -> Iterator[Clue]:
    """Clues from the rules that the log's stack breaks. Each weighs as much as its least certain fact.

    The machine's own toolkit counts as probably in use if a message suggests the same cause and the log lists
    no CUDA wheel.
    """
    has_wheels = not notes.packages.keys().isdisjoint(catalog.library_of_wheel)
    stated = ("built_cudnn", "code", "built_for", "runtime", *(f"{name}_cuda" for name in catalog.frameworks))
    guessed = not notes.first(*stated) and not any(
        listed.local or listed.exact for listed in notes.packages.values()
    )
    causes = set()
    for stack, weight, doubt in (
        (stacks.loaded, _LISTED if guessed else _LOADED, ""),
        (stacks.listed, _LISTED, " That is what is installed; the log does not show that it was loaded."),
        (stacks.nearby, _NEARBY, " That is the machine's own copy, which may not be the one in use."),
    ):
        for finding in rules.findings_of(rules.judge(stack, hosts, catalog)):
            if finding.severity != "info" and finding.cause not in causes:
                causes.add(finding.cause)
                quotes = _behind(finding.message, notes, catalog)
                borne_out = weight == _NEARBY and finding.cause in suspected and not has_wheels
                sure = (_BORNE_OUT if borne_out else weight) // (1 if finding.severity == "error" else 2)
                yield Clue(
                    finding.cause, sure, finding.message + doubt, quotes, finding.remedy, inferred=True
                )


def _behind(message: str, notes: Notes, catalog: Catalog) -> tuple[Quote, ...]:
    """The lines that state the versions which a rule's message names."""
    stated = [(one.version, one.quote) for one in notes.packages.values()]
    stated += [item for values in notes.facts.values() for item in values.items() if "." in item[0]]
    stated += [(gpu.compute_capability, quote) for gpu, quote in gpus_of(notes, catalog).items()]
    stated += filter(None, [driver_of(notes, catalog)])
    named = set(re.findall(r"\d+(?:\.\d+)*", message))
    exact = {version: quote for version, quote in reversed(stated) if version in named}
    near = {short: at for v, at in reversed(stated) if (short := versions.first(v, 2)) in named}
    return tuple(sorted({*(near | exact).values()}))
