import pytest

from tests.support.cli import checks
from tests.support.index import tiny_wheel, write_wheel

pytestmark = pytest.mark.network


def test_a_wheel_in_the_projects_tree_must_import(provision):
    project = provision.project("./vendor/broken-1.0-py3-none-any.whl\n")
    (project / "vendor").mkdir()
    tiny_wheel(project / "vendor", "broken", "1.0", code="raise RuntimeError('no')")
    words = ("--cpu", "--python=3.11", "--as-of=2024-06-01", "--no-mend")
    report = provision.json("create", "e", *words, cwd=project, status=1)
    assert (report["verdict"], checks(report)["imports"]["status"]) == ("failed", "fail")


@pytest.mark.parametrize(
    ("code", "status", "imports"),
    [("", 0, "pass"), ("def later():\n    import broken", 1, "fail"), ("open('data')", 1, "fail")],
)
def test_a_package_may_stay_broken_only_if_the_project_is_seen_to_do_without(
    provision, code, status, imports
):
    files = {"train.py": code, "README.md": "```\npython train.py\n```\n"}
    project = provision.project({"requirements.txt": "./vendor/broken-1.0-py3-none-any.whl\n", **files})
    tiny_wheel(project / "vendor", "broken", "1.0", code="raise RuntimeError('no')")
    words = ("--cpu", "--python=3.11", "--as-of=2024-06-01", "--no-mend")
    report = provision.json("create", "e", *words, cwd=project, status=status)
    assert checks(report)["imports"]["status"] == imports
    (finding,) = (each for each in report["findings"] if each["message"].startswith("`import broken` ("))
    assert finding["severity"] == ("error" if status else "warning")


def test_a_compiled_package_must_import_though_the_project_runs(provision):
    files = {"train.py": "", "README.md": "```\npython train.py\n```\n"}
    project = provision.project({"requirements.txt": "./broken-1.0-py3-none-any.whl\n", **files})
    contents = {
        "broken/__init__.py": "from broken import kernels",
        "broken/kernels.so": "",
        "broken-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: broken\nVersion: 1.0\n",
        "broken-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    write_wheel(project / "broken-1.0-py3-none-any.whl", contents)
    words = ("--cpu", "--python=3.11", "--as-of=2024-06-01", "--no-mend")
    report = provision.json("create", "e", *words, cwd=project, status=1)
    assert (report["project"]["run"]["status"], checks(report)["imports"]["status"]) == ("finished", "fail")
