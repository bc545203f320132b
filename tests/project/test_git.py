import datetime
import functools
import http.server
import threading

import pytest

from provisioner.core.errors import BadInput, SourceUnavailable
from provisioner.project.reader import read_project
from provisioner.tools.git import checkout, edits_by_bots, is_git_url


@pytest.fixture
def history(repo):
    repo.commit({"requirements.txt": "-r more.txt\n", "more.txt": "a\n"}, "2020-01-01T12:00:00Z")
    repo.git("tag", "--annotate", "--message=first", "v1")
    repo.commit({"more.txt": "b\n"}, "2021-03-04T20:00:00-08:00")
    repo.commit({"README.md": "Words."}, "2023-01-01T12:00:00Z")
    return repo


def test_the_date_is_the_last_commit_to_the_files_in_utc(history):
    assert history.read().changed == datetime.date(2021, 3, 5)
    assert history.read({"more.txt": b"b\r\n"}).changed == datetime.date(2021, 3, 5)


def test_a_package_that_lists_nothing_is_dated_by_its_packaging(repo):
    repo.commit({"setup.py": "from setuptools import setup\nsetup(name='a')"}, "2021-06-01T12:00:00Z")
    assert repo.read().changed == datetime.date(2021, 6, 1)


def test_no_history(repo):
    assert repo.read({"requirements.txt": "a"}).changed is None
    repo.git("init", "--quiet")
    assert repo.read().changed is None


@pytest.mark.parametrize(("name", "text"), [("untracked.txt", "c"), ("more.txt", "b\npython==3.13")])
def test_an_untracked_file_or_a_new_python_is_of_today(history, name, text):
    before = datetime.datetime.now(datetime.timezone.utc).date()
    assert history.read({name: text}, path=name).changed >= before


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("requirements.txt", "a==1\nb==1\n", "# first\nb==2\r\na == 1  # why\nNew_One"),
        (
            "environment.yml",
            "dependencies:\n- a=1\n- b=1",
            "dependencies:\n- a=1\n- b=2\n- pip:\n  - new-one",
        ),
        (
            "pyproject.toml",
            "project.dependencies = ['a', 'b']",
            "project.dependencies = ['a', 'b>1', 'new-one']",
        ),
        (
            "pyproject.toml",
            "project.dependencies = ['a']",
            "project.dependencies = [\n'a',\n'b',\n'new-one',\n]",
        ),
    ],
)
def test_only_the_packages_of_uncommitted_lines_are_newer(repo, name, before, after):
    repo.commit({name: before})
    assert repo.read().uncommitted == ()
    project = repo.read({name: after})
    assert (str(project.changed), sorted(project.uncommitted)) == ("2021-03-04", ["b", "new-one"])


@pytest.mark.parametrize(("depth", "warned"), [(1, True), (3, False)])
def test_a_shallow_clone_says_when_it_hides_the_date(history, tmp_path, depth, warned):
    history.git("clone", "--quiet", f"--depth={depth}", history.root.as_uri(), tmp_path / "clone")
    assert any("shallow" in note.message for note in read_project(tmp_path / "clone").notes) is warned


def test_another_owner_and_a_config_that_names_programs(history, tmp_path, monkeypatch):
    program = tmp_path / "program"
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o755)
    history.write({".gitattributes": "* filter=x diff=x", "more.txt": "b\n"})
    for key in ("core.fsmonitor", "core.pager", "filter.x.clean", "diff.x.textconv", "gpg.program"):
        history.git("config", key, program)
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_DIR", str(tmp_path))
    assert history.read().changed == datetime.date(2021, 3, 5)
    assert not (tmp_path / "ran").exists()


def test_what_is_a_git_url():
    urls = [
        "https://h.test/a/b",
        "git+https://me:p@h.test/b.git@a/b",
        "git@h.test:a/b",
        "ssh://h.test/b",
        "file:///b",
    ]
    assert all(map(is_git_url, urls))
    assert not any(map(is_git_url, [".", "a/b.git", "/a@b:c", "-x@h.test:a", "ext::sh", "ssh://-x/a"]))


def test_each_commit_gets_a_folder_of_its_own(history, tmp_path):
    url, into = history.root.as_uri(), tmp_path / "checkouts"
    first = checkout(url, into)
    assert read_project(first).changed == datetime.date(2021, 3, 5)
    (first / "kept").touch()
    assert checkout(f"git+{url}@main", into) == first
    tagged = checkout(f"{url}@v1", into)
    assert (tagged / "more.txt").read_text() == "a\n"
    assert checkout(f"{url}@{history.git('rev-parse', '--short', 'v1^{}')}", into) == tagged
    history.commit({"more.txt": "c\n"})
    assert checkout(url, into) != first
    assert (first / "kept").exists()
    assert len(list(into.iterdir())) == 3


def test_failures_leave_nothing_behind(history, tmp_path):
    url, into = history.root.as_uri(), tmp_path / "checkouts"
    for wrong in (f"{url}-gone", f"{url}@gone", f"{url}@{'0a' * 20}", f"{url}@0a0a0a0"):
        with pytest.raises(SourceUnavailable):
            checkout(wrong, into)
    with pytest.raises(BadInput):
        checkout(f"{url}@--force", into)
    assert not list(into.iterdir())


def test_credentials_are_not_kept_or_shown(history, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    history.git("update-server-info")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=history.root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        base = f"http://me:hunter2@127.0.0.1:{server.server_port}"
        try:
            folder = checkout(f"{base}/.git", tmp_path / "checkouts")
            with pytest.raises(SourceUnavailable) as caught:
                checkout(f"{base}/gone", tmp_path / "checkouts")
        finally:
            server.shutdown()
    assert "hunter2" not in str(caught.value.findings)
    assert not [path for path in folder.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


@pytest.mark.parametrize(
    ("text", "added"),
    [
        ("a==1\nb\nc\n", ["c"]),
        ("# Why.\nc\r\nd\r\na==1\r\nb", ["c", "d"]),
        ("a==1\nb\nc\nd\ne\n", []),
        ("a==2\nb\n", []),
        ("a==1\nc\n", []),
    ],
)
def test_only_a_few_added_lines_leave_the_date_alone(repo, text, added):
    repo.commit({"requirements.txt": "a==1\nb"}, "2020-01-01T12:00:00Z")
    repo.commit({"requirements.txt": text}, "2023-06-01T12:00:00Z")
    found, late = repo.read(), datetime.date(2023, 6, 1)
    assert found.added_later == dict.fromkeys(added, late)
    assert found.changed == (datetime.date(2020, 1, 1) if added else late)


def test_a_line_added_within_the_year_moves_the_date(repo):
    repo.commit({"requirements.txt": "a\n"}, "2020-01-01T12:00:00Z")
    repo.commit({"requirements.txt": "a\nb\n"}, "2020-09-01T12:00:00Z")
    assert repo.read().changed == datetime.date(2020, 9, 1)


def test_only_the_edits_of_a_bot_are_listed(repo):
    repo.commit({"requirements.txt": "a==1"})
    for author, text in (("dependabot[bot]", "a==2"), ("Abbot", "a==2\nb"), ("snyk-bot", "a==3\nb")):
        repo.write({"requirements.txt": text})
        repo.git("commit", "--all", "--message=bump", f"--author={author} <x@example.org>")
    edits = edits_by_bots(repo.root / "requirements.txt")
    assert [tuple(map(str.split, edit)) for edit in edits] == [
        (["a==2", "b"], ["a==3", "b"]),
        (["a==1"], ["a==2"]),
    ]
