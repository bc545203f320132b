"""The user's extra indexes, with the real uv and indexes on loopback."""

import base64
import datetime
import hashlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from provisioner.core.errors import SourceUnavailable, Unresolvable
from provisioner.core.user_config.indexes import ExtraIndex, extra_indexes
from provisioner.tools import index
from provisioner.tools.pip_tools import PipTools
from provisioner.tools.uv import Question, Trust, Uv, Where
from tests.support.index import backend_wheel, serving, tiny_sdist, tiny_wheel

PYTHON = Path(sys.executable)


class Indexes:
    """`public`, `lab` and any other index, each a folder on one server."""

    def __init__(self, folder, url, asked):
        self.folder, self.url, self.asked = folder, url, asked
        self.add("public", "pip", "1")

    def page(self, place, name):
        return self.folder / place / name.replace("_", "-")

    def add(self, place, name, version, requires=(), code=None):
        return tiny_wheel(self.page(place, name), name, version, requires, code or f"WHO = {place!r}")

    def copy(self, wheel, place):
        (page := self.page(place, wheel.parent.name)).mkdir(parents=True, exist_ok=True)
        (page / wheel.name).write_bytes(wheel.read_bytes())

    def uv(self, *extras, default="public", **trust):
        index.listing.cache_clear()
        extras = extras or (ExtraIndex(f"{self.url}/lab"),)
        return Uv(self.folder / "cache", {"pypi": f"{self.url}/{default}"}, Trust(extras=extras, **trust))

    def public_downloads(self, name):
        return [path for path, _ in self.asked if path.startswith("/public/") and f"/{name}-" in path]


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_ATTEMPTS", 1)
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)
    asked = []
    with serving(tmp_path, asked) as url:
        yield Indexes(tmp_path, url, asked)


def where(**places):
    return Where(python=PYTHON, as_of=datetime.date(2030, 1, 1), **places)


def resolve(resolver, *requirements, supplied=(), **places):
    """A star marks the versions of private packages."""
    question = Question(
        requirements=requirements,
        supplied=supplied,
        python=f"3.{sys.version_info.minor}",
        arch=os.uname().machine,
        glibc="2.28",
    )
    return {n: p.version + "*" * p.private for n, p in resolver.resolve(question, where(**places)).items()}


def installed(uv, target, line, module, **places):
    uv.install([line], where(**places), "--target", str(target))
    return (target / module / "__init__.py").read_text()


@pytest.mark.parametrize("private", ["2.0", "9.0", "9.0+lab", "10.0", "2.0rc1"])
def test_a_private_package_wins_whatever_the_versions(indexes, private):
    indexes.add("public", "lab_utils", "9.0")
    indexes.add("lab", "lab_utils", private)
    assert resolve(indexes.uv(), "Lab.Utils") == {"lab-utils": f"{private}*"}
    assert private == "9.0" or not indexes.public_downloads("lab_utils")


def test_it_wins_in_a_folder_of_wheels_and_over_a_projects_index(indexes):
    indexes.add("theirs", "lab_utils", "9.0")
    wheel = tiny_wheel(indexes.folder / "wheel house", "lab_utils", "2.0")
    uv = indexes.uv(ExtraIndex(wheel.parent.as_uri(), flat=True))
    assert resolve(uv, "lab-utils", indexes=(f"{indexes.url}/theirs",)) == {"lab-utils": "2.0*"}
    assert resolve(indexes.uv(ExtraIndex(wheel.as_uri(), flat=True)), "lab-utils") == {"lab-utils": "2.0*"}


def test_it_wins_over_a_public_release_that_its_own_index_passes_on(indexes):
    indexes.copy(indexes.add("public", "lab_utils", "9.0"), "lab")
    indexes.add("lab", "lab_utils", "2.0")
    assert resolve(indexes.uv(), "lab-utils") == {"lab-utils": "2.0*"}


def test_copies_hide_no_public_release_until_one_differs(indexes):
    indexes.copy(indexes.add("public", "six", "1"), "lab")
    indexes.add("public", "six", "2")
    local = ExtraIndex((indexes.folder / "lab").as_uri())
    assert resolve(indexes.uv(), "six") == resolve(indexes.uv(local), "six") == {"six": "2"}
    indexes.asked.clear()
    assert not indexes.uv(local).private.files("six")
    assert not indexes.asked
    indexes.add("lab", "six", "1")
    assert resolve(indexes.uv(local), "six") == {"six": "1*"}


@pytest.mark.parametrize("squatted", [True, False])
def test_a_public_packages_dependency_may_be_private(indexes, squatted):
    indexes.add("public", "app", "1", ["lab-utils"])
    indexes.add("lab", "lab_utils", "2.0")
    if squatted:
        indexes.add("public", "lab_utils", "9.0")
    assert resolve(indexes.uv(), "app") == {"app": "1", "lab-utils": "2.0*"}


def test_a_private_packages_dependency_is_never_fetched_from_the_public_index(indexes):
    indexes.add("lab", "lab_app", "1", ["lab-utils", "pip"])
    indexes.add("lab", "lab_utils", "2.0")
    indexes.add("public", "lab_utils", "9.0")
    assert resolve(indexes.uv(), "lab-app") == {"lab-app": "1*", "lab-utils": "2.0*", "pip": "1"}
    assert not indexes.public_downloads("lab_utils")


@pytest.mark.parametrize("kind", ["sdist", "folder"])
def test_a_build_requirement_may_be_private(indexes, tmp_path, kind):
    backend_wheel(indexes.page("public", "lab_build"), "lab_build", "9.0", "public")
    backend_wheel(indexes.page("lab", "lab_build"), "lab_build", "2.0", "lab")
    sdist = tiny_sdist(indexes.page("lab", "made"), "made", "lab_build")
    subprocess.run(["tar", "xf", sdist], cwd=tmp_path, check=True)
    line = (tmp_path / "made-1.0").as_uri()
    if kind == "sdist":
        assert resolve(indexes.uv(), "made") == {"made": "1.0*"}
        digest = hashlib.sha256(sdist.read_bytes()).hexdigest()
        line = f"made @ {indexes.uv().private.url_of('made', sdist.name, digest)} --hash=sha256:{digest}"
    assert installed(indexes.uv(), tmp_path / "site", line, "made") == "lab"
    assert not indexes.public_downloads("lab_build")


def test_a_version_that_only_the_public_index_has_is_refused(indexes):
    indexes.add("public", "lab_utils", "9.0")
    indexes.add("lab", "lab_utils", "2.0")
    with pytest.raises(Unresolvable, match=r"lab-utils is private.* which have 2\.0"):
        resolve(indexes.uv(), "lab-utils>=3")


def test_a_private_release_for_another_python_is_not_replaced_by_the_public_one(indexes):
    indexes.add("public", "lab_utils", "2.0")
    wheel = indexes.add("lab", "lab_utils", "2.0")
    wheel.rename(wheel.with_name("lab_utils-2.0-py2-none-any.whl"))
    with pytest.raises(Unresolvable, match="lab-utils is private"):
        resolve(indexes.uv(), "lab-utils")


def test_what_the_plan_or_conda_supplies_is_exempt(indexes):
    indexes.add("public", "torch", "2")
    indexes.add("lab", "torch", "2+cpu")
    assert resolve(indexes.uv(is_exempt="torch".__eq__), "torch") == {"torch": "2"}
    assert resolve(indexes.uv(), "torch", supplied=("torch",)) == {"torch": "2"}


def test_the_private_index_may_be_the_first_and_the_public_one_an_extra(indexes):
    indexes.add("public", "lab_utils", "9.0")
    indexes.add("lab", "lab_utils", "2.0")
    uv = indexes.uv(ExtraIndex(f"{indexes.url}/public"), default="lab")
    assert resolve(uv, "lab-utils", "pip") == {"lab-utils": "2.0*", "pip": "1"}


def test_a_projects_mirror_has_no_say_in_what_is_private(indexes, monkeypatch):
    indexes.copy(indexes.add("public", "six", "2"), "lab")
    indexes.add("theirs", "six", "1")
    indexes.copy(indexes.add("lab", "lab_utils", "2.0"), "theirs")
    indexes.add("theirs", "lab_utils", "9.0")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{indexes.url}/public")
    uv = indexes.uv(default="theirs", project_mirrors={"pypi": f"{indexes.url}/theirs"})
    assert resolve(uv, "six", "lab-utils") == {"six": "1", "lab-utils": "2.0*"}


def test_a_login_is_used_and_never_shown(indexes, site):
    url, answers = site
    wheel, login = indexes.add("lab", "lab_utils", "2.0"), base64.b64encode(b"me:s3cret").decode()

    def guarded(body):
        return lambda r: (200, {}, body) if r.headers["Authorization"] == f"Basic {login}" else (401, {}, b"")

    answers["/lab-utils/"] = guarded(f'<a href="/{wheel.name}">{wheel.name}</a>'.encode())
    answers[f"/{wheel.name}"] = guarded(wheel.read_bytes())
    right, wrong = (ExtraIndex(url.replace("//", f"//me:{word}@")) for word in ("s3cret", "s3cre7"))
    assert resolve(indexes.uv(right), "lab-utils") == {"lab-utils": "2.0*"}
    with pytest.raises(SourceUnavailable, match="401") as raised:
        resolve(indexes.uv(wrong), "lab-utils")
    assert "s3cre" not in repr(raised.value.findings)


def test_403_means_absent_only_where_the_front_page_is_open(indexes, site):
    url, answers = site
    answers["*"] = (403, {}, b"")
    with pytest.raises(SourceUnavailable):
        resolve(indexes.uv(ExtraIndex(url)), "pip")
    answers["/"] = (200, {}, b"")
    assert resolve(indexes.uv(ExtraIndex(url)), "pip") == {"pip": "1"}


def test_an_index_that_is_down_is_an_error_whose_remedy_works(indexes, site, monkeypatch):
    url, answers = site
    answers["*"] = (503, {}, b"")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", url.replace("//", "//me:pw@") + "/simple/")
    (down,) = (extra for extra in extra_indexes() if extra.url.startswith("http://me"))
    with pytest.raises(SourceUnavailable) as raised:
        resolve(indexes.uv(down), "pip")
    export, assignment = shlex.split(raised.value.findings[0].remedy.partition("run: ")[2])
    monkeypatch.setenv(*assignment.split("=", 1))
    assert export == "export" and down not in extra_indexes()


@pytest.mark.network
@pytest.mark.parametrize("public", ["2.0", "9.0"])
def test_pip_tools_takes_the_private_package_too(indexes, toolbox, public):
    indexes.add("lab", "lab_utils", "2.0", ["pip"])
    indexes.add("public", "lab_utils", public, ["absent"])
    resolver = PipTools(toolbox("pip-tools"), indexes.uv())
    assert resolve(resolver, "lab-utils") == {"lab-utils": "2.0*", "pip": "1"}
    assert public == "2.0" or not indexes.public_downloads("lab_utils")


def test_what_a_projects_index_gave_serves_no_other_project(indexes, tmp_path):
    """Neither its wheel of a public release, nor a public source distribution that its tool has built."""
    for place, version in (("public", "1.0"), ("theirs", "2.0")):
        backend_wheel(indexes.page(place, "tool"), "tool", version, place)
        indexes.add(place, "six", "1", code=place)
    tiny_sdist(indexes.page("public", "made"), "made", "tool")
    uv, theirs = indexes.uv(is_users=lambda url: False), (f"{indexes.url}/theirs",)
    assert installed(uv, tmp_path / "a", "made==1.0", "made", indexes=theirs) == "theirs"
    uv.install(["six==1"], where(indexes=theirs), "--no-build", "--target", str(tmp_path / "a"))
    assert (tmp_path / "a/six/__init__.py").read_text() == "theirs"
    assert installed(uv, tmp_path / "b", "made==1.0", "made") == "public"
    assert installed(uv, tmp_path / "b", "six==1", "six") == "public"
