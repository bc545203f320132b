import pytest


@pytest.mark.parametrize(
    "code",
    [
        "setup(install_requires=['a', 'b>1'])",
        "BASE = ['a']\nV = '1'\nsetuptools.setup(install_requires=BASE + [f'b>{V}'])",
        "x = ['a']\nx.append('b>1')\nif sys.platform == 'win32':\n  x += ['c']\nsetup(install_requires=x)",
        "args = dict(install_requires='''\na\nb>1''')\nif __name__ == '__main__':\n  setup(**args)",
        "def main():\n  x = ('a',)\n  setup(install_requires=[*x, 'b>1'])\nmain()",
        "setup(install_requires=open('deps.txt').read().splitlines())",
        "with open(join(HERE, 'deps.txt')) as f:\n  x = [l.strip() for l in f]\nsetup(install_requires=x)",
        "setup(install_requires=(Path(__file__).parent / 'deps.txt').read_text().split('\\n'))",
        "x = []\nfor line in open('deps.txt'):\n  if line:\n    x.append(line)\nsetup(install_requires=x)",
        "def load(name='deps.txt'):\n  return magic(name)\nsetup(install_requires=load())",
        "setup(install_requires=[str(r.req) for r in parse_requirements('deps.txt', session=0)])",
    ],
)
def test_forms_of_setup_py(repo, code):
    assert repo.lines({"setup.py": code, "deps.txt": "a\nb>1"}) == ["a", "b>1"]
    assert not repo.read().notes


def test_setup_py_is_not_run(repo):
    code = f"""
        open({str(repo.root / "ran")!r}, "w")
        extras = {{"x": ["b"], ":python_version < '3.8'": ["old"]}}
        extras["all"] = extras["x"] + ["c"]
        setup(
            name="Own",
            python_requires=">=3.7",
            install_requires=["a", computed()],
            extras_require=extras,
        )
    """
    project = repo.read({"setup.py": code}, extras=["all"])
    assert not (repo.root / "ran").exists()
    assert [(found.name, found.origin.line) for found in project.requirements] == [
        ("a", 7),
        ("old", 2),
        ("b", 2),
        ("c", 3),
    ]
    assert (project.name, project.pythons[0].specifier) == ("own", ">=3.7")
    assert project.notes[0].message.startswith("setup.py:7: Some requirements are computed")


@pytest.mark.parametrize(
    "code",
    [
        "def f():\n  return f() + f() + f()\nx = f()",
        "x = ['a']\n" + "x = x + x\n" * 99,
        "x = ['a']\nx.append(x)\n" + "x.extend(x)\n" * 99,
        "x = ['a'] * 1\ny = [" + "'a'," * 99 + "]\nz = [a " + "for a in y " * 9 + "]",
        "y = ["
        + "'a'," * 99
        + "]\n"
        + "".join(f"{' ' * n}for a in y:\n" for n in range(9))
        + " " * 9
        + "pass",
        "x = " + "['a'] + " * 900 + "[]",
    ],
    ids=range(6),
)
def test_work_on_setup_py_is_bounded(repo, code):
    assert repo.read(
        {"setup.py": f"import setuptools\n{code}\nsetup(name='own', install_requires=x)"}
    ).installable


def test_a_syntax_error_is_fatal_only_with_nothing_else_to_read(repo):
    assert repo.error_places({"setup.py": "import os\nprint 'old'"}) == ["setup.py:2"]
    project = repo.read({"requirements.txt": "a"})
    assert (project.installable, project.notes[0].severity) == (False, "warning")


def test_setup_cfg(repo):
    text = """
        [flake8]
        anything goes
        [metadata]
        name = own
        [options]
        python_requires = >=3.8
        install_requires =
            a>=1  # why
            b; python_version < "3.9"
        [options.extras_require]
        more = file: more.txt
    """
    project = repo.read({"setup.cfg": text, "setup.py": "setup()", "more.txt": "c"}, extras=["more"])
    assert [str(found.origin) for found in project.requirements] == [
        "setup.cfg:8",
        "setup.cfg:9",
        "more.txt:1",
    ]
    assert (project.name, project.pythons[0].specifier) == ("own", ">=3.8")
    assert repo.error_places({"setup.cfg": "[options]\ninstall_requires =\na>=1"}) == ["setup.cfg:3"]


def test_a_quoted_python_in_setup_cfg(repo):
    text = '[options]\npython_requires = ">=3.9"\ninstall_requires = six'
    assert repo.read({"setup.cfg": text}).pythons[0].specifier == ">=3.9"


@pytest.mark.parametrize(("more", "installable"), [("", False), (", name='own'", True)])
def test_a_setup_py_that_only_compiles_in_place_is_no_package(repo, more, installable):
    code = f"from setuptools import setup\nsetup(ext_modules=cythonize('fast.pyx'){more})"
    assert repo.read({"setup.py": code, "requirements.txt": "a"}).installable == installable


@pytest.mark.parametrize(
    ("more", "file", "installable"),
    [
        ("", "train.py", False),
        ("", "own/a.py", True),
        ("", "src/own/a.py", True),
        (", package_dir={'own': '.'}", "train.py", True),
    ],
)
def test_a_setup_py_whose_packages_are_not_there_only_gives_its_requirements(repo, more, file, installable):
    code = f"from setuptools import setup\nsetup(name='own', packages=['own'], install_requires=['a']{more})"
    project = repo.read({"setup.py": code, file: ""})
    assert (project.installable, [each.name for each in project.requirements]) == (installable, ["a"])
