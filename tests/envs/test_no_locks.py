"""Commands work, and exclude each other, where the file system has no locks."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import ROOT, causes

HOLDING = """
import pathlib, sys
from provisioner.envs.store import Store
with Store(pathlib.Path(sys.argv[1])).exclusive("e", None):
    print(flush=True)
    input()
"""
SHOWING = """
import os
from provisioner.context import Context
from provisioner.core.settings import load_settings
print(Context(load_settings()).cache, os.environ.get("UV_CACHE_DIR"))
"""


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    library = tmp_path_factory.mktemp("no-locks") / "no_locks.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/support/no_locks.c"], check=True)
    return library


@pytest.fixture
def lustre(provision, stand_in, tmp_path):
    """The variables that put the home and the cache on a file system without locks."""
    return {
        "LD_PRELOAD": stand_in,
        "NO_LOCKS_BELOW": provision.folder,
        "NO_LOCKS_ERRNO": errno.ENOSYS,
        "PROVISION_CACHE": provision.folder / "cache",
        "TMPDIR": tmp_path,
    }


def holding(provision, env):
    command = [sys.executable, "-c", HOLDING, provision.home]
    holder = subprocess.Popen(
        command, env=provision.environ(env), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert holder.stdout.readline()
    return holder


@pytest.mark.parametrize("answer", [errno.ENOSYS, errno.ENOLCK])
def test_one_command_at_a_time_changes_a_name_and_a_killed_one_blocks_nobody(provision, lustre, answer):
    env = lustre | {"NO_LOCKS_ERRNO": answer}
    (partial := provision.home / "generations/e/e-1").mkdir(parents=True)
    with holding(provision, env) as holder:
        assert causes(provision.json("clean", env=env), "info") == ["in-use"]
        assert partial.exists()
        holder.kill()
    done = provision("clean", env=env)
    assert (done.stdout, done.stderr) == (f"Removed {partial}\n", "")


def test_a_holder_on_another_host_is_believed_and_its_file_is_named(provision, lustre):
    (provision.home / "generations/e/e-1").mkdir(parents=True)
    marker = provision.home / "locks/e.lock.held"
    with holding(provision, lustre) as holder:
        holder.kill()
    marker.write_text(marker.read_text().replace(os.uname().nodename, "elsewhere"))
    assert f"delete {marker}" in provision.json("clean", env=lustre)["findings"][0]["message"]


def test_a_local_cache_is_never_a_folder_that_others_can_write(provision, lustre, tmp_path):
    def chosen():
        env = provision.environ(lustre | {"UV_CACHE_DIR": provision.folder / "uv"})
        showing = SHOWING.replace("import os", "import os, provisioner.envs.cache as c; c._LOCAL_DISKS = ()")
        return subprocess.run([sys.executable, "-c", showing], env=env, capture_output=True, text=True)

    cache, of_uv = chosen().stdout.split()
    assert (Path(cache).parents[1], of_uv) == (tmp_path, "None")
    Path(cache).parent.chmod(0o777)
    assert "without file locks" in chosen().stderr


@pytest.mark.real
def test_two_environments_are_built_at_once_on_such_a_cluster(provision, lustre, tmp_path):
    project = provision.project("six\n")
    words = ("--cpu", "--python", "3.11", "--project", project, "--json")
    env = provision.environ(lustre | {"NO_LOCKS_ERRNO": errno.ENOLCK})
    builds = [
        subprocess.Popen(provision.command("create", name, *words), env=env, stdout=subprocess.PIPE)
        for name in ("one", "two")
    ]
    assert [json.loads(each.communicate(timeout=600)[0])["verdict"] for each in builds] == [
        "cpu-verified"
    ] * 2
    removed = provision.json("clean", "--cache", env=lustre)["removed"]
    assert removed and all(Path(path).is_relative_to(tmp_path) for path in removed)
    provision("run", "two", "--", "python", "-c", "import six", env=lustre)
