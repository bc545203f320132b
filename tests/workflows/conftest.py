import pytest

from tests.support.index import serving
from tests.support.site import Site


@pytest.fixture
def site(provision):
    (root := provision.folder / "served").mkdir()
    asked = []
    with serving(root, asked) as url:
        yield Site(provision, root, url, asked)
