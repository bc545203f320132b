import pytest

from provisioner.project.formats import markers

COMMIT = "ab" * 20
STANDARD = '''
    [build-system]
    requires = ["hatchling"]

    [project]
    name = "My.Own"
    description = """Has [brackets], a = sign
    and "quotes"."""
    requires-python = ">=3.9.2"
    dependencies = [  # a comment with a ]
        "base",
        'second>=2',
    ]
    optional-dependencies.plots = ["seaborn"]
    optional-dependencies.All = ["my-own[plots,all]; os_name == 'posix'", "rest"]

    [dependency-groups]
    test = ["pytest", { include-group = "dev" }]
    dev = [{ include-group = "test" }, "ruff"]

    [tool.provision]
    check = "true"
'''


def test_the_standard_tables(repo):
    project = repo.read({"pyproject.toml": STANDARD})
    assert (project.name, project.installable) == ("my-own", True)
    assert [(found.name, found.origin.line) for found in project.requirements] == [
        ("base", 10),
        ("second", 11),
    ]
    assert [(wish.specifier, wish.origin.line) for wish in project.pythons] == [(">=3.9", 8)]


def test_extras_and_groups(repo):
    lines = repo.lines({"pyproject.toml": STANDARD}, extras=["all"], groups=["dev"])
    assert lines[2:] == ["rest", "pytest", "ruff", 'seaborn; os_name == "posix"']
    assert repo.errors(extras=["nope"])[0].remedy == "Its extras are: all, plots."
    assert repo.errors(groups=["nope"])[0].remedy == "Its groups are: dev, test."


def test_dependencies_from_files(repo):
    text = """
        [project]
        name = "own"
        dynamic = ["dependencies"]
        [tool.setuptools.dynamic]
        dependencies = { file = ["deps.txt"] }
        optional-dependencies.more = { file = "more.txt" }
    """
    assert repo.lines({"pyproject.toml": text, "deps.txt": "a", "more.txt": "b"}, extras=["more"]) == [
        "a",
        "b",
    ]


@pytest.mark.parametrize(
    ("text", "module", "installable"),
    [
        ("[tool.ruff]\nline-length = 1", "own/__init__.py", False),
        ("[project]\nname = 'own'", "train.py", False),
        ("[project]\nname = 'own'", "src/own/__init__.py", True),
        ("[project]\nname = 'own'\n[build-system]\n[tool.uv]\npackage = false", "own/__init__.py", False),
        ("[tool.poetry]\nname = 'own'\npackage-mode = false", "own/__init__.py", False),
        ("[tool.poetry]\nname = 'own'\n[build-system]", "train.py", False),
        ("[tool.poetry]\nname = 'own'\n[build-system]", "own/__init__.py", True),
    ],
)
def test_what_counts_as_a_package(repo, text, module, installable):
    assert repo.read({"pyproject.toml": text, module: "", "requirements.txt": "a"}).installable is installable


def test_wrong_entries(repo):
    text = "[project]\nrequires-python = 3.9\ndependencies = [\n1,\n'--pre',\n'a\\n-e b']"
    assert set(repo.error_places({"pyproject.toml": text})) == {f"pyproject.toml:{n}" for n in (2, 4, 5, 6)}
    assert repo.error_places({"pyproject.toml": "[project]\nname = own"}) == ["pyproject.toml:2"]


@pytest.mark.parametrize(
    ("value", "read"),
    [
        ('"^1.2.3"', "lib<2,>=1.2.3"),
        ('"^0.2.3"', "lib<0.3,>=0.2.3"),
        ('"^0.0"', "lib<0.1,>=0.0"),
        ('"~1.2.3"', "lib<1.3,>=1.2.3"),
        ('"~1"', "lib<2,>=1"),
        ('"1.2"', "lib==1.2"),
        ('"*"', "lib"),
        ('">= 1 < 2"', "lib<2,>=1"),
        ('"^1.2 || 3.1.*"', "lib<3.2,>=1.2"),
        ('{ version = "1", extras = ["x"], python = "<3.9" }', 'lib[x]==1; python_version < "3.9"'),
        ('{ git = "git@h.test:a/b.git", tag = "v1" }', "lib @ git+ssh://git@h.test/a/b.git@v1"),
    ],
)
def test_poetry_constraints(repo, value, read):
    assert repo.lines({"pyproject.toml": f"[tool.poetry.dependencies]\nlib = {value}"}) == [read]


def test_a_poetry_project_and_its_lock(repo):
    text = """
        [tool.poetry.dependencies]
        python = "~3.8 || ~3.10"
        lib = { version = "^1", source = "gpu" }
        tool = { git = "https://h.test/tool.git" }
        plot = { version = "*", optional = true }
        [tool.poetry.extras]
        plots = ["plot"]
        [tool.poetry.group.dev.dependencies]
        pytest = "*"
        [[tool.poetry.source]]
        name = "gpu"
        url = "https://h.test/gpu"
        priority = "explicit"
    """
    lock = f"""
        [[package]]
        name = "tool"
        version = "0.1"
        [package.source]
        type = "git"
        url = "https://h.test/tool.git"
        resolved_reference = "{COMMIT}"
        [[package]]
        name = "Lib"
        version = "1.5"
    """
    project = repo.read({"pyproject.toml": text, "poetry.lock": lock})
    assert repo.lines() == ["lib<2,>=1", f"tool @ git+https://h.test/tool.git@{COMMIT}"]
    assert repo.lines(extras=["plots"], groups=["dev"])[2:] == ["plot", "pytest"]
    assert [(repo.line(pin), pin.firm, str(pin.origin)) for pin in project.constraints] == [
        ("lib==1.5", False, "poetry.lock:9")
    ]
    assert project.pythons[0].specifier == ">=3.8,<3.11,!=3.9.*"
    assert [(index.url, index.packages) for index in project.indexes] == [("https://h.test/gpu", ("lib",))]


def test_a_uv_project_and_its_lock(repo):
    text = """
        [project]
        name = "own"
        dependencies = ["client[x]", "tool", "lib", "split"]
        optional-dependencies.cpu = []
        [tool.uv]
        override-dependencies = ["forced==1"]
        constraint-dependencies = ["bound<2"]
        workspace.members = ["packages/*"]
        index = [
            { name = "cpu", url = "https://h.test/cpu", explicit = true },
            { name = "gpu", url = "https://h.test/gpu", explicit = true },
        ]
        [tool.uv.sources]
        client = { workspace = true }
        tool = { git = "https://h.test/tool", branch = "main", subdirectory = "s" }
        lib = [{ index = "cpu", extra = "cpu" }, { index = "gpu", marker = "sys_platform == 'linux'" }]
        split = { url = "https://h.test/s.zip", marker = "platform_machine == 'aarch64'" }
    """
    lock = f"""
        [[package]]
        name = "tool"
        source = {{ git = "https://h.test/tool?branch=main#{COMMIT}" }}
        [[package]]
        name = "lib"
        version = "1"
        source = {{ registry = "https://h.test/gpu" }}
        resolution-markers = ["python_version < '3.11'", "sys_platform == 'win32'"]
        [[package]]
        name = "lib"
        version = "2"
        source = {{ registry = "https://h.test/gpu" }}
        resolution-markers = ["python_version >= '3.11'"]
    """
    member = "[project]\nname = 'client'"
    project = repo.read({"pyproject.toml": text, "uv.lock": lock, "packages/c/pyproject.toml": member})
    assert repo.lines() == [
        "-e client[x] @ packages/c",
        f"tool @ git+https://h.test/tool@{COMMIT}#subdirectory=s",
        "lib",
        'split @ https://h.test/s.zip; platform_machine == "aarch64"',
        'split; platform_machine != "aarch64"',
    ]
    assert [repo.line(found) for found in project.overrides + project.constraints] == [
        "forced==1",
        "bound<2",
        'lib==1; python_version < "3.11"',
        'lib==2; python_version >= "3.11"',
    ]
    assert [(index.url, index.packages) for index in project.indexes] == [("https://h.test/gpu", ("lib",))]


def test_negation_keeps_precedence():
    marker = 'os_name == "a" or os_name == "b" and sys_platform in "c"'
    assert markers.negated(marker) == 'os_name != "a" and (os_name != "b" or sys_platform not in "c")'


def test_a_pipfile_and_its_lock(repo):
    text = """
        [packages]
        any = "*"
        lib = { version = ">=1", extras = ["x"], sys_platform = "== 'linux'" }
        [dev-packages]
        pytest = "==7"
        [requires]
        python_version = "3.8"
    """
    lock = '{\n\t"_meta": {"pipfile-spec": 6},\n\t"default": {\n\t\t"any": {"version": "==2"}\n\t}\n}'
    project = repo.read({"Pipfile": text, "Pipfile.lock": lock})
    assert repo.lines(groups=["dev"]) == ["any", 'lib[x]>=1; sys_platform == "linux"', "pytest==7"]
    assert [(repo.line(pin), str(pin.origin)) for pin in project.constraints] == [
        ("any==2", "Pipfile.lock:4")
    ]
    assert project.pythons[0].specifier == "==3.8.*"
