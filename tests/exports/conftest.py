import os
import sys
from pathlib import Path

import pytest
import uv
from msgspec.structs import replace

from provisioner.lock.folder import read_lock, write_lock
from provisioner.lock.model import PipPackage
from provisioner.tools.conda.mamba import Mamba
from tests.exports.support import TEXT, TOOLS, run
from tests.support.git import commit_all

HOSTED = "https://git.example.invalid/"


@pytest.fixture(scope="session")
def user(new_provision):
    """Has the small environment `small`, and its lock, in a home whose path needs quoting."""
    made = new_provision("my home")
    project = made.project("six\nattrs\n")
    words = ("--cpu", "--project", project)
    variables = ("--env", f"TEXT={TEXT}", "--env", "LINES=one\ntouch ran", "--env", "HUB_TOKEN=hunter2")
    made("lock", "small", *words, "--python", "3.11", *variables)
    made("create", "small", *words)
    return made


@pytest.fixture(scope="session")
def hosted(tmp_path_factory):
    """The folder that git takes for HOSTED, given the variables of `readers`."""
    return tmp_path_factory.mktemp("git")


@pytest.fixture(scope="session")
def with_git(user, hosted):
    """The folder of `small`'s lock with one more package, from a subfolder of a repository."""
    (hosted / "repository/inner").mkdir(parents=True)
    (hosted / "repository/inner/pyproject.toml").write_text('[project]\nname = "tiny"\nversion = "1.0"\n')
    (hosted / "repository/inner/tiny.py").write_text("")
    url = f"git+{HOSTED}repository@{commit_all(hosted / 'repository')}#subdirectory=inner"
    lock = read_lock(user.folder / "project/lockfiles/small")
    (stack,) = lock.stacks
    pip = (*stack.pip, PipPackage(name="tiny", version="1.0", source="project", url=url))
    stack = replace(stack, pip=pip, entry=replace(stack.entry, pip_count=len(pip)))
    write_lock(hosted / "lock", replace(lock, stacks=(stack,)))
    return hosted / "lock"


@pytest.fixture(scope="session")
def readers(user, hosted, tmp_path_factory):
    """The variables of someone who has the other tools, and shares the tests' caches."""
    folder, cache = tmp_path_factory.mktemp("reader"), Path(user.base_env["PROVISION_CACHE"])
    (folder / "bin").mkdir()
    (folder / "bin/micromamba").symlink_to(Mamba(cache, {}).program)
    (folder / "bin/uv").symlink_to(uv.find_uv_bin())
    return user.base_env | {
        "PATH": f"{folder / 'bin'}{os.pathsep}{user.base_env['PATH']}",
        "CONDA_PKGS_DIRS": str(cache / "conda"),
        "UV_CACHE_DIR": str(cache / "uv"),
        "PIP_CACHE_DIR": str(cache / "pip"),
        "MAMBA_ROOT_PREFIX": str(folder / "root"),
        "MAMBA_REGISTER_ENVS": "false",
        "CONDA_OVERRIDE_CUDA": "",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{hosted.as_uri()}/.insteadOf",
        "GIT_CONFIG_VALUE_0": HOSTED,
    }


@pytest.fixture(scope="session")
def tools(readers, tmp_path_factory):
    """The folder of the programs in TOOLS."""
    folder = tmp_path_factory.mktemp("tools")
    run("uv", "venv", "--python", sys.executable, folder, env=readers)
    run("uv", "pip", "install", "--python", folder, *TOOLS, env=readers)
    return folder / "bin"
