import hashlib

import pytest

from provisioner.bundle.downloads import Finder, download
from provisioner.bundle.writer import WrongHash, writing
from provisioner.core.errors import BadInput, SourceUnavailable
from provisioner.core.redact import with_login

FILE = "a-1+cu118-py3-none-any.whl"
HASH = hashlib.sha256(b"right").hexdigest()


@pytest.fixture(scope="module")
def url(server):
    root, url = server
    for folder, data in (("right", b"right"), ("wrong", b"wrong")):
        (root / folder).mkdir()
        (root / folder / FILE).write_bytes(data)
    link = f"../../right/{FILE.replace('+', '%2B')}"
    (root / "html" / "a").mkdir(parents=True)
    (root / "html" / "a" / "index.html").write_text(f"<A x=1 HREF='{link}#sha256=0'>a</A>")
    return url


@pytest.fixture
def writer(tmp_path):
    with writing(tmp_path / "b.tar") as made:
        yield made


def test_a_file_is_found_on_a_private_index(url, writer):
    download(writer, FILE, Finder([], [f"{url}/absent", f"{url}/html"]).addresses("a", FILE), HASH)
    assert writer.members[FILE].sha256 == HASH


def test_a_file_is_found_in_a_folder_or_an_index_on_disk(url, server):
    root = server[0]
    found = Finder([str(root / "right")], [(root / "html").as_uri()]).addresses("a", FILE)
    assert [address.partition("#")[0] for address in found] == [(root / "right" / FILE).as_uri()] * 2


def test_another_file_of_the_same_name_is_passed_over(url, writer):
    with pytest.raises(WrongHash):
        download(writer, FILE, Finder([f"{url}/wrong/"], []).addresses("a", FILE), HASH)
    download(writer, FILE, Finder([f"{url}/wrong/", f"{url}/right/"], []).addresses("a", FILE), HASH)
    with pytest.raises(BadInput, match="two different files"):
        download(writer, FILE, [], "0" * 64)


def test_a_withdrawn_file_is_named(url, writer):
    with pytest.raises(SourceUnavailable, match=r"No source offers a-2\.whl"):
        download(writer, "wheels/a-2.whl", Finder([], [f"{url}/html"]).addresses("a", "a-2.whl"), HASH)


def test_a_password_goes_only_to_its_own_server():
    known = "https://me:pw@index.invalid/simple"
    assert with_login("https://index.invalid/a", [known]) == "https://me:pw@index.invalid/a"
    for other in ("https://files.invalid/a", "http://index.invalid/a", "https://index.invalid:8/a"):
        assert with_login(other, [known]) == other


def test_a_variable_in_a_locked_url_is_expanded_and_never_shown(url, writer, monkeypatch):
    address = f"{url}/${{FOLDER}}/{FILE}"
    with pytest.raises(BadInput, match="needs the variable FOLDER"):
        download(writer, FILE, [address], HASH)
    monkeypatch.setenv("FOLDER", "t0ken")
    with pytest.raises(SourceUnavailable, match=r"/\$\{FOLDER\}/.* answered 404"):
        download(writer, FILE, [address], HASH)
    monkeypatch.setenv("FOLDER", "right")
    download(writer, FILE, [address], HASH)
    assert writer.members[FILE].sha256 == HASH


def test_a_page_cannot_name_a_variable(url, server, writer, monkeypatch):
    monkeypatch.setenv("FOLDER", "right")
    (server[0] / "asking.html").write_text(f'<a href="${{FOLDER}}/{FILE}">a</a>')
    with pytest.raises(SourceUnavailable, match="404"):
        download(writer, FILE, Finder([f"{url}/asking.html"], []).addresses("a", FILE), HASH)
