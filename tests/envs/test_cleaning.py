"""`clean` deletes only what is outdated and provision's own, and waits for nobody."""

import subprocess
import sys
from contextlib import nullcontext

import pytest

from provisioner.envs import cache
from provisioner.envs.store import Store
from tests.support.cli import causes

USING = (
    "import sys, pathlib, provisioner.envs.cache as c; c.share(pathlib.Path(sys.argv[1])); print(); input()"
)


def build(store):
    prefix = store.next_prefix("e")
    (prefix / ".provision").mkdir(parents=True)
    (prefix / ".provision/record.json").touch()
    store.advance("e", prefix)
    return prefix


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


def using(folder):
    user = subprocess.Popen(
        [sys.executable, "-uc", USING, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    user.stdout.readline()
    return user


@pytest.mark.parametrize("by_the_first_release", [False, True])
def test_a_rejected_generation_is_not_the_previous_one(provision, by_the_first_release):
    store = Store(provision.home)
    good, rejected = build(store), build(store)
    store.roll_back("e", good)
    if by_the_first_release:
        (rejected / ".provision/rejected").unlink()
    newest = build(store)
    assert store.previous("e") == good
    assert provision.json("clean")["removed"] == [str(rejected)]
    assert store.generations("e") == [good, newest]


def test_without_the_link_every_finished_generation_stays(provision):
    store = Store(provision.home)
    built = [build(store) for _ in range(3)]
    store.link("e").unlink()
    result = provision.json("clean")
    assert (result["removed"], causes(result, "warning")) == ([], ["kept"])
    assert "provision rollback e" in provision("run", "e", "--", "true", status=2).stderr
    assert provision.json("rollback", "e")["prefix"] == str(built[-1])
    assert provision.json("clean")["removed"] == [str(built[0])]


def test_a_busy_name_is_skipped(provision):
    store = Store(provision.home)
    built = [build(store) for _ in range(3)]
    with store.exclusive("e", nullcontext):
        assert causes(provision.json("clean"), "info") == ["in-use"]
    assert store.generations("e") == built


def test_a_cache_in_use_is_left_alone(provision):
    env = {"PROVISION_CACHE": (folder := provision.folder / "cache")}
    with using(folder) as first, using(folder) as second:
        result = provision.json("clean", "--cache", env=env)
        first.communicate(b"\n"), second.communicate(b"\n")
    assert (result["removed"], causes(result, "warning")) == ([], ["in-use"])
    removed = provision.json("clean", "--cache", env=env)["removed"]
    assert removed == [str(folder / name) for name in ("conda", "uv", "pythons")]


def test_folders_that_were_there_before_are_never_deleted(tmp_path):
    touch(tmp_path, "conda/envs/x", "uv/CACHEDIR.TAG")
    (tmp_path / "downloaded.txt").write_text("my films\n")
    theirs = [tmp_path / "conda", tmp_path / "uv"]
    before = set(tmp_path.rglob("*"))
    assert cache.empty(tmp_path) == ([], theirs)
    assert set(tmp_path.rglob("*")) == before
    using(tmp_path).communicate(b"\n")
    touch(tmp_path, "pythons/3.11.9-0123456789ab/.complete")
    assert cache.empty(tmp_path) == ([tmp_path / "pythons"], theirs)
    assert before <= set(tmp_path.rglob("*"))
