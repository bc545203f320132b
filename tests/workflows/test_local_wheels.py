import os

import pytest

from tests.support.cli import checks
from tests.support.index import tiny_wheel

pytestmark = pytest.mark.network


def test_a_listed_package_that_does_not_import_fails_and_leaves_the_others_usable(provision):
    project = provision.project("")
    for name, code in {"sound": "V = 42", "broken": "raise RuntimeError", "worse": "1 / 0"}.items():
        tiny_wheel(project / "vendor", name, "1.0", code=code)

    def is_put_in_use(*names, status):
        wheels = (f"./vendor/{name}-1.0-py3-none-any.whl\n" for name in names)
        (project / "requirements.txt").write_text("".join(wheels))
        words = ("--cpu", "--python=3.11", "--as-of=2024-06-01", "--no-mend")
        report = provision.json("create", "e", *words, cwd=project, status=status)
        assert (report["verdict"] == "failed") == (checks(report)["imports"]["status"] == "fail") == status
        used = provision("run", "e", "--", "python", "-c", "import sound, sys; print(sys.prefix)").stdout
        return os.path.samefile(used.strip(), report["prefix"])

    assert is_put_in_use("sound", "broken", status=1)
    assert not is_put_in_use("sound", "broken", "worse", status=1)
    assert is_put_in_use("sound", status=0)
    assert not is_put_in_use("sound", "broken", status=1)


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
