"""What a repair brought goes with its last user."""

import re

import pytest

from tests.support.index import tiny_wheel
from tests.workflows.test_daily import SMALL, changed, has

pytestmark = pytest.mark.network


def needing_yaml(provision, names, files=None):
    project = provision.project(files or {})
    for name in names:
        tiny_wheel(project / "wheels", name, "1.0", code="import yaml" if name != "bystander" else "")
    (project / "requirements.txt").write_text("".join(f"./wheels/{n}-1.0-py3-none-any.whl\n" for n in names))
    made = provision.json("create", *SMALL, "--sources", "pypi,conda-forge,project", cwd=project)
    assert [each["package"] for each in made["amendments"]] == ["pyyaml"]
    return project


def drop(provision, project, name):
    return changed(provision.json("drop", name, "--sources", "pypi,conda-forge,project", cwd=project))


@pytest.mark.parametrize("says_who", [True, False], ids=["new lock", "lock without needed_by"])
def test_it_stays_for_the_second_user_and_goes_with_that(provision, says_who):
    project = needing_yaml(provision, ["aaa", "bbb", "bystander"])
    manifest = next(provision.home.glob("envs/*/.provision/lock/lock.toml"))
    text, count = re.subn(r'needed_by = \[\s*"aaa",\s*\]\n', "", manifest.read_text())
    assert count == 1
    if not says_who:
        manifest.write_text(text)
    assert drop(provision, project, "aaa") == {"aaa": None}
    assert drop(provision, project, "bbb") == {"bbb": None, "pyyaml": None}


def test_what_the_project_itself_imports_stays(provision):
    project = needing_yaml(provision, ["bystander"], {"train.py": "import yaml\n"})
    assert drop(provision, project, "bystander") == {"bystander": None}
    assert has(provision, project, "yaml")


def test_a_module_outside_the_catalog_reaches_a_teammate_and_goes_with_its_user(provision, new_provision):
    project = provision.project({"requirements.txt": "six\n./wheels/aaa-1.0-py3-none-any.whl\n"})
    tiny_wheel(project / "wheels", "aaa", "1.0", code="import numexpr, ruamel_yaml")
    options = ("--cpu", "--python", "3.10", "--as-of", "2024-01-01", "--sources", "pypi,conda-forge,project")
    provision("lock", "--verify", *options, cwd=project)
    teammate = new_provision()
    made = teammate.json("create", "--cpu", *options[-2:], cwd=project)
    assert {each["package"] for each in made["amendments"]} >= {"numexpr", "ruamel-yaml"}
    assert has(teammate, project, "aaa")
    drop(teammate, project, "aaa")
    assert not has(teammate, project, "numexpr")
    assert not has(teammate, project, "ruamel_yaml")
