import datetime
import hashlib
import json
import os
import sys
from pathlib import Path

import pytest

from provisioner.core import versions
from provisioner.core.errors import SourceUnavailable, Unresolvable
from provisioner.core.failures import Kind
from provisioner.tools import index
from provisioner.tools.uv import BuildFailed, Question, Uv, Where, _conflict
from tests.support.index import tiny_wheel

JSON = {"Content-Type": "application/vnd.pypi.simple.v1+json"}
LOGIN = (200, {}, b'<form action="/in"><input type="password"></form>')


@pytest.fixture(autouse=True)
def _afresh(monkeypatch):
    index.listing.cache_clear()
    monkeypatch.setattr(index, "_ATTEMPTS", 1)
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")


@pytest.fixture
def publish(site, tmp_path):
    """Lists a package's releases on an index: each with its year, or all without a date."""

    def add(place, name, releases, requires=()):
        files = []
        for version in releases:
            wheel = tiny_wheel(tmp_path / "files", name, version, requires)
            site[1][f"/{wheel.name}"] = (200, {}, wheel.read_bytes())
            hashes = {"sha256": hashlib.sha256(wheel.read_bytes()).hexdigest()}
            files.append({"filename": wheel.name, "url": f"/{wheel.name}", "hashes": hashes})
        if isinstance(releases, dict):
            for file, year in zip(files, releases.values(), strict=True):
                file["upload-time"] = f"{year}-01-01T00:00:00Z"
            answer = (200, JSON, json.dumps({"files": files}).encode())
        else:
            answer = (200, {}, "".join(f'<a href="{f["url"]}">{f["filename"]}</a>' for f in files).encode())
        site[1][f"/{place}/{versions.canonical(name)}/"] = answer

    return add


@pytest.fixture
def uv(site, tmp_path):
    return Uv(tmp_path / "cache", {"pypi": f"{site[0]}/main"})


def resolve(uv, *requirements, **places):
    python = f"3.{sys.version_info.minor}"
    question = Question(requirements=requirements, python=python, arch=os.uname().machine, glibc="2.28")
    answer = uv.resolve(
        question, Where(python=Path(sys.executable), as_of=datetime.date(2021, 6, 1), **places)
    )
    return {name: package.version for name, package in answer.items()}


def test_a_release_that_the_index_lacks_is_absent():
    said = "Because there is no version of mkl-fft==1.1.0 and you require mkl-fft==1.1.0, we can conclude"
    assert _conflict(said).absent == ("mkl-fft",)


def test_a_pin_that_came_after_the_date_is_late():
    said = (
        "hint: `triton` was filtered by `exclude-newer` to only include packages uploaded before "
        "2024-07-26T23:59:59Z. The requested version, v3.1.0, was published at 2024-10-14T16:05:32.106Z."
    )
    assert _conflict(said).late == ("triton",)


@pytest.mark.parametrize(
    ("said", "programs"),
    [
        ("error: command 'swig' failed: No such file or directory", ("swig",)),
        ("unable to execute 'swig': No such file or directory", ("swig",)),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'cmake'\nmore", ("cmake",)),
        ("/bin/sh: 1: ninja: not found", ("ninja",)),
        ("RuntimeError: CMake must be installed to build the following extensions", ("cmake",)),
        ("error: command 'swig' failed with exit code 1", ()),
    ],
)
def test_a_build_names_the_program_that_it_lacks(said, programs):
    assert BuildFailed("a", "1", said).failure.programs == programs


def test_a_conflict_with_the_python_gives_the_first_that_would_do():
    said = "Because the requested Python version (>=3.8) does not satisfy Python>=3.9 and a==6.1.0 depends"
    assert _conflict(said).first_python == "3.9"


def test_a_release_that_depends_on_a_url_is_a_bad_one(uv, publish):
    publish("main", "a", {"1": 2020}, requires=["b @ git+https://example.invalid/b.git"])
    with pytest.raises(Unresolvable) as raised:
        resolve(uv, "a")
    failure = raised.value.failure
    assert (failure.kind, failure.versions) == (Kind.KNOWN_BAD_RELEASE, {"a": "!=1"})


def test_a_lower_bound_that_came_after_the_date_is_late(uv, publish):
    publish("main", "a", {"1": 2020, "2": 2022})
    with pytest.raises(Unresolvable) as raised:
        resolve(uv, "a>=2")
    assert raised.value.failure.late == ("a",)
    said = "Because b>1.1 was published after the exclude newer time and c==2 depends on b>=1.3, we can"
    assert _conflict(said).late == ("b",)


@pytest.mark.parametrize("requirement", ["a==2", "a>=1"])
def test_an_invalid_bound_names_the_release_that_has_it(uv, publish, requirement):
    publish("main", "a", {"1": 2019, "2": 2020}, requires=["b (>=2011k)"])
    with pytest.raises(Unresolvable) as raised:
        resolve(uv, requirement)
    assert (raised.value.failure.kind, raised.value.failure.versions) == (Kind.BUILD, {"a": "2"}), (
        raised.value
    )


def test_an_index_with_dates_gives_no_note(uv, publish):
    publish("main", "a", {"1": 2020, "2": 2022})
    assert (resolve(uv, "a"), uv.notes) == ({"a": "1"}, [])


def test_an_index_without_dates_is_locked_against(uv, publish):
    publish("main", "a", ["1", "2"], ["b_c"])
    publish("main", "b_c", ["3"])
    assert resolve(uv, "a") == {"a": "2", "b-c": "3"}
    (note,) = uv.notes
    assert note.severity == "warning" and "the date cannot be kept" in note.message


@pytest.mark.parametrize("place", ["main", "extra", "links"])
def test_one_undated_package_leaves_the_date_of_the_others(uv, publish, site, place):
    publish("main", "pip", {"1": 2020})
    publish("main", "a", {"1": 2020, "2": 2022})
    publish(place, "own", ["1", "2"], ["a"])
    places = {
        "extra": {"indexes": (f"{site[0]}/extra",)},
        "links": {"find_links": (f"{site[0]}/links/own/",)},
    }
    if place != "links":  # uv takes the undated files of a page of links by itself.
        with pytest.raises(Unresolvable) as raised:
            resolve(uv, "own", **places.get(place, {}))
        assert (raised.value.failure.kind, raised.value.failure.packages) == (Kind.UNDATED, ("own",))
    assert resolve(uv, "own", lifted=("own",), **places.get(place, {})) == {"a": "1", "own": "2"}
    (note,) = uv.notes
    assert "no upload times for own, so the date cannot be kept" in note.message


def test_an_undated_copy_of_the_index_does_not_lift_the_date(uv, publish, site):
    publish("main", "a", {"1": 2020, "2": 2022})
    publish("extra", "a", ["1", "2"])
    assert resolve(uv, "a", indexes=(f"{site[0]}/extra",)) == {"a": "1"}
    assert "dated files from another were taken" in uv.notes[0].message


def test_a_real_conflict_on_an_undated_index_stays_one(uv, publish):
    publish("main", "a", ["1"])
    for requirement in ("a>1", "absent"):
        with pytest.raises(Unresolvable) as raised:
            resolve(uv, requirement)
        assert raised.value.failure.kind == Kind.PIP_CONFLICT and not raised.value.failure.late


@pytest.mark.parametrize(
    "answer",
    [
        LOGIN,
        (302, {"Location": "/login"}, b""),
        (200, {"Content-Type": "text/plain"}, b"who are you?"),
        (200, JSON, b'{"error": 1}'),
        *((status, {}, b"") for status in (401, 403, 407, 429, 500)),
    ],
)
@pytest.mark.parametrize("place", ["main", "extra", "links"])
def test_a_source_that_does_not_deliver_is_no_conflict(uv, publish, site, place, answer):
    url, answers = site
    publish("main", "a", {"1": 2020})
    answers |= {f"/{place}/a/": answer, "/login": LOGIN}
    places = {"extra": {"indexes": (f"{url}/extra",)}, "links": {"find_links": (f"{url}/links/a/",)}}
    for requirement in ("a==2", "a>=2"):
        with pytest.raises(SourceUnavailable) as raised:
            resolve(uv, requirement, **places.get(place, {}))
        assert raised.value.failure.kind == Kind.NETWORK


@pytest.mark.parametrize("file", ["a-1.tar.gz", "a-1-py3-none-any.whl"])
def test_a_login_page_in_place_of_a_file_is_no_failed_build(uv, site, file):
    site[1].update({"/main/a/": (200, {}, f'<a href="/{file}">{file}</a>'.encode()), f"/{file}": LOGIN})
    with pytest.raises(SourceUnavailable):
        resolve(uv, "a")


def test_a_file_is_fetched_once_from_a_mirror_that_sends_no_cache_headers(uv, publish, site):
    publish("main", "tiny", {"1.0": 2020})
    resolve(uv, "tiny")
    del site[1]["/tiny-1.0-py3-none-any.whl"]
    assert resolve(uv, "tiny") == {"tiny": "1.0"}


@pytest.mark.parametrize(
    ("said", "packages"),
    [
        ("And because you require a>=3.6.4 and b-c==2020.11.13, we can conclude", ("a", "b-c")),
        ("And because you require a==1 and you require b, we can conclude", ("a", "b")),
        ("Because you require a==1 and b==2 depends on a>1, we can conclude", ("a",)),
    ],
)
def test_a_conflict_names_every_requirement_in_it(said, packages):
    assert _conflict(said).packages == packages


@pytest.mark.parametrize(
    ("said", "late"),
    [
        ("Because a-b>=0.6.0 was yanked (reason: old version) and c>=1 depends on a-b>=0.6.0", ("a-b",)),
        ("Because all versions of a were yanked and you require a", ("a",)),
        ("Because a>=2 depends on b>=2 and a==1 was yanked", ()),
    ],
)
def test_a_package_whose_releases_of_the_time_were_all_yanked_is_late(said, late):
    assert _conflict(said).late == late


@pytest.mark.parametrize(
    ("version", "first"),
    [("1.2", "Try another release with --with 'a!=1.2', or"), ("file:///a", "Correct its packaging, or")],
)
def test_a_failed_build_offers_options_that_can_be_pasted(version, first):
    assert BuildFailed("a", version, "error").findings[0].remedy.startswith(first)


@pytest.mark.parametrize(
    "said", ["[WARNING] Unable to import torch, so", "AssertionError: torch is required for ops"]
)
def test_a_build_may_name_the_module_that_it_lacks_in_its_own_words(said):
    assert BuildFailed("a", "1", said).failure.modules == ("torch",)
