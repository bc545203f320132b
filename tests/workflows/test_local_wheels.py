import pytest

from tests.support.cli import checks
from tests.support.index import tiny_wheel

pytestmark = pytest.mark.network


def test_a_wheel_in_the_projects_tree_must_import(provision):
    project = provision.project("./vendor/broken-1.0-py3-none-any.whl\n")
    (project / "vendor").mkdir()
    tiny_wheel(project / "vendor", "broken", "1.0", code="raise RuntimeError('no')")
    words = ("--cpu", "--python=3.11", "--as-of=2024-06-01", "--no-mend")
    report = provision.json("create", "e", *words, cwd=project, status=1)
    assert (report["verdict"], checks(report)["imports"]["status"]) == ("failed", "fail")
