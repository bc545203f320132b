import base64
import datetime
import json
import ssl
import subprocess
import sys

import pytest

from provisioner.core.errors import SourceUnavailable
from provisioner.tools import index
from tests.support.index import ACCESS_DENIED, tiny_wheel

JSON = {"Content-Type": "application/vnd.pypi.simple.v1+json"}
LINK = b'<a href="../../a-1.0.tar.gz#sha256=0">a</a>'


@pytest.fixture(autouse=True)
def _afresh(monkeypatch):
    index.listing.cache_clear()
    monkeypatch.setattr(index, "_ATTEMPTS", 1)


def test_dates_come_from_json_and_files_from_html_too(site):
    url, answers = site
    files = [{"url": "/a-1.0.tar.gz", "upload-time": "2020-02-03T04:05:06.789012Z"}]
    answers |= {"/json/a/": (200, JSON, json.dumps({"files": files}).encode()), "/html/a/": (200, {}, LINK)}
    assert index.released(f"{url}/json", "a", "1.0") == datetime.date(2020, 2, 3)
    assert index.uploads(f"{url}/html", "a") == []
    assert index.sdist(f"{url}/html", "a", "1.0").url == f"{url}/a-1.0.tar.gz"
    assert index.files(f"{url}/html", "absent") == ()


def test_a_login_comes_from_netrc(site, tmp_path, monkeypatch):
    url, answers = site
    login = f"Basic {base64.b64encode(b'me:s3cret').decode()}"
    answers["*"] = lambda asked: (200 if asked.headers["Authorization"] == login else 401, {}, LINK)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("NETRC", raising=False)
    with pytest.raises(SourceUnavailable, match="401"):
        index.files(url, "a")
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login me password s3cret\n")
    (tmp_path / ".netrc").chmod(0o600)
    assert index.content(index.files(url, "a")[0]) == LINK


@pytest.mark.parametrize(
    "answer",
    [
        (200, {}, b'<form><input name="user"></form><a href="/help">Help</a>'),
        (200, {}, b"<p>Please sign in</p>"),
        (200, JSON, b"[]"),
        (200, JSON, b'{"files": [{"url": "a-1.zip", "upload-time": 3}]}'),
        (200, {"Content-Length": 999}, LINK),
        (302, {"Location": "/a/"}, b""),
        (503, {}, b""),
    ],
)
def test_what_is_no_list_of_files_is_not_taken_for_an_empty_one(site, answer):
    site[1]["*"] = answer
    with pytest.raises(SourceUnavailable):
        index.files(site[0], "a")


def test_a_server_cannot_name_a_file_of_this_machine(site, tmp_path):
    url, answers = site
    local = tiny_wheel(tmp_path, "a", "1.0").as_uri()
    answers |= {"/a/": (200, {}, f'<a href="{local}">a</a>'.encode()), "/b": (302, {"Location": local}, b"")}
    assert index.files(url, "a") == ()
    with pytest.raises(SourceUnavailable, match="redirects"):
        index.content(index.IndexFile("b", f"{url}/b"))


def test_a_wheels_requirements_are_read_from_the_server(site, tmp_path):
    site[1]["*"] = (200, {}, tiny_wheel(tmp_path, "a", "1.0", ["b>=2"]).read_bytes())
    assert index.requirements(index.IndexFile("a.whl", f"{site[0]}/a.whl")) == ["b>=2"]


def test_the_client_is_loaded_only_to_read_an_index():
    modules = "provisioner.cli.app, provisioner.commands.plan, provisioner.commands.create"
    code = f"import sys, {modules}; sys.exit('httpx2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_wheel_is_searched_for_a_name_without_being_installed(tmp_path):
    wheel = tiny_wheel(tmp_path, "big", "1", code="def here(): ...  # not elsewhere")
    file = index.IndexFile(wheel.name, wheel.as_uri())
    assert [index.mentions(file, name) for name in ("big.here", "big.elsewhere", "big.__init__")] == [
        True,
        False,
        True,
    ]


def test_only_an_object_stores_refusal_means_that_a_file_is_missing(site):
    url, answers = site
    answers |= {"/bucket": (403, {}, ACCESS_DENIED), "/proxy": (403, {}, b"<h1>Blocked by policy</h1>")}
    assert not index.exists(f"{url}/bucket")
    with pytest.raises(index.Forbidden, match="403"):
        index.exists(f"{url}/proxy")


@pytest.mark.parametrize("named", ["", "/missing.pem"])
def test_the_systems_certificates_are_found_where_openssl_does_not_look(monkeypatch, named):
    nowhere = ssl.get_default_verify_paths()._replace(
        cafile=None, capath=None, openssl_cafile="/missing", openssl_capath="/missing"
    )
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: nowhere)
    monkeypatch.setattr(ssl.SSLContext, "set_default_verify_paths", lambda _: None)
    monkeypatch.setattr(index, "pip_setting", lambda _: None)
    for variable in ("SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", named)
    assert index._certificates().get_ca_certs()
