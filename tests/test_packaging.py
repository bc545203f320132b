"""A checkout finds every folder of code. An installed provision has only those that are listed."""

import tomli

from tests.support.cli import ROOT


def test_every_package_is_listed():
    listed = tomli.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("provisioner/**/*.py")}
    assert folders <= set(listed)
