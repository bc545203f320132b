"""Projects with a setup.py get what their authors got from running it."""

import pytest

from tests.support.cli import causes

pytestmark = pytest.mark.network

WORDS = ("e", "--cpu", "--python=3.9", "--as-of=2024-06-01")
COMPUTED = """
import sys
from setuptools import setup
bound = "six<1.16" if sys.version_info[:2] == (3, 9) else "six>=1.16"
setup(name="demo", version="1", py_modules=[], install_requires=[bound, "TERMCOLOR".lower()])
"""


def locked(project):
    return "".join(path.read_text() for path in project.glob("*lockfiles/e/*/*.txt"))


def test_locking_runs_setup_py_on_the_planned_python_and_planning_does_not(provision):
    project = provision.project({"setup.py": f"open('ran', 'w')\n{COMPUTED}"})
    provision("plan", *WORDS[1:], cwd=project)
    provision("lock", *WORDS, cwd=project)
    assert not (project / "ran").exists()
    assert "six==1.15.0" in locked(project)
    assert "termcolor==" in locked(project)
    provision("create", *WORDS, cwd=project)
    provision("run", "e", "--", "python", "-c", "import six, termcolor")

    (project / "setup.py").write_text(COMPUTED.replace("TERMCOLOR", "IDNA"))
    provision("lock", *WORDS, cwd=project)
    assert "idna==" in locked(project)
    assert "termcolor==" not in locked(project)


def test_a_setup_py_that_fails_is_reported_and_the_guess_stands(provision):
    project = provision.project({"setup.py": f"open('VERSION')\n{COMPUTED}"})
    report = provision.json("lock", *WORDS, cwd=project)
    assert "project-files" in causes(report, "warning")
    assert any("FileNotFoundError" in finding["message"] for finding in report["findings"])
    assert "six==1.16.0" in locked(project)


@pytest.mark.parametrize(
    ("folder", "layout", "modules"),
    [("demo", "", "demo.a, tools.b"), ("demo/code", "package_dir={'demo': 'demo/code'}", "demo.a")],
)
def test_the_folder_of_setup_py_is_on_the_path_unless_it_hides_the_package(
    provision, folder, layout, modules
):
    setup = f"from setuptools import setup\nsetup(name='demo', version='1', packages=['demo'], {layout})"
    files = dict.fromkeys((f"{folder}/__init__.py", f"{folder}/a.py", "tools/b.py"), "")
    project = provision.project({"setup.py": setup, **files}, name="my project")
    provision("create", *WORDS, cwd=project)
    provision("run", "e", "--", "python", "-I", "-c", f"import {modules}")
    provision("verify", "e", "--deep")


def test_the_flag_that_the_docs_give_setup_py_reaches_its_build(provision):
    script = "import sys\nfrom setuptools import setup\nsys.argv.remove('--no_ext')\n"
    script += "setup(name='demo', version='1', py_modules=['demo'], install_requires=['six'])"
    readme = "# Install\n\n    python setup.py develop --no_ext\n"
    project = provision.project({"setup.py": script, "demo.py": "", "README.md": readme})
    provision("create", *WORDS, cwd=project)
    provision("run", "e", "--", "python", "-I", "-c", "import demo")


@pytest.mark.parametrize("requires", ["['six']", "[os.path.basename('a/six')]"])
def test_a_setup_py_may_use_the_modules_that_pip_had_imported(provision, requires):
    arguments = f"name='demo', version='1', packages=setuptools.find_packages(), install_requires={requires}"
    setup = f"from setuptools import setup\nsetup({arguments})"
    project = provision.project({"setup.py": setup, "demo/__init__.py": "import six"})
    provision("create", *WORDS, cwd=project)
    provision("run", "e", "--", "python", "-I", "-c", "import demo")
    assert (project / "setup.py").read_text() == setup


def test_a_setup_py_gets_a_build_tool_that_it_does_not_declare(provision):
    setup = "import pip\nfrom setuptools import setup\nsetup(name='demo', version='1', py_modules=['demo'])"
    project = provision.project({"setup.py": setup, "demo.py": ""})
    provision("create", *WORDS, cwd=project)
    provision("run", "e", "--", "python", "-I", "-c", "import demo")


@pytest.mark.network
def test_a_version_that_only_poetrys_table_has_does_not_stop_the_build(provision):
    pyproject = """
[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
[project]
name = "mine"
[tool.poetry]
name = "mine"
version = "2.3"
description = ""
authors = []
"""
    project = provision.project({"pyproject.toml": pyproject, "mine/__init__.py": ""})
    report = provision.json("create", "e", "--cpu", "--python=3.11", "--as-of=2025-06-01", cwd=project)
    assert (report["project"]["status"], (project / "pyproject.toml").read_text()) == ("starts", pyproject)


@pytest.mark.network
@pytest.mark.parametrize("line", ["./lib", "-e ./lib"])
def test_a_package_in_a_subfolder_leaves_no_build_products(provision, line):
    setup = "from setuptools import setup\nsetup(name='lib', version='1', packages=['lib'])"
    files = {
        "requirements.txt": line,
        "lib/setup.py": setup,
        "lib/lib/__init__.py": "",
        "lib/old.egg-info/a": "",
    }
    project = provision.project(files)
    before = set(project.rglob("*"))
    provision("create", "e", "--cpu", "--python=3.11", "--as-of=2024-06-01", cwd=project)
    assert set(project.rglob("*")) == before
