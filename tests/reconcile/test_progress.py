from msgspec.structs import replace

from provisioner.core.failures import Failure, Kind
from provisioner.reconcile import progress

BROKEN = Failure(Kind.RAISED, name="ValueError", exception="ValueError: bad", frames=(("train.py", 3),))


def test_the_same_error_is_no_progress_when_it_is_blamed_on_data():
    excused = replace(BROKEN, kind=Kind.STOPPED)
    assert progress.recurs(BROKEN, excused) and not progress.gets_past(BROKEN, [excused])


def test_a_lack_of_data_on_the_same_line_is_progress():
    stopped = replace(BROKEN, kind=Kind.STOPPED, name="OSError", exception="OSError: no data")
    assert progress.gets_past(BROKEN, [stopped]) and not progress.recurs(BROKEN, stopped)


def test_optimizer_steps_count_before_lines():
    after_training = replace(BROKEN, steps=3)
    same_call = replace(BROKEN, name="TypeError", steps=0)
    assert progress.compare(after_training, same_call) < 0
    next_round = replace(BROKEN, name="KeyError", frames=(("train.py", 2),), steps=100)
    assert progress.gets_past(after_training, [next_round])


def test_the_same_error_in_a_later_step_is_no_progress():
    assert not progress.gets_past(replace(BROKEN, steps=3), [replace(BROKEN, steps=7)])


def test_a_later_line_in_the_same_release_of_a_package_is_progress():
    before = replace(BROKEN, inner_frames=(("lib/__init__.py 1.9", 4),))
    later = replace(BROKEN, name="ImportError", inner_frames=(("lib/__init__.py 1.9", 7),))
    assert progress.gets_past(before, [later]) and not progress.gets_past(later, [before])
    assert not progress.gets_past(before, [replace(later, inner_frames=(("lib/__init__.py 2.0", 7),))])
