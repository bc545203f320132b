"""mamba and uv on a cache that is shared, or on a disk that is too small."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from provisioner.tools import uv_cache
from provisioner.tools.conda.mamba import Mamba, Platform
from tests.support.cli import Provision

_OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]
# A stand-in that fails as libmamba does when another install is extracting.
_MAMBA = f"""#!{sys.executable}
import pathlib, sys, time
busy = pathlib.Path(sys.argv[0]).with_name("busy")
if busy.exists():
    sys.exit("critical libmamba Could not validate package")
if "--dry-run" in sys.argv:
    print("{{}}")
else:
    busy.touch()
    time.sleep(0.4)
    busy.unlink()
"""


def test_installs_take_turns_and_a_disturbed_solve_runs_again(tmp_path, monkeypatch):
    (program := tmp_path / "micromamba").write_text(_MAMBA)
    program.chmod(0o755)
    monkeypatch.setenv("PROVISION_MAMBA", str(program))

    def lock(number):
        mamba = Mamba(tmp_path / "cache", {"conda-forge": tmp_path.as_uri()})
        mamba.install(tmp_path / str(number), [])
        return [mamba.solve(["python"], ["conda-forge"], Platform("x86_64", "2.28")) for _ in range(3)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lock, range(3))) == [[[]] * 3] * 3


# A stand-in whose answer lacks the hash if another solve is at work, or if the file `torn` is there.
_SOLVER = f"""#!{sys.executable}
import json, pathlib, sys, time
busy, torn = (pathlib.Path(sys.argv[0]).with_name(name) for name in ("busy", "torn"))
record = dict(name="python", version="3.10.0", build="0", subdir="linux-64", fn="python-3.10.0-0.conda")
if torn.exists():
    torn.unlink()
    print("mapping pread: No such file or directory", file=sys.stderr)
elif not busy.exists():
    busy.touch()
    time.sleep(0.3)
    busy.unlink(missing_ok=True)
    record["md5"] = "0" * 32
print(json.dumps(dict(actions=dict(LINK=[record]))))
"""


@pytest.mark.parametrize("by_another_program", [False, True])
def test_a_solve_keeps_its_hashes_while_the_cached_index_is_rewritten(
    tmp_path, monkeypatch, by_another_program
):
    (program := tmp_path / "micromamba").write_text(_SOLVER)
    program.chmod(0o755)
    monkeypatch.setenv("PROVISION_MAMBA", str(program))
    if by_another_program:
        (tmp_path / "torn").touch()

    def hash_of_python(_):
        mamba = Mamba(tmp_path / "cache", {"conda-forge": tmp_path.as_uri()})
        return mamba.solve(["python"], ["conda-forge"], Platform("x86_64", "2.28"))[0].md5

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(hash_of_python, range(3))) == ["0" * 32] * 3


@pytest.mark.network
@pytest.mark.parametrize("folder", ["conda", "uv"])
def test_a_cache_that_fills_is_disk_full(provision, folder):
    if not shutil.which("unshare") or subprocess.run([*_OWN_MOUNTS, "true"]).returncode:
        pytest.skip("mount namespaces are not permitted here")
    cache = provision.base_env["PROVISION_CACHE"]
    script = 'mkdir -p "$0" && mount -t tmpfs -o size=8k small "$0" && exec "$@"'

    class Cramped(Provision):
        def command(self, *words):
            return [*_OWN_MOUNTS, "sh", "-c", script, f"{cache}/{folder}", *super().command(*words)]

    (provision.folder / "requirements.txt").write_text("six\n")
    cramped = Cramped(provision.home, provision.folder, provision.base_env)
    assert "error [disk-full]" in (said := cramped("lock", "a", "--cpu", status=4).stderr), said


def test_a_folder_that_another_process_removes_does_not_stop_a_look_at_the_cache(tmp_path, monkeypatch):
    for name in ("leaving", "archive-v0/a/a-1.dist-info"):
        (tmp_path / "uv" / name).mkdir(parents=True)
    scan = os.scandir

    def scan_too_late(path):
        if str(path).rstrip("/").endswith("leaving"):
            raise FileNotFoundError(path)
        return scan(path)

    monkeypatch.setattr(os, "scandir", scan_too_late)
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)
    assert uv_cache.is_unpacked_since(tmp_path, "a-1.dist-info", [], 0)
