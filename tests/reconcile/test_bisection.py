import functools

import pytest

from provisioner.reconcile.bisection import TrialResult, nearest_passing

RELEASES = 60


def search(current, outcome_of, hint=None):
    outcome = functools.cache(lambda version: outcome_of(int(version)))
    older, newer = list(map(str, range(current - 1, -1, -1))), list(map(str, range(current + 1, RELEASES)))
    found = nearest_passing(older, newer, hint if hint is not None and hint < len(older) else None, outcome)
    return found and int(found), outcome.cache_info().currsize


@pytest.mark.parametrize("hint", [None, 0, 7, 40])
def test_sixty_releases_take_at_most_nine_trials_in_either_direction(hint):
    for current in range(RELEASES):
        for nearest in set(range(RELEASES)) - {current}:

            def outcome(version, current=current, nearest=nearest):
                passes = version <= nearest if nearest < current else version >= nearest
                return TrialResult.PASSES if passes else TrialResult.SAME

            found, trials = search(current, outcome, hint)
            assert (found, trials <= 9) == (nearest, True)


def test_ancient_releases_that_fail_for_their_own_reasons_do_not_mislead():
    def outcome(version):
        return (
            TrialResult.OTHER if version < 35 else TrialResult.PASSES if version <= 41 else TrialResult.SAME
        )

    assert search(59, outcome)[0] == 41


def test_a_name_that_was_there_only_for_a_while_is_found():
    assert (
        search(59, lambda version: TrialResult.PASSES if 45 <= version <= 52 else TrialResult.SAME)[0] == 52
    )


def test_with_no_good_release_there_is_no_answer():
    assert search(30, lambda version: TrialResult.SAME if version > 10 else TrialResult.OTHER)[0] is None


def test_a_quick_search_for_a_name_that_never_existed_takes_three_trials():
    outcome = functools.cache(lambda version: TrialResult.SAME)
    assert nearest_passing(list("abcdef"), list("gh"), 2, outcome, quick=True) is None
    assert outcome.cache_info().currsize == 3


def test_a_release_a_little_beyond_the_hint_is_found_without_trying_ancient_ones():
    tried = []

    def outcome(version):
        tried.append(version)
        return TrialResult.PASSES if version <= 53 else TrialResult.SAME

    assert (search(59, outcome, hint=3)[0], min(tried)) == (53, 53)
