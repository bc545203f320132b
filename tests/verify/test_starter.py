"""Starts small projects under the tests' own Python, which has `packaging` and `yaml`."""

import json
import os
import subprocess
import sys
import sysconfig
import types
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.context import Context
from provisioner.core import failures
from provisioner.core.failures import Kind
from provisioner.core.settings import load_settings
from provisioner.envs import inventory
from provisioner.install import editable
from provisioner.lock.model import LocalPackage
from provisioner.probe import names
from provisioner.probe.observer import Observer
from provisioner.project.code.entries import Entry
from provisioner.project.code.uses import uses_of
from provisioner.reconcile import progress
from provisioner.sandbox.sandbox import Watch
from provisioner.tools import process
from provisioner.verify.probe_process import Interpreter, probe
from provisioner.verify.start import starter as starter_module
from provisioner.verify.start.failure_reader import FailureReader
from provisioner.verify.start.starter import Starter
from tests.support import restricted

NOT_FOUND = "class NameNotFound(Exception): pass\nraise NameNotFound"
IN_A_PACKAGE = "import packaging.version\npackaging.version.Version"
IMREAD = "[ WARN:0] imread_('a.png'): can't open/read file: check file path/integrity"
LIBRARY = {
    "lib/__init__.py": (
        "import yaml\ndef make(): import lib.model\n"
        "def fit(model): model.train()\ndef load(text): yaml.load(text)"
    ),
    "lib/fine.py": "",
    "lib/model.py": "import absent",
}


@pytest.fixture
def start(tmp_path):
    def run(files, *named, frameworks=(), gpus=0, local=(), has_cuda=True):
        for name, text in ({"main.py": files} if isinstance(files, str) else files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        before = set(tmp_path.rglob("*"))
        # An activated venv would hide the user's site folder, through which the run is observed.
        path = os.environ["PATH"].removeprefix(f"{sys.prefix}/bin:")
        interpreter = Interpreter(Path(sys.prefix), Path(sys.executable), os.environ | {"PATH": path})
        starter = Starter(
            Context(load_settings()), interpreter, tmp_path, {}, gpus=gpus, has_cuda=has_cuda, workers=2
        )
        starter.frameworks += frameworks
        starter.find(local, named)
        started = starter.start("")
        assert set(tmp_path.rglob("*")) == before, "Starting wrote into the project."
        return started

    return run


@pytest.fixture
def run(start):
    def of(code, files=None):
        return start({"main.py": code} | (files or {}), "python main.py data")

    return of


def test_a_script_is_really_run_and_leaves_nothing(start):
    code = "import os, sys\nopen('a', 'w')\ndef root(): return '.'\nsys.path.append(root())\nimport core"
    assert start({"scripts/a.py": code, "core.py": ""}, "scripts/a.py").project.status == "starts"


@pytest.mark.parametrize(
    ("said", "status"),
    [
        ("flags:\n\nTry --helpfull to get a list of all flags.", "starts"),
        ("No backend. See --help.", "broken"),
    ],
)
def test_a_script_may_exit_1_after_its_help(start, said, status):
    assert start(f"print({said!r})\nraise SystemExit(1)").project.status == status


def test_an_entry_point_that_goes_on_is_stopped_soon_after_its_imports(start):
    assert start("import time\ntime.sleep(1000)").project.status == "starts"


@pytest.mark.parametrize(
    ("code", "status", "detail"),
    [
        ("", "finished", "ran to its end"),
        ("print('please run make.py to prepare the graphs!')", "stopped", "needs data: it ended with"),
        ("print('The folder sets does not exist.')", "stopped", "needs data"),
        ("print('File not found, so it is made.')\nprint('Done.')", "finished", "ran to its end"),
        ("print('Done. Please cite us.')", "finished", "ran to its end"),
        ("import sys\nopen(sys.argv[1])", "stopped", "needs data: FileNotFoundError"),
        ("import glob\nglob.glob('data/*.png')[0]", "stopped", "needs data: data/*.png gave nothing"),
        ("from pathlib import Path\n1 / len(list(Path('data').rglob('*.png')))", "stopped", "data/**/*.png"),
        ("try: open('w.pt')\nexcept OSError: w = None\nw.shape", "stopped", "w.pt gave nothing"),
        ("open('out/a/log.txt', 'a')", "stopped", "needs a folder for its output: out/a does not exist"),
        ("try: open('out/a.txt', 'w')\nexcept OSError: open('b.npy')", "stopped", "needs data"),
        ("raise OSError('Cannot save file into a non-existent directory: out')", "stopped", "for its output"),
        ("raise OSError('data/a.txt not found.')", "stopped", "needs data"),
        ("import os\nassert os.path.isdir('data')", "stopped", "needs data"),
        ("exit('FATAL Flags parsing error: flag --config=None')", "stopped", "needs arguments"),
        ("import os\nos.environ['ABSENT_ROOT']", "stopped", "needs a variable"),
        ("raise RuntimeError('environment variable for the corpus not set')", "stopped", "needs a variable"),
        ("import sys\nsys.argv[2]", "stopped", "needs arguments"),
        ("import os\nos.path.join(None, 'a')", "stopped", "needs arguments"),
        ("import os\nos.path.exists(None)", "stopped", "needs arguments"),
        ("import argparse\nargparse.ArgumentParser().parse_args()", "stopped", "needs arguments"),
        ("raise RuntimeError('Found no NVIDIA driver')", "stopped", "needs a GPU"),
        ("raise ValueError('GPU not detected!')", "stopped", "needs a GPU"),
        (
            "import os, yaml\nyaml.add_constructor('!a', lambda *_: os.environ['NO'])\nyaml.full_load('!a')",
            "stopped",
            "needs a variable",
        ),
        ("import argparse\nargparse.ArgumentParser().print_help()", "stopped", "needs arguments"),
        (
            "raise OSError(\"To load it from 'https://huggingface.co/models'\")",
            "stopped",
            "needs the network",
        ),
        ("raise OSError('Make sure that a is a correct model identifier listed on')", "stopped", "network"),
        ("raise ValueError('coordinator_address should be defined.')", "stopped", "several machines"),
        ("exit('ConfigCompositionException: You must specify db')", "stopped", "needs arguments"),
        ("exit('    assert self.local_world_size > 0\\nAssertionError')", "stopped", "needs a GPU"),
        ("raise RuntimeError('ale-py no longer distributes ROMs')", "stopped", "needs data"),
        ("exit(\"Incompatible value 'None' for field of type 'str'\")", "stopped", "needs arguments"),
        ("gpu = None\ngpu.name", "failed", "AttributeError"),
        ("raise Exception('Not exist: /home/author/features')", "stopped", "needs data"),
        (f'{NOT_FOUND}("Environment `Car` doesn\'t exist.")', "failed", "Car"),
        (f"{IN_A_PACKAGE}('Variable w does not exist.')", "failed", "Variable w"),
        (f"{IN_A_PACKAGE}('SavedModel file does not exist at: m')", "stopped", "needs data"),
        (f"{IN_A_PACKAGE}('m.pt does not exist')", "stopped", "needs data"),
        (
            "import glob\nglob.glob('a/*')\nraise RuntimeError('operator a::b does not exist')",
            "failed",
            "a::b",
        ),
        (
            "try: open('dark')\nexcept OSError as e: raise OSError('is not a valid package style') from e",
            "failed",
            "package style",
        ),
        ("try: open('dark')\nexcept OSError as e: raise OSError('No style') from e", "stopped", "needs data"),
        (
            f"import sys\nprint({IMREAD!r}, file=sys.stderr)\nNone.shape",
            "stopped",
            "needs data: imread_('a.png')",
        ),
        (f'{NOT_FOUND}("Environment `ENV_NAME` doesn\'t exist.")', "stopped", "ENV_NAME"),
        ("def cuda_flags():\n    return [][-1]\ncuda_flags()", "stopped", "needs a GPU"),
        ("def cuda_flags():\n    return {}[0]\ncuda_flags()", "failed", "KeyError"),
        ("raise ValueError('No API key configured. Use `wandb login`.')", "stopped", "needs a login"),
        ("raise SystemExit('Could not connect to any X display.')", "stopped", "needs a display"),
        ("import urllib.request as r\nr.urlopen('http://127.0.0.1:1')", "stopped", "needs the network"),
        ("raise ValueError('Connection error, and no file is cached.')", "stopped", "needs the network"),
        ("import glob\nglob.glob('data/*')\nraise ImportError('Install more.')", "failed", "ImportError"),
        ("import glob, os\nglob.glob(os.environ['TMPDIR'] + '/a*')\na, b = 1, 2, 3", "failed", "ValueError"),
        ("raise FileNotFoundError('Could not find build/libsim.so')", "failed", "libsim.so"),
        ("a, b = 1, 2, 3", "failed", "ValueError"),
        ("import glob, yaml\nglob.glob('data/*')\nyaml.load('')", "failed", "TypeError"),
        ("import glob, os\nos.mkdir('out')\nglob.glob('out/*')\na, b = 1, 2, 3", "failed", "ValueError"),
        ("raise SystemExit('giving up')", "failed", "giving up"),
        ("import os\nos.abort()", "failed", "134"),
    ],
)
def test_a_run_that_lacks_an_input_is_told_from_a_broken_one(run, code, status, detail):
    project = run(code).project
    assert (project.run.status, project.status == "broken") == (status, status == "failed")
    assert detail in project.run.detail


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("while True: print(1); time.sleep(0.2)", "running"),
        ("while True: pass", "running"),
        ("time.sleep(99)", "stopped"),
    ],
)
def test_a_run_counts_as_running_only_while_it_computes_or_prints(run, monkeypatch, code, status):
    monkeypatch.setattr(starter_module, "_THE_RUN", Watch(5 if status == "running" else 30, idle_seconds=2))
    assert run(f"import time\n{code}").project.run.status == status


@pytest.mark.parametrize(("module", "may_hang"), [("yaml", True), ("json", False)])
def test_only_a_run_that_waits_with_a_framework_loaded_may_hang(start, monkeypatch, module, may_hang):
    monkeypatch.setattr(starter_module, "_THE_RUN", Watch(30, idle_seconds=2))
    code = f"import sys, time; sys.path.insert(0, {sysconfig.get_path('purelib')!r}); import {module}"
    started = start(f"{code}; time.sleep(99)", "python main.py", frameworks=("yaml",))
    assert [failure.may_hang for failure in started.failures] == [may_hang]


@pytest.mark.parametrize(
    ("code", "packages"),
    [
        ("import yaml\nyaml.load('')", ("pyyaml",)),
        ("from packaging.version import Version as V\nv = V('1')\nv.gone()", ("packaging",)),
        ("import yaml\nclass A(yaml.Loader):\n def __init__(self): super().gone()\nA()", ("pyyaml",)),
        ("def f(): pass\nf(1)", ()),
    ],
)
def test_a_wrong_call_is_blamed_on_the_package_that_is_called(run, code, packages):
    assert run(code).failures[0].packages == packages


@pytest.mark.parametrize(("code", "status"), [("int(sys.argv[1])", "stopped"), ("int('x')", "failed")])
@pytest.mark.parametrize("word", ["N", "NUM_GPUS"])
def test_an_argument_in_capitals_is_a_placeholder_if_the_error_quotes_it(start, code, status, word):
    files = {"README.md": f"    python train.py {word}\n", "train.py": f"import sys\n{code}"}
    assert start(files).project.run.status == status


@pytest.mark.parametrize(
    ("written", "command"),
    [
        ("--name [cora|pubmed] --fast", "python train.py --name cora --fast"),
        ("{fit | score} {a-1|b}", "python train.py fit a-1"),
        ("--net small0.5 or large or huge --fast", "python train.py --net small0.5 --fast"),
        ("--net small or", "python train.py --net small"),
        ("--gate or --prompt 'a cat or dog'", "python train.py --gate or --prompt 'a cat or dog'"),
        ("[--fast | --slow]", ""),
        ("--config [a|b].json", ""),
    ],
)
@pytest.mark.parametrize("prompt", ["", ">> "])
def test_the_first_of_the_documented_choices_is_run(start, prompt, written, command):
    files = {"README.md": f"```\n{prompt}python train.py {written}\n```", "train.py": ""}
    assert start(files).project.run.command == command


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import os\nos.add_dll_directory('C:/x')", "only on Windows"),
        ("import msvcrt", "only on Windows"),
        ("import locale\nlocale.setlocale(locale.LC_ALL, 'xx_YY')", "locale -a"),
    ],
)
def test_what_no_release_can_mend_is_named_and_not_searched(run, code, said):
    (failure,) = run(code).failures
    assert (failure.kind, failure.first_python) == (Kind.OTHER, "")
    assert said in failure.message


def test_a_library_that_ctypes_did_not_find_is_missing(run):
    code = "import ctypes.util as u\nif not u.find_library('absent'): raise OSError('Absent not found')"
    (failure,) = run(code).failures
    assert (failure.kind, failure.name) == (Kind.MISSING_LIBRARY, "libabsent.so")


def test_the_code_behind_the_missing_data_is_read(run):
    code = """
import subprocess, sys, yaml, lib
def unused():
    import absent_unused
    yaml.unused
def main():
    open(sys.argv[1])
    import absent_needed
    if sys.flags.debug:
        import absent_optional
    command = ["absent-program", "-i"]
    subprocess.run(command)
    yaml.load("", Loader=None), yaml.safe_load("", gone=1), lib.Model()
if __name__ == "__main__":
    main()
"""
    started = run(code, {"lib.py": "import yaml\nclass Model:\n    def forward(self): yaml.gone"})
    latent = [each.name for each in started.failures if each.latent]
    assert latent == ["absent_needed", "absent-program", "yaml.safe_load(_, gone=_)", "yaml.gone"]
    assert (started.project.status, [each.severity for each in started.findings]) == ("starts", ["warning"])


def test_a_run_that_finished_is_not_read(run):
    code = "import sys, yaml\nsys.modules['absent'] = sys\nimport absent\nif not sys: yaml.gone"
    assert run(code).failures == ()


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
        ("import yaml\nyaml.gone.option = True", Kind.MISSING_NAME, "yaml.gone", ("pyyaml",)),
        ("import caller", Kind.RAISED, "InvalidVersion", ("packaging",)),
        ("import loader", Kind.MISSING_LIBRARY, "libabsent.so.1", ()),
        ("import runner", Kind.MISSING_PROGRAM, "absent-program", ()),
        ("from empty import gone", Kind.OWN_CODE, "ImportError", ()),
        ("def (:", Kind.OWN_CODE, "SyntaxError", ()),
        ("if True:\npass", Kind.OWN_CODE, "IndentationError", ()),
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


@pytest.mark.parametrize(("owner", "found"), [("weight", ["yaml.gone"]), ("yaml", [])])
def test_only_a_store_into_an_imported_module_puts_a_name_back(run, owner, found):
    code = f"import yaml\nweight = open('data')\n{owner}.gone = 1\nyaml.gone()"
    assert [each.name for each in run(code).failures if each.latent] == found


def test_guarded_shadowed_and_patched_names_do_not_count(start):
    code = """
from __future__ import annotations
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
used = f, g
"""
    started = start(code)
    assert (started.project.status, started.failures) == ("starts", ())


def test_a_name_in_code_that_may_never_run_is_mendable_but_only_a_warning(start):
    started = start(
        {"main.py": "import lib\nlib.f", "lib.py": "import yaml\ndef f():\n    yaml.gone"}, "main.py"
    )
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
    assert [entry.status for entry in started.project.entries] == ["skip", "pass", "fail", "skip"]
    assert [(each.kind, each.name) for each in started.failures] == [(Kind.RAISED, "the crash")]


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
        ({"generate_training_data.py": "", "train.py": DEAD}, "broken"),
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


@pytest.mark.parametrize(("editable", "status"), [(True, "broken"), (False, "starts")])
def test_a_package_that_is_installed_as_a_copy_is_not_hidden_by_its_sources(start, editable, status):
    files = {"yaml/__init__.py": "raise OSError('It is not compiled.')"}
    assert start(files, local=[LocalPackage("yaml", ".", editable)]).project.status == status


@pytest.mark.parametrize(
    ("code", "need"),
    [
        ("def device_count(): return 1\nassert device_count() >= 8", "more GPUs"),
        ("raise RuntimeError('Found no NVIDIA driver')", ""),
        ("raise RuntimeError('Not compiled with GPU support')", ""),
    ],
)
def test_a_run_on_one_gpu_may_need_more(start, code, need):
    run = start({"main.py": code}, "python main.py data", gpus=1).project.run
    assert run.status == ("stopped" if need else "failed")
    assert run.detail.startswith(f"needs {need}: " if need else "RuntimeError")


@pytest.mark.parametrize(("version", "mode"), [("0.8.33", "dryrun"), ("0.19.0", "disabled")])
def test_wandb_gets_a_mode_that_its_release_knows(run, monkeypatch, version, mode):
    wandb = SimpleNamespace(version=version, files=list)
    monkeypatch.setattr(inventory, "installed", lambda _: {"wandb": wandb})
    monkeypatch.setattr(FailureReader, "_owners", {})
    assert run(f"import os\nassert os.getenv('WANDB_MODE') == {mode!r}").project.run.status == "finished"


@pytest.mark.parametrize(("platforms", "detail"), [("cuda,cpu", "took two"), ("cuda", "ran to its end")])
def test_counting_optax_steps_does_not_break_a_jax_without_the_cpu(run, platforms, detail):
    jax = (
        f"import types\n__version__ = '0.11.2'\ndef devices(name):\n    if name not in {platforms!r}:\n"
        "        raise RuntimeError('Unknown backend')\n"
        "debug = types.SimpleNamespace(callback=lambda call: devices('cpu') or call())"
    )
    code = "import jax, time, optax._src.update as u\nfor _ in range(2): u.apply_updates()\ntime.sleep(2)"
    files = {"jax.py": jax, "optax/_src/update.py": "def apply_updates(): pass"}
    assert run(code, files).project.run.detail.startswith(detail)


def test_a_module_that_makes_data_is_not_the_run(start):
    readme = "```\npython -m data.build_toy_dataset --part training\npython fit.py\n```"
    files = {"README.md": readme, "data/build_toy_dataset.py": "", "fit.py": DEAD}
    assert start(files).project.run.command == "python fit.py"


@pytest.mark.parametrize("readme", ["", "```python\nimport layers\n```"])
def test_libraries_that_import_do_not_hide_that_every_undocumented_script_dies(start, readme):
    files = {"README.md": readme, "layers.py": "", "engine.py": "import layers"}
    started = start(files | {"fit.py": f"import engine\n{DEAD}"}).project
    assert started.status == "broken" and not {"layers.py", "engine.py"} & {e.name for e in started.entries}


def test_with_no_sandbox_nothing_is_started_and_the_reason_is_given(start, monkeypatch):
    run = process.run
    wrapper = [sys.executable, restricted.__file__, "nothing"]
    monkeypatch.setattr(process, "run", lambda command, **options: run([*wrapper, *command], **options))
    started = start(DEAD)
    assert (started.project.status, "Landlock" in started.findings[0].message) == ("unchecked", True)
    assert start(DEAD, "main.py").project.status == "broken"


def test_a_module_that_the_project_puts_on_the_path_is_not_missing(start):
    code = "import sys\nsys.path.append('outer')\nimport inner"
    assert start({"main.py": code, "outer/__init__.py": "", "outer/inner/__init__.py": ""}).failures == ()


@pytest.mark.parametrize(("argument", "status"), [("sys.argv[1:]", "starts"), ("['x']", "broken")])
def test_a_script_that_takes_help_for_its_input_is_not_broken(start, argument, status):
    code = f"import sys\ndef load(name): raise Exception('Not implemented')\nload({argument})"
    assert start(code).project.status == status


def test_a_module_that_several_scripts_lack_is_reported_once(start):
    started = start({"a.py": "import absent", "b.py": "\nimport absent"}, "a.py", "b.py")
    assert [finding.message.partition(":")[0] for finding in started.findings] == ["a.py, b.py do not work"]


def test_a_help_text_that_argparse_cannot_print_breaks_nothing(start):
    code = "import argparse\nargparse.ArgumentParser(epilog='%(prog)s keeps xx% of it').parse_args()"
    assert start(code).project.status == "starts"


@pytest.mark.parametrize(
    ("imported", "status"), [("near", "starts"), ("top", "starts"), ("absent", "broken")]
)
def test_scripts_that_lie_only_in_subfolders_are_started(start, imported, status):
    files = {
        "1.ppo/ppo_main.py": f"import {imported}\nif __name__ == '__main__':\n    pass",
        "1.ppo/near.py": "",
        "top/part.py": "import top.demo",
        "top/demo.py": "if __name__ == '__main__':\n    raise ValueError",
    }
    project = start(files).project
    assert (project.status, [each.name for each in project.entries]) == (status, ["1.ppo/ppo_main.py"])


def test_what_a_submodule_lacks_is_found_behind_the_missing_data(run):
    code = "def log():\n    from pygments.sphinxext import setup\nopen('data')\nlog()"
    found = [(each.kind, each.name) for each in run(code).failures if each.latent]
    assert found == [(Kind.MISSING_MODULE, "docutils")]


def test_an_import_that_fails_after_the_help_is_found(start):
    code = "import argparse\nargparse.ArgumentParser().parse_args()\nimport typer._click._winconsole"
    started = start(code)
    assert [(each.kind, each.packages, each.latent) for each in started.failures] == [
        (Kind.RAISED, ("typer",), True)
    ]
    assert (
        "Importing typer._click._winconsole gives AssertionError (main.py:3)" in started.findings[0].message
    )


@pytest.mark.parametrize(("installed", "missing"), [(True, ["openpyxl"]), (False, [])])
def test_a_call_that_imports_an_optional_dependency_is_found(run, monkeypatch, installed, missing):
    monkeypatch.setattr(FailureReader, "owner", lambda _, name: installed and name == "pandas" and name)
    code = "def save(table):\n    table.to_excel('a')\nsave(open('data'))"
    assert [each.name for each in run(code).failures if each.latent] == missing


def test_a_dead_training_script_breaks_the_project_even_if_its_command_has_a_placeholder(start):
    readme = "    python main.py --data /path/to/data\n    python score.py --data /path/to/data\n"
    assert start({"README.md": readme, "main.py": "import absent", "score.py": ""}).project.status == "broken"


@pytest.mark.parametrize(("sought", "kind"), [("absent", Kind.MISSING_MODULE), ("other", Kind.OWN_CODE)])
def test_an_import_error_in_prose_names_a_module_only_if_it_was_looked_for(run, sought, kind):
    code = f"import importlib.util\nimportlib.util.find_spec('{sought}')\n"
    code += "raise ImportError('The Absent package was not found.')"
    failure = run(code, {"results/absent/plot.py": ""}).failures[0]
    assert (failure.kind, failure.in_project) == (kind, False)


WORKER = """
import multiprocessing
def work(pipe):
    {}
if __name__ == "__main__":
    ours, theirs = (context := multiprocessing.get_context("{}")).Pipe()
    (worker := context.Process(target=work, args=(theirs,))).start()
    theirs.close()
    {}
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("parent", ["worker.join()", "ours.recv()"])
@pytest.mark.parametrize(
    ("work", "status", "detail"),
    [
        ("pipe.send(1)", "finished", "ran to its end"),
        ("multiprocessing.gone", "failed", "has no attribute 'gone' (main.py:4)"),
        ("open('train.csv')", "stopped", "needs data"),
    ],
)
def test_a_worker_that_dies_counts_however_its_parent_ends(run, method, parent, work, status, detail):
    found = run(WORKER.format(work, method, parent)).project.run
    assert (found.status, detail in found.detail) == (status, True), found


def test_a_helper_that_fails_outside_the_projects_code_does_not_count(run):
    code = "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'import absent_thing'])"
    assert run(code).project.run.status == "finished"


CAUGHT = "import logging\ntry:\n    {}\nexcept Exception:\n    logging.exception(0)\n"


@pytest.mark.parametrize(
    ("work", "then", "status"),
    [
        ("logging.gone", "", "failed"),
        ("open('train.csv')", "", "stopped"),
        ("logging.gone", "import sys\nsys.stderr.write('\\n\\n\\r0it\\r1it\\n')", "failed"),
        ("logging.gone", "for step in range(5): logging.error(step)", "finished"),
        ("pass", "class Kept:\n    def __del__(self): logging.gone\nKept()", "finished"),
    ],
)
def test_a_run_that_prints_its_exception_and_ends_well_has_not_worked(run, work, then, status):
    assert run(CAUGHT.format(work) + then).project.run.status == status


@pytest.mark.parametrize(("place", "in_root"), [("shared_code.py", True), ("other/shared_code.py", False)])
def test_a_missing_module_is_looked_for_in_the_root(start, place, in_root):
    failure = start({"scripts/fit.py": "import shared_code", place: ""}, "python scripts/fit.py").failures[0]
    assert (failure.in_project, failure.in_root) == (True, in_root)


@pytest.mark.parametrize(
    ("folder", "is_own"), [("lib", True), ("text/util", True), ("vision/util", False), ("examples", False)]
)
def test_a_file_deep_in_another_part_does_not_pass_for_a_known_package(start, folder, is_own):
    started = start({"text/fit.py": "import datasets", f"{folder}/datasets.py": ""}, "python text/fit.py")
    assert started.failures[0].in_project == is_own


def test_a_module_that_the_project_has_yet_to_compile_starts_no_search(run):
    started = run("import fast.core", {"fast/__init__.py": "", "fast/setup.py": "", "fast/core.pyx": ""})
    assert (started.failures[0].kind, started.failures[0].in_project) == (Kind.MISSING_MODULE, True)
    assert started.findings[0].remedy.endswith("'cd fast && python setup.py build_ext --inplace'")


def test_the_setup_py_of_a_module_to_compile_may_lie_deeper(run):
    started = run("import core.tree.fast", {"core/__init__.py": "", "core/tree/setup.py": ""})
    assert started.findings[0].remedy.endswith("'cd core/tree && python setup.py build_ext --inplace'")


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("options/old/a.yml", "stopped"),
        ("./options/a.yml", "failed"),
        ("b/c.yml", "failed"),
        ("out/a.png", "failed"),
    ],
)
def test_a_command_that_names_absent_settings_lacks_an_input(start, path, status):
    files = {"main.py": "'text'['key']", "options/a.yml": "", "options/b/c.yml": ""}
    assert start(files, f"python main.py -opt {path}").project.run.status == status


@pytest.mark.parametrize(("failing", "is_further"), [("argument", False), ("next", True)])
def test_an_argument_on_a_later_line_comes_before_its_call(start, failing, is_further):
    code = """import sys
_, failing = sys.argv
def fail(name):
    1 / (name != failing)
def call(*_):
    fail("call")
call(1,
     fail("argument"))
fail("next")
"""
    before, after = (start(code, f"python main.py {name}").failures for name in ("call", failing))
    assert progress.gets_past(before[0], after) == is_further


def test_code_for_python_2_is_named_as_the_cause(run):
    assert "written for Python 2" in run("print 'loss'").findings[0].remedy


def test_a_setup_py_may_give_a_module_another_name_than_its_source(start):
    setup = "setup(ext_modules=cythonize([Extension('boxes', ['overlaps.pyx'])]))"
    files = {"score/main.py": "import boxes", "score/setup.py": setup, "score/overlaps.pyx": ""}
    started = start(files, "score/main.py")
    assert started.failures[0].in_project
    assert started.findings[0].remedy.endswith("'cd score && python setup.py build_ext --inplace'")


def test_a_project_that_compiles_cython_code_in_place_needs_cython(start):
    files = {"main.py": "open('data')", "fast/setup.py": "", "fast/core.pyx": ""}
    assert [each.name for each in start(files).failures if each.latent] == ["Cython"]


def test_the_docs_own_command_is_offered_for_a_module_to_compile(start):
    readme = "```\npython compile.py build_ext --inplace\npython main.py\n```"
    files = {"README.md": readme, "main.py": "import core.fast", "core/__init__.py": "", "compile.py": ""}
    assert start(files).findings[0].remedy.endswith("sh -c 'python compile.py build_ext --inplace'")


def test_a_script_whose_file_of_options_refuses_help_is_not_broken(start):
    files = {"main.py": "exec(open('flags.py').read())", "flags.py": "import sys\nassert not sys.argv[1:]"}
    assert start(files, "main.py").project.status == "starts"


@pytest.mark.parametrize(
    "code", ["_, width = os.popen('stty size').read().split()", "os.get_terminal_size()"]
)
def test_asking_for_the_size_of_the_terminal_is_a_stop(run, code):
    found = run(f"import os\n{code}").project.run
    assert (found.status, found.detail.startswith("needs a terminal: ")) == ("stopped", True)


def test_a_download_that_failed_unnoticed_is_a_stop(run):
    found = run("import os\nos.system('echo wget: unable to resolve host address x >&2')\n[][0]").project.run
    assert (found.status, found.detail.startswith("needs the network: wget")) == ("stopped", True)


@pytest.mark.parametrize("code", ["from tracker import init", "import tracker\ntracker.init()"])
def test_a_folder_of_outputs_does_not_pass_for_the_package_of_its_name(run, code):
    failure = run(code, {"tracker/debug.log": ""}).failures[0]
    assert (failure.kind, failure.name, failure.in_project) == (Kind.MISSING_MODULE, "tracker", False)


@pytest.mark.parametrize(("name", "status"), [("n_gpus", "stopped"), ("classes", "failed")])
def test_dividing_by_the_number_of_gpus_is_a_stop(run, name, status):
    assert run(f"{name} = 0\nbatch = 64 // {name}").project.run.status == status


@pytest.mark.parametrize("name", ["'nets.net_' + kind", "f'nets.net_{kind}'", "'nets.net_{}'.format(kind)"])
def test_modules_that_are_imported_by_a_computed_name_are_read(run, name):
    code = f"import importlib\nkind = open('kind.txt').read()\nimportlib.import_module({name})"
    started = run(code, {"nets/net_a.py": "import absent_one", "nets/other.py": "import absent_two"})
    assert [each.name for each in started.failures if each.latent] == ["absent_one"]


@pytest.mark.parametrize(
    ("behind", "status"),
    [
        ("import absent", "broken"),
        ("import helper", "broken"),
        ("import yaml", "unchecked"),
        ("try: import absent\nexcept ImportError: pass", "unchecked"),
        ("def f(): import absent\nf()", "unchecked"),
    ],
)
@pytest.mark.parametrize("entry", ["main.py", "python main.py"])
def test_a_stop_does_not_hide_an_import_that_is_sure_to_fail(start, entry, behind, status):
    files = {"kernels.py": "raise RuntimeError('Found no NVIDIA driver')", "helper.py": "import absent"}
    assert start(files | {"main.py": f"import kernels\n{behind}"}, entry).project.status == status


@pytest.mark.parametrize(
    ("examples", "status"),
    [
        (["import lib.model"], "broken"),
        (["import lib.model", "import lib.fine"], "partly"),
        (["import lib.fine\nimport absent"], "partly"),
        (["import lib\nlib.make()"], "broken"),
        ([">>> import lib\n>>> 1 + 1\n2\n>>> for _ in 'a':\n...     lib.make()"], "broken"),
        (["import lib\nlib.load('a: 1')"], "broken"),
        (["import lib.model\nthis is not Python at all"], "broken"),
    ],
)
def test_a_library_is_broken_if_its_own_code_fails_in_every_example(start, examples, status):
    readme = "".join(f"```python\n{code}\n```\n\n" for code in examples)
    assert start(LIBRARY | {"README.md": readme}).project.status == status


@pytest.mark.parametrize(
    "rest",
    [
        "lib.fit(your_model)",
        "lib.fit(...)",
        "lib.fit(None)",
        "lib.fit(<MODEL>)",
        "lib.renamed()",
        "lib.make(stale=1)",
        "open('results', 'w'); open('data')",
        "input()",
        "while True: pass",
    ],
)
def test_what_an_example_leaves_to_its_reader_is_no_fault(start, rest):
    started = start(LIBRARY | {"README.md": f"```python\nimport lib\n{rest}\n```"})
    assert (started.project.status, started.findings) == ("starts", ())


@pytest.mark.parametrize(
    "before", ["    python main.py", "\n".join(f"```\nimport {name}\n```" for name in ("os", "re", "sys"))]
)
def test_an_example_is_only_imported_beside_a_run_or_after_three_others(start, before):
    readme = f"{before}\n\n```python\nimport lib\nlib.make()\n```"
    assert start(LIBRARY | {"README.md": readme, "main.py": ""}).project.status == "starts"


@pytest.mark.parametrize(
    ("code", "file"),
    [
        ("open('data')\nimport models.small.net", "models/small/net.py"),
        ("import sys\nsys.path.append('third_party/x')\nimport net\nopen('data')", "third_party/x/net.py"),
    ],
)
def test_a_module_of_the_project_is_not_missed_behind_a_stop(run, code, file):
    started = run(code, {file: ""})
    assert (started.project.run.status, started.findings) == ("stopped", ())


def test_a_failure_without_frames_is_noted(tmp_path):
    """Python 3.7 gives none for a script that does not compile."""
    Observer(str(tmp_path), "/prefix", 0, []).note_ending(IndentationError("expected a block"))
    assert "IndentationError: expected a block" in (tmp_path / "notes").read_text()


def test_without_audit_events_a_dead_program_is_ended_and_its_absent_file_noted(tmp_path):
    code = f"""
import sys, threading, time
from provisioner.probe.observer import Observer
del sys.addaudithook
Observer({str(tmp_path / "run")!r}, sys.prefix, 0, []).install()
import configparser
threading.Thread(target=time.sleep, args=(100,)).start()
settings = configparser.ConfigParser()
settings.read("absent.ini")
settings["model"]
"""
    (tmp_path / "run").mkdir()
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, timeout=60)
    assert b"KeyError" in done.stderr
    assert f"'missed': [{str(tmp_path / 'absent.ini')!r}]" in (tmp_path / "run/notes").read_text()


@pytest.mark.parametrize(
    ("call", "missed"),
    [
        ("os.walk(top='absent')", "absent"),
        ("glob.glob('absent/*.png')", "absent/*.png"),
        ("pathlib.Path('absent').glob('*.png')", "absent/*.png"),
        ("pathlib.Path('absent').rglob(pattern='*.png')", "absent/**/*.png"),
    ],
)
def test_without_audit_events_a_listing_that_gave_nothing_is_noted(tmp_path, call, missed):
    code = f"""
import sys
from provisioner.probe.observer import Observer
del sys.addaudithook
Observer({str(tmp_path / "run")!r}, sys.prefix, 0, []).install()
import glob, os, pathlib
list({call})[0]
"""
    (tmp_path / "run").mkdir()
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, timeout=60)
    assert b"IndexError" in done.stderr
    assert f"'missed': [{str(tmp_path / missed)!r}]" in (tmp_path / "run/notes").read_text()


def test_a_proxy_of_a_function_may_take_other_arguments():
    """As those of wrapt do, with which Sacred fills in arguments."""

    def needs_one(argument):
        return argument

    class Proxy:
        __class__ = type(needs_one)

        def __getattr__(self, name):
            return getattr(needs_one, name)

        def __call__(self):
            return needs_one(1)

    assert names._misfit(needs_one, "f()") and not names._misfit(Proxy(), "f()")


def test_a_library_that_the_loader_missed_is_looked_for_in_the_environment(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libhere.so.1").touch()
    reader = FailureReader(tmp_path, None, Context(load_settings()).catalog)
    for name, is_here in (("libhere.so.1", True), ("libabsent.so.1", False)):
        error = f"ImportError: {name}: cannot open shared object file: No such file or directory"
        trace = f'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n{error}'
        failure = reader.of_probe(failures.Test("import", "a"), {"trace": trace, "error": error})
        assert (failure.kind, failure.in_environment) == (Kind.MISSING_LIBRARY, is_here)


def test_an_absent_entry_of_the_path_is_not_missing_data(run):
    code = "import sys, importlib.metadata as m\nsys.path.append('hook')\nlist(m.distributions())\n[][0]"
    assert run(code).project.run.status == "failed"


def test_an_import_check_notes_the_library_that_ctypes_did_not_find(tmp_path):
    code = "from ctypes.util import find_library\nif not find_library('absent'): raise OSError('no absent')"
    (tmp_path / "sound.py").write_text(code)
    environ = os.environ | {"PYTHONPATH": str(tmp_path)}
    interpreter = Interpreter(Path(sys.prefix), Path(sys.executable), environ)
    (answer,) = probe(interpreter, [("import", {"module": "sound"})])
    reader = FailureReader(Path(sys.prefix), None, Context(load_settings()).catalog)
    failure = reader.of_probe(failures.Test("import", "sound"), answer)
    assert (failure.kind, failure.name) == (Kind.MISSING_LIBRARY, "libabsent.so")


@pytest.mark.parametrize(("part", "missing"), [("models", ["docutils"]), ("tests", [])])
def test_what_a_subpackage_needs_through_a_dependency_is_found(start, monkeypatch, part, missing):
    package = Entry("mine", "package", "mine", essential=True)
    monkeypatch.setattr(starter_module, "find_entries", lambda *_: [package])
    files = {"mine/__init__.py": "", f"mine/{part}/__init__.py": "from pygments.sphinxext import setup"}
    assert [each.name for each in start(files).failures if each.latent] == missing


def test_a_module_of_the_project_hides_an_installed_one_of_its_name(start):
    files = {"yaml/__init__.py": "", "yaml/own.py": "def save(): pass", "README.md": "    python a/fit.py"}
    files["a/fit.py"] = "import sys\nsys.path.insert(0, '.')\nfrom yaml.own import save\nsave()\nopen('data')"
    assert [each.name for each in start(files).failures if each.latent] == []


@pytest.mark.parametrize(
    ("said", "code", "has_cuda", "status"),
    [
        ("FAILED: op.cuda.o", "load()", False, "stopped"),
        ("CUDA_HOME environment variable is not set.", "load()", False, "stopped"),
        ("FAILED: op.cuda.o", "load()", True, "failed"),
        ("FAILED: op.o", "load()", False, "failed"),
        (
            "FAILED: op.cuda.o",
            "try: load()\nexcept Exception as e: print(e)\na, b = 1, 2, 3",
            False,
            "failed",
        ),
    ],
)
def test_cuda_code_that_does_not_compile_is_a_stop_only_in_a_cpu_environment(
    start, said, code, has_cuda, status
):
    files = {
        "site-packages/torch/utils/cpp_extension.py": f"def load(): raise RuntimeError({said!r})",
        "train.py": f"from torch.utils.cpp_extension import load\n{code}",
    }
    started = start(files, "env PYTHONPATH=site-packages python train.py", has_cuda=has_cuda)
    assert started.project.run.status == status


@pytest.mark.parametrize(
    ("file", "shown"),
    [("fit.py", "{}/part/fit.py"), ("../data.py", "{}/data.py"), ("lib/fast.pyx", "lib/fast.pyx")],
)
def test_a_script_or_module_with_a_relative_path_gets_its_whole_one(tmp_path, monkeypatch, file, shown):
    (tmp_path / "data.py").touch()
    (tmp_path / "part").mkdir()
    monkeypatch.chdir(tmp_path / "part")
    monkeypatch.setattr(sys, "argv", ["fit.py"])
    try:
        exec(compile("1 / 0", file, "exec"))
    except ZeroDivisionError as failure:
        Observer(str(tmp_path), sys.prefix, 0, []).note_ending(failure)
    assert f'File "{shown.format(tmp_path)}"' in (tmp_path / "notes").read_text()


@pytest.mark.parametrize(
    ("said", "status"),
    [
        ("sets/train has no image", "stopped"),
        ("Invalid path ../sets/all.npz for the dataset", "stopped"),
        ("sets/train/README.md is for another release", "failed"),
        ("/usr/lib is too old", "failed"),
        ("Too old. See https://example.org/install.html", "failed"),
        ("Too old. See example.org/install/", "failed"),
        ("Build ops/fast.so.1 first", "failed"),
        ("Needs torch 1.8/1.9", "failed"),
    ],
)
def test_refusing_an_absent_file_or_a_folder_with_only_a_readme_is_a_stop(run, said, status):
    assert run(f"assert [], {said!r}", {"sets/train/README.md": ""}).project.run.status == status


@pytest.mark.parametrize(
    "call", ["check_output(['nvidia-smi'], env=bare)", "check_call('nvidia-smi -L', shell=True, env=bare)"]
)
def test_the_drivers_own_program_is_missing_only_for_want_of_a_gpu(run, call):
    project = run(f"import subprocess\nbare = {{'PATH': '/nowhere'}}\nsubprocess.{call}").project
    assert (project.run.status, project.run.detail[:11]) == ("stopped", "needs a GPU")


@pytest.mark.parametrize(("inner", "in_root"), [("models", True), ("other", False)])
def test_code_may_import_the_root_under_its_folders_name(run, tmp_path, inner, in_root):
    assert run(f"from {tmp_path.name} import {inner}", {"models.py": ""}).failures[0].in_root == in_root


def test_the_root_on_the_path_is_a_package_and_its_neighbours_are_not(tmp_path):
    site = tmp_path / "env/lib/python3.11/site-packages"
    for folder in (site, tmp_path / "mine", tmp_path / "neighbour"):
        folder.mkdir(parents=True)
    (tmp_path / "mine/models.py").write_text("")
    editable.set_root_path(tmp_path / "env", str(tmp_path / "mine"))
    code = f"import site; site.addsitedir({str(site)!r}); import models, mine.models; import neighbour"
    done = subprocess.run([sys.executable, "-I", "-c", code], capture_output=True, text=True)
    assert done.stderr.endswith("No module named 'neighbour'\n")


@pytest.mark.parametrize(("workers", "status"), [(0, "stopped"), (1, "finished")])
def test_starting_a_worker_for_each_of_no_gpus_is_a_stop(run, workers, status):
    torch = {"torch/multiprocessing/spawn.py": "def spawn(fn, args=(), nprocs=1): pass"}
    code = f"from torch.multiprocessing.spawn import spawn\nspawn(print, nprocs={workers})"
    assert run(code, torch).project.run.status == status


def test_a_failure_knows_the_steps_before_it(run):
    optimizer = "class Optimizer:\n    def __init__(self): pass\n    def step(self): pass"
    code = "from torch.optim.optimizer import Optimizer\nOptimizer().step()\nraise ValueError('late')"
    assert run(code, {"torch/optim/optimizer.py": optimizer}).failures[0].steps == 1


@pytest.mark.parametrize(
    ("message", "named"),
    [
        ("In PyTorch 2.6, we changed the default", {"torch": "2.6"}),
        ("upgrade torch to at least v2.6 in order to", {"torch": "2.6"}),
        ("This needs tensorflow>=2.4.1.", {"tensorflow": "2.4.1"}),
        ("torch.Size([2]) is not 1.5, see /torch 2.1/ or my-jax 0.4", {}),
    ],
)
def test_a_message_may_name_the_release_of_a_framework(run, message, named):
    code = f"import packaging.version\npackaging.version.Version({message!r})"
    failure = run(code).failures[0]
    assert (failure.kind, failure.versions) == (Kind.RAISED, named)


def test_a_thread_cannot_keep_a_dead_program_alive(start, monkeypatch):
    monkeypatch.setattr(starter_module, "_THE_RUN", Watch(2))
    code = "import threading, time\nthreading.Thread(target=time.sleep, args=[99]).start()\nimport absent"
    assert start({"code": code}, 'python -c "$(cat code)"').project.run.status == "failed"


def test_a_slow_import_of_the_projects_own_is_waited_for(run, monkeypatch):
    monkeypatch.setattr(starter_module, "_THE_RUN", Watch(2))
    assert (
        run("import slow", {"slow.py": "import time\ntime.sleep(3)\nimport absent"}).project.status
        == "broken"
    )


def test_a_segmentation_fault_is_not_blamed_on_a_file(run):
    code = "import os\nos.write(2, b'ALSA lib: No such file or directory\\n')\nos.kill(os.getpid(), 11)"
    assert run(code).project.run.status == "failed"


@pytest.mark.parametrize(
    ("then", "name"),
    [
        ("exit('Run: pip install fast-ops')", "fast_ops"),
        ("exit('fast_ops is off, and the data is absent')", ""),
        ("print('Consider pip install fast_ops')\n    importlib.util.find_spec('other')\nexit(1)", ""),
    ],
)
def test_a_program_that_says_what_to_install_and_exits_lacks_that_module(run, then, name):
    (failure,) = run(f"import importlib.util\ntry: import fast_ops\nexcept ImportError:\n    {then}").failures
    assert (failure.name, failure.kind is Kind.MISSING_MODULE) == (name, bool(name))


def test_an_import_error_in_prose_may_spell_the_module_as_pip_does(run):
    code = "import importlib.util\nimportlib.util.find_spec('fast_ops')\nraise ImportError('Needs fast-ops.')"
    assert run(code).failures[0].name == "fast_ops"


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("assert [], 'At least one dataset must be specified.'", "stopped"),
        ("raise ValueError('Please provide a checkpoint')", "stopped"),
        ("assert None, 'Specify the location in the variable data_dir.'", "stopped"),
        ("raise ValueError('The specified shape is wrong')", "failed"),
        ("from packaging.version import Version\nVersion('must be specified')", "failed"),
    ],
)
def test_only_the_project_itself_can_ask_for_a_value(run, code, status):
    assert run(code).project.run.status == status


def test_the_frames_of_a_package_name_its_release(run):
    failure = run("import packaging.version\npackaging.version.Version('x')").failures[0]
    assert failure.inner_frames[0][0] == f"packaging/version.py {metadata.version('packaging')}"


@pytest.mark.parametrize(("first", "status"), [("print('commands')", "broken"), ("import yaml", "partly")])
def test_a_run_that_ends_without_the_framework_does_not_excuse_a_dead_script(start, first, status):
    readme = "```\npython train_grid.py\npython train.py\npython score.py\n```"
    on_path = f"import sys\nsys.path.insert(0, {sysconfig.get_path('purelib')!r})\n"
    files = {"README.md": readme, "train_grid.py": on_path + first, "train.py": DEAD, "score.py": ""}
    project = start(files, frameworks=("yaml",)).project
    assert (project.run.status, project.status) == ("finished", status)


@pytest.mark.parametrize(
    ("work", "status"), [("pass", "failed"), ("os.system('python train.py')", "finished")]
)
def test_a_launcher_that_never_starts_the_script_has_not_finished(start, work, status):
    site = sysconfig.get_path("purelib")
    code = f"import os, sys; sys.path.insert(0, {site!r}); import yaml; {work}; __file__ = yaml.__file__"
    project = start({"train.py": ""}, f'python -c "{code}" train.py', frameworks=("yaml",)).project
    assert project.run.status == status


def test_what_a_worker_lacked_counts_before_its_parents_complaint(run):
    code = (
        "import multiprocessing\ndef work(): import absent\n"
        "worker = multiprocessing.Process(target=work)\nworker.start()\nworker.join()\n"
        "raise Exception('A worker died.')"
    )
    failure = run(code).failures[0]
    assert (failure.kind, failure.name) == (Kind.MISSING_MODULE, "absent")


def test_without_a_documented_command_the_training_script_decides(start):
    assert start({"infer.py": "", "train.py": "import absent"}).project.status == "broken"


def test_an_example_for_a_hosted_notebook_is_left_out(start):
    readme = "```python\nfrom google.colab import auth\n```\n\n```python\nimport yaml\n```"
    assert [entry.status for entry in start({"README.md": readme}).project.entries] == ["pass"]


@pytest.mark.parametrize(
    ("module", "is_gone"),
    [
        ("New = 1", True),
        ("from os import *", False),
        ("try: from absent import Old\nexcept ImportError: pass", False),
    ],
)
def test_no_package_brings_back_a_name_that_the_project_has_dropped(run, module, is_gone):
    failure = run("from models import Old", {"models.py": module}).failures[0]
    assert (failure.kind, failure.in_project) == (Kind.OWN_CODE, is_gone)


def test_a_registry_may_gain_names_as_the_project_runs(monkeypatch):
    monkeypatch.setattr(os, "registry", type(os)("os.registry"), raising=False)
    assert names.fault("os.registry.later") == {} and names.fault("os.gone") == {"missing": "os.gone"}


def test_a_model_that_was_built_without_its_download_needs_the_network(run):
    hub = {"site-packages/huggingface_hub/hub_mixin.py": "def load(cls): return cls()"}
    code = f"import runpy\nrunpy.run_path('./{next(iter(hub))}')['load'](lambda size: 1)"
    assert run(code, hub).project.run.detail.startswith("needs the network: TypeError")


SWALLOWS_THE_NETWORK = """import socket
def fetch():
    try: socket.getaddrinfo('models.invalid', 443, flags=socket.AI_NUMERICHOST)
    except OSError: pass
def load(error):
    fetch()
    raise error('Unknown model.')
def later(): raise OSError('Unknown model.')
"""


@pytest.mark.parametrize(
    ("code", "status"),
    [("load(OSError)", "stopped"), ("load(KeyError)", "failed"), ("fetch(); later()", "failed")],
)
def test_a_swallowed_download_excuses_only_the_call_that_tried_it(run, code, status):
    found = run(SWALLOWS_THE_NETWORK + code).project.run
    assert found.status == status
    assert found.detail.startswith("needs the network: models.invalid") == (status == "stopped")


OF_MANY_METHODS = {
    "README.md": "```\n"
    + "".join(f"python main.py {each}\n" for each in ("a", "a 2", "b", "d", "c", "e"))
    + "```",
    "main.py": "import sys\nif 'b' in sys.argv: import absent\nif 'c' in sys.argv: open('data.csv')",
}


def test_the_docs_further_commands_are_run_once_the_run_works(start):
    started = start(OF_MANY_METHODS)
    assert started.project.status == "partly"
    assert [(each.name, each.status) for each in started.project.entries] == [
        ("main.py", "pass"),
        ("python main.py b", "fail"),
        ("python main.py d", "pass"),
        ("python main.py c", "skip"),
    ]
    assert [(each.kind, each.name) for each in started.failures] == [(Kind.MISSING_MODULE, "absent")]


@pytest.mark.parametrize("first", ["open('data.csv')", "import lacking"])
def test_no_further_command_of_its_script_is_run_if_the_run_does_not_work(start, first):
    started = start(OF_MANY_METHODS | {"main.py": f"{first}\n{OF_MANY_METHODS['main.py']}"})
    assert [each.name for each in started.project.entries] == ["main.py"]


@pytest.mark.parametrize(("line", "status"), [("{}.seed(1)", "fail"), ("[][0]", "skip"), ("pass", "pass")])
def test_beside_a_stopped_run_only_a_sure_fault_fails_another_command(start, line, status):
    files = {
        "README.md": "```\npython main.py\npython other.py go\n```",
        "main.py": "open('data.csv')",
        "other.py": f"import sys\nif 'go' in sys.argv:\n  {line}",
    }
    entries = start(files).project.entries
    assert (entries[-1].name, entries[-1].status) == ("python other.py go", status)


def test_a_command_whose_thread_died_has_not_finished(run):
    code = (
        "import sys, threading\ndef work(): {}.seed()\n"
        "worker = threading.Thread(target=work)\nworker.start()\nworker.join()\n"
        "print('saved\\n' * 9, file=sys.stderr)"
    )
    found = run(code).project.run
    assert (found.status, found.detail.endswith("'seed' (main.py:2)")) == ("failed", True)


def test_a_thread_of_a_package_is_not_blamed_for_the_end(run):
    code = (
        "import sys, threading, yaml\nsys.stderr = None\n"
        "worker = threading.Thread(target=yaml.safe_load, args=['{'])\nworker.start()\nworker.join()"
    )
    assert run(code).project.run.status == "finished"


def test_a_further_command_may_give_the_arguments_that_the_run_lacks(start):
    readme = "```\npython main.py\npython main.py go\n```"
    started = start({"README.md": readme, "main.py": "import sys\nsys.argv[1:] or sys.exit(2)\n[][0]"})
    assert (started.project.run.status, started.project.entries[-1].status) == ("stopped", "fail")


def test_no_further_command_is_run_if_the_user_has_chosen_one(start):
    assert start(OF_MANY_METHODS, "python main.py a").project.status == "starts"


def test_a_further_command_counts_against_a_mend_of_another_but_not_of_the_run(start):
    (further,) = start(OF_MANY_METHODS).failures
    for kind, is_kept in (("run", True), ("entry", True), ("command", False)):
        mended = replace(further, name="other", test=failures.Test(kind, "x"))
        assert progress.is_further(mended, [mended], [further]) is is_kept
        assert progress.is_further(mended, [mended], [replace(further, kind=Kind.OWN_CODE)])


def test_a_handler_that_calls_everything_unknown_hides_no_missing_data(run):
    code = "try: assert False, 'x is not a valid directory'\nexcept: raise NotImplementedError('Unknown.')"
    assert run(code).project.run.status == "stopped"


@pytest.mark.parametrize(("folder", "status"), [("sets/books", "stopped"), ("sets/here", "failed")])
def test_a_package_may_say_in_its_own_words_that_a_folder_is_absent(run, folder, status):
    code = f"from packaging.version import Version\nVersion('Neither [{folder}] exists nor is it known')"
    assert run(code, {"sets/here/a.csv": ""}).project.run.status == status


def lacking(started):
    return sorted(each.name for each in started.failures if each.latent)


@pytest.mark.parametrize(
    ("rest", "missing"),
    [
        ("finally: pass", ["absent"]),
        ("except KeyboardInterrupt: import absent_too", ["absent"]),
        ("except ImportError: raise ImportError('Please install it')", ["absent"]),
        ("except Exception: sys.exit('Please install it')", ["absent"]),
        ("except (KeyError, ImportError): absent = None", []),
        ("except: pass", []),
    ],
)
def test_a_try_hides_an_import_only_if_the_program_goes_on_without_it(run, rest, missing):
    code = f"import sys\ndef fit():\n    import absent\nopen('data')\ntry: fit()\n{rest}"
    assert lacking(run(code)) == missing


def test_the_forward_of_a_model_that_the_script_takes_is_certain_to_run(run):
    models = "import yaml\nclass Net:\n    def forward(self): yaml.gone\n    def spare(self): yaml.lost"
    started = run("from models import Net as net\nopen('data')", {"models.py": models})
    found = {each.name: each.conditional for each in started.failures if each.latent}
    assert found == {"yaml.gone": False, "yaml.lost": True}


NOTEBOOK = json.dumps(
    {
        "cells": [
            {"cell_type": "markdown", "source": ["import seaborn"]},
            {
                "cell_type": "code",
                "source": ["!pip install x\n", "for x in ():\n", "    %time x\n", "import h5py"],
            },
            {"cell_type": "code", "source": "plot?"},
            {"cell_type": "code", "source": "from google.colab import drive\nimport einops"},
        ]
    }
)


@pytest.mark.parametrize(
    ("readme", "files", "missing"),
    [
        ("See [this](docs/Tour.ipynb).", {"docs/Tour.ipynb": NOTEBOOK}, ["einops", "h5py"]),
        ("See [this](docs/Tour.ipynb).", {"docs/Tour.ipynb": "\ufeff" + NOTEBOOK}, ["einops", "h5py"]),
        ("See [this](docs/Tour.ipynb).", {"docs/Tour.ipynb": "version https://git-lfs"}, []),
        ("", {"docs/Tour.ipynb": NOTEBOOK}, []),
        (
            "",
            {"cifar/train_net.py": "import h5py, helper", "cifar/helper.py": "import einops"},
            ["einops", "h5py"],
        ),
        ("", {"cifar/odd.py": "import h5py\nif __name__ == '__main__': pass"}, []),
        ("Then use odd.py.", {"cifar/odd.py": "import h5py\nif __name__ == '__main__': pass"}, ["h5py"]),
        ("Then use odd.py.", {"cifar/odd.py": "import unheard_of"}, ["unheard_of"]),
        ("", {"cifar/train_net.py": "import unheard_of"}, []),
        ("    python raw/$NAME/make_data.py", {"raw/a/make_data.py": "import h5py"}, ["h5py"]),
        ("See demo.py.", {"more/demo.py": "import yaml\nyaml.gone"}, ["yaml.gone"]),
        ("", {"log.py": "import sys\nif sys.argv[2:]:\n    import wandb"}, []),
        ("Log to `wandb`.", {"log.py": "import sys\nif sys.argv[2:]:\n    import wandb"}, ["wandb"]),
    ],
)
def test_code_that_no_command_starts_counts_if_people_are_led_to_it(start, readme, files, missing):
    own = {
        "README.md": f"{readme}\n\n    python main.py\n",
        "main.py": "import log\nopen('data')",
        "log.py": "",
    }
    assert lacking(start(own | files)) == missing


def test_a_call_that_starts_a_program_needs_it(run, monkeypatch):
    facts = replace(Catalog().starting, started_by_calls={"yaml": {"to_video": "absent-encoder"}})
    monkeypatch.setattr(Catalog, "starting", facts)
    assert lacking(run("data = open('data')\ndata.to_video()")) == ["absent-encoder"]


@pytest.mark.parametrize(("named", "given"), [("main.py", "-1"), ("python main.py data", "3")])
def test_only_a_whole_command_of_the_user_chooses_its_own_gpus(start, monkeypatch, named, given):
    monkeypatch.setattr(sys, "executable", sys._base_executable)  # A venv would not load the sandbox's hook.
    code = "import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '3'\nimport subprocess\n"
    code += "seen = subprocess.getoutput('echo $CUDA_VISIBLE_DEVICES')\n"
    assert start(f"{code}assert seen == {given!r}, seen", named).project.status == "starts"


def test_the_sources_of_a_project_that_is_installed_as_a_copy_do_not_hide_it(start):
    files = {
        "yaml/__init__.py": "import absent",
        "README.md": "```python\nimport yaml\nyaml.safe_load('1')\n```",
    }
    started = start(files, local=[LocalPackage(name="yaml", path=".", editable=False)])
    assert [each.status for each in started.project.entries] == ["pass", "pass"]


def test_a_class_that_stands_in_for_one_with_absent_dependencies_lists_them(monkeypatch):
    module = types.ModuleType("models")
    module.Tokenizer = type("DummyObject", (type,), {})("Tokenizer", (), {"_backends": ["sentencepiece"]})
    monkeypatch.setitem(sys.modules, "models", module)
    for use in ("models.Tokenizer", "models.Tokenizer.from_pretrained(_)"):
        assert names.fault(use) == {"lacks": ["sentencepiece"]}


def test_an_environment_that_a_call_names_is_imported(monkeypatch):
    module, registry = types.ModuleType("sim"), {"Pole-v1": types.SimpleNamespace(entry_point="absent:Pole")}
    module.make, module.spec = lambda name: None, registry.__getitem__
    monkeypatch.setitem(sys.modules, "sim", module)
    assert names.fault("sim.make('Own-v0')") == names.fault("sim.make(_)") == {}
    with pytest.raises(ModuleNotFoundError, match="absent"):
        names.fault("sim.make('Pole-v1')")


def test_only_the_name_of_an_environment_is_kept_of_a_call(tmp_path):
    (tmp_path / "a.py").write_text("import sim\nname = 'Pole-v1'\nsim.make(name)\nsim.login('secret')")
    found = uses_of(tmp_path, [Entry("a.py", "script", "a.py")])
    assert [use.text for use in found if "(" in use.text] == ["sim.make('Pole-v1')", "sim.login(_)"]


def test_a_script_whose_input_is_called_train_does_not_stand_for_the_training(start):
    files = {
        "README.md": "    python pack.py train_set\n    mpiexec python train.py",
        "train.py": "import absent",
    }
    assert start(files | {"pack.py": "open('train_set')"}).project.status == "broken"


@pytest.mark.parametrize("command", ["python -c '{}'", "python - <<EOF\n{}\nEOF"])
def test_the_lines_of_inline_code_tell_which_failure_came_later(start, command):
    named = command.format("import model\n1 / 0")
    early, late = (start({"model.py": code}, named).failures[0] for code in ("raise ValueError", ""))
    assert progress.gets_past(early, [late]) and not progress.gets_past(late, [early])


def test_modules_that_unreached_code_lacks_are_reported_together(run):
    code = "def fit():\n    import absent_a\n    import absent_b\nopen('data')\nfit()"
    missing = [each for each in run(code).failures if each.latent]
    assert [(each.name, [other.name for other in each.following]) for each in missing] == [
        ("absent_a", ["absent_b"]),
        ("absent_b", ["absent_a"]),
    ]
