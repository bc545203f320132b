"""The quota on files. The reports are in the forms that `lfs quota` and `quota -wp` print."""

import os
import shlex
import subprocess
from types import SimpleNamespace

import pytest

from provisioner.core.errors import InstallFailed
from provisioner.envs import space
from provisioner.tools import disk, quota
from tests.support.cli import ROOT

HEAD = "Disk quotas for grp lab (gid 500):\n Filesystem kbytes quota limit grace files quota limit grace\n"
STACK = SimpleNamespace(conda=[], pip=[SimpleNamespace(sha256="a" * 64, size=10**7)])


@pytest.mark.parametrize(
    ("row", "left"),
    [
        ("  /project 1234 0 9999999 - 499000 0 500000 -\n", 1000),
        ("/a/long/name/of/a/disk\n   1234 0 0 - 400 1000 2000 -\ngid 500 is using default\n", 600),
        ("  /project 1234* 10 20 6d2h 1500* 1000 2000 6d2h\n", 0),
        ("  /project [1234] 0 0 - [400] 0 500 -\n", 100),
        ("server:/home 1234 0 0 0 400 0 900 0\n", 500),
        ("  /project 1234 10 20 - 400 0 0 -\n", None),
        ("", None),
    ],
)
def test_the_room_is_read_from_a_report(row, left):
    assert quota.files_left(HEAD + row) == left


@pytest.mark.parametrize("program", ["lfs", "quota"])
def test_a_build_that_the_groups_quota_cannot_hold_is_refused(program, tmp_path, monkeypatch):
    def limit(files):
        report = shlex.quote(f"{HEAD}/project 1 0 0 0 499000 0 {files} 0")
        (tmp_path / program).write_text(
            f'#!/bin/sh\ncase "$*" in *"-g {os.getegid()}"*) echo {report} ;; esac\n'
        )
        (tmp_path / program).chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    limit(500_000)
    with pytest.raises(InstallFailed, match="your group's quota allows 1,000 more files") as caught:
        space.check_files(STACK, tmp_path / "new/prefix", tmp_path, is_image=False)
    assert "--image" in caught.value.findings[0].remedy
    limit(600_000)
    space.check_files(STACK, tmp_path / "new/prefix", tmp_path, is_image=False)


@pytest.mark.network
def test_a_disk_with_few_inodes_is_refused_before_building(provision):
    provision.home.mkdir()
    small = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o nr_inodes=500 few "$0" && exec "$@"',
        provision.home,
    ]
    if subprocess.run([*small, "true"]).returncode:
        pytest.skip("needs user namespaces")
    words = provision.command("create", "e", "--cpu", "--lock", ROOT / "lockfiles/viper-env")
    env, folder = provision.environ(), provision.folder
    done = subprocess.run([*small, *words], env=env, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 4 and "more files" in done.stderr and "--image" in done.stderr
    assert "Installing" not in done.stderr


def test_a_full_quota_is_not_called_a_full_disk():
    (finding,) = disk.disk_full("error: Disk quota exceeded (os error 122)").findings
    assert finding.message.startswith("A quota") and "--image" in finding.remedy
