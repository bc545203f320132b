"""What an earlier release stored still opens. The locks beside these files are read in test_lock.py.

`1` is format 1 as it was first released, and `1-amended` the same format with amendments and stored starts.
"""

import shutil
from pathlib import Path

import pytest

from provisioner.bundle import manifest
from provisioner.catalog.catalog import Catalog
from provisioner.envs.record import read_record
from provisioner.target.profiles import read_profile

RELEASED = Path(__file__).with_name("released")
every_release = pytest.mark.parametrize("sample", sorted(RELEASED.iterdir()), ids=lambda path: path.name)


@every_release
def test_a_profile(sample):
    (host,) = read_profile(sample / "profile.toml")
    assert (host.driver, host.gpus[0].compute_capability, host.glibc) == ("535.104.05", "8.0", "2.28")


@every_release
def test_an_environments_record(sample, tmp_path):
    (tmp_path / ".provision").mkdir()
    shutil.copy(sample / "record.json", tmp_path / ".provision")
    record = read_record(tmp_path)
    assert (record.name, record.stack, record.report.verdict) == (
        "sample",
        "cpu-py3.11-x86_64",
        "cpu-verified",
    )
    assert (record.start and record.start.project.status) == (None if sample.name == "1" else "starts")


@every_release
def test_a_bundles_manifest(sample):
    contents = manifest.decode((sample / "bundle.json").read_bytes(), sample)
    assert (list(contents.stacks), manifest.MICROMAMBA in contents.members) == (["cpu-py3.11-x86_64"], True)


@every_release
def test_a_catalog_overlay(sample, monkeypatch):
    shipped = Catalog().releases("cupy-cuda117")
    monkeypatch.setattr(Catalog, "shipped", lambda *_: ())
    assert list(Catalog(sample / "catalog").releases("cupy-cuda117")) == list(shipped) != []


@pytest.mark.network
def test_a_lock_with_amendments_is_fresh_and_builds_as_it_is(provision):
    project = shutil.copytree(RELEASED / "1-amended/project", provision.folder / "project")
    shutil.copytree(RELEASED / "1-amended/lock", project / "lockfiles/sample")
    provision("lock", "sample", "--check", cwd=project)
    report = provision.json("create", "sample", "--cpu", cwd=project)
    assert [(each["package"], each["change"]) for each in report["amendments"]] == [
        ("jinja2", "hold at <=3.0.3")
    ]
    assert report["project"]["status"] == "starts"
