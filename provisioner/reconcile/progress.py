"""Judges whether one run of the stages got further than another."""

from collections.abc import Collection, Sequence
from itertools import chain, repeat

from provisioner.core.failures import Failure, Kind, Stage, Test

_ABSENT = (Kind.MISSING_MODULE, Kind.MISSING_LIBRARY, Kind.MISSING_PROGRAM, Kind.MISSING_CUDA_LIBRARY)


def passes_dead_end(before: Failure, after: Failure, changed: Collection[str]) -> bool:
    """Both runs ended with no result. The later one got further if it stopped at some other package."""
    is_elsewhere = bool(after.packages) and set(after.packages).isdisjoint(changed)
    return after.stage >= before.stage and after.kind in (Kind.BUILD, Kind.PIP_CONFLICT) and is_elsewhere


def relevant(failure: Failure, failures: Sequence[Failure]) -> list[Failure]:
    """Those that judge a candidate for `failure`: the others of its kind, or else the failing tests.

    The docs' further commands wait until the run and their script start, so they never count against that.
    """
    if failure.stage < Stage.START:
        return [each for each in failures if each.kind is failure.kind]
    is_minor = failure.latent or bool(failure.test and failure.test.kind == "command")

    def counts(other: Failure) -> bool:
        if not other.test or other.test.kind != "command" or other.test == failure.test:
            return bool(other.test)
        return is_minor and other.kind is not Kind.OWN_CODE  # Training may fail there by chance.

    return list(filter(counts, failures))


def is_further(failure: Failure, before: Sequence[Failure], after: Sequence[Failure]) -> bool:
    """Both runs have a result, and these failures. The later one was made in order to answer `failure`."""
    if failure.stage < Stage.START:
        left, had = (_packages(relevant(failure, each)) for each in (after, before))
        # Releases of the date may need a few packages that the later ones do not, and those come uncapped.
        return len(left) < len(had) if failure.kind is Kind.CONDA_TOO_NEW else left < had
    # An import that has got what it lacked may go on to another error.
    counted = [each for each in after if not (failure.kind in _ABSENT and each.latent and each.exception)]
    if failure.latent and not _latent(counted) < _latent(before):
        return False
    earlier = _by_test(before)
    # The project's check is run only in a sound environment, so it may have had no chance to fail.
    check_was_skipped = any(test.kind in ("import", "environment") for test in earlier)
    return all(
        _is_no_worse(earlier[test], failures)
        if test in earlier
        else test.kind == "check" and check_was_skipped
        for test, failures in _by_test(relevant(failure, after)).items()
    )


def recurs(before: Failure, after: Failure) -> bool:
    """Whether it is the same fault. Another release may lack the same name in a module of another name."""
    last = before.name.rpartition(".")[2] if before.kind is Kind.MISSING_NAME and before.frames else None
    is_renamed = last and before.frames == after.frames and after.exception.endswith(f"attribute '{last}'")
    return before.test == after.test and (
        before.symptom == after.symptom or bool(is_renamed) or _is_same_error(before, after)
    )


def gets_past(failure: Failure, found: Sequence[Failure]) -> bool:
    """Whether a test that had this failure now passes, or ends later in the program."""
    if not found:
        return True
    order = compare(failure, found[0])
    return order > 0 or (
        order == 0 and found[0].kind is Kind.STOPPED and not _is_same_error(failure, found[0])
    )


def _is_same_error(before: Failure, after: Failure) -> bool:
    """An unrelated read that finds nothing can make the same error look like a lack of data."""
    is_excused = after.kind is Kind.STOPPED and before.kind is not Kind.STOPPED
    return (
        is_excused
        and bool(before.frames)
        and (before.exception, before.frames) == (after.exception, after.frames)
    )


def compare(before: Failure, after: Failure) -> int:
    """Positive if the program failed later than before, negative if earlier, and else 0.

    Two failures in different programs, as in `python a.py && python b.py`, count as progress. In a loop, or
    inside one call such as `trainer.fit()`, lines say nothing about time. So optimizer steps count first.
    """
    if before.crashed or after.crashed:
        return before.crashed - after.crashed
    if not before.frames or not after.frames:  # Without a traceback, the program ran up to its own end.
        return bool(before.frames) - bool(after.frames)
    if before.frames[0][0] != after.frames[0][0]:
        return 1
    # Chance may decide in which step one and the same error comes.
    is_other = (before.name, before.frames) != (after.name, after.frames)
    if is_other and before.steps is not None and after.steps not in (None, before.steps):
        return (after.steps or 0) - before.steps
    if before.frames == after.frames and before.name != after.name:
        # One line, such as an import, can meet several faults inside a package that has stayed the same.
        return max(0, _line_order(before.inner_frames, after.inner_frames))
    return _line_order(before.frames, after.frames, before.call_ends)


def _line_order(
    before: Sequence[tuple[str, int]], after: Sequence[tuple[str, int]], call_ends: Sequence[int] = ()
) -> int:
    for (file, line), (other_file, other_line), end in zip(
        before, after, chain(call_ends, repeat(0)), strict=False
    ):
        if (file, line) != (other_file, other_line):
            is_argument = line < other_line <= end
            return other_line - line if file == other_file and not is_argument else 0
    return 0


def _is_no_worse(before: Sequence[Failure], after: Sequence[Failure]) -> bool:
    if compare(before[0], after[0]) or after[0].kind is Kind.STOPPED:
        return gets_past(before[0], after)
    # One import may lack several things, which show one after another.
    return before[0].kind in _ABSENT or {each.symptom for each in after} <= {each.symptom for each in before}


def _by_test(failures: Sequence[Failure]) -> dict[Test, list[Failure]]:
    found: dict[Test, list[Failure]] = {}
    for failure in failures:
        if failure.test and not failure.latent:
            found.setdefault(failure.test, []).append(failure)
    return found


def _packages(failures: Sequence[Failure]) -> set[str]:
    return {name for failure in failures for name in failure.packages or failure.versions}


def _latent(failures: Sequence[Failure]) -> set[str]:
    return {failure.symptom for failure in failures if failure.latent}
