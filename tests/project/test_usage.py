"""The extras and the packages in subfolders that the docs install or that their commands use."""

import pytest

BUILD = "[build-system]\nrequires = ['setuptools']\n"
EXTRAS = "optional-dependencies = { video = ['av', 'pillow'], all = ['av', 'pillow', 'ray'], tpu = ['t'] }\n"
OWN = {"pyproject.toml": f"{BUILD}[project]\nname = 'own'\ndependencies = ['six']\n{EXTRAS}"}


def block(*lines):
    return "\n".join(["```bash", *lines, "```\n"])


def package(name, *needs, more=""):
    return f"{BUILD}[project]\nname = '{name}'\ndependencies = {list(needs)}\n{more}"


@pytest.mark.parametrize(
    "readme",
    [
        block('pip install "own[video]"'),
        block("pip install 'own[video] @ git+https://h.test/a/own.git'"),
        block("pip install own[video]", "pip install own[all]"),
        block("pip install own[video]") + "Or from source:\n" + block("pip install -e ."),
        block("pip install -r requirements.txt", "pip install -e .[video]"),
        block("pip install -e .[video]") + "## Release\n" + block("pip install own[all]"),
    ],
)
def test_the_extra_that_the_docs_install_is_planned_whole(repo, readme):
    assert repo.lines(OWN | {"README.md": readme, "requirements.txt": "six"}) == ["six", "av", "pillow"]


@pytest.mark.parametrize(
    "readme",
    [
        block("pip install own", "pip install own[all]"),
        block("pip install -e .", "pip install -e .[all]"),
        "If you want videos:\n" + block("pip install own[video]"),
        block("pip install own[tpu]"),
    ],
)
def test_an_extra_that_is_only_offered_is_not_planned(repo, readme):
    assert repo.lines(OWN | {"README.md": readme}) == ["six"]


@pytest.mark.parametrize(
    ("code", "more"),
    [("import helper", ["av", "pillow"]), ("import six", []), ("def later():\n  import helper", [])],
)
def test_an_offered_extra_is_planned_if_the_first_command_imports_from_it(repo, code, more):
    offers = block("pip install -e .[all]", "pip install -e .[video]")
    readme = f"{block('pip install -e .')}Optional:\n{offers}{block('python a.py', 'python b.py')}"
    files = {"README.md": readme, "a.py": code, "helper.py": "from PIL import Image", "b.py": "import ray"}
    assert repo.lines(OWN | files) == ["six", *more]


def test_the_extra_of_a_package_in_a_subfolder(repo):
    files = {
        "python/pyproject.toml": OWN["pyproject.toml"],
        "README.md": block("pip install ./python[video]"),
    }
    assert repo.lines(files) == ["six", "-e own @ python", "av", "pillow"]


MONOREPO = {
    "agents/pyproject.toml": package("agents", "six", "sim==1", more="scripts = { play = 'agents.cli:go' }"),
    "agents/agents/__init__.py": "",
    "agents/agents/train.py": "from . import model",
    "agents/agents/model.py": "from plots import line",
    "libs/sim/pyproject.toml": package("sim"),
    "libs/plots/setup.py": "from setuptools import setup\nsetup(name='plots')",
    "libs/plots/requirements.txt": "termcolor",
    "libs/plots/src/plots/__init__.py": "",
    "viewer/pyproject.toml": package("viewer", "flask"),
    "viewer/requirements.txt": "flask",
}


@pytest.mark.parametrize(
    "command",
    ["python -m agents.train", "cd agents && python agents/train.py", "uv run python -m agents.train"],
)
def test_the_subfolder_packages_that_a_command_uses_are_installed(repo, command):
    assert sorted(repo.lines(MONOREPO | {"README.md": block(command)})) == [
        "-e agents @ agents",
        "-e plots @ libs/plots",
        "-e sim @ libs/sim",
        "six",
        "termcolor",
    ]


def test_a_console_script_names_its_package(repo):
    lines = repo.lines(MONOREPO | {"README.md": block("play --fast")})
    assert sorted(lines) == ["-e agents @ agents", "-e sim @ libs/sim", "six"]


def test_a_script_in_the_root_gets_the_packages_that_it_imports(repo):
    files = {"README.md": block("python run.py"), "run.py": "import plots"}
    assert repo.lines(MONOREPO | files) == ["termcolor", "-e plots @ libs/plots"]
    declaring = {"libs/plots/setup.py": "setup(name='plots', install_requires=['six'])"}
    assert repo.lines(declaring) == ["termcolor", "-e plots @ libs/plots"]


def test_a_dependency_file_in_the_root_decides_alone(repo):
    files = {"README.md": block("python -m agents.train"), "requirements.txt": "numpy"}
    assert repo.lines(MONOREPO | files) == ["numpy"]


def test_a_python_from_the_docs_is_marked(repo):
    files = {"README.md": block("conda create -n a python=3.7"), "requirements.txt": "six"}
    pythons = repo.read(files | {".python-version": "3.9"}).pythons
    assert [(each.specifier, each.from_docs) for each in pythons] == [("==3.9.*", False), ("==3.7.*", True)]
