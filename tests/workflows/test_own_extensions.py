"""A generation keeps what it compiled from the project, and compiles again when the sources change."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.cli import causes

pytestmark = pytest.mark.network

SMALL = ("--cpu", "--python=3.11")
SETUPTOOLS = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
SETUP = """
from setuptools import Extension, setup
setup(name="ext", version="1", packages=["ext"], ext_modules=[Extension("ext._c", ["c.c"])])
"""


def module(value, name="_c"):
    return f"""#include <Python.h>
static struct PyModuleDef d = {{PyModuleDef_HEAD_INIT, "{name}", 0, -1, 0}};
PyMODINIT_FUNC PyInit_{name}(void) {{
    PyObject *m = PyModule_Create(&d);
    PyModule_AddIntConstant(m, "V", {value});
    return m;
}}
"""


FILES = {
    "pyproject.toml": SETUPTOOLS,
    "setup.py": SETUP,
    "c.c": module(1),
    "ext/__init__.py": "from ._c import V\n",
}


def printed(provision, name, expression="ext.V", cwd=None):
    code = f"import ext; print({expression})"
    return provision("run", name, "--", "python", "-c", code, cwd=cwd).stdout.strip()


def create(provision, name, project, *more, status=0):
    return provision.json("create", name, "--project", project, *(more or SMALL), status=status)


def test_nothing_but_a_new_generation_changes_what_runs(provision):
    project = provision.project(FILES)
    first = Path(create(provision, "one", project)["prefix"])
    assert not list(project.rglob("*.so"))
    (project / "c.c").write_text(module(2))
    second = Path(create(provision, "two", project)["prefix"])
    (built,) = second.glob(".provision/builds/*/project/ext/*.so")
    shutil.copy(built, project / "ext")  # As `setup.py build_ext --inplace` would.
    create(provision, "one", project, *SMALL, "--check=false", status=1)
    assert [printed(provision, name, cwd=project) for name in ("one", "two")] == ["1", "2"]
    assert printed(provision, "one", cwd=shutil.copytree(project, f"{provision.folder}/copy{project}")) == "1"

    assert "because of c.c" in " ".join(provision("run", "one", "--", "true").stderr.split())
    (project / "c.c").write_text(module(3))
    third = create(provision, "one", project)["prefix"]
    assert third != str(first) and printed(provision, "one") == "3"
    provision("rollback", "one")
    assert printed(provision, "one") == "1"


def test_python_stays_live_and_compiles_nothing(provision):
    project = provision.project(FILES, 'it\'s a "pro\\ject" é')
    prefix = create(provision, "e", project)["prefix"]
    (project / "ext/__init__.py").write_text("from ._c import V\nfrom .new import W\n")
    (project / "ext/new.py").write_text("W = 7\n")
    (project / "pyproject.toml").write_text(f"{SETUPTOOLS}[tool.ruff]\nline-length = 99\n")
    os.utime(project / "c.c")
    assert printed(provision, "e", "ext.V, ext.W, ext.__file__") == f"1 7 {project}/ext/__init__.py"
    assert create(provision, "e", project)["prefix"] == prefix
    (origin,) = Path(prefix).glob("lib/python3.11/site-packages/ext-1.dist-info/direct_url.json")
    assert json.loads(origin.read_text())["url"] == project.as_uri()
    provision("verify", "e", "--deep")

    next(Path(prefix).glob(".provision/builds/*/*/ext/*.so")).unlink()
    assert "files-damaged" in causes(provision.json("verify", "e", status=1))
    assert create(provision, "e", project)["prefix"] != prefix and printed(provision, "e") == "1"


MAKES = """
import subprocess
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class Build(build_ext):
    def run(self):
        subprocess.check_call(["make"])
        super().run()

setup(name="ext", version="1", packages=["ext"], ext_modules=[Extension("top", ["top.c"])],
      cmdclass={"build_ext": Build})
"""
LOADS = """
import ctypes, os, top
from .generated import V as G
library = os.path.join(os.path.dirname(__file__), "libplain.so")
assert os.path.exists(library)
V = ctypes.CDLL(library).value(), top.V, G
"""


@pytest.mark.parametrize("python", ["3.7", "3.11"])
def test_a_library_for_ctypes_a_top_level_module_and_generated_python(provision, python):
    rule = "ext/libplain.so: plain.c\n\tgcc -shared -fPIC -o $@ $<\n"
    rule += "\techo V = $$(cut -d' ' -f3 ../include/value.h) > ext/generated.py\n"
    files = {
        "requirements.txt": "-e ./lib\n",
        "include/value.h": "#define VALUE 1\n",
        "lib/pyproject.toml": SETUPTOOLS,
        "lib/setup.py": f'{MAKES}# It reads "../include".\n',
        "lib/Makefile": rule,
        "lib/plain.c": '#include "../include/value.h"\nint value(void) { return VALUE; }\n',
        "lib/top.c": '#include "../include/value.h"\n' + module("VALUE", "top"),
        "lib/ext/__init__.py": LOADS,
    }
    project, words = provision.project(files), ("--cpu", f"--python={python}")
    create(provision, "e", project, *words)
    (project / "include/value.h").write_text("#define VALUE 2\n")
    create(provision, "e", project, *words)
    assert printed(provision, "e") == "(2, 2, 2)"
    provision("rollback", "e")
    assert printed(provision, "e") == "(1, 1, 1)"
    (project / "include/value.h").write_text("#define VALUE 1\n")
    (project / "lib/ext/libplain.so").unlink()  # As `git clean` would.
    create(provision, "e", project, *words)
    assert printed(provision, "e") == "(1, 1, 1)"
    (project / "lib/ext/generated.py").write_text("V = 'edited'\n")
    assert printed(provision, "e") == "(1, 1, 'edited')"


@pytest.mark.parametrize(
    ("module", "then"), [("_version", ""), ("ext_version", "    sys.argv.remove('develop')\n")]
)
def test_a_version_that_develop_writes_stays_out_of_the_project(provision, module, then):
    setup = "import sys\nfrom setuptools import setup\n"
    setup += f"if 'develop' in sys.argv:\n    open('ext/{module}.py', 'w').write('V = 7')\n{then}"
    files = {
        "setup.py": f"{setup}setup(name='ext', version='7', packages=['ext'])\n",
        "ext/__init__.py": f"from .{module} import V\n",
    }
    project = provision.project(files)
    assert create(provision, "e", project, "--cpu")["project"]["status"] == "starts"
    assert not (project / f"ext/{module}.py").exists()
    assert printed(provision, "e") == "7"


def test_a_build_for_the_cpu_sees_no_cuda(provision):
    setup = """
import os, sys
sys.path.insert(0, "stand_in")
from torch.utils.cpp_extension import CUDA_HOME
from setuptools import setup
setup(name="ext", version="1", packages=["ext"], description=f"{CUDA_HOME} {os.getenv('CUDACXX')}")
"""
    stand_in = {"stand_in/torch/utils/cpp_extension.py": "CUDA_HOME = '/usr/local/cuda'"}
    files = {"setup.py": setup, "ext/__init__.py": "from importlib.metadata import metadata"} | stand_in
    create(provision, "e", provision.project(files))
    assert printed(provision, "e", "ext.metadata('ext')['Summary']") == "None /bin/false"


def test_a_build_that_fails_names_the_project_and_leaves_it_alone(provision):
    project = provision.project(FILES | {"c.c": "not C\n"})
    (finding, *_) = create(provision, "e", project, status=4)["findings"]
    assert str(project) in finding["message"] and ".provision/builds" not in finding["message"]
    assert not (project / "build").exists()


def test_a_package_that_is_not_editable_is_never_a_stale_wheel(provision):
    files = {f"lib/{name}": text for name, text in FILES.items()}
    project = provision.project(files | {"requirements.txt": "./lib\n", "lib/notes.py": ""})
    prefix = create(provision, "e", project)["prefix"]
    (project / "lib/notes.py").write_text("# It is not installed.\n")
    assert create(provision, "e", project)["prefix"] == prefix
    for name, text, value in (("c.c", module(2), "2"), ("ext/__init__.py", "V = 3\n", "3")):
        (project / "lib" / name).write_text(text)
        create(provision, "e", project)
        assert printed(provision, "e") == value


def test_a_bundle_compiles_the_project_into_the_generation(provision):
    project = provision.project(FILES)
    provision("lock", "e", *SMALL, cwd=project)
    provision("bundle", "e", "--output", bundle := provision.folder / "e.tar", cwd=project)
    (project / "c.c").write_text(module(2))
    provision("create", "e", "--cpu", "--bundle", bundle, cwd=project)
    assert printed(provision, "e") == "2" and not list(project.rglob("*.so"))


def test_a_generation_that_kept_its_modules_in_the_project_serves_until_a_source_changes(provision):
    project = provision.project(FILES)
    prefix = Path(create(provision, "e", project)["prefix"])
    (prefix / ".provision/local-sources.json").unlink()
    shutil.copy(next(prefix.glob(".provision/builds/*/project/ext/*.so")), project / "ext")
    assert create(provision, "e", project)["prefix"] == str(prefix)
    (project / "c.c").write_text(module(2))
    create(provision, "e", project)
    assert printed(provision, "e") == "2"
