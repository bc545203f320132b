"""Starts small projects under the tests' own Python, which has `packaging` and `yaml`."""

import os
import sys
from pathlib import Path

import pytest

from provisioner.core.failures import Kind
from provisioner.tools import process
from provisioner.verify.entry_points import Starter
from provisioner.verify.probe_process import Interpreter
from tests.support import restricted


@pytest.fixture
def start(tmp_path, catalog):
    def run(files, *named):
        for name, text in ({"main.py": files} if isinstance(files, str) else files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        before = set(tmp_path.rglob("*"))
        interpreter = Interpreter(Path(sys.prefix), Path(sys.executable), os.environ)
        starter = Starter(interpreter, tmp_path, {}, catalog, gpu=False)
        starter.find((), named)
        started = starter.start("")
        assert set(tmp_path.rglob("*")) == before, "Starting wrote into the project."
        return started

    return run


def test_a_scripts_body_is_never_run(start):
    code = """
import os, pathlib, subprocess, helper
open("a", "w")
text = pathlib.Path("b").write_text("x")
os.makedirs(os.path.join("c", "d"))
if os.system("touch e") == 0:
    pass
with open("f", "w") as stream:
    stream.write("x")
for name in "gh":
    helper.touch(name)
@helper.touch("i")
def main(default=helper.touch("j")):
    subprocess.run(["touch", "k"])
class Model(helper.touch("l")):
    helper.touch("m")
if __name__ == "__main__":
    main()
"""
    started = start({"main.py": code, "helper.py": "def touch(name): open(name, 'w')"}, "main.py")
    assert started.project.status == "starts"


@pytest.mark.parametrize(
    "preamble",
    [
        "sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))",
        "R = Path(__file__).resolve().parents[1]\nif str(R) not in sys.path:\n    sys.path.insert(0, str(R))",
        "sys.path += ['.']",
    ],
)
def test_it_gets_the_path_that_the_script_gives_itself(start, preamble):
    code = f"import os, sys\nfrom pathlib import Path\n{preamble}\nimport core"
    assert start({"scripts/a.py": code, "core.py": ""}, "scripts/a.py").project.status == "starts"


def test_a_path_that_cannot_be_known_is_no_failure(start):
    code = "import sys\ndef root(): return '.'\nsys.path.append(root())\nimport core"
    assert start({"scripts/a.py": code, "core.py": ""}, "scripts/a.py").project.status == "unchecked"


@pytest.mark.parametrize(
    ("code", "kind", "name", "packages"),
    [
        ("import absent_thing.inner", Kind.MISSING_MODULE, "absent_thing", ()),
        (
            "def main():\n    import absent_thing\nif __name__ == '__main__':\n    main()",
            Kind.MISSING_MODULE,
            "absent_thing",
            (),
        ),
        (
            "try:\n    import absent_thing\nexcept ImportError:\n    raise",
            Kind.MISSING_MODULE,
            "absent_thing",
            (),
        ),
        ("from packaging.version import Gone", Kind.MISSING_NAME, "packaging.version.Gone", ("packaging",)),
        ("import yaml.gone", Kind.MISSING_NAME, "yaml.gone", ("pyyaml",)),
        ("import yaml as y\ndef f():\n    return y.gone.x()", Kind.MISSING_NAME, "yaml.gone", ("pyyaml",)),
        ("import yaml\nyaml.gone.option = True", Kind.MISSING_NAME, "yaml.gone", ("pyyaml",)),
        ("import caller", Kind.RAISED, "InvalidVersion", ("packaging",)),
        ("import loader", Kind.MISSING_LIBRARY, "libabsent.so.1", ()),
        ("import runner", Kind.MISSING_PROGRAM, "absent-program", ()),
        ("from empty import gone", Kind.OWN_CODE, "ImportError", ()),
        ("def (:", Kind.OWN_CODE, "SyntaxError", ()),
    ],
)
def test_each_kind_of_failure(start, code, kind, name, packages):
    files = {
        "caller.py": "from packaging.version import Version\nVersion('?')",
        "loader.py": "import ctypes\nctypes.CDLL('libabsent.so.1')",
        "runner.py": "import subprocess\nsubprocess.run(['absent-program'])",
        "empty.py": "",
    }
    started = start(files | {"main.py": code}, "main.py")
    (failure,) = started.failures
    assert (started.project.status, failure.kind, failure.name, failure.packages) == (
        "broken",
        kind,
        name,
        packages,
    )
    assert ".py:" in failure.message


def test_guarded_shadowed_and_patched_names_do_not_count(start):
    code = """
import sys, yaml, packaging
from typing import TYPE_CHECKING
try:
    import absent_thing
    yaml.a
except ImportError:
    pass
if TYPE_CHECKING:
    import absent_thing
if sys.version_info < (3, 0):
    yaml.b
x = yaml.c if hasattr(yaml, "c") else None
yaml.d = 1
def f(yaml, other: packaging.e):
    return yaml.f
def g():
    return yaml.d, packaging.tags.Tag, yaml.SafeLoader.anything
"""
    started = start(code)
    assert (started.project.status, started.failures) == ("starts", ())


def test_a_name_in_code_that_may_never_run_is_mendable_but_only_a_warning(start):
    started = start({"main.py": "import lib", "lib.py": "import yaml\ndef f():\n    yaml.gone"}, "main.py")
    assert (started.project.status, started.failures[0].latent) == ("starts", True)
    assert [(f.severity, "lib.py:3" in f.message) for f in started.findings] == [("warning", True)]


def test_entry_points_do_not_see_each_others_modules(start):
    files = {"a/run.py": "from utils import A", "a/utils.py": "A = 1", "b/run.py": "from utils import B"}
    files |= {"b/utils.py": "B = 1", "c/run.py": "import utils"}
    started = start(files, "a/run.py", "b/run.py", "c/run.py")
    assert (started.project.status, [e.status for e in started.project.entries]) == (
        "partly",
        ["pass", "pass", "fail"],
    )


def test_what_needs_a_gpu_or_arguments_is_skipped_and_a_crash_fails(start):
    files = {
        "gpu.py": "raise RuntimeError('Found no NVIDIA driver on your system.')",
        "options.py": "import argparse\np = argparse.ArgumentParser()\np.add_argument('x')\np.parse_args()",
        "crash.py": "import os\nos.abort()",
        "ask.py": "input()",
    }
    files |= {f"run_{name}": f"import {name[:-3]}" for name in files}
    started = start(files, "run_gpu.py", "run_options.py", "run_crash.py", "run_ask.py")
    assert [entry.status for entry in started.project.entries] == ["skip", "skip", "fail", "fail"]


def test_the_proposed_check_is_no_download(start):
    readme = "    python get.py download\n    python fit.py --train\n"
    assert (
        start({"README.md": readme, "get.py": "", "fit.py": ""}).project.proposed_check
        == "python fit.py --train"
    )


def test_a_script_that_another_imports_runs_only_in_the_copy(start):
    files = {
        "train.py": "import shutil\nshutil.rmtree('results')",
        "eval.py": "import train",
        "results/a": "",
    }
    assert start(files).project.status == "starts"


DEAD, FETCH = "import absent_thing", "import urllib.request as r\nr.urlopen('http://127.0.0.1:1/weights')"


@pytest.mark.parametrize(
    ("scripts", "status"),
    [
        ({"fit.py": DEAD}, "broken"),
        ({"download.py": "", "fit.py": DEAD, "score.py": DEAD}, "broken"),
        ({"train.py": DEAD, "score.py": ""}, "broken"),
        ({"train.py": "", "score.py": DEAD}, "partly"),
        ({"download.py": DEAD, "fit.py": ""}, "partly"),
        ({"fit.py": DEAD, "demo.py": "import fetch"}, "broken"),
        ({"train.py": "import fetch"}, "starts"),
        ({"train.py": "import load"}, "starts"),
    ],
)
def test_a_project_whose_documented_scripts_die_is_broken(start, scripts, status):
    readme = "```\n" + "".join(f"python {name}\n" for name in scripts) + "```\n```python\nimport empty\n```\n"
    others = {"README.md": readme, "empty.py": "", "fetch.py": FETCH, "load.py": "open('data/train.csv')"}
    assert start(scripts | others).project.status == status


def test_with_no_sandbox_nothing_is_started_and_the_reason_is_given(start, monkeypatch):
    run = process.run
    wrapper = [sys.executable, restricted.__file__, "nothing"]
    monkeypatch.setattr(process, "run", lambda command, **options: run([*wrapper, *command], **options))
    started = start(DEAD)
    assert (started.project.status, "Landlock" in started.findings[0].message) == ("unchecked", True)
    assert start(DEAD, "main.py").project.status == "broken"
