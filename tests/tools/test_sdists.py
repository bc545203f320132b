"""An old source distribution is given to the build backend as pip once ran it."""

import io
import tarfile

import tomli

from provisioner.tools import sdists

SETUP = b"# coding: latin-1\r\nfrom __future__ import division\r\n__builtins__.FLAG = '\xe9' + __name__\r\n"


def rewritten(tmp_path, files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for name, data in files.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    sdists.write_buildable(content.getvalue(), path := tmp_path / "a-1.tar.gz", ["pip"], {".pyx": "cython"})
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def test_a_setup_py_may_set_a_flag_in_builtins(tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.FLAG", "", raising=False)
    script = rewritten(tmp_path, {"a-1/setup.py": SETUP})["a-1/setup.py"]
    exec(script, {"__file__": "setup.py"})
    assert eval("FLAG") == "\xe9__main__"


def test_other_files_stay_as_they_are(tmp_path):
    files = {"a-1/setup.py": b"setup()", "a-1/inner/setup.py": SETUP, "a-1/pyproject.toml": b""}
    assert rewritten(tmp_path, files) == files


def test_an_archive_with_no_pyproject_gets_the_tools_that_it_needs(tmp_path):
    written = rewritten(tmp_path, {"a-1/setup.py": b"", "a-1/a/fast.pyx": b""})["a-1/pyproject.toml"]
    assert tomli.loads(written.decode())["build-system"]["requires"][-2:] == ["pip", "cython"]
