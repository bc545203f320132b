"""The file format: what is written reads back, and nothing else is accepted."""

import gzip
import hashlib
import io
import json
import tarfile

import pytest

from provisioner.bundle.reader import unpack
from provisioner.bundle.writer import WrongHash, writing
from provisioner.core.errors import BadInput
from tests.support.cli import causes

CONTENTS = {"bin/micromamba": b"program", f"wheels/{'long' * 40}-1.0+cu118.whl": b"w" * 1500, "empty": b""}


@pytest.fixture
def bundle(tmp_path):
    with writing(tmp_path / "b.tar") as writer:
        for name, data in CONTENTS.items():
            writer.add(name, io.BytesIO(data))
        writer.finish("x86_64", {})
    return tmp_path / "b.tar"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "deep" / "out").mkdir(parents=True)
    return tmp_path / "deep" / "out"


def repack(bundle, extra=None, listed=True, drop=None, edit=lambda manifest: None):
    """Writes the bundle again with tarfile. `extra` is an empty member to add."""
    with tarfile.open(bundle) as old:
        members = [(entry, old.extractfile(entry).read()) for entry in old if entry.name != drop]
    listing, text = members.pop()
    manifest = json.loads(text)
    if extra:
        members.append((extra, b""))
        if listed:
            manifest["members"][extra.name] = {"sha256": hashlib.sha256().hexdigest(), "size": 0}
    edit(manifest)
    text = json.dumps(manifest).encode()
    listing.size = len(text)
    with tarfile.open(bundle, "w") as new:
        for entry, data in [(listing, text), *members]:
            new.addfile(entry, io.BytesIO(data))


def member(name, kind=tarfile.REGTYPE):
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname = kind, "empty" if kind in (tarfile.SYMTYPE, tarfile.LNKTYPE) else ""
    return entry


def test_what_is_written_is_unpacked_and_is_an_ordinary_tar(bundle, folder):
    assert set(unpack(bundle, folder).members) == set(CONTENTS)
    assert {name: (folder / name).read_bytes() for name in CONTENTS} == CONTENTS
    assert (folder / "bin/micromamba").stat().st_mode & 0o111
    with tarfile.open(bundle) as archive:
        assert archive.getnames() == [*CONTENTS, "bundle.json"]


def test_the_order_of_members_does_not_matter(bundle, folder):
    repack(bundle)
    assert set(unpack(bundle, folder).members) == set(CONTENTS)


def test_a_file_with_the_wrong_hash_leaves_no_trace(tmp_path, folder):
    with writing(tmp_path / "b.tar") as writer:
        with pytest.raises(WrongHash):
            writer.add("a", io.BytesIO(b"x" * 9000), "0" * 64)
        writer.add("a", io.BytesIO(b"good"), hashlib.md5(b"good").hexdigest())
        writer.finish("x86_64", {})
    assert list(unpack(tmp_path / "b.tar", folder).members) == ["a"]


def test_an_interrupted_write_keeps_the_old_bundle(bundle):
    before = bundle.read_bytes()
    with pytest.raises(KeyboardInterrupt), writing(bundle) as writer:
        writer.add("a", io.BytesIO(b"new"))
        raise KeyboardInterrupt
    assert bundle.read_bytes() == before
    assert list(bundle.parent.iterdir()) == [bundle]


def test_every_truncation_is_refused(bundle, folder):
    whole = bundle.read_bytes()
    for length in (*range(0, len(whole), 128), len(whole) - 1):
        bundle.write_bytes(whole[:length])
        with pytest.raises(BadInput, match="damaged"):
            unpack(bundle, folder)


def test_a_changed_byte_is_refused_or_changes_no_file(bundle, tmp_path):
    whole = bundle.read_bytes()
    for position in range(0, len(whole), 13):
        bundle.write_bytes(whole[:position] + bytes([whole[position] ^ 0x41]) + whole[position + 1 :])
        (out := tmp_path / str(position)).mkdir()
        try:
            unpack(bundle, out)
        except BadInput:
            continue
        assert {name: (out / name).read_bytes() for name in CONTENTS} == CONTENTS


@pytest.mark.parametrize(
    ("name", "kind", "why"),
    [
        ("{tmp}/absolute", tarfile.REGTYPE, "not a plain relative path"),
        ("../outside", tarfile.REGTYPE, "not a plain relative path"),
        ("wheels/../../outside", tarfile.REGTYPE, "not a plain relative path"),
        ("line\nbreak", tarfile.REGTYPE, "not a plain relative path"),
        ("link", tarfile.SYMTYPE, "not a regular file"),
        ("link", tarfile.LNKTYPE, "not a regular file"),
        ("device", tarfile.CHRTYPE, "not a regular file"),
        ("device", tarfile.BLKTYPE, "not a regular file"),
        ("pipe", tarfile.FIFOTYPE, "not a regular file"),
        ("empty", tarfile.REGTYPE, "occurs twice"),
        ("empty/inside", tarfile.REGTYPE, "occurs twice"),
    ],
)
def test_an_unsafe_member_is_refused_before_anything_is_written(bundle, folder, tmp_path, name, kind, why):
    repack(bundle, member(name.format(tmp=tmp_path), kind))
    with pytest.raises(BadInput, match=f"unsafe.*{why}"):
        unpack(bundle, folder)
    assert set(tmp_path.rglob("*")) == {bundle, folder, folder.parent}


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"extra": member("stowaway"), "listed": False}, "not listed"),
        ({"drop": "empty"}, "'empty' is missing"),
        ({"edit": lambda m: m["members"]["empty"].update(size=1)}, "recorded size"),
        ({"edit": lambda m: m["members"]["empty"].update(sha256="0" * 64)}, "recorded hash"),
        ({"edit": lambda m: m.pop("format")}, "malformed"),
        ({"edit": lambda m: m.update(stacks={"s": {"built": {"a": "empty"}}})}, "malformed"),
    ],
)
def test_contents_and_manifest_must_agree(bundle, folder, change, why):
    repack(bundle, **change)
    with pytest.raises(BadInput, match=why):
        unpack(bundle, folder)


def test_a_newer_format_says_to_upgrade_whatever_it_holds(bundle, folder):
    repack(bundle, member("link", tarfile.SYMTYPE), edit=lambda m: m.update(format=2, members=[]))
    with pytest.raises(BadInput, match="format 2") as raised:
        unpack(bundle, folder)
    assert raised.value.findings[0].remedy == "Upgrade provision."


def test_a_compressed_bundle_is_named_as_such(bundle, folder):
    bundle.write_bytes(gzip.compress(bundle.read_bytes()))
    with pytest.raises(BadInput, match="compressed"):
        unpack(bundle, folder)


def test_create_refuses_with_status_2_and_leaves_nothing(provision, bundle):
    def refusal(*words):
        return provision.json("create", "e", "--cpu", "--bundle", *words, status=2)

    assert "not a file" in refusal("absent.tar")["findings"][0]["message"]
    assert "contradicts" in refusal(bundle, "--lock", ".")["findings"][0]["message"]
    bundle.write_bytes(bundle.read_bytes()[:2000])
    assert causes(refusal(bundle)) == ["files-damaged"]
    assert not [*provision.home.glob("unpacked/*"), *provision.home.glob("generations/*")]


def test_bundle_names_both_places_that_it_looked_in(provision):
    said = provision("bundle", "e", "--output", "e.tar", status=2).stderr
    assert "no environment 'e'" in said and "lockfiles/e" in said
    assert not list(provision.folder.glob("*e.tar*"))
