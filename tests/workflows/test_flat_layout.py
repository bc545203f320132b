"""A project that lets setuptools guess its packages still builds once it has a lock, or a run's output."""

import pytest

pytestmark = pytest.mark.network

PYPROJECT = """
[project]
name = "demo"
version = "1"
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
"""
SETUP = "from setuptools import setup\nsetup(name='demo', version='1', install_requires=['six'])"


@pytest.mark.parametrize(
    ("packaging", "file", "module", "date"),
    [
        ({"pyproject.toml": PYPROJECT}, "demo/inner/a.py", "demo.inner.a", "2024-06-01"),
        ({"pyproject.toml": PYPROJECT}, "demo.py", "demo", "2022-01-01"),
        ({"setup.py": SETUP}, "demo/a.py", "demo.a", "2021-09-01"),
    ],
)
def test_it_builds_beside_its_lock(provision, packaging, file, module, date):
    project = provision.project({**packaging, file: ""})
    words = ("e", "--cpu", "--python=3.9", f"--as-of={date}")
    provision("lock", *words, "--output", "lockfiles/e", cwd=project)
    (project / "outputs").mkdir()
    provision("create", *words, cwd=project)
    provision("run", "e", "--", "python", "-I", "-c", f"import {module}")
