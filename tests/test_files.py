import codecs
import os
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from provisioner.core import files
from provisioner.core.errors import BadInput


@settings(derandomize=True, database=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\ufeff")))
def test_valid_utf8_is_never_misread(text):
    assert files.decode(text.encode()) == text


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (codecs.BOM_UTF8 + b"six # caf\xe9\r\n", "six # caf\ufffd\n"),
        (codecs.BOM_UTF16_BE + "six # café\r".encode("utf-16-be"), "six # café\n"),
        ("# coding: latin-1\nÃ©§¤".encode(), "# coding: latin-1\nÃ©§¤"),
    ],
)
def test_marks_and_stray_bytes(data, text):
    assert files.decode(data) == text


@pytest.mark.timeout(60)
def test_devices_and_pipes_neither_hang_nor_fill_memory(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", Path("/dev/zero"), tmp_path):
        with pytest.raises(BadInput, match="not a regular file"):
            files.read_toml(path)
    assert files.read_text(tmp_path / "pipe", pipe=True) == ""
    with pytest.raises(BadInput, match="too large"):
        files.read_text(Path("/dev/zero"), pipe=True)


def test_a_pipe_with_a_writer_is_read():
    reader, writer = os.pipe()
    os.write(writer, b"words")
    os.close(writer)
    assert files.read_text(Path(f"/dev/fd/{reader}"), pipe=True) == "words"
    os.close(reader)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "pyproject.toml").open("wb") as stream:
        stream.truncate(300_000_000)
    tracemalloc.start()
    with pytest.raises(BadInput, match="too large"):
        files.read_toml(tmp_path / "pyproject.toml")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1_000_000


@pytest.mark.parametrize("value", ["[" * 5000 + "]" * 5000, "9" * 5000, "0x" + "f" * 5000], ids=len)
def test_toml_that_python_cannot_hold(tmp_path, value):
    (tmp_path / "a.toml").write_text(f"format = {value}")
    with pytest.raises(BadInput, match="nests too deeply, or has a huge number"):
        files.read_toml(tmp_path / "a.toml")
