import pytest

from provisioner.catalog.catalog import Catalog
from provisioner.project.code.uses import Use
from provisioner.verify.start import undeclared


@pytest.mark.parametrize(("installed", "wanted"), [({"jax"}, ["chex", "yaml"]), ({"torch"}, ["yaml"])])
def test_a_library_of_a_framework_is_worth_adding_only_beside_that_framework(installed, wanted):
    uses = [Use("import", name, "mine/core.py", 1, certain=True) for name in ("chex", "yaml", "unheard_of")]
    assert [use.text for use in undeclared.worth_adding(uses, installed.__contains__, Catalog())] == wanted
