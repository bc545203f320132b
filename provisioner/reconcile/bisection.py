"""Finds the nearest release that passes, in few trials."""

from collections.abc import Callable, Sequence
from enum import Enum

_WINDOW_PROBES = (0, 3, 10)


class TrialResult(Enum):
    PASSES = "passes"
    SAME = "fails in the same way"
    OTHER = "fails in another way"
    UNUSABLE = "does not fit the other packages"


def nearest_passing(
    first: Sequence[str],
    second: Sequence[str],
    hint: int | None,
    outcome: Callable[[str], TrialResult],
    *,
    quick: bool = False,
    windows: bool = True,
) -> str | None:
    """`first` and `second` lead away from the failing release, in its two directions.

    `hint` is a place in `first` that is likely to pass. `outcome` must remember its answers. If the failure
    simply ends at some release, 60 of them take at most 9 trials. `quick` gives up unless the hint or an
    end passes. `windows` also looks for a few passing releases between failing ones.
    """

    def boundary(side: Sequence[str], low: int, high: int) -> str | None:
        """The failure is still there at `low`, and may have ended at `high`, which can be past the end."""
        while high - low > 1:
            middle = (low + high) // 2
            # Far releases often fail for reasons of their own, and the good ones lie before them.
            found = outcome(side[middle])
            known = high < len(side) and outcome(side[high]) is TrialResult.PASSES
            low, high = (
                (low, middle)
                if found is TrialResult.PASSES or not (known or found is TrialResult.SAME)
                else (middle, high)
            )
        return side[high] if high < len(side) and outcome(side[high]) is TrialResult.PASSES else None

    if quick:
        for side, at in ((first, hint), (first, len(first) - 1), (second, len(second) - 1)):
            if side and at is not None and outcome(side[at]) is TrialResult.PASSES:
                return boundary(side, -1, at)
        return None
    for side, at in ((first, len(first) - 1 if hint is None else hint), (second, len(second) - 1)):
        if side and outcome(side[at]) is not TrialResult.SAME and (found := boundary(side, -1, at)):
            return found
    if hint is not None and outcome(first[hint]) is TrialResult.SAME:
        # The oldest releases need an old Python or a build, and seldom work. So look a little further first.
        further = min(hint + 1 + hint // 3, len(first) - 1)
        span = (further, len(first)) if outcome(first[further]) is TrialResult.SAME else (hint, further)
        if found := boundary(first, *span):
            return found
    # A name may have been there only for a while, and be missing at both ends.
    for side, at in ((side, at) for at in _WINDOW_PROBES for side in (first, second) if at < len(side)):
        if windows and outcome(side[at]) is TrialResult.PASSES:
            return boundary(side, -1, at)
    return None
