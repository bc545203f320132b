"""Which releases a search considers."""

import pytest

from provisioner.core.failures import Failure, Kind
from provisioner.reconcile.release_files import TrialRelease
from provisioner.reconcile.releases import _last_patches

PYTHONS = {"1.9.0": "3.9", "1.9.1": "3.9", "2.0.0": "3.9", "2.0.1": "3.12", "2.0.2": "3.12", "2.0.3": "3.12"}


@pytest.mark.parametrize(
    ("exception", "kept"),
    [
        ("TypeError: load() missing 1 required positional argument", ["1.9.1", "2.0.2", "2.0.3"]),
        ("TypeError: 'NoneType' object is not callable", ["1.9.1", "2.0.1", "2.0.2", "2.0.3"]),
    ],
)
def test_patches_are_tried_only_where_they_may_differ(exception, kept):
    releases = [TrialRelease(version, None, None, python) for version, python in PYTHONS.items()]
    failure = Failure(Kind.RAISED, name="TypeError", exception=exception)
    assert [each.version for each in _last_patches(releases, "2.0.2", "3.12", failure)] == kept


def test_an_earlier_patch_is_not_searched_for_a_missing_name():
    releases = [TrialRelease(version, None, None, python) for version, python in PYTHONS.items()]
    kept = _last_patches(releases, "2.0.2", "3.12", Failure(Kind.MISSING_NAME, name="a.old"))
    assert [each.version for each in kept] == ["1.9.1", "2.0.2", "2.0.3"]
