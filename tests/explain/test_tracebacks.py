"""Tracebacks that this Python prints for small broken packages, and the forms of other Pythons."""

import subprocess
import sys

import pytest

from provisioner.explain.tracebacks import Frame, Missing, read_traceback
from tests.explain.logs import DISGUISES

SITE = "/env/lib/python3.7/site-packages"


@pytest.fixture
def printed(tmp_path):
    """What a script prints that imports `outer`, with this source, beside `inner`."""

    def run(outer, inner=""):
        site = tmp_path / "site-packages"
        for name, source in (("outer", outer), ("inner", inner)):
            (site / name).mkdir(parents=True)
            (site / name / "__init__.py").write_text(source)
        (tmp_path / "train.py").write_text(f"import sys; sys.path.append({str(site)!r})\nimport outer\n")
        command = [sys.executable, "-B", tmp_path / "train.py"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stderr

    return run


GONE = Missing("name", "gone", "inner")
TRY = "try:\n    import absent\nexcept ImportError as e:\n    "
REAL = {
    "a module": ("import absent.part", "", "outer", "absent", Missing("module", "absent")),
    "a submodule": ("import inner.ops", "", "outer", "inner", Missing("module", "inner.ops")),
    "through importlib": (
        "import importlib; importlib.import_module('absent')",
        *("", "outer", "absent", Missing("module", "absent")),
    ),
    "an imported name": ("from inner import gone", "", "outer", "inner", GONE),
    "an attribute": ("import inner; inner.gone", "", "outer", "inner", GONE),
    "a removed name": (
        "import inner; inner.gone",
        "def __getattr__(name): raise AttributeError(f'`inn.{name}` was removed in 2.0.')",
        *("outer", "inner", GONE),
    ),
    "one inside another": ("import inner; inner.f()", "def f(): raise TypeError", "outer", "inner", None),
    "a library": (
        "import inner",
        "import ctypes; ctypes.CDLL('libabsent.so.1')",
        *("outer", "inner", Missing("library", "libabsent.so.1")),
    ),
    "a program": (
        "import subprocess; subprocess.run(['absent-tool'])",
        *("", None, "outer", Missing("program", "absent-tool")),
    ),
    "a program behind a shell": (
        "import subprocess; subprocess.check_call('absent-tool -v', shell=True)",
        *("", None, "outer", Missing("program", "absent-tool")),
    ),
    "a data file": ("open('absent.csv')", "", None, "outer", None),
    "a cause": (TRY + "raise ValueError('no') from e", "", "outer", "absent", Missing("module", "absent")),
    "a complaint": (TRY + "raise ImportError('get it')", "", "outer", "absent", Missing("module", "absent")),
    "a fallback": (TRY + "from inner import gone", "", "outer", "inner", GONE),
    "a faulty handler": (TRY + "1 / 0", "", None, "outer", None),
}


@pytest.mark.parametrize(("outer", "inner", "importer", "imported", "missing"), REAL.values(), ids=REAL)
def test_who_lacks_what(printed, outer, inner, importer, imported, missing):
    text = printed(outer, inner)
    raised = read_traceback(text)
    assert (raised.importer, raised.imported, raised.missing) == (importer, imported, missing)
    for disguise in ("colour", "crlf", "quoted", "rank", "srun", "timestamp", "ray", "boxed"):
        assert read_traceback(DISGUISES[disguise](text)) == raised, disguise


def test_type_message_and_frames(printed, tmp_path):
    raised = read_traceback(printed("class Odd(Exception): pass\n\nraise Odd('one\\ntwo')"))
    assert (raised.type, raised.message) == ("outer.Odd", "one\ntwo")
    assert raised.frames == (
        Frame(str(tmp_path / "train.py"), 2),
        Frame(str(tmp_path / "site-packages/outer/__init__.py"), 3),
    )


def test_a_syntax_error_ends_at_its_line(printed):
    raised = read_traceback(printed("\ndef f(:\n"))
    assert (raised.type, raised.frames[-1].line, raised.imported) == ("SyntaxError", 2, "outer")


def test_the_programs_own_fault_names_no_package():
    raised = read_traceback(f'  File "{SITE}/click/core.py", line 9\n  File "a.py", line 3\nKeyError: 1')
    assert (raised.importer, raised.imported, raised.frames[-1]) == (None, None, Frame("a.py", 3))


def test_a_namespace_package():
    frames = f'File "{SITE}/board/a_pb2.py", line 4\nFile "{SITE}/google/protobuf/descriptor.py", line 5\n'
    raised = read_traceback(frames + "TypeError: Descriptors cannot be created directly.")
    assert (raised.importer, raised.imported) == ("board", "google.protobuf")


@pytest.mark.parametrize(
    "frame",
    [
        f'  File "{SITE}/outer/a.py", line 7, in <module>\n    f(\n    ~^\n    ...<2 lines>...\n    )\n',
        '  File "C:\\env\\Lib\\site-packages\\outer\\a.py", line 7, in f\n',
        f"{SITE}/outer/a.py:7: in <module>\n    import inner\nE   ",
        f"File {SITE}/outer/a.py:7, in f()\n----> 7 import inner\n",
        f'  + Exception Group Traceback:\n  |   File "{SITE}/outer.py", line 7\n  | ',
    ],
    ids=["3.13", "Windows", "pytest", "IPython", "a group"],
)
def test_other_forms(frame):
    raised = read_traceback(frame + "ImportError: cannot import name 'gone' from 'inner' (unknown location)")
    assert (raised.importer, raised.missing, raised.frames[-1].line) == ("outer", GONE, 7)


def test_a_launchers_own_traceback_is_passed_over(printed):
    launcher = f'Traceback (most recent call last):\n  File "{SITE}/launch/run.py", line 1, in main\n'
    text = DISGUISES["rank"](printed("from inner import gone")) + launcher + "launch.ChildFailedError:\n"
    assert read_traceback(text).missing == GONE


def test_the_last_line_alone():
    assert read_traceback("ModuleNotFoundError: No module named 'yaml'").imported == "yaml"


@pytest.mark.parametrize("text", ["", "loss: 0.3\ndone", 'File "a.py", line 3, in f\n    cut_short'])
def test_no_exception(text):
    assert read_traceback(text) is None
