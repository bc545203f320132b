import datetime
import json
from pathlib import Path

import pytest

from provisioner.core.sources import ALL
from provisioner.project.reader import read_project
from provisioner.request.builder import build_request
from provisioner.request.model import Overrides

TEMPLATES = Path(__file__).parents[2] / "templates"
BUILD = "[build-system]\nrequires = ['setuptools']\n"
PACKAGE = BUILD + "[project]\nname = 'own'\ndependencies = ['six']\n"
PARTS = PACKAGE + "optional-dependencies = { train = ['a==1'], docs = ['b'] }\n"
PARTS += "[dependency-groups]\ndev = ['c']\nlint = ['d']\n"
CORE = BUILD + "[project]\nname = 'demo-core'\ndependencies = ['termcolor']\n"


def block(*lines):
    return "\n".join(["```bash", *lines, "```\n"])


def request_of(project, catalog, allowed=ALL, gpu=True, **overrides):
    today = datetime.date(2026, 1, 1)
    return build_request(
        project, Overrides(**overrides), allowed, catalog, arch="x86_64", today=today, gpu=gpu
    )


MAIN = block("pip install -e .")


@pytest.mark.parametrize(
    "readme",
    [
        block("pip install -U pip wheel", "pip install x==2", "pip install -e ."),
        "If you want the source:\n" + block("pip install -e .", "# The solver", "pip install x==2"),
        f"## Install\n{MAIN}Then install the solver:\n{block('pip install x==2')}",
        f"## Setup\n### 1. The package\n{MAIN}### 2. The solver\n{block('pip install x==2')}",
        "Install\n=======\n\n    pip install -e .\n    pip install x==2\n",
        "## Install\n1. Run `pip install -e .`\n2. Add the solver: `pip install x==2`\n",
        "## Installation\n" + block("pip install x==2"),
    ],
)
def test_a_required_step_is_planned(repo, readme):
    assert repo.lines({"pyproject.toml": PACKAGE, "README.md": readme}) == ["six", "x==2"]
    assert [r.name for r in read_project(repo.root).declared] == ["six"]


@pytest.mark.parametrize(
    "readme",
    [
        block("pip install -e .", "# Optional", "pip install x==2"),
        block("pip install -e .", "pip install x==2  # if you have a display"),
        block("pip install -e .", "pip install --no-deps x==2"),
        block("pip install -e .", "pip install x==2 -f https://h.test/wheels"),
        f"{MAIN}For training:\n{block('pip install x==2')}",
        f"{MAIN}The data script needs `pip install x==2`.",
        f"## Install\n{MAIN}## The viewer\n{block('pip install x==2')}",
        f"## Setup\n### 1. The package\n{MAIN}### 2. On Windows\n{block('pip install x==2')}",
        f"{MAIN}<details><summary>The viewer</summary>\n\n{block('pip install x==2')}",
        f"## News\n{block('pip install -e .', 'pip install x==2')}## Install\n{MAIN}",
    ],
)
def test_an_offer_waits(repo, readme):
    assert repo.lines({"pyproject.toml": PACKAGE, "README.md": readme}) == ["six"]
    assert [repo.line(offer) for offer in repo.read().optional] == ["x==2"]


def test_the_files_outrank_the_steps(repo):
    steps = (
        "pip install -r requirements.txt",
        "pip install a==2 b==2 torchvision==0.16 jax",
        "conda install b ffmpeg cudnn",
    )
    files = {"requirements.txt": "a==1\nb\ntorch", "README.md": block(*steps)}
    assert repo.lines(files) == ["a==1", "b", "torch", "b==2", "torchvision"]
    assert [package.name for package in repo.read().conda] == ["ffmpeg"]


def test_what_compiles_cuda_waits_with_a_warning(repo):
    readme = block("pip install -e .", "pip install flash-attn==2.5.5", "pip install ./ops")
    ops = "setup(name='ops', ext_modules=[CUDAExtension()])"
    project = repo.read({"pyproject.toml": PACKAGE, "README.md": readme, "ops/setup.py": ops})
    assert [r.name for r in project.requirements] == ["six"]
    assert [r.name for r in project.optional[:2]] == ["flash-attn", "ops"]
    assert [note.severity for note in project.notes] == ["warning", "warning"]


def test_a_step_with_a_url_needs_the_source_project(repo, catalog):
    readme = block("pip install -e .", "pip install git+https://h.test/Other.git")
    project = repo.read({"pyproject.toml": PACKAGE, "README.md": readme})
    assert [r.known_as for r in request_of(project, catalog).pip] == ["six", "other"]
    limited = request_of(project, catalog, ("pypi", "conda-forge"))
    assert [r.name for r in limited.pip] == ["six"]
    assert "is left out" in limited.notes[-1].message


@pytest.mark.parametrize(
    ("second", "lines"), [("torch==2.1.0", ["a", "b", "torch==2.1.0"]), ("a==9\nb==9", ["a", "b"])]
)
def test_a_second_list_is_read_unless_it_is_an_alternative(repo, second, lines):
    readme = block("pip install -r reqs/base.txt", "pip install -r reqs/other.txt -r reqs/dev.txt")
    files = {"reqs/base.txt": "a\nb", "reqs/other.txt": second, "reqs/dev.txt": "z", "README.md": readme}
    assert repo.lines(files) == lines
    assert [offer.name for offer in repo.read().optional] == ["z"]


@pytest.mark.parametrize(
    ("cell", "offers"),
    [
        ("!pip install -q a==2 \\\n  b\nimport c", ["a==2", "b"]),
        ("if hosted:\n    %pip install a && pip install z", ["a"]),
        ("!pip install a --extra-index-url https://h.test/simple", []),
        ("!pip install -e /content/own {name} $NAME", []),
        ("# !pip install a\n!conda install b", []),
    ],
)
def test_what_a_notebook_installs_is_only_offered(repo, cell, offers):
    notebook = json.dumps({"cells": [{"cell_type": "code", "source": cell}]})
    assert repo.lines({"requirements.txt": "z", "demo/tour.ipynb": notebook, "cut.ipynb": "{"}) == ["z"]
    assert [repo.line(offer) for offer in repo.read().optional] == offers


@pytest.mark.parametrize(
    ("text", "offers"),
    [
        ("**Package Requirements**: pytorch tensorboardX py_rouge", ["torch", "tensorboardx", "py-rouge"]),
        ("## Dependencies\nnumpy 1.19, `scipy>=1.5` and stranger.", ["numpy", "scipy", "stranger"]),
        ("Get [the bindings](https://pypi.test/project/slide-python/).", ["slide-python"]),
        ("## Requirements\nGet numpy and scipy, and the data of a model.", []),
        ("Baselines: numpy, scipy, stranger", []),
    ],
)
def test_a_row_of_packages_and_a_link_to_one_are_only_offered(repo, text, offers):
    assert repo.lines({"requirements.txt": "z", "README.md": text}) == ["z"]
    assert [offer.name for offer in repo.read().optional] == offers


def test_a_list_in_prose_gives_only_what_is_surely_a_package(repo):
    items = "Linux", "CUDA 11.8", "python>=3.9", "[PyTorch](https://h.test) 2.1", "**NumPy** 1.24", "lib>=0.2"
    items += "`sklearn`", "stranger", "wandb (optional)"
    readme = "## Requirements\n" + "".join(f"* {item}\n" for item in items) + "## Results\n* pandas"
    lines = repo.lines({"README.md": readme, "main.py": "import torch"})
    assert lines == ["torch", "numpy==1.24.*", "lib>=0.2", "scikit-learn"]
    assert [offer.name for offer in repo.read().optional] == ["stranger", "wandb"]
    assert repo.lines({"requirements.txt": "z"}) == ["z"]


def test_several_pins_may_share_a_line(repo):
    assert repo.lines({"requirements.txt": "a==1.7+cu110 b[x]==0.8\r\nc == 2"}) == [
        "a==1.7+cu110",
        "b[x]==0.8",
        "c==2",
    ]


@pytest.mark.parametrize("start", ["pip install", "!pip3 install", "python -m pip install"])
@pytest.mark.parametrize("flag", ["", "-U", "--no-cache-dir --upgrade"])
def test_a_pip_command_may_stand_in_a_requirements_file(repo, start, flag):
    text = f"pip\n{start} {flag} a==1.7+cu110 'b>=2' c --extra-index-url https://h.test/cu110"
    assert repo.lines({"requirements.txt": text}) == ["pip", "a==1.7+cu110", "b>=2", "c"]
    assert [index.url for index in repo.read().indexes] == ["https://h.test/cu110"]


def test_the_options_of_a_pasted_pip_command_may_stand_anywhere(repo):
    text = "pip install --pre a -f https://h.test/w 'b >= 2, < 3' -r more.txt c"
    assert sorted(repo.lines({"requirements.txt": text, "more.txt": "d"})) == ["a", "b<3,>=2", "c", "d"]
    project = repo.read()
    assert [index.url for index in project.indexes] == ["https://h.test/w"]
    assert any("--pre is ignored" in each.message for each in project.notes)


@pytest.mark.parametrize(("words", "cause"), [("a -r", "needs a value"), ("'a", "unclosed quote")])
def test_a_cut_pip_command_is_an_error(repo, words, cause):
    assert cause in str(repo.errors({"requirements.txt": f"pip install {words}"}))


def test_versions_may_stand_in_links_under_software(repo):
    readme = "### Software\nResults were collected with:\n- [Gym 0.25.0](https://h.test)\n"
    assert repo.lines({"README.md": readme, "main.py": "import gym"}) == ["gym==0.25.0"]


def test_the_word_version_may_stand_before_an_operator(repo):
    readme = "## Requirements\n* PyTorch (version == 1.4)\n* [lib](https://h.test)(version == 0.2.1)"
    assert repo.lines({"README.md": readme, "main.py": "import torch"}) == ["torch", "lib==0.2.1"]
    assert ("pytorch", "==1.4.*") in [(each.word, each.specifier) for each in repo.read().mentions]


def test_a_list_of_pythons_offers_them_all(repo):
    found = repo.read(
        {
            "README.md": "Tested with:\n\n* python 3.8\n* python 3.9\n* Python 3.10\n",
            "main.py": "import torch",
        }
    )
    assert [each.specifier for each in found.pythons] == [">=3.8,<3.11"]


def test_a_line_of_a_list_may_end_in_a_break(repo):
    readme = "# Dependencies\nnumpy==1.19.4<br />\nlib>=0.2<br>\n"
    assert repo.lines({"README.md": readme, "main.py": "import torch"}) == [
        "torch",
        "numpy==1.19.4",
        "lib>=0.2",
    ]


def test_a_bullet_with_a_description_only_offers_its_package(repo):
    readme = (
        "## Dependencies\n+ [solver](https://example.org/solver): *A solver for PyTorch*\n+ numpy: for plots"
    )
    assert repo.lines({"README.md": readme, "main.py": "import torch"}) == ["torch"]
    assert [offer.name for offer in repo.read().optional] == ["solver", "numpy"]


def test_a_list_without_bullets_only_offers_its_packages(repo):
    readme = "## Dependencies\n" + block("Python 3\nNumPy\nStranger") + "\n## Installation\nOther"
    assert repo.lines({"README.md": readme, "main.py": "import torch"}) == ["torch"]
    assert [offer.name for offer in repo.read().optional] == ["numpy", "stranger"]


@pytest.mark.parametrize(
    ("command", "tool", "names"),
    [
        ("uv sync", "", "six c"),
        ("uv run train.py", "default-groups = ['lint']", "six d"),
        ("uv sync --no-group dev", "default-groups = 'all'", "six d"),
        ("uv sync --no-dev --extra train --group=lint", "", "six a d"),
        ("uv sync --all-extras --no-default-groups", "", "six a b"),
        ("pip install -e '.[train,gone]'", "", "six a"),
        ("pip install -e .\npip install -e .[train]", "", "six"),
    ],
)
def test_extras_and_groups_of_the_main_step(repo, command, tool, names):
    project = repo.read({"pyproject.toml": f"{PARTS}[tool.uv]\n{tool}", "README.md": block(command)})
    assert " ".join(r.name for r in project.requirements) == names


def test_the_gpu_extra_is_for_a_gpu_target(repo, catalog):
    extras = "optional-dependencies = { gpu = ['a==2'], cpu = ['a==1'], rocm = ['b'] }"
    project = repo.read({"pyproject.toml": PACKAGE + extras})
    assert [request_of(project, catalog, gpu=gpu).pip[-1].specifier for gpu in (True, False)] == [
        "==2",
        "==1",
    ]
    assert repo.lines(extras=["rocm"]) == ["six", "b"]


@pytest.mark.parametrize("command", ["-e .", "git+https://h.test/me/demo.git@main#subdirectory=demo-core"])
def test_the_package_in_a_subfolder_stands_for_the_root(repo, command):
    readme = block(f"pip install {command}") + "The data script also needs `pip install tqdm`."
    repo.commit({"demo-core/pyproject.toml": CORE, "README.md": readme})
    repo.git("remote", "add", "origin", "git@h.test:fork/demo.git")
    assert repo.lines() == ["termcolor", "-e demo-core @ demo-core"]


def test_the_own_url_in_a_file_is_the_checkout(repo):
    urls = [f"git+https://h.test/me/{name}#subdirectory=core" for name in ("demo", "other")]
    listed = "\n".join([*urls, "git+https://h.test/me/demo@v1"])
    files = {"requirements.txt": listed, "core/pyproject.toml": CORE, "pyproject.toml": PACKAGE}
    repo.write({f"demo-main/{name}": text for name, text in files.items()})
    assert repo.lines(path="demo-main") == ["-e demo-core @ core", f"@ {urls[1]}", "six"]


def test_several_packages_in_subfolders(repo):
    files = {"libs/a/setup.py": "setup(name='a')", "libs/b/setup.py": "setup(name='b')"}
    files |= {
        "third_party/c/setup.py": "setup(name='c')",
        "README.md": "# Install\n" + block("pip install -e libs/a -e libs/b"),
    }
    assert repo.lines(files) == ["-e a @ libs/a", "-e b @ libs/b"]
    assert [repo.line(offer) for offer in repo.read().optional] == ["-e c @ third_party/c"]


def test_offers_come_most_trusted_first(repo):
    files = {"pyproject.toml": PARTS, "eval/requirements.txt": "e==5", "tools/core/pyproject.toml": CORE}
    project = repo.read(files | {"README.md": f"{MAIN}Try `pip install x six`.\n## Dependencies\n- yy"})
    assert [offer.name for offer in project.optional] == ["x", "yy", "a", "b", "c", "d", "e", "demo-core"]
    assert (project.optional[6].specifier, str(project.optional[6].origin)) == (
        "==5",
        "eval/requirements.txt:1",
    )


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("docs/source/en/quickstart.md", "conda create -n x python=3.10"),
        ("QUICK_START.md", "uv venv -p 3.10"),
        ("README.md", "pyenv install 3.10.4"),
    ],
)
def test_python_in_a_quickstart(repo, page, text):
    files = {"requirements.txt": "a", page: text, "docs/install_simulator.md": "Python 3.7"}
    assert [python.specifier for python in repo.read(files).pythons] == ["==3.10.*"]


@pytest.mark.parametrize(
    "code",
    [
        "T = {p.split('=')[0].rstrip('>'): p for p in PINS}\nR = [T['six'], T.get('ray')]",
        "T = {b: a for a, b in (re.findall('x', x)[0] for x in PINS)}\n"
        "def pick(*names):\n    return [T[name] for name in names]\nR = pick('six', 'ray[tune]')",
        "T = dict((name(p), p) for p in PINS)\nR = [T[n] for n in ('six', 'ray')]",
        "R = [n + v for n, v in {'six': '==1.16.0', 'ray[tune]': '>=2'}.items()]",
    ],
)
def test_a_table_in_setup_py(repo, code):
    text = f"PINS = ['six==1.16.0', 'ray[tune]>=2', 'z']\n{code}\nsetup(name='own', install_requires=R)"
    assert repo.lines({"setup.py": text}) == ["six==1.16.0", "ray[tune]>=2"]


def test_a_script_with_a_header(repo):
    script = '#!/bin/x\n# /// script\n# requires-python = ">=3.11"\n'
    script += '#\n# dependencies = [\n#  "a==1",\n# ]\n# ///\n'
    assert repo.lines({"s.py": script}) == ["a==1"]
    project = repo.read({"pyproject.toml": PACKAGE, "plain.py": "import a"}, path="s.py")
    assert [str(r.origin) for r in project.requirements] == ["s.py:6"]
    assert (project.installable, project.pythons[0].specifier) == (False, ">=3.11")
    assert "no `# /// script` header" in repo.errors(path="plain.py")[0].message


def test_our_own_exports_are_not_the_projects_files(repo):
    header = (TEMPLATES / "export-header.j2").read_text().partition("\n")[0]
    exports = {
        "requirements.txt": "a==1",
        "env.yml": "dependencies: [a=1]",
        "Dockerfile": "RUN pip install a",
    }
    repo.write({name: f"{header}\n{text}" for name, text in exports.items()})
    assert (repo.lines({"pyproject.toml": PACKAGE}), repo.read().optional) == (["six"], ())
    assert repo.lines(path="requirements.txt") == ["a==1"]


def test_a_bare_name_after_e_is_a_folder_and_never_an_index_package(repo):
    files = {"pyproject.toml": PACKAGE, "core/pyproject.toml": CORE}
    readme = block("pip install -e .", "pip install -e core x", "pip install -e gone")
    assert repo.lines(files | {"README.md": readme}) == ["six", "-e demo-core @ core", "x"]
    assert repo.lines({"requirements.txt": "-e core"}, path="requirements.txt") == ["-e demo-core @ core"]


def test_a_version_may_follow_its_name_with_no_space(repo):
    readme = "## Requirements\n* h5py2.8.0\n* numpy1.16.4"
    assert repo.lines({"README.md": readme}) == ["h5py==2.8.0", "numpy==1.16.4"]


@pytest.mark.parametrize(
    "item",
    [
        "numpy (tested on 1.19.4)",
        "[NumPy](https://numpy.example) (Tested with v1.19.4)",
        "numpy (we used version 1.19.4)",
        "numpy version 1.19.4",
        "numpy=='1.19.4'",
    ],
)
def test_a_version_may_be_given_in_words(repo, item):
    assert repo.lines({"README.md": f"## Requirements\n* {item}"}) == ["numpy==1.19.4"]


@pytest.mark.parametrize("title", ["Dependencies", "Requirments"])
def test_a_list_may_be_written_as_conda_takes_it(repo, title):
    listed = block("python=3.7.9\ncudnn=7.6.5\ngcc=7.5.0\nubuntu=18.04\nbox2d-py=2.3.8")
    assert repo.lines({"README.md": f"## {title}\n{listed}"}) == ["box2d-py==2.3.8"]


def test_another_build_of_the_project_is_no_dependency(repo):
    readme = block("pip install six own-core") + "For other hardware:\n\n    pip install own-ipu\n"
    names = [r.name for r in repo.read({"README.md": readme, "setup.py": "setup(name='own')"}).requirements]
    assert {"six", "own-core"} <= set(names)
    assert "own-ipu" not in names


@pytest.mark.parametrize(
    ("title", "names"), [("Tests", ["a"]), ("Installation", ["a", "b"]), ("Use", ["a", "b"])]
)
def test_the_extra_for_the_test_suite_is_not_required(repo, title, names):
    setup = "setup(name='own', install_requires=['a'], extras_require={'tests': ['b']})"
    project = repo.read({"README.md": f"## {title}\n" + block("pip install -e .[tests]"), "setup.py": setup})
    assert [each.name for each in project.requirements] == names


def test_a_pin_in_the_docs_list_outranks_the_packages_bound(repo):
    files = {
        "setup.py": "setup(name='own', install_requires=['a>=2'])",
        "machines/one/requirements.txt": "a==1\nb",
    }
    project = repo.read(
        files | {"README.md": "# Install\n" + block("pip install -r machines/one/requirements.txt")}
    )
    assert {each.name + each.specifier for each in project.requirements} == {"a", "a==1", "b"}


def test_only_the_scripts_own_flags_are_kept_for_its_build(repo):
    readme = block("python setup.py develop --user --no_ext --prefix=/x")
    project = repo.read({"README.md": readme, "setup.py": "setup(name='own', install_requires=['a'])"})
    assert project.setup_flags == {".": ("--no_ext",)}


@pytest.mark.parametrize(
    ("steps", "url"),
    [
        (["git clone {}.git", "cd tools", "pip install -e .", "cd .."], "git+{}.git"),
        (["git clone -b v2 {} lib && pip install ./lib"], "git+{}@v2"),
        (["git clone {}", "cd tools", "git checkout 1a2b3c", "python setup.py install"], "git+{}@1a2b3c"),
        (["git clone {}", "cd tools", "make", "cd ..", "pip install -e ."], None),
    ],
)
def test_a_repository_that_the_docs_clone_and_install_is_optional(repo, steps, url):
    address = "https://example.org/lab/tools"
    readme = block(*(step.format(address) for step in steps))
    repo.write({"requirements.txt": "a", "README.md": readme})
    project = repo.read()
    assert [each.url for each in project.optional] == ([url.format(address)] if url else [])
    assert [each.name for each in project.requirements] == ["a"]


@pytest.mark.parametrize(
    ("text", "is_offered"),
    [
        ("First install [Tools]({}).", True),
        ("Follow [these steps]({}#setup) to install it.", True),
        ("Get tools[{}/] and follow its installation instructions.", True),
        ("Install it from {}.", True),
        ("Our code is based on [Tools]({}).", False),
        ("If it does not install, see [this]({}/issues/4).", False),
        ("## News\nIt is now easier to install [Tools]({}).", False),
    ],
)
def test_a_repository_that_the_docs_send_the_reader_to_install_is_optional(repo, text, is_offered):
    address = "https://git.example.org/lab/tools.pytorch"
    project = repo.read({"requirements.txt": "a", "README.md": text.format(address)})
    assert [(each.url, each.is_link) for each in project.optional] == [(f"git+{address}", True)] * is_offered


def test_a_linked_repository_keeps_the_commit_beside_it(repo):
    readme = "## Requirements\n* [Tools](https://git.example.org/lab/tools), commit hash: 1a2b3c4d"
    (offer,) = repo.read({"requirements.txt": "a", "README.md": readme}).optional
    assert offer.url == "git+https://git.example.org/lab/tools@1a2b3c4d"


def test_a_pin_in_a_sentence_is_optional_if_the_package_is_known(repo):
    project = repo.read({"requirements.txt": "a", "README.md": "We use timm==0.3.2, with width==0.5."})
    assert [(each.name, each.specifier) for each in project.optional] == [("timm", "==0.3.2")]


@pytest.mark.parametrize(
    ("root", "lines"), [("See part.", ["a", "x==2"]), (block("pip install -r part/requirements.txt"), ["a"])]
)
def test_the_readme_beside_the_list_counts_if_the_roots_installs_nothing(repo, root, lines):
    inner = "## Installation\n" + block("pip install -r requirements.txt", "pip install x==2")
    assert repo.lines({"README.md": root, "part/requirements.txt": "a", "part/README.md": inner}) == lines


def test_a_setup_py_that_reads_a_conda_export_is_no_package(repo):
    setup = "from setuptools import *\nsetup(name='a', install_requires=open('requirements.txt').readlines())"
    repo.write({"setup.py": setup, "requirements.txt": "numpy=1.24.3=py38_1\neinops=0.7.0=pypi_0\n"})
    project = repo.read()
    assert not project.installable
    assert [each.name for each in (*project.conda, *project.requirements)] == ["numpy", "einops"]


def test_a_url_in_a_default_group_is_only_a_preference(repo):
    groups = "[dependency-groups]\ndev = ['c', 'd @ git+https://example.org/d']\n"
    repo.write({"pyproject.toml": PACKAGE + groups, "README.md": block("uv sync")})
    assert {each.name: each.firm for each in repo.read().requirements} == {"six": True, "c": True, "d": False}
