"""Real micromamba fills the cache from a loopback channel, and py-rattler links from that cache."""

import hashlib
import io
import json
import tarfile

import pytest

from provisioner.core.errors import BadInput, InstallFailed
from provisioner.tools import process
from provisioner.tools.conda.linker import Linker
from provisioner.tools.conda.mamba import Mamba
from provisioner.verify import integrity
from tests.support.index import serving

PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"


def package(folder, greeting="hello", name="demo", contents=None):
    contents = contents or {
        "share/plain": greeting,
        "share/placed": f"{PLACEHOLDER}/share",
        "bin/.demo-post-link.sh": 'echo "$PKG_NAME $PKG_VERSION" > "$PREFIX/ran"; exit ${FAIL:-0}',
    }
    paths = [
        {"_path": path, "path_type": "hardlink", "size_in_bytes": len(text), "sha256": sha256(text.encode())}
        | ({"prefix_placeholder": PLACEHOLDER, "file_mode": "text"} if PLACEHOLDER in text else {})
        for path, text in contents.items()
    ]
    about = {"name": name, "version": "1.0", "build": "0", "build_number": 0, "depends": ["other"]}
    contents["info/index.json"] = json.dumps(about | {"subdir": "linux-64"})
    contents["info/paths.json"] = json.dumps({"paths_version": 1, "paths": paths})
    file = folder / f"lab/linux-64/{name}-1.0-0.tar.bz2"
    file.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(file, "w:bz2") as archive:
        for path, text in contents.items():
            member = tarfile.TarInfo(path)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return f"lab/linux-64/{file.name}#{sha256(file.read_bytes())}"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def install(tmp_path, cache, monkeypatch):
    """Returns the prefix, and whether mamba made it. The cache has been filled."""
    for name in ("CONDA_PKGS_DIRS", "PROVISION_MAMBA"):
        monkeypatch.delenv(name, raising=False)
    mamba, by_mamba = Mamba(tmp_path / "cache", {}), []
    mamba.program, real = Mamba(cache, {}).program, mamba.install
    mamba.install = lambda prefix, *rest, **more: by_mamba.append(prefix) or real(prefix, *rest, **more)
    first = package(tmp_path / "served")
    with serving(tmp_path / "served") as url:

        def run(name, *files, during=lambda: None):
            urls = [f"{url}/{file}" for file in files or [first]]
            with Linker(mamba, "late".__eq__).installing(tmp_path / name, urls):
                during()
            return tmp_path / name, tmp_path / name in by_mamba

        assert run("first")[1]
        yield run


def test_a_cached_package_is_linked_as_mamba_would(install, tmp_path):
    prefix, by_mamba = install("second")
    assert not by_mamba
    assert (prefix / "share/plain").samefile(tmp_path / "first/share/plain")
    assert (prefix / "share/placed").read_text() == f"{prefix}/share"
    assert (prefix / "ran").read_text() == "demo 1.0\n"
    assert integrity.damaged(prefix, deep=True) == ({}, 3)
    ours, theirs = (
        json.loads((p / "conda-meta/demo-1.0-0.json").read_text()) for p in (prefix, tmp_path / "first")
    )
    assert (ours["url"], ours["sha256"], ours["depends"]) == (theirs["url"], theirs["sha256"], ["other"])


def test_another_file_of_the_same_name_is_not_taken_from_the_cache(install, tmp_path):
    prefix, by_mamba = install("second", package(tmp_path / "served", "other"))
    assert by_mamba and (prefix / "share/plain").read_text() == "other"


def test_a_cache_that_was_edited_through_an_environment_is_not_linked(install, tmp_path):
    (tmp_path / "first/share/plain").write_text("edited")
    prefix, by_mamba = install("second")
    assert by_mamba and (prefix / "share/plain").read_text() == "hello"


def test_a_failing_post_link_script_fails_the_build(install, monkeypatch):
    monkeypatch.setenv("FAIL", "3")
    with pytest.raises(InstallFailed, match="post-link script of demo exited with status 3"):
        install("second")


def test_users_can_choose_mamba(install, monkeypatch):
    monkeypatch.setenv("PROVISION_CONDA_INSTALLER", "mamba")
    assert install("second")[1]
    monkeypatch.setenv("PROVISION_CONDA_INSTALLER", "conda")
    with pytest.raises(BadInput, match="PROVISION_CONDA_INSTALLER"):
        install("third")


@pytest.mark.parametrize(
    ("late_file", "beside"),
    [("share/late", True), ("bin/python", False), ("bin/.late-post-link.sh", False)],
    ids=["alone", "a file of two packages", "a post-link script"],
)
def test_a_package_that_python_starts_without_is_linked_beside_the_wheels(
    install, tmp_path, monkeypatch, late_file, beside
):
    files = [
        package(tmp_path / "served", name="late", contents={late_file: ":"}),
        package(tmp_path / "served", name="early", contents={"bin/python": ":"}),
    ]
    install("filling", *files)
    commands, real, seen = [], process.run, []
    monkeypatch.setattr(process, "run", lambda words, **more: commands.append(words) or real(words, **more))
    prefix, by_mamba = install(
        "second", *files, during=lambda: seen.append((tmp_path / "second/bin/python").exists())
    )
    assert not by_mamba and seen == [True]
    (words,) = (words for words in commands if "provisioner.tools.conda.link_packages" in words)
    assert words[-3] == ("1" if beside else "2")  # How many are linked first.
    assert (prefix / late_file).exists()
    assert sorted(path.name for path in prefix.glob("conda-meta/*.json")) == [
        "early-1.0-0.json",
        "late-1.0-0.json",
    ]
