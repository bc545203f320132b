import json
import os

import pytest

from provisioner.target.host import Gpu, Host
from provisioner.verify.extensions import check_extensions
from tests.verify.test_audit import Prefix

A100 = Host(name="h", driver="580.65", gpus=(Gpu("A100", "8.0"),), glibc="2.36", arch="x86_64")


@pytest.mark.parametrize(
    ("file", "older", "cause"),
    [
        ("demo/_C.cpython-311-x86_64-linux-gnu.so", True, "gpu-too-new"),
        ("demo/_C.so", False, "gpu-too-new"),
        ("demo/_C.abi3.so", False, "gpu-too-new"),
        ("demo/_C.cpython-38-x86_64-linux-gnu.so", False, "cpu-only-build"),
        ("vendor/libold.so", True, "cpu-only-build"),
        (".venv/lib/python3.11/site-packages/_C.cpython-311-x86_64-linux-gnu.so", False, "cpu-only-build"),
    ],
)
def test_which_of_the_projects_files_are_judged(tmp_path, catalog, file, older, cause):
    made = Prefix(tmp_path, catalog)
    made.site.mkdir(parents=True)
    (records := tmp_path / "env/conda-meta").mkdir()
    os.utime(records, (2, 2))
    os.utime(made.library(tmp_path / "project" / file, sm=70), (1, 1) if older else (3, 3))
    check = check_extensions(tmp_path / "env", tmp_path / "project", ["."], [A100])
    assert [finding.cause for finding in check.findings] == [cause]


def test_what_the_generation_keeps_is_judged_and_not_what_lies_in_the_project(tmp_path, catalog):
    made, project = Prefix(tmp_path, catalog), tmp_path / "a project"
    (info := made.site / "demo-1.dist-info").mkdir(parents=True)
    made.library(project / "demo/_C.cpython-311-x86_64-linux-gnu.so", sm=70)
    kept = made.library(tmp_path / "env/.provision/builds/x/demo/_C.cpython-311-x86_64-linux-gnu.so", sm=80)
    (info / "RECORD").write_text(f"{os.path.relpath(kept, made.site)},,\n")
    (info / "direct_url.json").write_text(json.dumps({"url": project.as_uri(), "dir_info": {}}))
    check = check_extensions(tmp_path / "env", project, ["."], [A100])
    assert (check.status, check.findings) == ("pass", ())
