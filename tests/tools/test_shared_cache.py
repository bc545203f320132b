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
