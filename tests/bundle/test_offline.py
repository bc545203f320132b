"""From `bundle` to `create --bundle` in a network namespace that has no network."""

import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from provisioner.bundle.reader import unpack
from provisioner.bundle.writer import writing
from tests.support.cli import causes, checks
from tests.support.git import commit_all

WITH_PROJECT = {"PROVISION_SOURCES": "pypi,conda-forge,project"}
CHECK = "python -c 'import six, private, from_sdist, from_git, mine'"
PYPROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "mine"
version = "1"

[tool.provision]
as-of = 2024-06-01
"""


def package(folder, name):
    (folder / name).mkdir()
    (folder / name / f"{name}.py").touch()
    (folder / name / "setup.py").write_text(
        f"import setuptools; setuptools.setup(name={name!r}, version='1.0', py_modules=[{name!r}])"
    )
    return folder / name


def texts(folder):
    return {path.relative_to(folder): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def made(new_provision, server):
    """A bundle of wheels from PyPI and a private page, an sdist, a repository and an editable project."""
    maker, (served, url) = new_provision(), server
    with zipfile.ZipFile(served / "private-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("private.py", "")
        wheel.writestr(
            "private-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: private\nVersion: 1.0\n"
        )
        wheel.writestr("private-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("private-1.0.dist-info/RECORD", "private.py,,\nprivate-1.0.dist-info/RECORD,,\n")
    with tarfile.open(served / "from_sdist-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(package(maker.folder, "from_sdist"), "from_sdist-1.0")
    repository = package(maker.folder, "from_git")
    commit_all(repository)
    lines = [f"-f {url}/", "six", "private", "from-sdist", f"from-git @ git+{repository.as_uri()}", "-e ."]
    project = maker.project(
        {
            "requirements.txt": "\n".join(lines),
            "pyproject.toml": PYPROJECT,
            ".python-version": "3.8",
            "mine/__init__.py": "",
        }
    )
    maker("lock", "e", "--cpu", "--check", CHECK, cwd=project, env=WITH_PROJECT)
    maker("bundle", "e", "--output", maker.folder / "e.tar", cwd=project, env=WITH_PROJECT)
    shutil.rmtree(repository)
    return maker, project, maker.folder / "e.tar"


def create(offline, bundle, project):
    document = offline.json("create", "e", "--cpu", "--bundle", bundle, cwd=project, env=WITH_PROJECT)
    assert (document["verdict"], checks(document)["check"]["status"]) == ("cpu-verified", "pass")
    return Path(document["prefix"])


@pytest.mark.network
def test_every_kind_of_package_builds_offline(made, offline):
    _, project, bundle = made
    moved = shutil.copytree(project, offline.folder / "moved", ignore=shutil.ignore_patterns("lockfiles"))
    prefix = create(offline, bundle, moved)
    assert texts(prefix / ".provision/lock") == texts(project / "lockfiles/e")
    assert str(moved) in offline("run", "e", "--", "python", "-c", "import mine; print(mine)").stdout
    assert not list(offline.home.glob("unpacked/*"))


@pytest.mark.real
def test_creating_again_mends_damage_that_keeps_the_size(made, offline):
    _, project, bundle = made
    prefix = create(offline, bundle, project)
    assert create(offline, bundle, project) == prefix
    six = prefix / "lib/python3.8/site-packages/six.py"
    six.write_bytes(six.read_bytes().replace(b"Benjamin", b"Nimajneb"))
    assert create(offline, bundle, project) != prefix


@pytest.mark.real
def test_a_build_tool_that_the_bundle_lacks_is_named(made, offline):
    _, project, bundle = made
    changed = shutil.copytree(project, offline.folder / "changed")
    (changed / "pyproject.toml").write_text(PYPROJECT.replace('["hatchling"]', '["hatchling", "hatch-vcs"]'))
    said = offline("create", "e", "--cpu", "--bundle", bundle, cwd=changed, env=WITH_PROJECT, status=4).stderr
    assert "hatch-vcs" in said and "Make the bundle again" in said


@pytest.mark.network
def test_neither_bundle_nor_log_holds_the_password(made):
    maker, _, bundle = made
    for path in (bundle, *maker.home.glob("logs/*")):
        assert b"s3cret" not in path.read_bytes()


@pytest.mark.network
@pytest.mark.parametrize(("replacement", "why"), [(b"other", "hash that the lock records"), (None, "lacks")])
def test_a_bundle_that_is_sound_but_disagrees_with_its_lock_is_refused(
    made, provision, tmp_path, replacement, why
):
    manifest = unpack(made[2], tmp_path)
    with writing(provision.folder / "changed.tar") as writer:
        for name in manifest.members:
            if not name.startswith("wheels/six-"):
                writer.add_file(name, tmp_path / name)
            elif replacement:
                writer.add(name, io.BytesIO(replacement))
        writer.finish(manifest.arch, manifest.stacks)
    document = provision.json("create", "e", "--cpu", "--bundle", "changed.tar", status=2)
    assert causes(document) == ["files-damaged"] and why in document["findings"][0]["message"]


@pytest.mark.network
def test_a_source_that_is_not_allowed_is_not_bundled(made):
    maker, project, _ = made
    refusal = maker.json("bundle", "e", "--output", "no.tar", cwd=project, status=3)
    assert causes(refusal) == ["source-unavailable"]


@pytest.mark.real
def test_viper_verifies_offline(viper, offline):
    bundle = offline.folder / "viper.tar"
    viper("bundle", "viper-env", "--output", bundle)
    document = offline.json("create", "v", "--cpu", "--bundle", bundle, "--project", offline.example("viper"))
    bundle.unlink()
    assert (document["verdict"], checks(document)["check"]["status"]) == ("cpu-verified", "pass")


@pytest.mark.real
def test_a_cuda_stack_builds_offline(provision, offline):
    project, bundle = provision.project("jax"), offline.folder / "team.tar"
    gpu = ("--driver", "535.104.05", "--gpu", "A100")
    provision("lock", "team", *gpu, "--as-of", "2024-09-01", cwd=project)
    provision("bundle", "team", "--output", bundle, cwd=project)
    document = offline.json("create", "team", *gpu, "--bundle", bundle)
    bundle.unlink()
    assert document["verdict"] == "gpu-untested"
