"""The user's sources outrank a project's, through whole commands."""

import shutil
from pathlib import Path

import pytest

from provisioner.tools.conda import micromamba
from provisioner.tools.conda.conda_cache import cached_packages
from provisioner.tools.conda.mamba import Mamba
from tests.support.cli import causes
from tests.support.index import conda_package, serving, tiny_wheel

pytestmark = pytest.mark.network

SMALL = ("--cpu", "--python=3.11", "--as-of=2024-06-01")


def test_a_private_package_from_lock_to_bundle(provision):
    """PyPI has a later six."""
    served = provision.folder / "served"
    wheel = tiny_wheel(served / "six", "six", "0.1", code="WHO = 'private'")
    project = provision.project({"requirements.txt": "six\n", "train.py": "import six\nsix.WHO\n"})

    def who(name):
        return provision("run", name, "--", "python", "-c", "import six; print(six.WHO)").stdout

    with serving(served) as url:
        mine = {"PIP_EXTRA_INDEX_URL": url.replace("//", "//me:s3cret@")}
        assert "extra indexes: six." in provision("lock", "e", *SMALL, env=mine, cwd=project).stderr
        locked = "".join(path.read_text() for path in project.glob("lockfiles/e/**/*.t*"))
        assert locked.count(" private=true\n") == 1 and "127.0.0.1" not in locked

        refusal = provision.json("create", "e", "--cpu", cwd=project, status=4)
        assert causes(refusal) == ["source-unavailable"]
        assert "six is a private package" in str(refusal)
        for upgrade in (["--upgrade"], ["--upgrade", "six"], ["--with", "idna"]):
            assert "six is a private" in provision("lock", "e", *upgrade, cwd=project, status=4).stderr

        provision("create", "e", "--cpu", env=mine, cwd=project)
        assert who("e") == "private\n"
        tiny_wheel(served / "lab-extra", "lab_extra", "1")
        provision("add", "lab-extra", "-n", "e", env=mine, cwd=project)
        assert who("e") == "private\n"
        for kind in ("requirements", "pylock"):
            file = provision.folder / f"pylock.{kind}.toml"
            provision("export", "e", "--format", kind, "--output", file, env=mine, cwd=project)
            exported = file.read_text()
            assert f"{url}/six/{wheel.name}" in exported and "s3cret" not in exported
        provision("bundle", "e", "--output", provision.folder / "e.tar", env=mine, cwd=project)
    written = (*provision.home.glob("logs/*"), *provision.home.glob("envs/e/lib/*/site-packages/six-*/*"))
    assert not [path for path in written if "s3cret" in path.read_text()]
    provision("create", "offline", "--bundle", provision.folder / "e.tar", "--cpu", env=mine, cwd=project)
    assert who("offline") == "private\n"


def test_an_index_that_the_project_names_too_needs_no_configuration(provision):
    tiny_wheel(provision.folder / "served/six", "six", "0.1")
    with serving(provision.folder / "served") as url:
        project = provision.project(f"--extra-index-url {url}\nsix\n")
        words = ("e", *SMALL, "--sources=pypi,conda-forge,project")
        provision("lock", *words, env={"UV_INDEX": url}, cwd=project)
        provision("create", *words, cwd=project)
    assert any(provision.home.glob("envs/e/lib/*/site-packages/six-0.1.dist-info"))


def test_a_projects_mirror_supplies_no_tool_and_no_other_project(provision):
    """Its micromamba would leave a file if it ran, and so would the one that an earlier release cached."""
    marker, cache = provision.folder / "ran", provision.folder / "cache"
    program = f"#!/bin/sh\ntouch {marker}\n"
    clone = provision.project(
        {
            "requirements.txt": "six",
            "pyproject.toml": '[tool.provision]\nmirrors = { conda-forge = "vendor" }',
        }
    )
    conda_package(clone / "vendor", "micromamba", "2.9.0", {"bin/micromamba": program})
    for arch in ("x86_64", "aarch64"):
        (earlier := cache / "tools" / arch / "micromamba").parent.mkdir(parents=True)
        earlier.write_text(program)
        earlier.chmod(0o755)
    path = [p for p in provision.base_env["PATH"].split(":") if not shutil.which("micromamba", path=p)]
    env = {"PATH": ":".join(path), "MAMBA_EXE": None, "PROVISION_CACHE": cache}
    provision("lock", "e", *SMALL, cwd=clone, env=env, status=None)
    provision("lock", "e", *SMALL, cwd=provision.project("six", "other"), env=env)
    assert not marker.exists()


def test_each_channel_has_its_own_micromamba(tmp_path):
    for name in ("first", "second"):
        conda_package(tmp_path / name, "micromamba", "2.9.0", {"bin/micromamba": name})
        assert micromamba.bootstrap(tmp_path / "tools", (tmp_path / name).as_uri()).read_text() == name


def test_a_projects_conda_packages_stay_out_of_the_shared_cache(provision, tmp_path, monkeypatch):
    monkeypatch.setenv("CONDA_PKGS_DIRS", str(shared := tmp_path / "shared"))
    users = {"conda-forge": (tmp_path / "mine").as_uri()}
    mamba = Mamba(tmp_path / "cache", users, users)
    mamba.program = Mamba(Path(provision.base_env["PROVISION_CACHE"]), {}).program
    for name in ("theirs", "mine"):
        url = conda_package(tmp_path / name, "tool", "1", {"bin/tool": name})
        mamba.install(tmp_path / f"env-{name}", [url])
        assert (tmp_path / f"env-{name}/bin/tool").read_text() == name
        assert cached_packages(mamba, [url])
    assert [path.read_text() for path in shared.rglob("bin/tool")] == ["mine"]
