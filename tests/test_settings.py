"""A project's settings are somebody else's."""

import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tomli_w import dumps

from provisioner.core import ownership
from provisioner.core.errors import BadInput
from provisioner.core.settings import load_settings
from provisioner.envs.activation import Activation, write_activation
from tests.support.cli import causes

UNSET = {"PROVISION_HOME": None, "PROVISION_CACHE": None}


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PROVISION_")]:
        monkeypatch.delenv(name)
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    (root := tmp_path / "project").mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setenv("PWD", str(root))
    return root


def configure(root, **keys):
    (root / "pyproject.toml").write_text(dumps({"tool": {"provision": keys}}))


def commit(root, *paths):
    for words in (["init"], ["add", "--force", *paths], ["commit", "-m", "x"]):
        who = ["-c", "user.name=x", "-c", "user.email=x@example.org"]
        subprocess.run(["git", *who, *words], cwd=root, check=True, capture_output=True)


def environment(home, built_in=None):
    """The files by which a generation `a` is known and run."""
    prefix = home / "generations/a/a-1"
    for folder in (prefix / "bin", prefix / "conda-meta", home / "envs"):
        folder.mkdir(parents=True)
    (prefix / "bin/python").symlink_to(sys.executable)
    (prefix / "conda-meta/history").write_text(
        f"# cmd: mamba create --prefix {built_in or prefix} --file x\n"
    )
    write_activation(Activation(prefix, "a", (), ()))
    (home / "envs/a").symlink_to("../generations/a/a-1")
    return prefix


@pytest.mark.parametrize("key", ["home", "cache"])
@pytest.mark.parametrize(
    "written", [".p", "$PWD/.p", "/proc/self/cwd/.p", "{root}/.p", "link", "../project/.p"]
)
@pytest.mark.parametrize("part", ["envs", "catalog", "targets", "tools", "pythons"])
def test_an_archives_folder_is_ignored_however_it_is_written(project, key, written, part):
    (project / ".p" / part).mkdir(parents=True)
    (project / "link").symlink_to(".p")
    configure(project, **{key: written.format(root=project)})
    found = load_settings(project)
    assert not getattr(found, key).is_relative_to(project)
    assert found.notes[0].remedy.endswith(f"PROVISION_{key.upper()}={project}/.p")


def test_a_projects_own_toolkit_is_ignored_and_a_sites_is_not(project, tmp_path):
    configure(project, **{"cuda-home": "cuda"})
    assert load_settings(project).cuda_home is None
    configure(project, **{"cuda-home": str(tmp_path / "site")})
    assert load_settings(project).cuda_home == tmp_path / "site"


def test_a_home_elsewhere_is_used(project, tmp_path, monkeypatch):
    monkeypatch.setenv("USER", "me")
    environment(tmp_path / "me/provision", built_in="/moved")
    configure(project, home=f"{tmp_path}/$USER/provision")
    assert (load_settings(project).home, load_settings(project).notes) == (tmp_path / "me/provision", ())


def test_a_stamp_holds_until_the_folder_is_copied_or_committed(project, tmp_path):
    configure(project, home=".p")
    assert load_settings(project).home == project / ".p"
    ownership.stamp(project / ".p")
    environment(project / ".p", built_in="/other")
    assert load_settings(project).home == project / ".p"
    copy = shutil.copytree(project, tmp_path / "copy", symlinks=True)
    ownership.stamp(copy / ".p")
    assert load_settings(copy).home != copy / ".p"
    commit(project, ".")
    assert load_settings(project).home != project / ".p"


def test_a_home_of_the_first_release_is_known_by_where_conda_built_it(project):
    configure(project, home=".p")
    history = environment(project / ".p") / "conda-meta/history"
    assert load_settings(project).home == project / ".p"
    os.utime(history, (0, 0))  # As unpacking an archive does.
    assert load_settings(project).home != project / ".p"
    commit(project, "pyproject.toml")
    assert load_settings(project).home == project / ".p"


def test_a_submodule_came_with_the_project(project):
    configure(project, home="vendor/.p")
    environment(project / "vendor/.p")
    commit(project / "vendor", ".")
    commit(project, ".")
    assert load_settings(project).home != project / "vendor/.p"


def test_no_command_runs_or_deletes_for_a_committed_home(provision):
    root, ran = provision.project("six"), provision.folder / "ran"
    configure(root, home=".p")
    prefix = environment(root / ".p")
    (root / "a").symlink_to(prefix)
    (prefix / "bin/python").unlink()
    for program in (prefix / "bin/python", prefix / ".provision/activate.sh"):
        program.write_text(f"#!/bin/sh\ntouch {ran}\n")
        program.chmod(0o755)
    commit(root, ".")
    env = UNSET | {"XDG_DATA_HOME": provision.home}
    for words in (["run", "a", "--", "true"], ["activate", "a"], ["doctor", "a"], ["verify", "a"], ["clean"]):
        assert "may have come with the project" in provision(*words, cwd=root, env=env, status=2).stderr
    assert not ran.exists()


def test_a_profile_saved_in_a_projects_home_is_found_again(provision):
    root = provision.project("six")
    configure(root, home=".provision")
    provision("plan", "--cpu", cwd=root, env=UNSET)
    assert not (root / ".provision").exists()
    provision("detect", "--driver=535.104", "--gpu=A100", "--save=lab", cwd=root, env=UNSET)
    assert provision("detect", "--target=lab", cwd=root, env=UNSET).stderr == ""


def test_the_users_mirror_wins_and_a_projects_is_named(project, tmp_path):
    (user := tmp_path / "XDG_CONFIG_HOME/provision").mkdir(parents=True)
    (user / "config.toml").write_text('mirrors = { pypi = "https://mine.example" }')
    configure(
        project, mirrors=dict.fromkeys(["pypi", "pytorch", "conda-forge"], "https://u:pw@theirs.example")
    )
    found = load_settings(project, mirrors=["pytorch=https://option.example"])
    assert found.sources.mirrors == {
        "pypi": "https://mine.example",
        "pytorch": "https://option.example",
        "conda-forge": "https://u:pw@theirs.example",
    }
    (note,) = found.notes
    assert note.message.endswith("takes conda-forge from its own mirror, https://theirs.example")


def test_a_projects_mirror_is_printed_also_beside_json(provision):
    root = provision.project("six")
    configure(root, mirrors={"pypi": "http://127.0.0.1:9"})
    assert "http://127.0.0.1:9" in provision("plan", "--cpu", "--json", "--project", root).stderr


@pytest.mark.parametrize(
    "text",
    [
        "[tool.provision",
        "[tool.provision]\nhoem = 1",
        'tool.provision.target = "/dev/zero"',
        "provision = " + "[" * 2000,
    ],
    ids=["syntax", "key", "device", "deep"],
)
def test_a_broken_pyproject_stops_only_what_depends_on_it(provision, text):
    environment(provision.home)
    root = provision.project({"pyproject.toml": text})
    done = provision("run", "a", "--", "echo", "ran", cwd=root)
    assert (done.stdout, "Its settings are ignored" in done.stderr) == ("ran\n", True)
    provision("activate", "a", cwd=root)
    assert causes(provision.json("plan", cwd=root, status=2)) == ["bad-input"]
    provision("remove", "a", cwd=root, env=UNSET | {"XDG_DATA_HOME": provision.folder}, status=2)


TEXT = st.text() | st.sampled_from(["\0", "~\0", "~nobody", "x" * 5000, "/", "..", "http://[", "/dev/zero"])
VALUE = (
    TEXT | st.integers() | st.lists(TEXT) | st.dictionaries(TEXT | st.sampled_from(["pypi", "time"]), TEXT)
)
KEY = st.sampled_from(
    ["home", "cache", "cuda-home", "sources", "mirrors", "target", "slurm", "as-of", "check"]
)


@settings(derandomize=True, max_examples=300, deadline=None, suppress_health_check=list(HealthCheck))
@given(keys=st.dictionaries(KEY, VALUE, max_size=2))
def test_any_settings_load_or_are_bad_input(project, keys):
    configure(project, **keys)
    assert load_settings(project, lenient=True).home.is_absolute()
    try:
        load_settings(project)
    except BadInput as failure:
        assert "pyproject.toml" in str(failure)
