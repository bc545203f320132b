"""A secret stays with its owner's environment, and reaches no lock, log, record, export or report."""

import os
import re
import stat
import tarfile

import pytest
from msgspec.structs import replace

from provisioner.lock.folder import read_lock, write_lock
from provisioner.request import additions
from tests.support.cli import ROOT
from tests.workflows.test_daily import SMALL, hint, paste

KEY = "k3y-value 'with' $odd\ncharacters\n"
SHOW = ("run", "e", "--", "printenv", "WANDB_API_KEY")


def holders(text, *folders):
    """Without the files of installed packages."""
    found = []
    for parent, inner, names in (step for folder in folders for step in os.walk(folder)):
        inner[:] = [name for name in inner if name not in ("lib", "bin", "share", "include", "ssl")]
        paths = (os.path.join(parent, name) for name in names)
        for path in filter(os.path.isfile, paths):
            with open(path, "rb") as stream:
                found += [path] if text.encode() in stream.read() else []
    return found


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_a_lock_has_no_password_of_an_added_url(tmp_path):
    lock = read_lock(ROOT / "lockfiles/cuda-jax")
    overrides = additions.adding(lock.overrides, ["a @ https://me:hunter2@host/a.zip"])
    write_lock(tmp_path, replace(lock, overrides=overrides))
    assert read_lock(tmp_path).overrides.added == ("a @ https://host/a.zip",)
    assert not holders("hunter2", tmp_path)


def test_a_plan_shows_no_password(provision):
    project = provision.project("pkg @ https://me:hunter2@example.invalid/pkg-1.0-py3-none-any.whl\n")
    done = provision("plan", "--cpu", "--json", "--sources", "pypi,conda-forge,project", cwd=project)
    assert "example.invalid" in done.stdout and "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "words",
    [
        ("--check", "python train.py --token 0123456789abcdef"),
        ("--check", "HF_TOKEN=0123456789abcdef python train.py"),
        ("--check", "login 0123456789abcdef", "--env", "MY_KEY=0123456789abcdef"),
        ("--env", "LOGIN=ghp_" + "0123456789abcdef" * 2),
    ],
)
def test_a_secret_that_would_be_stored_as_it_is_is_refused(provision, words):
    project = provision.project("six\n")
    for command in ("lock", "create"):
        said = provision(command, "--cpu", *words, cwd=project, status=2).stderr
        assert "would be stored in the lock" in said and "0123456789abcdef" not in said


@pytest.mark.network
def test_a_secret_stays_with_the_environment_and_a_teammate_is_told(provision, new_provision):
    project = provision.project("six\n")
    given = ("--env", f"WANDB_API_KEY={KEY}", "--env", "XLA_FLAGS=--x", "--check", 'test -n "$WANDB_API_KEY"')
    provision("create", "e", *SMALL, *given, cwd=project)
    provision("lock", cwd=project)
    for words in (("create", "e", "--cpu"), ("add", "idna"), ("rebuild",), ("rollback",)):
        done = provision(*words, cwd=project)
        assert "k3y-value" not in done.stdout + done.stderr and "is not set" not in done.stdout
        shown = provision(*SHOW, env={"WANDB_API_KEY": "the shell's"})
        assert (shown.stdout, shown.stderr) == (f"{KEY}\n", "")

    for format_ in ("environment", "dockerfile", "modulefile", "sbatch"):
        provision("export", "--format", format_, "--output", format_, cwd=project)
    provision("bundle", "--output", provision.folder / "e.tar", cwd=project)
    with tarfile.open(provision.folder / "e.tar") as bundle:
        manifest = bundle.extractfile("lock/lock.toml").read().decode()
    assert "WANDB_API_KEY" in manifest and "k3y-value" not in manifest
    kept = holders("k3y-value", project, provision.home)
    assert kept and all(path.endswith("/secrets/WANDB_API_KEY") for path in kept)
    assert {(mode(path), mode(os.path.dirname(path))) for path in kept} == {(0o600, 0o700)}

    teammate = new_provision()
    told = teammate("create", "e", "--cpu", cwd=project, status=1, env={"WANDB_API_KEY": None})
    assert "WANDB_API_KEY is not set" in told.stdout
    teammate("create", "e", "--cpu", cwd=project, env={"WANDB_API_KEY": "theirs"})
    assert teammate(*SHOW, "XLA_FLAGS", env={"WANDB_API_KEY": "theirs"}).stdout == "theirs\n--x\n"


@pytest.mark.network
def test_a_hint_only_names_the_secret_and_brings_it_back_but_not_for_another_project(provision):
    project = provision.project("six\n")
    provision("create", "e", *SMALL, "--env", "WANDB_API_KEY=first-value", cwd=project)
    command = hint(provision.json("create", "e", *SMALL, cwd=project), "No longer in effect")
    assert command.endswith("--env WANDB_API_KEY")
    paste(provision, command, project)
    assert provision(*SHOW).stdout == "first-value\n"

    provision("create", "e", *SMALL, "--env", "WANDB_API_KEY", cwd=provision.project("idna\n", "other"))
    assert provision(*SHOW, status=1, env={"WANDB_API_KEY": None}).stdout == ""


@pytest.mark.network
@pytest.mark.parametrize("earlier", [False, True], ids=["given to lock", "in an earlier lock"])
def test_a_secret_that_leaves_the_lock_reaches_the_next_build(provision, earlier):
    project = provision.project("six\n")
    provision(
        "lock", "e", *SMALL, "--env", "WANDB_API_KEY" + ("" if earlier else "=first-value"), cwd=project
    )
    if earlier:
        manifest = project / "lockfiles/e/lock.toml"
        manifest.write_text(manifest.read_text().replace("${WANDB_API_KEY}", "first-value"))
        assert "Wrote" in provision("lock", "e", cwd=project).stdout
    assert not holders("first-value", project)
    provision("create", "e", "--cpu", cwd=project)
    assert provision(*SHOW).stdout == "first-value\n"
    assert len(holders("first-value", provision.home)) == 1


@pytest.mark.network
def test_what_the_project_prints_reaches_no_log_record_report_or_lock(provision):
    shaped = "hf_" + "aB3" * 12
    code = "import os; print(os.environ['HF_TOKEN'], os.environ['MY_KEY'], 'hf_' + 'aB3' * 12)\n"
    files = {"requirements.txt": "jinja2\n", "train.py": f"{code}from jinja2 import Markup\n"}
    project, env = provision.project(files, "my project"), {"HF_TOKEN": "from-the-shell"}
    words = ("--env", "MY_KEY=from-the-option", "--check", "python train.py")
    assert provision.json("create", "e", *SMALL, *words, cwd=project, env=env)["amendments"]
    provision("lock", cwd=project, env=env)
    (project / "train.py").write_text(f"{code}raise ValueError(os.environ['MY_KEY'])\n")
    done = provision("verify", "--json", cwd=project, env=env, status=1)
    provision("report", "e", cwd=project, env=env)

    assert holders("${HF_TOKEN} ${MY_KEY} REDACTED", provision.home / "logs")
    for secret in ("from-the-shell", "from-the-option", shaped):
        assert secret not in done.stdout + done.stderr
        assert [path for path in holders(secret, project, provision.home) if "/secrets/" not in path] == []
    assert mode(provision.home / "logs") == 0o700
    assert {mode(path) for path in (provision.home / "logs").iterdir()} == {0o600}
    manifest = (project / "lockfiles/e/lock.toml").read_text()
    assert "(jinja2/__init__.py)" in manifest and not re.search(re.escape(provision.folder.name), manifest)
