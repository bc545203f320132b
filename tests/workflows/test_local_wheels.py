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


def test_an_environment_that_only_awaits_the_users_files_can_be_used(provision):
    project = provision.project({"requirements.txt": "./vendor/physics-1.0-py3-none-any.whl\n"})
    library = project.parent / "unpacked"
    code = f"import os\nassert os.path.isdir({str(library)!r}), 'You appear to be missing MuJoCo'"
    tiny_wheel(project / "vendor", "physics", "1.0", code=code)
    words = ("--cpu", "--python=3.11", "--as-of=2024-06-01")
    report = provision.json("create", "e", *words, cwd=project, status=1)
    assert (report["verdict"], report["findings"][0]["cause"]) == ("failed", "manual-install")
    assert provision("run", "e", "--", "python", "-c", "print(6 * 7)").stdout == "42\n"
    library.mkdir()
    assert provision.json("verify", "e")["verdict"] == "cpu-verified"
