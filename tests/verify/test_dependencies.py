"""`doctor` on a venv that provision did not make."""

import venv

import pytest

from tests.support.cli import causes, checks
from tests.support.nvml import stand_in


@pytest.fixture
def doctor(provision):
    prefix = provision.folder / "venv"
    venv.create(prefix, symlinks=True)
    (site,) = prefix.glob("lib/*/site-packages")

    def run(packages, status, env=None):
        for name, (code, *requires) in packages.items():
            (info := site / f"{name}-1.0.dist-info").mkdir()
            lines = [f"Name: {name}", "Version: 1.0", *(f"Requires-Dist: {each}" for each in requires)]
            (info / "METADATA").write_text("\n".join(lines) + "\n")
            (info / "RECORD").write_text(f"{name}.py,,\n")
            (site / f"{name}.py").write_text(code)
            if name == "mine":
                (info / "direct_url.json").write_text('{"dir_info": {"editable": true}}')
        report = provision.json("doctor", prefix, status=status, env=env)
        assert not list(site.rglob("*.pyc"))
        return report

    return run


def test_a_package_that_does_not_import_is_an_error_with_its_unmet_requirement(doctor):
    report = doctor(
        {"app": ("", "frames"), "frames": ("from arrays import gone", "arrays<1"), "arrays": ("",)}, 1
    )
    assert causes(report) == ["python-package-drift"]
    assert "`import frames`" in checks(report)["imports"]["detail"]
    assert "frames 1.0 needs arrays<1 (1.0 is installed)." in [f["message"] for f in report["findings"]]


def test_requirements_that_do_not_apply_are_not_mentioned(doctor):
    requires = ("a; extra == 'x'", "b; python_version < '3'", "c; os_name == 'nt'", "d >= 1 <", "Other>=0.9")
    assert causes(doctor({"app": ("", *requires), "other": ("",)}, 0), "warning") == []


def test_what_a_working_environment_may_have_is_only_a_warning(doctor):
    packages = {
        "app": ("", "absent", "helper"),
        "helper": ("import winreg",),
        "kernels": ("raise ImportError('libcuda.so.1: cannot open shared object file')",),
        "mine": ("1/0",),
    }
    assert len(causes(doctor(packages, 0), "warning")) == 3


def test_a_library_of_the_driver_must_load_where_there_is_a_driver(doctor, tmp_path):
    packages = {"video": ("raise ImportError('libnvidia-encode.so.1: cannot open shared object file')",)}
    assert causes(doctor(packages, 1, stand_in(tmp_path / "nvml"))) == ["library-missing"]
