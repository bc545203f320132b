"""Weighs clues against each other, and words the result."""

import math
from collections.abc import Iterable, Sequence

from provisioner.catalog.causes import load_causes
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, error, info, warning
from provisioner.explain.clues import DECISIVE, Clue

_FAINTEST = 12
_FAINTEST_RIVAL = 25
_MOST_SUSPECTS = 5
_MOST_WHEN_DECIDED = 3
_MOST_REASONS = 3
_MOST_QUOTES = 4
_FURTHER_CLUE = 0.5


def ranked(clues: Iterable[Clue]) -> list[Finding]:
    """The suspects, likeliest first, and then a note if the evidence does not decide between them."""
    by_cause: dict[str, list[Clue]] = {}
    for clue in sorted(clues, key=lambda clue: -clue.weight):
        by_cause.setdefault(clue.cause, []).append(clue)
    scores = {cause: _score(found) for cause, found in by_cause.items()}
    causes = sorted((c for c in scores if scores[c] >= _FAINTEST), key=lambda c: -scores[c])[:_MOST_SUSPECTS]
    if not causes:
        return []
    decided = scores[causes[0]] >= DECISIVE
    if decided:
        causes = [cause for cause in causes[:_MOST_WHEN_DECIDED] if scores[cause] >= _FAINTEST_RIVAL]
    findings = [_suspect(by_cause[cause], scores[cause], first=cause == causes[0]) for cause in causes]
    if not decided:
        rivals = (
            f"between {', '.join(causes[:-1])} and {causes[-1]}" if causes[1:] else f"that it is {causes[0]}"
        )
        findings.append(undecided(f"The evidence does not decide {rivals}."))
    return findings


def unremarked(clues: Iterable[Clue]) -> list[Finding]:
    """Notes on versions that clash in a log where nothing fails. Those copies may never be loaded."""
    lead = "Nothing in the log fails, so this may not matter."
    return [
        info(clue.cause, "\n".join([f"{lead} {clue.reason}", *map(str, clue.quotes)]), clue.remedy)
        for clue in sorted(clues, key=lambda clue: -clue.weight)[:_MOST_WHEN_DECIDED]
    ]


def undecided(message: str) -> Finding:
    return info(Cause.UNDECIDED, message, load_causes()[Cause.UNDECIDED].settle)


def _score(clues: Sequence[Clue]) -> float:
    """Combines the clues for one cause into a score out of 100.

    Versions and error messages are independent evidence. A second clue of the same sort counts for less,
    because it mostly repeats the first.
    """
    doubt = 1.0
    for inferred in (False, True):
        weights = list({c.reason: c.weight / 100 for c in clues if c.inferred == inferred}.values())
        doubt *= math.prod(1 - weight * _FURTHER_CLUE**rank for rank, weight in enumerate(weights[:2]))
    return 100 * (1 - doubt)


def _suspect(clues: Sequence[Clue], score: float, *, first: bool) -> Finding:
    cause = load_causes()[clues[0].cause]
    strong = [clue for clue in clues if 2 * clue.weight >= clues[0].weight][:_MOST_REASONS]
    telling = [clue for clue in clues if clue in strong or not clue.weight]
    reasons = " ".join(dict.fromkeys(clue.reason for clue in telling))
    quotes = sorted(list({q.line: q for clue in telling for q in clue.quotes}.values())[:_MOST_QUOTES])
    likely = score >= DECISIVE
    lead = "" if clues[0].weight >= DECISIVE else f"{'Likely' if likely else 'Possibly'}: {cause.means} "
    mend = next((clue.remedy for clue in telling if clue.remedy), cause.mend)
    report = error if likely and (first or clues[0].weight >= DECISIVE) else warning
    return report(
        clues[0].cause,
        "\n".join([lead + reasons, *map(str, quotes)]),
        f"To settle it: {cause.settle} To mend it: {mend}",
    )
