import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from provisioner.envs.activation import Activation, activated_command, write_activation
from provisioner.envs.leases import live_leases
from provisioner.envs.store import Store

HERE = os.uname().nodename
COLLEAGUE = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")
SQUEUE = """case "$*" in
  *--jobs=1) [ -n "$SQUEUE_PARTITION" ] || echo RUNNING ;;
  *--jobs=2) ;;
  *) echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1 ;;
esac"""


@pytest.fixture
def remaining(tmp_path, monkeypatch):
    """Writes leases, and returns the names of the live ones, which must be all that is left."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SQUEUE_PARTITION", "other")
    folder = tmp_path / "leases"
    folder.mkdir()

    def remaining(leases, squeue=None, uid=-1):
        if squeue:
            (tmp_path / "squeue").write_text(f"#!/bin/sh\n{squeue}\n")
            (tmp_path / "squeue").chmod(0o755)
        for name, job in leases.items():
            (folder / name).write_text(f"{job}\n")
            os.chown(folder / name, uid, -1)
        live = {lease.path.name for lease in live_leases(folder)}
        assert live == {path.name for path in folder.iterdir()}
        return live

    return remaining


def test_on_this_host_the_process_decides(remaining):
    with subprocess.Popen(["/bin/true"]) as ended:
        pass
    mine = f"{os.getpid()}@{HERE}"
    assert remaining({mine: "2", f"{ended.pid}@{HERE}": "1"}, SQUEUE) == {mine}


def test_elsewhere_slurm_decides(remaining):
    leases = {"10@far": "1", "20@far": "2", "30@far": "3", "40@far": ""}
    assert remaining(leases, SQUEUE) == {"10@far", "40@far"}


@pytest.mark.parametrize("squeue", [None, "echo 'Unable to contact slurm controller' >&2; exit 1"])
def test_without_an_answer_a_lease_is_live(remaining, squeue):
    assert remaining({"20@far": "2"}, squeue) == {"20@far"}


def test_describing_and_other_files(tmp_path):
    (tmp_path / "7@far").write_bytes(b"\xff")
    (tmp_path / "notes").touch()
    os.mkfifo(tmp_path / "8@far")
    (lease,) = live_leases(tmp_path)
    assert lease.describe() == "process 7 on far"
    assert type(lease)("far", 7, "42", lease.path, lease.uid).describe() == "Slurm job 42 (process 7 on far)"
    assert (tmp_path / "notes").exists()
    assert live_leases(tmp_path / "absent") == []


@as_root
@pytest.mark.parametrize(("private", "live"), [("none", set()), ("jobs,usage", {"20@far"}), ("", {"20@far"})])
def test_a_colleagues_job_has_ended_only_if_slurm_would_show_it(remaining, tmp_path, private, live):
    if private:
        (tmp_path / "scontrol").write_text(f"#!/bin/sh\necho 'PrivateData             = {private}'\n")
        (tmp_path / "scontrol").chmod(0o755)
    assert remaining({"20@far": "2"}, SQUEUE, COLLEAGUE) == live


@pytest.fixture
def shared(provision):
    """A home that other users can read, with three generations of `e`."""
    before = os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="shared-") as folder:
        os.chmod(folder, 0o755)
        provision.home = Path(folder, "home")
        store = Store(provision.home)
        for _ in range(3):
            prefix = store.next_prefix("e")
            (prefix / "bin").mkdir(parents=True)
            (prefix / "bin/python").symlink_to("/bin/true")
            write_activation(Activation(prefix, "e", (), (), leases=store.leases(prefix)))
            (prefix / ".provision/record.json").touch()
            store.advance("e", prefix)
        os.umask(before)
        yield store


def colleague(command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    who = {"user": COLLEAGUE, "group": COLLEAGUE, "extra_groups": [], "umask": 0o077}
    return subprocess.Popen(command, cwd="/", env={"PATH": os.defpath, "SLURM_JOB_ID": "42"}, **pipes, **who)


@as_root
@pytest.mark.parametrize("name_is_taken", [False, True])
def test_a_colleagues_job_keeps_its_generation(provision, shared, name_is_taken):
    oldest = shared.generations("e")[0]
    command = activated_command(oldest, ["sh", "-c", "echo; read -r _"])
    with colleague(["sh", "-c", 'read -r _; exec "$@"', "sh", *command]) as job:
        if name_is_taken:
            (shared.leases(oldest) / f"{job.pid}@{HERE}").write_text("1\n")
        print(file=job.stdin, flush=True)
        job.stdout.readline()
        (lease,) = (lease for lease in live_leases(shared.leases(oldest)) if lease.uid == COLLEAGUE)
        assert lease.describe() == f"nobody's Slurm job 42 (process {job.pid} on {HERE})"
        assert lease.path.stat().st_mode & 0o777 == 0o644
        assert provision.json("clean")["removed"] == []
        assert "may be in use" in provision("remove", "e", status=None).stderr
    assert provision.json("clean")["removed"] == [str(oldest)]


@as_root
def test_a_colleague_can_change_nothing_but_their_own_leases(provision, shared):
    folders = [shared.leases(prefix) for prefix in shared.generations("e")]
    folders[-1].chmod(0o755)
    provision("rollback", "e", status=None)
    (mine := folders[-1] / "1@far").touch()
    with colleague(["find", shared.home, "-writable", "!", "-type", "l"]) as search:
        assert sorted(search.stdout.read().split()) == list(map(str, folders))
    with colleague(["rm", "-f", mine]):
        pass
    assert mine.exists()
