import datetime
import re
import subprocess

import pytest

from provisioner.core.errors import BadInput
from provisioner.core.sources import ALL
from provisioner.project.reader import read_project
from provisioner.project.submodules import empty_submodules, fetch_submodules
from provisioner.request.builder import build_request
from provisioner.request.model import Overrides
from provisioner.tools.git import checkout


@pytest.fixture
def clone(repo, tmp_path, monkeypatch):
    """Makes a clone whose submodules libs/Core and libs/other are empty."""
    for name, value in (("COUNT", "1"), ("KEY_0", "protocol.file.allow"), ("VALUE_0", "always")):
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    inner = type(repo)(tmp_path / "inner")
    inner.commit({"setup.py": "setup(name='core')", "requirements.txt": "b"})

    def make(requirements):
        repo.commit({"requirements.txt": requirements})
        for folder in ("libs/Core", "libs/other"):
            repo.git("submodule", "--quiet", "add", inner.root, folder)
        repo.commit({})
        return checkout(repo.root.as_uri(), tmp_path / "the clones")

    return make


def request_of(root, catalog, *without):
    today = datetime.date(2026, 1, 1)
    return build_request(
        read_project(root), Overrides(without=without), ALL, catalog, arch="x86_64", today=today
    )


@pytest.mark.parametrize(("line", "name"), [("-e libs/Core", "core"), ("-r libs/Core/requirements.txt", "b")])
def test_an_empty_submodule_is_named_with_the_command_that_fills_it(clone, catalog, line, name):
    root = clone(f"a\n{line}")
    with pytest.raises(BadInput, match="libs/Core, which is empty") as caught:
        request_of(root, catalog)
    skipped = request_of(root, catalog, "core")
    assert [r.name for r in skipped.pip] == ["a"]
    assert [note.message for note in skipped.notes] == ["These submodules are empty: libs/other."]

    subprocess.run(re.search("`(.*)`", caught.value.findings[0].remedy)[1], shell=True, check=True)
    filled = request_of(root, catalog, "other")
    assert ([r.known_as for r in filled.pip], filled.notes) == (["a", name], ())


def test_fetching_leaves_the_skipped_and_the_unreachable_empty(clone, tmp_path):
    root = clone("a")
    fetch_submodules(root, ["other"])
    assert empty_submodules(root) == ["libs/other"]
    (tmp_path / "inner").rename(tmp_path / "gone")
    fetch_submodules(root, [])
    assert empty_submodules(root) == ["libs/other"]
