"""No stale verdict, no lock that lies, and no harm from somebody else's project."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.cli import causes, checks
from tests.support.index import serving, tiny_wheel

pytestmark = pytest.mark.network

SMALL = ("--cpu", "--python", "3.11", "--as-of", "2024-06-01")
A100 = ("--driver", "535.104.05", "--gpu", "A100")


def said(document):
    return "\n".join(f"{finding['message']} {finding['remedy']}" for finding in document["findings"])


def test_lock_does_not_write_through_a_link(provision):
    project, elsewhere = provision.project("six"), provision.folder / "elsewhere"
    elsewhere.mkdir()
    (project / "lockfiles").symlink_to(elsewhere)
    assert f"--output {elsewhere}/e" in provision("lock", "e", *SMALL, cwd=project, status=2).stderr
    assert not list(elsewhere.iterdir())


def test_variables_are_shown_and_those_that_run_code_need_the_users_word(provision):
    spec = "dependencies: [python=3.11]\nvariables: {MODE: fast, BASH_ENV: ./x.sh}\n"
    project = provision.project({"environment.yml": spec})
    provision("lock", "e", *SMALL, "--env", "PROMPT_COMMAND=id", "--check", "true", cwd=project)

    def variables():
        return provision("run", "e", "--", "sh", "-c", 'echo "$MODE,$BASH_ENV,$PROMPT_COMMAND"').stdout

    text = said(provision.json("create", "e", "--cpu", cwd=project))
    assert all(part in text for part in ("MODE=fast", "--env BASH_ENV=", "--env PROMPT_COMMAND=id", ": true"))
    assert variables() == "fast,,\n"
    provision("create", "e", "--cpu", "--env", "PROMPT_COMMAND=:", "--env", "BASH_ENV=/dev/null", cwd=project)
    provision("rebuild", "e")
    assert variables() == "fast,/dev/null,:\n"


def test_a_token_in_a_url_is_sent_and_announced_but_never_stored(provision):
    secret = "hunter2hunter2"
    wheel = tiny_wheel(provision.folder / "served" / secret, "private", "1.0")
    with serving(provision.folder / "served") as url:
        project = provision.project(f"private @ {url}/${{TOKEN}}/{wheel.name}\n")
        words, env = ("e", *SMALL, "--sources=pypi,conda-forge,project"), {"TOKEN": secret}
        done = provision("lock", *words, cwd=project, env=env)
        assert f"sends your TOKEN to {url[7:]}" in done.stderr
        provision("create", *words, cwd=project, env=env)
    written = [*project.rglob("*.*"), *provision.home.glob("logs/*")]
    assert not [path for path in written if path.is_file() and secret in path.read_text()]
    assert "/${TOKEN}/" in next(project.glob("lockfiles/e/*/requirements.txt")).read_text()


def test_a_known_failure_is_not_forgotten(provision):
    words = ("create", "e", "--project", provision.project("six"), *SMALL)
    prefix = Path(provision.json(*words)["prefix"])
    module = prefix / "lib/python3.11/site-packages/six.py"
    text = module.read_text()
    module.unlink()
    module.write_text(text.replace("Benjamin", "BENJAMIN"))
    provision("verify", "e", "--deep", status=1)
    provision("verify", "e", status=1)
    again = provision.json(*words)
    assert (again["verdict"], again["prefix"] != str(prefix)) == ("cpu-verified", True)


def test_an_unchanged_environment_runs_its_check_and_dates_the_rest(provision):
    project = provision.project({"requirements.txt": "six", "ok": ""})
    words = ("create", "e", "--project", project, *SMALL, "--check", "test -e ok")
    first, second = provision.json(*words), provision.json(*words)
    assert re.search(r"stored, of \d{4}-", checks(second)["files"]["detail"])
    assert "stored" not in checks(second)["check"]["detail"]
    (project / "ok").unlink()
    failed = provision.json(*words, status=1)
    assert (causes(failed), failed["prefix"]) == (["check-failed"], first["prefix"])
    assert "--refresh" not in Path(failed["log"]).read_text()
    assert provision.json("list")["environments"][0]["verdict"] == "failed"
    (project / "ok").touch()
    assert provision.json(*words)["prefix"] == first["prefix"]


def test_an_environment_for_a_gpu_stays_one_on_a_login_node(provision):
    project = provision.project("six")
    provision("create", "g", *A100, "--as-of", "2024-10-01", cwd=project)
    (host,) = provision.json("create", "g", "--as-of", "2024-11-01", cwd=project)["plan"]["hosts"]
    assert host["driver"] == "535.104.05"
    assert not provision.json("create", "g", "--cpu", cwd=project)["plan"]["hosts"][0]["gpus"]


def test_a_second_project_inherits_nothing_and_is_told_the_way_back(provision):
    first = provision.json("create", "dev", "--cpu", "--python=3.9", cwd=provision.project("six==1.15.0"))
    second = provision.json("create", "dev", "--cpu", cwd=provision.project("six==1.17.0", "second"))
    assert second["plan"]["python"] != "3.9"
    assert second["plan"]["as_of"] > first["plan"]["as_of"]
    assert "provision rollback dev" in said(second)
    assert provision.json("rollback", "dev")["prefix"] == first["prefix"]


def test_an_edited_or_damaged_lock_is_stale_and_the_hint_locks_it_again(provision):
    project = provision.project("six>=1.16\nidna\n")
    provision("lock", "e", *SMALL, cwd=project)
    (path,) = project.glob("lockfiles/e/*/requirements.txt")
    text = path.read_text()
    for edited, reason in (
        (text.replace("1.16.0", "1.15.0"), "requirements.txt:1 asks for six>=1.16"),
        (re.sub(r"(idna(==|-))3.7", r"\g<1>3.6", text), "were edited"),
    ):
        path.write_text(edited)
        stale = provision.json("lock", "e", "--check", cwd=project, status=1)
        assert reason in said(stale)
        provision(*shlex.split(stale["findings"][0]["remedy"].split("`")[1])[1:], cwd=project)
        provision("lock", "e", "--check", cwd=project)
    shutil.rmtree(path.parent)
    assert provision.json("lock", "e", cwd=project)["plans"][0]["as_of"] == "2024-06-01"
    assert path.read_text() == text


def test_lock_verify_repairs_an_import_for_the_whole_team(provision):
    project = provision.project("attrdict\n")
    locked = provision.json("lock", "e", "--cpu", "--as-of=2024-06-01", "--verify", cwd=project)
    assert [(a["package"], a["change"]) for a in locked["amendments"]] == [("python", "Python at most 3.9")]
    assert provision.json("create", "e", "--cpu", cwd=project)["verdict"] == "cpu-verified"
    before = (project / "lockfiles/e/lock.toml").read_text()
    provision("lock", "e", "--verify", "--check", "false", cwd=project, status=1)
    assert (project / "lockfiles/e/lock.toml").read_text() == before
