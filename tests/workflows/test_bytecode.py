"""A new environment gets the bytecode that an earlier build compiled, and never an edit or damage."""

import pytest

from tests.support.index import tiny_wheel

pytestmark = pytest.mark.network

SMALL = ("--cpu", "--python=3.11", "--as-of=2024-06-01", "--sources=pypi,conda-forge,project")


def test_bytecode_is_handed_on(provision):
    code = "word = 'first'\ndef f(): pass"
    tiny_wheel(provision.folder / "wheels", "provision_test_lib", "1", code=code)
    listed = f"-f {provision.folder / 'wheels'}\nprovision_test_lib"
    project = provision.project({"requirements.txt": listed, "main.py": "import provision_test_lib"})
    env = {"PROVISION_CACHE": provision.folder / "cache", "PYTHONDONTWRITEBYTECODE": None}

    def create(name, **more):
        provision("create", name, *SMALL, "--no-entry", cwd=project, env=env | more)
        package = provision.home / f"envs/{name}/lib/python3.11/site-packages/provision_test_lib"
        script = "import provision_test_lib as it; print(it.word, it.f.__code__.co_filename)"
        was_compiled = (package / "__pycache__").exists()
        word, file = provision("run", name, "--", "python", "-c", script, env=env).stdout.split()
        assert file == str(package.resolve() / "__init__.py")
        return was_compiled, word, package

    package = create("a")[2]
    (package / "__init__.py").write_text(code.replace("first", "edits"))
    provision("run", "a", "--", "python", "-c", "import provision_test_lib", env=env)
    assert create("b", PYTHONDONTWRITEBYTECODE=1)[:2] == (True, "first")
    for archive in (provision.folder / "cache/uv/provision-bytecode").iterdir():
        archive.write_bytes(archive.read_bytes().replace(b"first", b"wrong"))
    assert create("c", PYTHONDONTWRITEBYTECODE=1)[:2] == (False, "first")
