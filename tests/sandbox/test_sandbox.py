"""Each guard is tried with the others refused by the kernel, as a user without privileges."""

import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

from provisioner.sandbox import landlock
from provisioner.sandbox.sandbox import NoGuard, Sandbox
from provisioner.tools import process
from tests.support import restricted

SUPERVISED = ["namespaces+supervisor", "landlock+supervisor"]
GUARDED = [*SUPERVISED, "namespaces", "landlock"]
UNGUARDED = ["supervisor", "nothing"]
LARGE = 100 << 30


def machines(names):
    return pytest.mark.parametrize("machine", names, indirect=True)


@pytest.fixture
def machine(request, monkeypatch):
    wrapper = [sys.executable, restricted.__file__, request.param]
    if subprocess.run([*wrapper, "true"], check=False).returncode:
        pytest.skip("this machine refuses user namespaces")
    if "landlock" in request.param and not landlock.version():
        pytest.skip("this kernel has no Landlock")
    run = process.run
    monkeypatch.setattr(process, "run", lambda command, **options: run([*wrapper, *command], **options))
    return request.param


@pytest.fixture
def world(tmp_path):
    """A project with results, beside a home and somebody's data."""
    for name in ("project/results/run1.txt", "project/train.py", "home/.cache/old/model", "data/precious"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("real")
    (tmp_path / "project/linked").symlink_to("../data")
    return tmp_path


@pytest.fixture
def prefix(tmp_path):
    """The tests' own Python is a venv, which ignores the user's site folder. provision's are not."""
    site = tmp_path / "env/lib" / f"python3.{sys.version_info.minor}" / "site-packages"
    site.mkdir(parents=True)
    return tmp_path / "env"


@pytest.fixture
def run(world, prefix, catalog, machine):
    def state():
        files = (path for folder in ("project", "home", "data") for path in (world / folder).rglob("*"))
        return {
            path: (about.st_mode, about.st_size, about.st_mtime_ns)
            for path in files
            for about in [path.lstat()]
        }

    def in_sandbox(script, *, check=True, seconds=60, **variables):
        before = state()
        downloads = prefix / "downloads" if check else None
        sandbox = Sandbox(prefix, world / "project", catalog.starting.sandbox, check, downloads)
        environ = {"PATH": os.environ["PATH"], "HOME": str(world / "home"), "PY": sys._base_executable}
        done = sandbox.run(["/bin/sh", "-ec", script], environ | variables, seconds)
        assert state() == before
        return done

    return in_sandbox


def sparse(path, size):
    with open(path, "wb") as stream:
        stream.truncate(size)


def running(mark):
    lines = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            lines.append(path.read_bytes())
        except OSError:
            continue
    return any(line.startswith(b"sleep\0" + mark.encode()) for line in lines)


@machines([*GUARDED, *UNGUARDED])
def test_the_project_can_be_changed_and_is_as_before_afterwards(run, world):
    done = run(f"rm -r results; echo new > train.py; echo a > {world}/project/made; cat train.py made; pwd")
    assert (done.status, done.stdout.split()) == (0, ["new", "a", str(world / "project")])


@machines([*GUARDED, *UNGUARDED[:1]])
def test_git_still_knows_the_project_after_it_has_tried_to_write(run, world):
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm first"
    subprocess.run(commit, shell=True, cwd=world / "project", check=True)
    done = run("git status --short; git diff; git log --format=%s")
    assert (done.status, done.stdout.split()[-1]) == (0, "first")


@machines(GUARDED)
def test_nothing_else_can_be_changed(run, world):
    attempts = [
        "echo x > $D/precious",
        "rm $D/precious",
        "mv $D/precious $D/other",
        "mkdir $D/new",
        "rm -r $D",
    ]
    script = "; ".join(f"({attempt}) || echo refused" for attempt in attempts)
    assert run(f"D={world}/data; {script}").stdout.split() == ["refused"] * len(attempts)


@machines([*SUPERVISED, "namespaces"])
def test_permissions_and_dates_are_kept(run, world):
    assert not run(f"chmod 0 {world}/data/precious || touch {world}/data/precious").ok


@machines([*GUARDED, *UNGUARDED])
def test_a_link_does_not_lead_out(run, machine):
    done = run("echo x > linked/precious; cat linked/precious")
    assert done.stdout == ("x\n" if "supervisor" in machine else "")


@machines(GUARDED)
def test_large_data_is_read_where_it_lies(run, world):
    sparse(world / "project/results/data.bin", LARGE)
    (world / "project/images").mkdir()
    for number in range(3000):
        (world / f"project/images/{number}.jpg").touch()
    done = run("stat -Lc %s results/data.bin; find . -name '*.jpg' | wc -l; cat ../data/precious")
    assert done.stdout.split() == [str(LARGE), "3000", "real"]


@machines([*SUPERVISED, "supervisor"])
def test_a_large_checkpoint_can_be_written_again(run, world):
    sparse(world / "project/last.pt", LARGE)
    sparse(world / "project/log.bin", 2 << 20)
    done = run("echo new > last.pt; echo x >> log.bin; cat last.pt; wc -c < log.bin")
    assert done.stdout.split() == ["new", str((2 << 20) + 2)]


@machines(SUPERVISED)
def test_the_refused_path_is_named(run, world):
    assert run(f"echo x > {world}/data/log").refused == f"{world}/data/log"


@machines([*SUPERVISED, "namespaces"])
def test_it_may_create_files_in_tmp_and_they_go(run):
    name = f"provision-test-{uuid.uuid4()}"
    assert run(f"mkdir -p /tmp/{name}/a; echo x > /tmp/{name}/a/b; echo x > /dev/shm/{name}; mktemp").ok
    assert not os.path.exists(f"/tmp/{name}") and not os.path.exists(f"/dev/shm/{name}")


@machines(GUARDED)
def test_the_home_and_folders_that_variables_name_can_be_written(run, world):
    script = "mkdir -p ~/.cache/old/new $SCRATCH/out; cat ~/.cache/old/model $SCRATCH/precious"
    assert run(script, check=False, SCRATCH=str(world / "data")).stdout == "realreal"


@machines(GUARDED)
@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("exists", [False, True])
def test_a_cache_can_be_written_by_its_real_path(run, world, check, exists):
    if exists:
        (world / "home/.cache/torch_extensions").mkdir()
    assert run('mkdir -p "$(realpath ~/.cache/torch_extensions)/fused"', check=check).ok


@machines(GUARDED)
def test_a_checks_downloads_are_kept_for_the_next_check(run, world):
    hub = {"HF_HOME": str(world / "data/hub")}
    assert run("printf a > ~/.cache/old/second; mkdir -p $HF_HOME; printf b > $HF_HOME/model", **hub).ok
    assert run("cat ~/.cache/old/second $HF_HOME/model ~/.cache/old/model", **hub).stdout == "abreal"


@machines(GUARDED)
@pytest.mark.parametrize("finder", [False, True])
def test_an_editable_install_writes_beside_its_copy(run, world, finder):
    (world / "project/pkg").mkdir()
    (world / "project/pkg/__init__.py").write_text("open(__file__ + '.log', 'w'); from . import inner")
    (world / "project/pkg/inner.py").write_text("open(__file__ + '.log', 'w')")
    # As setuptools does it: a folder on the path, or a finder that knows where the package lies.
    (world / "data/editable.py").write_text(f"""
import sys, importlib.util as u
class Finder:
    def find_spec(name, *_):
        return u.spec_from_file_location(name, '{world}/project/pkg/__init__.py') if name == 'pkg' else None
sys.meta_path.append(Finder) if {finder} else sys.path.append('{world}/project')
import pkg
""")
    done = run(f"PYTHONPATH=elsewhere $PY {world}/data/editable.py; ls pkg/*.log")
    assert done.stdout.split() == ["pkg/__init__.py.log", "pkg/inner.py.log"]


@machines(SUPERVISED)
def test_the_environment_is_read_only_but_gains_bytecode(run, prefix):
    (site,) = prefix.glob("lib/*/site-packages")
    (site / "installed.py").write_text("")
    done = run(f"$PY -c 'import installed'; echo x >> {site}/installed.py", PYTHONPATH=str(site))
    assert (done.ok, (site / "installed.py").read_text()) == (False, "")
    assert list(site.glob("__pycache__/installed.*.pyc"))


@machines([*SUPERVISED, "namespaces"])
@pytest.mark.parametrize("check", [False, True])
def test_only_a_check_reaches_beyond_loopback(run, check):
    code = f"""import socket, errno
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname())
print(errno.errorcode[socket.socket().connect_ex(("{restricted.OUTSIDE}", 9))])"""
    assert run(f"$PY -c '{code}'", check=check).stdout.strip() == ("ECONNREFUSED" if check else "ENETUNREACH")


@machines([*GUARDED, *UNGUARDED])
@pytest.mark.parametrize("ending", ["true", "sleep 60"])
def test_a_child_that_left_the_session_ends_too(run, ending):
    mark = f"600.{uuid.uuid4().int % 10**9}"
    done = run(f"(setsid sleep {mark} &); sleep 0.3; {ending}", seconds=1.5 if "sleep" in ending else 60)
    assert (done.timed_out, running(mark)) == ("sleep" in ending, False)


@machines(SUPERVISED)
def test_a_command_that_is_ended_does_not_see_its_supervisor_go(run):
    done = run("for n in 1 2 3 4; do while :; do echo >> log; done & done; wait", seconds=1.5)
    assert (done.timed_out, done.stderr) == (True, "")


@machines([*SUPERVISED, "namespaces"])
def test_it_can_signal_only_its_own_processes(run):
    with subprocess.Popen(["sleep", "60"]) as other:
        done = run(f"sleep 60 & kill $!; echo own; kill {other.pid}")
        alive = other.poll() is None
        other.kill()
    assert (done.stdout, done.ok, alive) == ("own\n", False, True)


@machines(SUPERVISED[:1])
def test_no_job_is_submitted_and_there_is_no_input(run, world):
    (world / "data/sbatch").write_text("#!/bin/sh\necho submitted\n")
    (world / "data/sbatch").chmod(0o755)
    done = run("cat; sbatch job.sh", PATH=f"{world}/data:{os.environ['PATH']}")
    assert (done.stdout, done.status) == ("", 126)


@machines(UNGUARDED)
def test_with_no_guard_only_the_users_own_command_runs(run):
    with pytest.raises(NoGuard):
        run("true", check=False)


@machines(SUPERVISED)
def test_the_status_is_the_commands(run):
    assert (run("exit 3").status, run("kill -SEGV $$").status) == (3, -11)


@pytest.mark.parametrize("guards", SUPERVISED)
def test_nothing_outlives_a_killed_provision(guards, world, prefix):
    mark = f"600.{uuid.uuid4().int % 10**9}"
    code = f"""
import os, pathlib
from provisioner.catalog.catalog import Catalog
from provisioner.sandbox.sandbox import Sandbox
sandbox = Sandbox(pathlib.Path("{prefix}"), pathlib.Path("{world}/project"), Catalog().starting.sandbox, True)
sandbox.run(["/bin/sh", "-c", "setsid sleep {mark}"], os.environ, 60)
"""
    (world / "scratch").mkdir()
    command = [sys.executable, restricted.__file__, guards, sys.executable, "-c", code]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(world / "scratch")}) as provision:
        wait_for(lambda: running(mark))
        provision.kill()
    wait_for(lambda: not running(mark) and not list((world / "scratch").iterdir()))


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("visible", "free", "wanted", "given"),
    [
        ("", 0, "0", "-1"),
        ("2", 1, "0", "2"),
        ("2,5", 2, "5", "5"),
        ("2,5", 2, "0, 2,7", "5,2"),
        ("GPU-ab", 1, "0,1", "GPU-ab"),
        ("2,-1,3", 1, "3", "2"),
        (None, 2, "3", "0"),
        (None, 2, "1,0", "1,0"),
        (None, 1, "-1", "-1"),
        (None, 1, "", ""),
    ],
)
def test_a_project_that_names_its_gpus_gets_only_the_free_ones(prefix, catalog, visible, free, wanted, given):
    code = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = os.environ['WANTED']; os.system('$SHOW')"
    script = f'$PY -c "{code}"; CUDA_VISIBLE_DEVICES=$WANTED $PY -c "import os; os.system(\'$SHOW\')"'
    environ = {"PATH": os.defpath, "PY": sys._base_executable, "WANTED": wanted}
    environ |= {"SHOW": "printenv CUDA_VISIBLE_DEVICES"}
    environ |= {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    for gpus, seen in ((free, given), (None, wanted)):
        sandbox = Sandbox(prefix, None, catalog.starting.sandbox, asked_for=True, gpus=gpus)
        assert sandbox.run(["/bin/sh", "-c", script], environ, 60).stdout.splitlines() == [seen, seen]
