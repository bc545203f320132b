"""The probe finds a library where the dynamic loader would."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from provisioner.verify.probe_process import Interpreter, probe

SONAME = "libanl.so.1"  # glibc has one too, and Python does not load it.


@pytest.mark.parametrize(
    ("present", "found"),
    [(("rpath", "path", "runpath"), "rpath"), (("path", "runpath"), "path"), (("runpath",), "runpath")],
)
def test_the_systems_copy_of_a_library_comes_last(tmp_path, present, found):
    for folder in present:
        (tmp_path / folder).mkdir()
        build = [
            "cc",
            "-shared",
            "-xc",
            os.devnull,
            f"-Wl,-soname,{SONAME}",
            "-o",
            tmp_path / folder / SONAME,
        ]
        subprocess.run(build, check=True)
    arguments = {"soname": SONAME, "before": [f"{tmp_path}/rpath"], "after": [f"{tmp_path}/runpath"]}
    arguments |= {
        "only_if_loaded": False,
        "query": [],
        "cuda_symbol": "",
        "self_checks": [],
        "lazy_parts": [],
    }
    environ = os.environ | {"LD_LIBRARY_PATH": f"{tmp_path}/path"}
    (answer,) = probe(Interpreter(Path(sys.prefix), Path(sys.executable), environ), [("load", arguments)])
    assert answer["path"] == str(tmp_path / found / SONAME)
