import sys
from pathlib import Path

import pytest

from provisioner.catalog.catalog import DATA
from provisioner.sources import Sources
from provisioner.tools.on_demand import Toolbox
from provisioner.tools.uv import Uv


@pytest.fixture(scope="session")
def cache(new_provision):
    return Path(new_provision().base_env["PROVISION_CACHE"])


@pytest.fixture(scope="session")
def toolbox(cache):
    """Gives a Toolbox that already holds the named tool, for the Python that runs the tests."""

    def holding(tool):
        made = Toolbox(DATA / "tools.toml", cache / "tools", Uv(cache, {}), Sources())
        made.python_with(tool, Path(sys.executable), "{}.{}".format(*sys.version_info))
        return made

    return holding
