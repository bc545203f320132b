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
