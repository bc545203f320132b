"""An old source distribution is given to the build backend as pip once ran it."""

import io
import tarfile

from provisioner.tools import sdists

SETUP = b"# coding: latin-1\r\nfrom __future__ import division\r\n__builtins__.FLAG = '\xe9' + __name__\r\n"


def rewritten(tmp_path, files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for name, data in files.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    sdists.write_with_script(content.getvalue(), path := tmp_path / "a-1.tar.gz")
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def test_a_setup_py_may_set_a_flag_in_builtins(tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.FLAG", "", raising=False)
    script = rewritten(tmp_path, {"a-1/setup.py": SETUP})["a-1/setup.py"]
    exec(script, {"__file__": "setup.py"})
    assert eval("FLAG") == "\xe9__main__"


def test_other_files_stay_as_they_are(tmp_path):
    files = {"a-1/setup.py": b"setup()", "a-1/inner/setup.py": SETUP, "a-1/empty": b""}
    assert rewritten(tmp_path, files) == files
