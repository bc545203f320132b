"""What a user reads on an ordinary day, in whole."""

import os
import pty
import re
import subprocess

import pytest

from tests.support.git import commit_all
from tests.support.hints import commands_in
from tests.support.index import tiny_wheel

pytestmark = pytest.mark.network

SMALL = ("--cpu", "--python=3.11", "--as-of=2024-06-01", "--sources=pypi,conda-forge,project")
README = {"README.md": "    python train.py\n"}
USAGE = """\
cpu-verified: a CPU environment, and its checks passed
Use it: provision run -- python
    or: eval "$(provision activate)"
Editor: HOME/envs/project/bin/python
The project runs: `python train.py` ran to its end.
"""
HEADLINE = "project: Python 3.11, CPU only, as of 2024-06-01\n"


def screen(provision, project, *words):
    """What stays on a terminal, from stdout and stderr."""
    ours, theirs = pty.openpty()
    env = provision.environ({"TERM": "xterm", "NO_COLOR": 1, "COLUMNS": 120})
    child = subprocess.Popen(provision.command(*words), env=env, cwd=project, stdout=theirs, stderr=theirs)
    os.close(theirs)
    said = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):
        while True:
            said += terminal.read(1 << 16)
    child.wait()
    rows = [""]
    for part in re.split(r"(\x1b\[[?\d;]*[A-Za-z]|\n)", said.decode().replace("\r", "")):
        if part == "\n":
            rows.append("")
        elif part == "\x1b[1A":
            rows.pop()
        elif part == "\x1b[2K":
            rows[-1] = ""
        elif not part.startswith("\x1b"):
            rows[-1] += part
    return re.sub(r"logs/\S+", "logs/LOG", "\n".join(rows).replace(str(provision.home), "HOME"))


def test_a_sound_create(provision):
    project = provision.project(README | {"requirements.txt": "six", "train.py": "import six"})
    assert screen(provision, project, "create", *SMALL) == HEADLINE + USAGE


def test_a_repair_is_told_once_and_show_has_the_rest(provision):
    project = provision.project(README | {"requirements.txt": "six", "train.py": "import tqdm, termcolor"})
    news = "Added tqdm 4.66.4, termcolor 2.4.0, which the project needs and does not list.\n"
    assert screen(provision, project, "create", *SMALL) == HEADLINE + news + USAGE
    later = [("add", "humanize"), ("lock",), ("export", "--format=requirements", "--output", "../r.txt")]
    for words in later:
        assert "tqdm" not in provision(*words, cwd=project).stdout, words
    assert "No module named 'tqdm'" in provision("show", cwd=project).stdout
    assert re.search(r"- +humanize +4\.9\.0", provision("rollback", cwd=project).stdout)
    provision.delete_home()
    assert "tqdm" not in provision("create", "--cpu", cwd=project).stdout


def test_a_broken_create(provision):
    project = provision.project(README | {"requirements.txt": "six", "train.py": "print(nowhere)"})
    assert screen(provision, project, "create", *SMALL) == HEADLINE + (
        "error [project-broken]: train.py does not work: "
        "NameError: name 'nowhere' is not defined (train.py:1)\n"
        "  hint: No installed package is in the traceback. Look at that line of the project.\n"
        "cpu-verified: a CPU environment, and its checks passed\n"
        "Log: HOME/logs/LOG\n"
        "The project does not run: `python train.py` fails.\n"
    )


def test_plan_starts_where_create_does(provision):
    project = provision.project("six\n")
    commit_all(project, "2021-03-01")
    made = provision.json("create", "--cpu", "--no-verify", cwd=project)["plan"]
    (project / "requirements.txt").write_text("# The only one.\nsix\n")
    commit_all(project, "2025-03-01")
    (planned,) = provision.json("plan", "--cpu", cwd=project)["plans"]
    again = provision.json("create", "--cpu", "--no-verify", cwd=project)["plan"]
    assert {(each["python"], each["as_of"]) for each in (made, planned, again)} == {("3.8", "2021-03-31")}


def test_a_line_added_years_later_gets_a_package_of_its_own_time(provision):
    project = provision.project("tqdm\n")
    commit_all(project, "2021-03-01")
    (project / "requirements.txt").write_text("tqdm\nhumanize\n")
    commit_all(project, "2023-03-01")
    (plan,) = provision.json("lock", "--cpu", cwd=project)["plans"]
    assert plan["as_of"] == "2021-03-31"
    assert {"tqdm==4.59.0", "humanize==4.6.0"} <= set(plan["pip"])


def test_a_conflict_names_who_requires_what(provision):
    tiny_wheel(provision.folder / "wheels", "provision_test_user", "1", requires=["six<1.15"])
    project = provision.project(f"-f {provision.folder / 'wheels'}\nprovision_test_user\nsix==1.16.0\n")
    said = provision("lock", *SMALL, cwd=project, status=4).stderr
    assert "requirements.txt:3 requires six==1.16.0" in said and "requirements.txt:2 requires" in said
    assert "you require" not in said


def test_report_and_remove_need_no_name_and_the_hints_work(provision):
    project, env = provision.project("six"), {"JUPYTER_DATA_DIR": provision.folder / "jupyter"}
    env |= {"VIRTUAL_ENV": None, "CONDA_PREFIX": None}

    def paste(done):
        (words,) = commands_in(done.stderr)
        return provision(*words, cwd=project, env=env)

    paste(provision("show", cwd=project, status=2))
    provision("report", "-o", "../report.json", cwd=project, env=env)
    paste(provision("rollback", cwd=project, status=2))
    provision("export", "--format=jupyter", cwd=project, env=env)
    kernels = provision.folder / "jupyter/kernels"
    assert [each.name for each in kernels.iterdir()] == ["project"]
    assert "and its Jupyter kernel" in provision("remove", cwd=project, env=env).stdout
    assert list(kernels.iterdir()) == []
    assert "There is no environment in" in paste(provision("remove", "project", status=2)).stdout


@pytest.mark.skipif(os.geteuid() != 0, reason="it mounts a folder read-only")
def test_a_read_only_checkout_is_installed(provision):
    package = '[build-system]\nrequires = ["setuptools"]\n[project]\nname = "mine"\nversion = "1"\n'
    project = provision.project({"pyproject.toml": package, "mine/__init__.py": "word = 'mine'"})

    def in_it(*words):
        script = 'mount -o bind,ro "$0" "$0" && cd "$0" && exec "$@"'
        command = ["unshare", "-m", "sh", "-c", script, project, *provision.command(*words)]
        return subprocess.run(command, env=provision.environ(), capture_output=True, text=True)

    made = in_it("create", *SMALL)
    assert made.returncode == 0, made.stderr
    said = provision("run", "project", "--", "python", "-c", "import mine; print(mine.__file__)").stdout
    assert said == f"{project}/mine/__init__.py\n"
    refused = in_it("lock", *SMALL).stderr
    assert "read-only, work in a copy" in refused and "PROVISION_HOME" not in refused
