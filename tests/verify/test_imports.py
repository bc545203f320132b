import os
import venv

import pytest

from provisioner.envs.inventory import distributions
from provisioner.verify.imports import check_imports, excuses, modules
from provisioner.verify.probe_process import Interpreter


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        (None, ["styles"]),
        (["plots.pth"], ["styles"]),
        (["plots/__init__.py"], ["plots"]),
        (["plots-1.0.dist-info/top_level.txt"], []),
    ],
)
def test_a_package_of_data_alone_has_no_module_to_import(tmp_path, recorded, expected):
    (record := tmp_path / "plots-1.0.dist-info").mkdir()
    (record / "top_level.txt").write_text("styles\n")
    if recorded:
        (record / "RECORD").write_text("".join(f"{path},,\n" for path in recorded))
    assert modules(distributions([tmp_path])["plots"]) == expected


@pytest.mark.parametrize(
    ("said", "has_gpu", "wants_gpu", "severity"),
    [
        ("libcuda.so.1: cannot open shared object file", False, True, "warning"),
        ("libcuda.so.1: cannot open shared object file", False, False, "error"),
        ("libcuda.so.1: cannot open shared object file", True, True, "error"),
        ("libtorch_cuda_cu.so: cannot open shared object file", False, True, "error"),
        ("NVML Shared Library Not Found", False, False, "warning"),
        ("NVML Shared Library Not Found", True, True, "error"),
        ("Could not find kaggle.json.", True, True, "warning"),
        ("cannot connect to X server", True, True, "warning"),
    ],
)
def test_a_package_may_need_the_driver_a_login_or_a_display_to_import(
    tmp_path, catalog, said, has_gpu, wants_gpu, severity
):
    venv.create(tmp_path, symlinks=True)
    (site,) = tmp_path.glob("lib/*/site-packages")
    (record := site / "picker-1.0.dist-info").mkdir()
    (record / "RECORD").write_text("picker.py,,\n")
    (site / "picker.py").write_text(f"raise ImportError({said!r})")
    interpreter = Interpreter(tmp_path, tmp_path / "bin/python", dict(os.environ))
    allowed = excuses(catalog, has_gpu=has_gpu, wants_gpu=wants_gpu)
    check, to_mend = check_imports(interpreter, ["picker"], [], {}, "", allowed)
    assert ([each.severity for each in check.findings], bool(to_mend)) == ([severity], severity == "error")
