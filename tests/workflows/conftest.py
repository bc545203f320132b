import pytest

from tests.support.index import serving
from tests.support.site import Site


@pytest.fixture
def site(provision):
    (root := provision.folder / "served").mkdir()
    asked = []
    with serving(root, asked, like_s3=True) as url:
        yield Site(provision, root, url, asked)
