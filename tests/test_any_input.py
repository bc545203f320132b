"""However a file is damaged, its reader gives a result or BadInput, and the result can be planned."""

import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from provisioner.commands.plan import plan
from provisioner.context import Context
from provisioner.core.errors import BadInput, NoStack
from provisioner.core.settings import load_settings
from provisioner.envs import record
from provisioner.envs.store import OWN
from provisioner.lock import freshness, inputs
from provisioner.lock.folder import read_lock
from provisioner.project.model import Origin, PipRequirement, Project
from provisioner.project.reader import read_project
from provisioner.request.model import Overrides
from provisioner.target.host import Gpu, Host
from provisioner.target.resolve import Target, TargetOptions, resolve_target

TESTS = Path(__file__).parent
RELEASED = TESTS / "workflows" / "released" / "1"
A100 = Target((Host(name="a", driver="535.104.05", gpus=(Gpu("A100", "8.0"),), glibc="2.28", arch="x86_64"),))
JAX = Project(root=Path(), requirements=(PipRequirement(name="jax", origin=Origin("requirements.txt")),))
TOKEN = re.compile(rb"\"[^\"\n]{0,12}\"|[\w.]+|\s+|.", re.DOTALL)
PIECES = [
    *(bytes([byte]) for byte in b"\0\n\t \"'[]{}()=,;:#*@$!&|<>~^\\/.-+0\xe9\xff"),
    *(b"", b"===", b"===foo", b"~=", b"1!2", b".*", b"..", b"-1", b"1e999", b"true", b"null", b"[]", b"{}"),
    *(b'""', b'"x"', b'"\\u0000"', b'"\\ud800"', b"0001-01-01", b"9999-12-31", b"/dev/zero", b"//[", b"%00"),
    *(b"9" * 5000, b"[" * 400, b"[" * 2000 + b"]" * 2000, b"(" * 2000, b"a" * 5000, "²٣é".encode()),
]
PYPROJECT = """[project]
name = "demo"
requires-python = ">=3.9,<3.13"
dependencies = ["jax[cuda12]==0.4.30", "six>=1.1; python_version >= '3.9'", "a @ git+https://h.test/a@v1"]
optional-dependencies = { gpu = ["a==2.3.0", "demo[more]"], more = ["b"] }
[dependency-groups]
dev = ["c", { include-group = "lint" }]
lint = ["d"]
[tool.uv]
override-dependencies = ["numpy<2"]
sources = { six = { index = "own", marker = "os_name == 'posix'" }, c = { workspace = true } }
index = [{ name = "own", url = "https://h.test/simple", explicit = true }]
workspace = { members = ["libs/*"] }
"""
POETRY = """[tool.poetry]
name = "demo"
source = [{ name = "own", url = "https://h.test/simple" }]
[tool.poetry.dependencies]
python = "^3.9 || ~3.8"
jax = { version = "^0.4.20 || 0.3.*", extras = ["cuda12"], python = ">=3.9", source = "own" }
a = { git = "https://h.test/a.git", rev = "v1" }
"""
PIPFILE = '[requires]\npython_version = "3.10"\n[packages]\njax = "==0.4.30"\nsix = { version = "*" }'
PINS = '[[package]]\nname = "jax"\nversion = "0.4.30"\nsource = { registry = "https://h.test" }\n'
PROJECTS = {
    "requirements.txt": "-i https://h.test/simple\njax[cuda12]==0.4.30 # why\n"
    "numpy>=1.2,<2; os_name == 'posix'\n"
    "-e git+https://h.test/a@v1#egg=a\nhttps://h.test/b-1.0-py3-none-any.whl\n-f wheels\n",
    "environment.yml": "channels: [own]\ndependencies:\n- python=3.10\n- pytorch=2.1.0=py3.10_0\n"
    "- nvidia::cudatoolkit>=11.8\n- pip:\n  - six==1.16\nvariables: {A: b}\n",
    "requirements-conda.txt": "python=3.10.1=h1_0\npytorch=2.1.0=cuda118_0\nsix=1.16.0=pypi_0\n",
    "pyproject.toml": PYPROJECT,
    "poetry/pyproject.toml": POETRY,
    "uv.lock": PINS + "resolution-markers = [\"python_version < '3.12'\"]\n",
    "poetry/poetry.lock": PINS,
    "Pipfile": PIPFILE,
    "Pipfile.lock": '{"default": {"jax": {"version": "==0.4.30"}}}',
    "setup.cfg": "[metadata]\nname = demo\n[options]\npython_requires = >=3.9\n"
    "install_requires =\n  jax==0.4.30\n",
    "setup.py": 'A = {"x": ["jax==0.4.30"]}\nsetup(name="demo",\n'
    '  install_requires=[d for d in A["x"]] + ["six"],\n'
    '  python_requires=">=3.9", extras_require={"a:os_name==\'posix\'": open("more.txt").read()})\n',
    ".python-version": "3.10.4\n",
    "README.md": "# Install\nPython 3.10 or later, CUDA 11.8, PyTorch 2.1.\n"
    "```\ncd libs && pip install -e c\n"
    "conda install pytorch==2.1.0 cudatoolkit=11.8 -c own\npip install 'six>=1' -f https://h.test/cu118\n```\n"
    "## Requirements\n- numpy >= 1.20\n",
    "Dockerfile": "ARG V=11.8.0\nFROM nvidia/cuda:${V}-devel\nRUN pip install jax==0.4.30 \\\n  six\n",
    "script.py": '# /// script\n# requires-python = ">=3.10"\n# dependencies = ["jax==0.4.30"]\n# ///\n',
    ".gitmodules": '[submodule "a"]\n\tpath = libs/a\n\turl = ../a.git\n',
    "INSTALL.md": "# Setup\n## 1. Install\n```\nuv sync --extra more --group lint\n"
    "pip install e==1 -e libs/c\n"
    "pip install git+https://h.test/a@v1#subdirectory=libs/c -r more.txt\nconda install ffmpeg=6\n```\n",
    "train.py": "import jax\nfrom numpy import array\n",
}
BESIDE = {
    "uv.lock": "pyproject.toml",
    "poetry/poetry.lock": "poetry/pyproject.toml",
    "Pipfile.lock": "Pipfile",
    ".python-version": "requirements.txt",
    ".gitmodules": "requirements.txt",
    "INSTALL.md": "pyproject.toml",
}
SETTINGS = b"""[tool.provision]
home = "~/envs"
cache = "cache"
sources = ["pypi", "conda-forge"]
mirrors = { pypi = "https://h.test/simple" }
target = ["a"]
as-of = 2024-01-01
slurm = { time = "5" }
"""

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("DAMAGED_EXAMPLES", 40)),
    suppress_health_check=list(HealthCheck),
)
edits = st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 1), st.sampled_from(PIECES)), max_size=3)


def damaged(sample, changes):
    """Each change puts a piece before a token of the sample, or in its place."""
    tokens = TOKEN.findall(sample)
    for position, length, piece in changes:
        start = position % len(tokens)
        tokens[start : start + length] = [piece]
    return b"".join(tokens)


@contextlib.contextmanager
def folder_with(contents):
    with tempfile.TemporaryDirectory() as folder:
        for name, data in contents.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(data)
        yield Path(folder)


@contextlib.contextmanager
def refusable(changes):
    """Only damaged input may be refused, and then with a next step."""
    try:
        yield
    except (BadInput, NoStack) as failure:
        assert changes
        assert failure.findings[0].remedy


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("PROVISION_HOME", "PROVISION_CACHE", "XDG_CONFIG_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp("home")))
        patch.delenv("PROVISION_SOURCES", raising=False)
        yield Context(load_settings())


@pytest.mark.parametrize("name", PROJECTS)
@seeded
@given(changes=edits)
def test_project_files(context, name, changes):
    contents = {name: damaged(PROJECTS[name].encode(), changes)}
    contents |= {BESIDE[name]: PROJECTS[BESIDE[name]].encode()} if name in BESIDE else {}
    if "pyproject.toml" in contents:
        contents["libs/c/pyproject.toml"] = b'[project]\nname = "c"\n[build-system]'
    with folder_with(contents) as root, refusable(changes):
        project = read_project((root / name).parent)
        inputs.of_project(project)
        assert plan(context, project, Overrides(), A100).plans


@seeded
@given(changes=edits)
def test_with(context, changes):
    text = os.fsdecode(damaged(b"jax[cuda12]==0.4.30; python_version >= '3.9'", changes))
    with refusable(changes):
        assert plan(context, JAX, Overrides(with_=(text,)), A100).plans


@pytest.mark.parametrize("text", ["jax===foo", "jax; os_name ~= 'x'", "jax==" + "9" * 5000], ids=len)
def test_requirements_that_parse_and_mean_nothing(context, text):
    with pytest.raises(BadInput, match="not a requirement"):
        plan(context, JAX, Overrides(with_=(text,)), A100)
    with folder_with({"requirements.txt": text.encode()}) as root, pytest.raises(BadInput, match="txt:1"):
        read_project(root)


@pytest.mark.parametrize("sample", sorted(TESTS.glob("target/samples/*")), ids=lambda path: path.name)
@seeded
@given(changes=edits)
def test_profiles_and_nvidia_smi(context, sample, changes):
    with folder_with({sample.name: damaged(sample.read_bytes(), changes)}) as root, refusable(True):
        target = resolve_target(TargetOptions(targets=(str(root / sample.name),)), root)
        assert plan(context, JAX, Overrides(), target).plans


@pytest.mark.parametrize("name", ["lock.toml", "*/conda.toml", "*/requirements.txt"])
@seeded
@given(changes=edits)
def test_lock_folders(context, name, changes):
    with folder_with({}) as root, refusable(changes):
        (path,) = shutil.copytree(RELEASED / "lock", root / "lock").glob(name)
        path.write_bytes(damaged(path.read_bytes(), changes))
        lock = read_lock(root / "lock")
        freshness.staleness(lock, None, lock.overrides, context.catalog)
        freshness.misfits(lock.stacks[0], A100.hosts, context.catalog)
        assert plan(context, JAX, lock.overrides, Target(lock.stacks[0].entry.plan.hosts)).plans


@seeded
@given(changes=edits)
def test_records(changes):
    data = damaged((RELEASED / "record.json").read_bytes(), changes)
    with folder_with({f"{OWN}/record.json": data}) as prefix, refusable(changes):
        assert isinstance(record.read_record(prefix), record.Record)


@seeded
@given(changes=edits)
def test_settings(context, changes):
    with folder_with({"pyproject.toml": damaged(SETTINGS, changes)}) as root, refusable(changes):
        configured = Context(load_settings(root))
        configured.catalog = context.catalog
        assert plan(configured, JAX, Overrides(as_of=configured.settings.configured.as_of), A100).plans
