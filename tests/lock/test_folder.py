"""A lock is replaced whole, and holds what it was given."""

import itertools
import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from provisioner.core.errors import BadInput
from provisioner.lock import freshness, placeholders, variables
from provisioner.lock.folder import read_lock, write_lock
from provisioner.request.model import Overrides
from tests.support.cli import ROOT

OLD, NEW = (read_lock(ROOT / "lockfiles" / name) for name in ("viper-env", "cuda-jax"))


class Killed(BaseException):
    pass


def test_killed_at_any_point_it_is_the_old_or_the_new_and_can_be_written_again(tmp_path, monkeypatch):
    seen = []
    for last in itertools.count():
        folder, count = tmp_path / str(last), itertools.count()
        write_lock(folder, OLD)
        (folder / "NOTES").write_text("mine")

        def dying(real, last=last, count=count):
            def call(*arguments, **options):
                if next(count) >= last:
                    raise Killed
                return real(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink", "rmdir"):
                patch.setattr(Path, name, dying(getattr(Path, name)))
            try:
                write_lock(folder, NEW)
                break
            except Killed:
                pass
        seen.append([OLD, NEW].index(read_lock(folder)))
        write_lock(folder, OLD)
        assert read_lock(folder) == OLD
        assert sorted(os.listdir(folder)) == ["NOTES", OLD.stacks[0].entry.folder, "lock.toml"]
    assert seen == sorted(seen) and set(seen) == {0, 1}


@pytest.mark.parametrize(
    "name", [OLD.stacks[0].entry.folder, ".provision-next", ".provision-scratch", "other"]
)
def test_no_link_in_it_is_followed(name, tmp_path):
    elsewhere, folder = tmp_path / "elsewhere", tmp_path / "lock"
    elsewhere.mkdir()
    (elsewhere / "conda.toml").write_text("theirs")
    write_lock(folder, NEW)
    (folder / name).symlink_to(elsewhere)
    write_lock(folder, OLD)
    assert read_lock(folder) == OLD
    assert {path.name: path.read_text() for path in elsewhere.iterdir()} == {"conda.toml": "theirs"}


def test_values_are_stored_exactly(tmp_path):
    given = Overrides(variables={"AZ": "abfss://data@acct.example/x"}, check='echo "http://h/?page=a" \\ é')
    variables.check_storable(given)
    write_lock(tmp_path, replace(OLD, overrides=given))
    assert read_lock(tmp_path).overrides == given


@pytest.mark.parametrize("value", ['echo "http://h/?key=a"', "pg://me:pw@h/db", "https://token@h/"])
def test_or_refused_with_the_reason(value):
    for given in (Overrides(check=value), Overrides(variables={"X": value})):
        with pytest.raises(BadInput, match="lock"):
            variables.check_storable(given)


def test_a_url_cannot_pass_for_another_source(tmp_path):
    write_lock(tmp_path, OLD)
    (path,) = tmp_path.glob("*/requirements.txt")
    path.write_text(path.read_text().replace("numpy==", "numpy @ http://127.0.0.1:9/numpy-"))
    with pytest.raises(BadInput, match="takes a URL for the source `pypi`"):
        read_lock(tmp_path)


def test_an_edited_pin_shows_even_in_a_lock_with_no_checksum():
    stack = read_lock(ROOT / "tests/workflows/released/1/lock").stacks[0]
    assert not any(freshness.edits(replace(OLD, stacks=(stack,))))
    edited = replace(stack, pip=(replace(stack.pip[0], version="9"), *stack.pip[1:]))
    assert "==9, but to the file" in next(freshness.edits(replace(OLD, stacks=(edited,))))


@pytest.mark.parametrize(
    ("written", "resolved", "locked"),
    [
        ("https://h/${T}/a.whl", "https://h/s3%20x/a.whl", "https://h/${T}/a.whl"),
        ("https://h/a.zip?token=${T}", "https://h/a.zip?token=s3%20x", "https://h/a.zip?token=${T}"),
        (
            "git+https://${U}@h/r.git@a/b",
            "git+https://h/r.git@1f#subdirectory=s",
            "git+https://${U}@h/r.git@1f#subdirectory=s",
        ),
        ("https://h/${T}/a.whl", "https://h/b.whl", "https://h/b.whl"),
    ],
)
def test_a_variable_in_a_url_stays_a_variable(written, resolved, locked, monkeypatch):
    monkeypatch.setenv("T", "s3%20x")
    monkeypatch.setenv("U", "me")
    assert placeholders.restored(resolved, [written]) == locked
