"""What a traceback adds: the two packages, the bound and its direction, and a build's own error."""

import pytest

from provisioner.explain.suspects import explain_import, explain_text
from tests.explain.logs import NO_KERNEL


def trace(last, *packages):
    frames = (f'  File "/env/lib/python3.11/site-packages/{name}/a.py", line 3, in f\n' for name in packages)
    return f'Traceback (most recent call last):\n  File "train.py", line 1\n{"".join(frames)}{last}\n'


def build(last):
    return f"""error: subprocess-exited-with-error
  File "/tmp/pip-build-env-x/site-packages/setuptools/build_meta.py", line 9
  File "<string>", line 2
{last}
[end of output]
ERROR: Failed building wheel for a"""


NO_MODULE = "ModuleNotFoundError: No module named '{}'".format
NO_TRITON_OPS = trace(NO_MODULE("triton.ops"), "bitsandbytes")
DRIFT = "python-package-drift"
# The log, its first suspect, and words of the message and of the remedy.
CASES = {
    "upgrade the importer": (NO_TRITON_OPS, DRIFT, "bitsandbytes uses triton.ops", "'bitsandbytes>=0.45.1'"),
    "hold the imported back": (trace(NO_MODULE("triton.ops"), "other"), DRIFT, "3.2 removed", "'triton<3.2'"),
    "a package of another name": (
        trace("AttributeError: module 'PIL.Image' has no attribute 'ANTIALIAS'"),
        *(DRIFT, "PIL.Image.ANTIALIAS", "'pillow<10'"),
    ),
    "a correction for the pair": (
        trace("TypeError: odd", "numba", "numpy"),
        *(DRIFT, "numba fails inside numpy", "numba<0.57 needs `numpy<1.24`"),
    ),
    "no known bound": (
        trace("ImportError: cannot import name 'x' from 'inner'", "outer"),
        *(DRIFT, "outer uses inner.x, which inner does not have", "take inner back, or outer"),
    ),
    "a known module": (trace(NO_MODULE("yaml")), "undeclared-import", "imports yaml", "`pip install pyyaml`"),
    "an unknown module": (
        trace(NO_MODULE("odd")),
        "undeclared-import",
        "imports odd",
        "package that has odd",
    ),
    "a newer Python": (
        trace(NO_MODULE("imp"), "outer"),
        "python-too-new",
        "outer uses",
        "Python 3.11 or older",
    ),
    "a program": (
        "File \"/lib/python3.9/subprocess.py\", line 1\nFileNotFoundError: No such file or directory: 'sox'",
        *("program-missing", "`sox`", "PATH"),
    ),
    "an isolated build": (build(NO_MODULE("torch")), "build-isolation", "torch", "--no-build-isolation"),
    "a build's setuptools": (build(NO_MODULE("pkg_resources")), DRIFT, "pkg_resources", "'setuptools<82'"),
    "a build's unknown error": (build("ValueError: odd"), "install-failed", "ValueError: odd", "--without"),
    "gcc": (
        build("#error -- unsupported GNU version! gcc versions later than 11 are not supported!"),
        *("compiler-too-new", "later than 11", "CXX"),
    ),
    "Python's headers": (
        build("a.c:5: fatal error: Python.h: No such file or directory"),
        *("python-headers-missing", "Python.h", "python3-dev"),
    ),
    "CUDA's headers": (
        build("a.h:6: fatal error: cusparse.h: No such file or directory"),
        *("nvcc-missing", "cusparse.h", "CUDA_HOME"),
    ),
    "shared memory": (
        "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.",
        *("shared-memory-small", "/dev/shm", "--shm-size"),
    ),
    "no display": ("qt.qpa.xcb: could not connect to display", "no-display", "display", "xvfb-run"),
    "after suspend": ("failed call to cuInit: CUDA_ERROR_UNKNOWN", "driver-needs-reload", "suspend", "rmmod"),
    "a GPU's name": (NO_KERNEL + "GPU: RTX 4090", "gpu-too-new", "The RTX 4090 is", "newer CUDA"),
}


@pytest.mark.parametrize(("log", "cause", "said", "advised"), CASES.values(), ids=CASES)
def test_the_first_suspect_and_its_remedy(catalog, log, cause, said, advised):
    first = explain_text(log, catalog)[0]
    assert first.cause == cause
    assert said in first.message and advised in first.remedy


def test_installed_versions_are_named(catalog):
    finding = explain_import(NO_TRITON_OPS, {"bitsandbytes": "0.43.1", "triton": "3.2.0"}, catalog)
    assert finding.message == "bitsandbytes 0.43.1 uses triton.ops, which triton 3.2 removed."


def test_a_bound_that_already_holds_is_not_advised(catalog):
    assert "triton<" not in explain_import(NO_TRITON_OPS, {"triton": "1.0.0"}, catalog).remedy
    inside = trace("TypeError: odd", "numba", "numpy")
    assert "numpy<" not in explain_import(inside, {"numpy": "1.23.5"}, catalog).remedy
    assert "numpy<" not in explain_import(inside, {"numba": "0.60.0"}, catalog).remedy


def test_the_programs_own_fault_has_no_suspect(catalog):
    assert explain_import(trace("KeyError: 'label'"), {}, catalog) is None
