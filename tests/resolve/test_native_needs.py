import pytest

from provisioner.resolve import native_needs
from tests.reconcile.scripted import conda_record


def wanted(packages, present=None, without=()):
    records = [conda_record(*item) for item in (present or {}).items()]
    return {
        n: bound for f in native_needs.faults(records, packages, without) for n, bound in f.versions.items()
    }


@pytest.mark.parametrize(
    ("torchcodec", "ffmpeg", "lacking"),
    [
        ("0.7.0", "7.1.1", False),
        ("0.7.0", "8.0.1", True),
        ("0.8.0", "8.0.1", False),
        ("0.15.0", "9.0.0", True),
    ],
)
def test_an_ffmpeg_that_torchcodec_cannot_load_does_not_count(torchcodec, ffmpeg, lacking):
    assert bool(wanted({"torchcodec": torchcodec}, {"ffmpeg": ffmpeg})) == lacking


def test_mujoco_gets_a_mesa_that_still_has_osmesa_unless_it_is_left_out():
    assert wanted({"mujoco": "3.3.0"})["mesalib"] == "<25.1"
    assert "mesalib" not in wanted({"mujoco": "3.3.0"}, without=["mesalib"])


def test_triton_gets_only_the_compilers_that_the_machine_lacks(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert wanted({"triton": "3.4.0"}) == {"gcc": "", "gxx": ""}
    (tmp_path / "gcc").touch(0o755)
    assert wanted({"triton": "3.4.0"}) == {"gxx": ""}
    (tmp_path / "g++").touch(0o755)
    assert wanted({"triton": "3.4.0"}) == {}
