"""A setup.py that computes its requirements: when it must be run, and what its results change."""

import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

import provisioner
from provisioner.core.errors import BadInput
from provisioner.project.model import SetupArguments

SCRIPT = Path(provisioner.__file__).parent / "probe" / "setup_script.py"


@pytest.fixture
def run(repo, tmp_path):
    """Runs the project's setup.py. The script only replaces `setup()`, so empty build tools are enough."""
    (tmp_path / "tools/distutils").mkdir(parents=True)
    for name in ("setuptools.py", "distutils/__init__.py", "distutils/core.py"):
        (tmp_path / "tools" / name).touch()

    def run(code, **files):
        repo.write({"setup.py": f"from setuptools import setup\n{code}", **files})
        words = [sys.executable, "-S", SCRIPT, repo.root / "setup.py", tmp_path / "tools"]
        done = subprocess.run(words, capture_output=True, text=True)
        if done.returncode:
            return done.stderr.splitlines()[-1]
        return {
            repo.root / "setup.py": msgspec.json.decode(done.stdout.splitlines()[-1], type=SetupArguments)
        }

    return run


@pytest.mark.parametrize(
    ("arguments", "script", "incomplete"),
    [
        ("install_requires=['a'], extras_require={'x': ['b']}, version=find()", "", False),
        ("install_requires=[x for x in ['a', 'b'] if x != 'b']", "setup.py", False),
        ("install_requires=['a'], extras_require={'x': [pick()]}", "setup.py", True),
        ("extras_require=load()", "setup.py", True),
        ("**options", "setup.py", False),
    ],
)
def test_only_computed_requirements_need_a_run(repo, arguments, script, incomplete):
    project = repo.read({"setup.py": f"setup(name='own', {arguments})"})
    assert (project.setup_script, project.is_incomplete) == (script, incomplete)


def test_the_results_replace_the_guesses(repo, run):
    code = "x = ['a', 'b<2' if len('x') else 'b>=2', 'C'.lower()]\nprint('noise', end='')\n"
    computed = run(code + "setup(name='O' + 'wn'.lower(), install_requires=x, python_requires='>=%s' % 3.8)")
    assert repo.lines() == ["a", "b>=2"]
    project = repo.read(computed=computed)
    assert [repo.line(each) for each in project.requirements] == ["a", "b<2", "c"]
    assert (project.name, project.pythons[0].specifier, project.setup_script) == ("own", ">=3.8", "")
    assert not project.notes


def test_a_requirements_file_keeps_what_setup_py_filters_out(repo, run):
    code = "setup(install_requires=[x for x in open('deps.txt') if x[0] != '-'] + ['B'.lower()])"
    project = repo.read(computed=run(code, **{"deps.txt": "-f https://h.test/w\na==1\n"}))
    assert [(each.name, each.origin.file) for each in project.requirements] == [
        ("a", "deps.txt"),
        ("b", "setup.py"),
    ]
    assert [index.url for index in project.indexes] == ["https://h.test/w"]


def test_a_computed_extra_is_checked_only_after_the_run(repo, run):
    computed = run("setup(name='own', extras_require=dict(zip(['x'], [['a']])))")
    assert repo.lines(extras=["x"]) == []
    assert repo.lines(extras=["x"], computed=computed) == ["a"]
    with pytest.raises(BadInput, match="no extra 'y'"):
        repo.read(extras=["y"], computed=computed)


def test_packages_that_are_not_installed_yet_do_not_stop_it(repo, run):
    code = """
import own
from big.utils.ext import Build, Extension
class Mine(Build): pass
x = ['gpu' if own.big.has_gpu() else 'cpu']
try:
    import absent
except ImportError:
    x.append('absent')
setup(install_requires=x, ext_modules=[Extension('e')], cmdclass={'b': Mine})"""
    assert repo.lines(computed=run(code, **{"own.py": "import big, other"})) == ["cpu", "absent"]


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import big\nsetup(install_requires=[f'a=={big.version}'])", "not installed yet"),
        ("print('no packaging here')", "does not reach setup()"),
        ("open('VERSION')", "FileNotFoundError"),
    ],
)
def test_a_run_without_a_sure_result_fails(run, code, said):
    assert said in run(code)
