import re

import pytest

from provisioner.verify.imports import python_advice


@pytest.mark.network
def test_old_pins_choose_a_python_that_they_have_wheels_for(provision):
    project = provision.project("numpy==1.19.5\n")
    result = provision.json("lock", "e", "--project", project, "--cpu", "--as-of", "2024-06-01")
    assert result["plans"][0]["python"] == "3.9"


@pytest.mark.network
@pytest.mark.parametrize(
    ("pin", "version_file", "python"),
    [
        ("numpy==1.19.5", "", "3.9"),
        ("numpy==1.19.5", "3.6", "3.7"),
        ("numpy==1.19.5", "3.10", "3.10"),
        ("markupsafe==1.1.1", "", "3.10"),
    ],
)
def test_the_python_of_the_docs_gives_way_to_spare_a_long_compilation(provision, pin, version_file, python):
    project = provision.project(f"{pin}\n")
    (project / "README.md").write_text("Use Python 3.10.\n")
    (project / ".python-version").write_text(version_file)
    result = provision.json("lock", "e", "--project", project, "--cpu", "--as-of", "2022-06-01")
    assert result["plans"][0]["python"] == python


@pytest.mark.network
def test_an_unpinned_package_that_would_be_compiled_chooses_the_python(provision):
    project = provision.project("pybullet\n")
    result = provision.json("lock", "e", "--project", project, "--cpu", "--as-of", "2025-04-01")
    assert result["plans"][0]["python"] == "3.11"


def test_an_import_that_a_later_python_broke_names_the_last_that_works():
    assert "--python 3.9" in python_advice("ImportError: cannot import name 'Mapping' from 'collections'")
    assert not python_advice("ModuleNotFoundError: No module named 'important'")


@pytest.mark.network
def test_an_sdist_that_builds_and_states_an_invalid_bound_is_mended(provision):
    words = ("--project", provision.project("gym==0.19.0\n"), "--cpu", "--python=3.10", "--as-of=2023-01-20")
    assert provision.json("create", "e", *words)["verdict"] == "cpu-verified"


@pytest.mark.network
def test_an_unstated_python_goes_back_when_an_import_needs_it(provision):
    # Its modules import Mapping from collections, which Python 3.10 removed.
    words = ("create", "e", "--project", provision.project("attrdict\n"), "--cpu", "--as-of=2024-06-01")
    report = provision.json(*words)
    assert (report["verdict"], report["plan"]["python"]) == ("cpu-verified", "3.9")
    assert any("Took Python 3.9 or older" in each["message"] for each in report["findings"])
    assert provision.json(*words)["prefix"] == report["prefix"]


@pytest.mark.network
def test_a_release_whose_wheels_were_deleted_gives_way_to_the_next_with_one(provision):
    words = ("lock", "e", "--cpu", "--python=3.9", "--as-of=2024-01-01", "--project")
    env = {"PKG_CONFIG_LIBDIR": "/nonexistent", "PKG_CONFIG_PATH": None}  # So that no machine can build it.
    result = provision.json(*words, provision.project("av\n"), env=env)
    assert any("12.0.0 is the next" in each["message"] for each in result["findings"])
    pinned = provision.json(*words, provision.project("av==11.0.0\n", "pinned"), env=env, status=4)
    assert pinned["findings"][0]["message"].startswith("av 11.0.0 does not build")


@pytest.mark.network
@pytest.mark.parametrize(
    "files",
    ["six\n", {"environment.yml": "dependencies: [python=3.11, pip]\n"}],
    ids=["pip", "conda"],
)
def test_todays_environment_still_has_pkg_resources(provision, files):
    words = ("--project", provision.project(files), "--cpu", "--python=3.11", "--as-of=today")
    report = provision.json("create", "e", *words, "--check", "python -c 'import pkg_resources'")
    assert report["verdict"] == "cpu-verified"


@pytest.mark.network
def test_a_project_may_still_ask_for_a_later_setuptools(provision):
    project = provision.project("setuptools>=82\n")
    provision("lock", "e", "--project", project, "--cpu", "--python=3.11", "--as-of=today")
    (locked,) = project.glob("lockfiles/e/*/requirements.txt")
    assert int(re.search(r"setuptools==(\d+)", locked.read_text())[1]) >= 82


@pytest.mark.network
def test_the_offer_for_a_package_that_the_index_lacks_works(provision):
    words = ("lock", "e", "--cpu", "--python=3.11", "--as-of=2024-06-01")
    project = provision.project("six\nno-such-package-in-any-index\n")
    (finding,) = provision.json(*words, cwd=project, status=4)["findings"]
    assert finding["remedy"].endswith("add: --without no-such-package-in-any-index")
    provision(*words, "--without", "no-such-package-in-any-index", cwd=project)


def test_the_offer_for_a_pin_that_the_index_lacks_works(provision):
    words = ("lock", "e", "--cpu", "--python=3.11", "--as-of=2024-06-01")
    project = provision.project("six==1.15.7\n")
    (finding,) = provision.json(*words, cwd=project, status=4)["findings"]
    assert finding["remedy"].endswith("add: --with six==1.16.0")
    provision(*words, "--with", "six==1.16.0", cwd=project)
