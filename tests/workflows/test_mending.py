"""The project starts, or `create` mends it until it does. Real environments, with tiny packages."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.cli import causes
from tests.support.index import tiny_wheel

pytestmark = pytest.mark.network

SMALL = ("--cpu", "--python=3.11", "--as-of=2024-06-01", "--sources=pypi,conda-forge,project")
PACKAGE = '[build-system]\nrequires = ["setuptools"]\n[project]\nname = "mine"\nversion = "1"\n'


def changes(document):
    return [(each["package"], each["change"]) for each in document["amendments"]]


def said(document):
    return "\n".join(f"{finding['message']} {finding['remedy']}" for finding in document["findings"])


def releases(provision, count, gone_in):
    """Those before `gone_in` have the name `old`. Returns the requirements line that offers them."""
    for number in range(1, count + 1):
        tiny_wheel(
            provision.folder / "wheels",
            "provision_test_lib",
            str(number),
            code="old = 1" * (number < gone_in),
        )
    return f"-f {provision.folder / 'wheels'}\n"


def raising_from(provision, count, first):
    """A requirements file. `work()` raises from the release `first` on, and `never()` always does."""
    for number in range(1, count + 1):
        code = f"def work(): {'pass' if number < first else 'len()'}\ndef never(): raise TypeError('never')"
        tiny_wheel(provision.folder / "wheels", "provision_test_lib", str(number), code=code)
    return f"-f {provision.folder / 'wheels'}\nprovision_test_lib\n"


def test_a_bisection_is_done_once_for_the_whole_team(provision):
    files = {"requirements.txt": releases(provision, 60, 23) + "provision_test_lib\n"}
    project = provision.project(files | {"main.py": "import provision_test_lib as lib\nprint(lib.old)"})
    done = provision("lock", "e", *SMALL, "--verify", cwd=project)
    assert 0 < done.stderr.count("Trying") <= 8
    assert "Took provision-test-lib 22, since a later release fails here." in done.stdout
    teammate = provision("create", "e", *SMALL, cwd=project)
    assert "Trying" not in teammate.stderr
    assert teammate.stdout.splitlines()[-1].startswith("The project starts")
    (project / "requirements.txt").write_text(files["requirements.txt"] + "six\n")
    assert changes(provision.json("lock", "e", *SMALL, cwd=project)) == [
        ("provision-test-lib", "hold at <=22")
    ]


def test_a_firm_pin_is_never_broken_and_the_offer_works(provision):
    tiny_wheel(
        provision.folder / "wheels", "provision_test_user", "1", code="from provision_test_lib import old"
    )
    pins = releases(provision, 4, 3) + "provision_test_lib==4\nprovision_test_user==1\n"
    project = provision.project(pins)
    failed = provision.json("create", "e", *SMALL, cwd=project, status=1)
    assert (changes(failed), "NAME<VERSION" in said(failed)) == ([], False)
    offer = said(failed).partition("add: --with ")[2].split()[0]
    assert offer == "provision-test-lib==2"
    provision("create", "e", *SMALL, "--with", offer, cwd=project)


def test_a_missing_package_is_added_only_if_it_is_reached_and_known(provision):
    files = {
        "requirements.txt": "six",
        "README.md": "    python a.py\n    python b.py\n",
        "plot.py": "import seaborn",
    }
    project = provision.project(
        files | {"a.py": "import termcolor\nimport tabulate", "b.py": "import provision_test_absent"}
    )
    plain = provision.json("create", "e", *SMALL, "--no-mend", cwd=project, status=1)
    assert (plain["verdict"], plain["project"]["status"], changes(plain)) == ("cpu-verified", "broken", [])
    mended = provision.json("create", "e", *SMALL, cwd=project)
    assert (mended["project"]["status"], changes(mended)) == (
        "partly",
        [(name, f"add {name}") for name in ("termcolor", "tabulate")],
    )
    assert Path(mended["log"]).read_text().count("Running python a.py") == 2
    again = provision("create", "e", *SMALL, cwd=project)
    assert "Resolving" not in again.stderr and "`provision_test_absent`" in again.stdout
    assert provision.json("verify", "e", "--entry", "a.py")["project"]["status"] == "starts"
    assert provision.json("verify", "e", "--no-entry")["project"]["status"] == "unchecked"


def test_what_a_module_of_the_package_imports_is_added_unless_an_extra_offers_it(provision):
    files = {
        "pyproject.toml": PACKAGE + 'optional-dependencies.colour = ["termcolor"]',
        "mine/__init__.py": "",
    }
    files |= {"mine/log.py": "import tabulate", "mine/colour.py": "import termcolor"}
    project = provision.project(files | {"mine/backend.py": "import torch", "plot.py": "import seaborn"})
    before = sorted(project.rglob("*"))
    created = provision.json("create", "e", *SMALL, cwd=project)
    assert (created["project"]["status"], changes(created)) == ("starts", [("tabulate", "add tabulate")])
    assert sorted(project.rglob("*")) == before


def test_what_a_script_outside_the_docs_imports_is_added_unless_entries_are_named(provision):
    files = {"requirements.txt": "six", "README.md": "```\npython train.py\n```", "train.py": "import six"}
    project = provision.project(files | {"toy.py": "import data, stranger", "data.py": "import tabulate"})
    assert changes(provision.json("create", "a", *SMALL, "--entry", "train.py", cwd=project)) == []
    created = provision.json("create", "b", *SMALL, cwd=project)
    assert (created["project"]["status"], changes(created)) == ("starts", [("tabulate", "add tabulate")])


def test_help_does_not_hide_a_module_that_is_imported_after_it(provision):
    parse = "import argparse, sys\nsys.modules['made_up'] = sys\nargparse.ArgumentParser().parse_args()\n"
    files = {"requirements.txt": "six", "train.py": parse + "import provision_test_absent"}
    project = provision.project(files | {"score.py": parse + "import made_up, tabulate"})
    report = provision.json("create", "e", *SMALL, cwd=project, status=1)
    assert {each["name"]: each["status"] for each in report["project"]["entries"]} == {
        "train.py": "fail",
        "score.py": "pass",
    }
    assert changes(report) == [("tabulate", "add tabulate")]


def test_a_project_that_is_itself_broken_still_gets_its_environment(provision):
    project = provision.project({"pyproject.toml": PACKAGE, "mine/__init__.py": "\ndef (:\n"})
    report = provision.json("create", "e", *SMALL, cwd=project, status=1)
    assert (report["verdict"], causes(report)) == ("cpu-verified", ["project-broken"])
    assert "mine/__init__.py:2" in said(report)
    (project / "mine/__init__.py").write_text("")
    assert provision.json("verify", "e")["project"]["status"] == "starts"
    project.rename(project.with_name("elsewhere"))
    assert "has moved" in said(provision.json("verify", "e", status=1))


def test_the_name_stays_with_a_generation_in_which_the_project_starts(provision):
    project = provision.project({"requirements.txt": "six\n", "main.py": "import six"})
    good = provision.json("create", "e", *SMALL, cwd=project)["prefix"]
    provision("create", "e", *SMALL, "--without", "six", cwd=project, status=1)
    assert provision.json("list")["environments"][0]["prefix"] == good


def test_a_failing_check_is_mended_from_its_traceback(provision):
    code = "import importlib\nimportlib.import_module('provision_test_lib').old"
    project = provision.project(
        {"requirements.txt": releases(provision, 5, 3) + "provision_test_lib\n", "main.py": code}
    )
    provision("create", "e", *SMALL, "--no-entry", cwd=project)
    report = provision.json("create", "e", *SMALL, "--no-entry", "--check", "python main.py", cwd=project)
    assert changes(report) == [("provision-test-lib", "hold at <=2")]


def test_a_missing_program_comes_from_conda(provision):
    code = "import subprocess, sys\nsubprocess.run(['patchelf'], env={'PATH': sys.prefix + '/bin'})"
    project = provision.project({"requirements.txt": "six", "main.py": "import tool", "tool.py": code})
    report = provision.json("create", "e", *SMALL, "--entry", "main.py", cwd=project)
    assert changes(report) == [("patchelf", "add the conda package patchelf")]


@pytest.mark.parametrize(
    ("check", "ending"),
    [
        ("PYTHONPATH=. python main.py", "main()"),
        (
            "python main.py",
            "import sys, traceback\nprint('a warning', file=sys.stderr)\n"
            "try: main()\nexcept Exception: traceback.print_exc(file=sys.stdout); sys.exit(1)",
        ),
        ("python main.py 2>/dev/null", "main()"),
    ],
    ids=["own-path", "traceback-on-stdout", "traceback-thrown-away"],
)
def test_a_check_is_mended_however_it_is_run(provision, check, ending):
    code = f"import importlib\ndef main(): importlib.import_module('provision_test_lib').work()\n{ending}"
    project = provision.project({"requirements.txt": raising_from(provision, 4, 3), "main.py": code})
    report = provision.json("create", "e", *SMALL, "--no-entry", "--check", check, cwd=project)
    assert changes(report) == [("provision-test-lib", "hold at <=2")]


def test_a_good_repair_stays_when_the_check_then_fails_later(provision):
    code = "import provision_test_lib as lib\nlib.work()\nlib.never()"
    project = provision.project({"requirements.txt": raising_from(provision, 4, 3), "main.py": code})
    report = provision.json(
        "create", "e", *SMALL, "--no-entry", "--check", "python main.py", cwd=project, status=1
    )
    assert changes(report) == [("provision-test-lib", "hold at <=2")]
    assert "TypeError: never" in said(report)


def test_a_search_that_failed_does_not_block_one_for_another_fault_of_the_same_type(provision):
    for number in (1, 2):
        code = f"def never(): raise TypeError('never')\ndef once(): {'pass' if number == 1 else 'len()'}"
        tiny_wheel(provision.folder / "wheels", "provision_test_lib", str(number), code=code)
    files = {
        "requirements.txt": f"-f {provision.folder / 'wheels'}\nprovision_test_lib\n",
        "README.md": "    python main.py",
        "main.py": "import tool",
    }
    project = provision.project(files | {"tool.py": "import provision_test_lib as lib\nlib.never()"})
    assert changes(provision.json("create", "e", *SMALL, cwd=project, status=1)) == []
    assert "Trying" not in provision("create", "e", *SMALL, cwd=project, status=1).stderr
    (project / "tool.py").write_text("import provision_test_lib as lib\nlib.once()")
    assert changes(provision.json("create", "e", *SMALL, cwd=project)) == [
        ("provision-test-lib", "hold at <=1")
    ]


def test_a_budget_is_a_time(provision):
    done = provision("create", "e", *SMALL, "--budget", "10", cwd=provision.project("six"), status=2)
    assert "--budget 30m" in done.stderr


def test_mend_changes_packages_only_when_the_real_command_dies_of_them(provision):
    code = "import sys, importlib\nopen(sys.argv[1])\nopen('out', 'w')\n"
    code += "getattr(importlib.import_module('provision_test_lib'), sys.argv[2])"
    files = {"requirements.txt": releases(provision, 3, 3) + "provision_test_lib\n", "main.py": code}
    project = provision.project(files | {"README.md": "    python main.py data old\n"})
    created = provision("create", "e", *SMALL, "--env", "A=1", cwd=project)
    assert "Trying" not in created.stderr
    hint = created.stdout.rpartition("run: provision ")[2].split()
    assert hint == ["mend", "--", "python", "main.py", "data", "old"]
    assert "needs data" in provision(*hint, cwd=project, status=1).stdout
    (project / "data").touch()
    assert "Nothing was changed" in provision(*hint[:-1], "__name__", cwd=project).stdout
    sources = SMALL[-1]
    assert provision.json("list")["environments"][0]["prefix"].endswith("e-1")
    mended = json.loads(provision("mend", "e", "--json", sources, *hint[1:], cwd=project).stdout)
    assert (changes(mended), mended["project"]["run"]["status"]) == (
        [("provision-test-lib", "hold at <=2")],
        "finished",
    )
    assert not (project / "out").exists()
    assert provision("run", "e", "--", "sh", "-c", "echo $A").stdout == "1\n"
    provision("mend", "e", sources, *hint[1:-1], "never", cwd=project, status=1)
    assert provision.json("list")["environments"][0]["prefix"] == mended["prefix"]
    assert provision.json("rollback", "e")["prefix"].endswith("e-1")


def test_the_trial_that_is_kept_shares_no_source_file_with_the_cache(provision):
    files = {"requirements.txt": raising_from(provision, 6, 4)}
    project = provision.project(files | {"main.py": "import provision_test_lib as lib\nlib.work()"})
    assert changes(provision.json("create", "e", *SMALL, cwd=project)) == [
        ("provision-test-lib", "hold at <=3")
    ]
    sources = list((provision.home / "envs/e/lib").rglob("*.py"))
    assert sources and {each.stat().st_nlink for each in sources} == {1}


def test_a_script_in_a_subfolder_gets_the_root_of_each_checkout(provision):
    files = {"requirements.txt": "six", "README.md": "    python scripts/train.py\n"}
    files |= {"scripts/train.py": "import shared_code", "shared_code.py": "print(__file__)"}
    project = provision.project(files)
    provision("lock", "e", *SMALL, "--verify", cwd=project)
    other = shutil.copytree(project, project.with_name("other 'one'"))
    for checkout in (project, other):
        created = provision.json("create", "e", *SMALL, cwd=checkout)
        assert created["project"]["run"]["status"] == "finished"
        done = provision("run", "e", "--", "python", "scripts/train.py", cwd=checkout)
        assert done.stdout.strip() == str(checkout / "shared_code.py")


@pytest.mark.parametrize(("readme", "added"), [("", [("tqdm", "add tqdm")]), ("    python main.py", [])])
def test_what_the_examples_import_is_added_if_the_docs_have_no_command(provision, readme, added):
    files = {"requirements.txt": "six", "main.py": "", "examples/fit.py": "import tqdm", "README.md": readme}
    assert changes(provision.json("create", "e", *SMALL, cwd=provision.project(files))) == added


def test_an_example_gets_what_it_imports_even_from_an_extra(provision):
    extra = (
        PACKAGE
        + '[project.optional-dependencies]\nplots = ["tqdm"]\n[tool.setuptools]\npackages = ["mine"]\n'
    )
    files = {"pyproject.toml": extra, "mine/__init__.py": "", "examples/fit.py": "import mine, tqdm"}
    assert changes(provision.json("create", "e", *SMALL, cwd=provision.project(files))) == [
        ("tqdm", "add tqdm")
    ]


def test_a_release_on_trial_gets_what_it_imports_and_does_not_require(provision):
    for number, code in enumerate(("import yaml\nclass A: seed = 1", "class A: pass"), 1):
        tiny_wheel(provision.folder / "wheels", "provision_test_lib", str(number), code=code)
    files = {
        "requirements.txt": f"-f {provision.folder / 'wheels'}\nprovision_test_lib\n",
        "main.py": "import provision_test_lib as lib\nlib.A().seed",
    }
    report = provision.json("create", "e", *SMALL, cwd=provision.project(files))
    assert dict(changes(report)) == {"provision-test-lib": "hold at <=1", "pyyaml": "add pyyaml"}


def test_an_unused_line_of_a_freeze_is_left_out_if_the_index_lacks_its_release(provision):
    names = [f"provision_test_{number}" for number in range(30)]
    for name in names:
        tiny_wheel(provision.folder / "wheels", name, "1")
    lines = [f"-f {provision.folder / 'wheels'}", *(f"{name}==1" for name in names), "six==1.16.77"]
    project = provision.project({"requirements.txt": "\n".join(lines), "main.py": "import provision_test_0"})
    assert changes(provision.json("create", "e", *SMALL, cwd=project)) == [("six", "leave out")]

    (project / "requirements.txt").write_text("\n".join([*lines, "python-dateutil==2.8.2"]))
    provision("create", "f", *SMALL, cwd=project)
    assert (
        provision("run", "f", "--", "python", "-c", "import six; print(six.__version__)").stdout == "1.17.0\n"
    )


def test_what_a_search_found_outlives_an_addition_that_is_not_kept(provision):
    lines = releases(provision, 4, 3)
    for name, code in (
        ("user", "from provision_test_lib import old"),
        ("extra", "import provision_test_absent"),
    ):
        tiny_wheel(provision.folder / "wheels", f"provision_test_{name}", "1", code=code)
    files = {
        "requirements.txt": f"{lines}provision_test_lib\nprovision_test_user\n",
        "requirements-dev.txt": "provision_test_extra\n",
        "main.py": "import provision_test_extra",
    }
    report = provision.json("create", "e", *SMALL, cwd=provision.project(files), status=1)
    assert (report["verdict"], changes(report)) == ("cpu-verified", [("provision-test-lib", "hold at <=2")])
    assert "not kept: add provision-test-extra. Then: ModuleNotFoundError" in said(report)


@pytest.mark.parametrize(("name", "kept"), [("spare", True), ("extra", False)])
def test_an_earlier_release_must_have_the_names_that_any_file_imports(provision, name, kept):
    for number, code in enumerate(("old = 1", "extra = 1"), 1):
        tiny_wheel(provision.folder / "wheels", "provision_test_lib", str(number), code=code)
    files = {
        "requirements.txt": f"-f {provision.folder / 'wheels'}\nprovision_test_lib\n",
        "main.py": "from provision_test_lib import old",
        "lib/unreached.py": f"from provision_test_lib import {name}",
    }
    words = ("--project", provision.project(files), *SMALL, "--budget=40s")
    report = provision.json("create", "e", *words, status=0 if kept else 1)
    assert changes(report) == [("provision-test-lib", "hold at <=1")] * kept
