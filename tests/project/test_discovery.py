import pytest

PIP = "a\nb"
CONDA = "dependencies: [python=3.9, a, b]"
EXPORT = "dependencies: [python=3.9.1=h_0, a=1=h_0, b=1=h_0]"
PACKAGE = "setup(name='own', install_requires=['a>=1', 'b[x]>=1', 'c'])"


@pytest.mark.parametrize(
    ("files", "read"),
    [
        (
            {"requirements.txt": PIP, "requirements-dev.txt": PIP, "docs/requirements.txt": PIP},
            "requirements.txt",
        ),
        ({"env_macos.yml": CONDA, "env_real.yml": CONDA, "env.yml": CONDA}, "env.yml"),
        ({"requirements.txt": PIP, "requirements-gpu.txt": PIP}, "requirements-gpu.txt"),
        ({"requirements.txt": PIP, "requirements-gpu.txt": "c"}, "requirements-gpu.txt requirements.txt"),
        ({"requirements.txt": PIP, "environment.yml": CONDA}, "environment.yml"),
        ({"requirements.txt": PIP, "environment.yml": EXPORT}, "requirements.txt"),
        ({"requirements.txt": "c", "environment.yml": CONDA}, "environment.yml requirements.txt"),
        ({"requirements.txt": PIP, "pins.txt": PIP, "README.md": "`pip install -r ./pins.txt`"}, "pins.txt"),
        (
            {"requirements.txt": PIP, "env.yml": CONDA, "README": "pip install -r requirements.txt"},
            "requirements.txt",
        ),
        ({"requirements.txt": PIP, "setup.py": PACKAGE, "README": "pip install -e ."}, "setup.py"),
        (
            {
                "requirements-min.txt": PIP,
                "setup.py": PACKAGE,
                "README": "pip install -r requirements-min.txt",
            },
            "setup.py",
        ),
        (
            {"scripts/tpu_env.yml": CONDA, "scripts/gpu_env.yml": CONDA, "env.yaml": "steps: 1"},
            "scripts/gpu_env.yml",
        ),
        ({"requirements/base.txt": PIP, "requirements/test.txt": PIP}, "requirements/base.txt"),
        ({"code/requirements.txt": PIP, "third_party/requirements.txt": PIP}, "code/requirements.txt"),
        ({"requirements-cpu.txt": PIP}, "requirements-cpu.txt"),
        (
            {
                "requirements.txt": PIP,
                "eval/requirements.txt": "c",
                "README": "pip install -r eval/requirements.txt",
            },
            "requirements.txt",
        ),
        (
            {
                "own/requirements.txt": PIP,
                "setup.py": PACKAGE,
                "README": "pip install -r own/requirements.txt",
            },
            "own/requirements.txt setup.py",
        ),
    ],
)
def test_which_files_are_read(repo, files, read):
    assert " ".join(repo.read(files).files) == read


def test_a_note_names_what_was_left_and_its_python_is_kept(repo):
    project = repo.read({"requirements.txt": PIP, "environment.yml": EXPORT})
    assert project.notes[0].message == "Read requirements.txt; left out environment.yml."
    assert [(wish.specifier, wish.firm) for wish in project.pythons] == [("==3.9.*", False)]


def test_a_list_outranks_the_package_and_is_completed_by_it(repo):
    assert repo.lines({"requirements.txt": "a==0.5\nb==2", "setup.py": PACKAGE}) == [
        "a==0.5",
        "b==2",
        "b[x]",
        "c",
    ]


@pytest.mark.parametrize(("scripts", "is_read"), [(1, False), (3, True)])
def test_the_only_list_is_not_read_if_it_is_of_a_small_part(repo, scripts, is_read):
    files = {f"text/s{n}.py": "" for n in range(scripts)} | {"faces/a.py": "import torch", "depth/b.py": ""}
    project = repo.read(files | {"text/requirements.txt": "a==1"})
    assert ("text/requirements.txt" in project.files) == is_read


def test_a_package_in_a_subfolder(repo):
    project = repo.read({"python/setup.py": PACKAGE})
    assert not project.installable
    assert repo.line(project.requirements[-1]) == "-e own @ python"


@pytest.mark.parametrize(
    ("script", "is_used"), [("import torch", False), ("import torch, own", True), ("import urllib", True)]
)
def test_a_package_that_the_documented_script_does_without_is_not_the_project(repo, script, is_used):
    files = {"kit/setup.py": PACKAGE, "kit/own/__init__.py": "", "kit/requirements.txt": "d"}
    project = repo.read(files | {"chat.py": script, "README.md": "```\npython chat.py\n```"})
    assert {r.name for r in project.requirements} & {"own", "d", "torch"} == (
        {"own", "d"} if is_used else {"torch"}
    )
    assert is_used or "own" in [r.name for r in project.optional]


def test_one_file_belongs_to_the_enclosing_project(repo):
    repo.commit({"tools/gpu/list.txt": "z", "setup.py": PACKAGE, "README.md": "Needs Python 3.9."})
    project = repo.read(path="tools/gpu/list.txt")
    assert (project.root, project.installable, project.files) == (repo.root, True, ("tools/gpu/list.txt",))
    assert ([found.name for found in project.requirements], project.pythons[0].specifier) == (
        ["z"],
        "==3.9.*",
    )


def test_a_folder_is_always_the_root(repo):
    repo.commit({"inner/requirements.txt": "z", "setup.py": PACKAGE})
    project = repo.read(path="inner")
    assert (project.root, project.installable, str(project.changed)) == (
        repo.root / "inner",
        False,
        "2021-03-04",
    )


def test_nothing_to_read(repo):
    assert "no project at" in repo.errors(path="gone")[0].message
    assert "no dependency file" in repo.errors({"pyproject.toml": "[tool.ruff]"})[0].message
    assert "docs/requirements.txt" in repo.errors({"docs/requirements.txt": PIP})[0].remedy


def test_an_empty_list_gets_a_warning(repo):
    assert repo.read({"requirements.txt": ""}).notes[0].message == "requirements.txt: No packages are listed."


@pytest.mark.parametrize(
    ("lines", "read"),
    [
        ("cd b", "b/requirements.txt"),
        ("$ cd clone/b", "b/requirements.txt"),
        ("cd a && cd ../b", "b/requirements.txt"),
        ("cd b\ncd ..", "requirements.txt"),
        ("cd b\n## Another section", "requirements.txt"),
        ("git clone https://h.test/b.git --recursive\ncd b", "requirements.txt"),
    ],
)
def test_install_lines_follow_cd(repo, lines, read):
    files = dict.fromkeys(("requirements.txt", "a/requirements.txt", "b/requirements.txt"), PIP)
    assert repo.read(files | {"README.md": f"{lines}\npip install -r requirements.txt"}).files == (read,)


def test_the_documented_subproject_is_installed_and_another_is_reported(repo):
    readme = "cd b\npip install -r requirements.txt -e .\nOr try `pip install ../a`"
    files = {
        f"{folder}/{name}": text
        for folder in "ab"
        for name, text in (("setup.py", PACKAGE), ("requirements.txt", "z"))
    }
    assert repo.lines(files | {"README.md": readme})[-1] == "-e own @ b"
    assert "also installs ./a" in repo.read().notes[-1].message


def test_an_optional_package_in_a_subfolder_is_not_the_project(repo):
    readme = "pip install z\n## Optional kernels\ncd ops && python setup.py install"
    assert repo.lines({"README.md": readme, "ops/setup.py": "setup(name='ops')"}) == ["z"]


def test_a_toss_up_between_folders_is_a_warning(repo):
    assert repo.read({"a/env.yml": CONDA, "b/env.yml": CONDA}).notes[0].severity == "warning"


def test_a_module_that_compiles_itself_in_place_is_not_the_project(repo):
    files = {"align/setup.py": "setup(name='align')", "align/__init__.py": "", "train.py": "import torch"}
    assert repo.lines(files) == ["torch"]
