"""Work that is done ahead of time changes no result."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.index import serving, tiny_wheel

pytestmark = pytest.mark.network

SMALL = ("--cpu", "--python", "3.11", "--as-of", "2024-06-01")


def resolves(provision):
    """Each time that the last command asked uv to resolve."""
    log = max(provision.home.glob("logs/*"), key=lambda path: path.stat().st_mtime).read_text()
    return [line for line in log.splitlines() if "pip compile requirements.in" in line]


def test_a_wrong_guess_of_the_python_is_thrown_away(provision):
    project = provision.project("six==1.16.0\nidna==3.7; python_full_version >= '3.11.1'\n")
    words = ("lock", "e", "--project", project, *SMALL, "--fresh")
    first = provision.json(*words)["plans"]
    assert provision.json(*words)["plans"] == first
    assert len(resolves(provision)) == 1

    used = Path(re.search(r"--python (\S+)/bin/python", resolves(provision)[0])[1])
    other = used.with_name(f"3.11.0-other-{used.name.partition('-')[2]}")
    (other / "bin").mkdir(parents=True)
    (other / "bin/python").write_text("#!/bin/sh\nexec sleep 600\n")
    (other / "bin/python").chmod(0o755)
    (other / ".complete").touch()
    try:
        assert provision.json(*words)["plans"] == first
    finally:
        shutil.rmtree(other)
    assert "idna==3.7" in first[0]["pip"]
    assert ["3.11.0-other" in line for line in resolves(provision)] == [True, False]


def test_a_wheel_is_downloaded_once_for_a_python_that_does_not_exist_yet(provision):
    served, asked = provision.folder / "served", []
    wheel = tiny_wheel(served, "provision_test_early", "1.0", code=f"HOME = {str(provision.folder)!r}")
    wheel = wheel.rename(
        wheel.with_name("provision_test_early-1.0-cp38-cp38-manylinux_2_17_x86_64.manylinux_2_17_aarch64.whl")
    )
    with serving(served, asked) as url:
        project = provision.project(f"-f {url}\nprovision_test_early\n")
        words = ("e", "--project", project, "--cpu", "--python=3.8", "--sources=pypi,conda-forge,project")
        provision("lock", *words)
        own_cache = {"UV_CACHE_DIR": provision.home / "uv"}
        asked.clear()
        report = provision.json("create", *words, env=own_cache)
    ahead, proper = Path(report["log"]).read_text().split("pip install")[1:]
    assert "--python-version 3.8" in ahead
    assert "uv exited with status 0" in ahead
    assert "--target" not in proper
    assert [status for path, status in asked if path == f"/{wheel.name}"].count(200) == 1
    assert not next(Path(report["prefix"]).rglob("provision_test_early/__init__.py")).is_symlink()
