"""No command calls an environment good, or starts another Python for it, when it cannot work."""

import shutil
import subprocess

import pytest

from provisioner.envs.activation import activated_command
from tests.support.cli import causes, checks

pytestmark = pytest.mark.network

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.fixture(scope="module")
def made(new_provision):
    provision = new_provision()
    words = ("--cpu", "--python=3.11", "--as-of=2024-06-01", "--env", "X=é", "--check", 'test "$X" = é')
    provision("create", "e", "--project", provision.project("six"), *words, env=ASCII)
    return provision


def current(provision):
    return (provision.home / "envs/e").resolve()


def assert_refused(provision, env=None):
    assert provision.json("list", env=env)["environments"][0]["verdict"] == "failed"
    assert "provision rebuild e" in provision("run", "e", "--", "true", env=env, status=2).stderr
    assert provision("activate", "e", env=env, status=2).stdout == "false\n"
    for command in ("doctor", "verify"):
        assert "files-damaged" in causes(provision.json(command, "e", env=env, status=1))


def test_text_reaches_the_program_in_an_ascii_locale(made):
    assert made("run", "e", "--", "printenv", "X", env=ASCII).stdout == "é\n"
    assert "not UTF-8" in made("plan", "--cpu", "--env", "X=\udce9", status=2).stderr


@pytest.mark.parametrize("lost", [".provision/engine.sh", "bin/python3.11"])
def test_a_lost_file(made, lost):
    prefix = current(made)
    kernel = activated_command(made.home / "envs/e", ["true"])
    (prefix / lost).rename(made.folder / "aside")
    try:
        assert_refused(made)
        sourcing = {"sh": ". {}.sh", "fish": "source {}.fish", "tcsh": "source {}.csh"}
        scripts = [[s, "-c", text.format(prefix / ".provision/activate")] for s, text in sourcing.items()]
        for words in (kernel, *(script for script in scripts if shutil.which(script[0]))):
            done = subprocess.run(words, capture_output=True, text=True)
            assert (done.returncode, "provision rebuild" in done.stderr) == (2, True), words
    finally:
        (made.folder / "aside").rename(prefix / lost)
    made("verify", "e", "--deep")


def test_doctor_finds_what_verify_does_and_changes_nothing(made):
    def listing():
        return {path: path.lstat().st_mtime_ns for path in made.home.rglob("*")}

    (six,) = current(made).glob("lib/python3.11/site-packages/six.py")
    original = six.read_bytes()

    six.write_bytes(b"1/0#" + original[4:])
    assert checks(made.json("doctor", "e", status=1))["imports"]["status"] == "fail"
    six.write_bytes(original.replace(b"Copyright", b"Copywrong"))
    before = listing()
    found = checks(made.json("doctor", "e", status=1))
    assert [found[name]["status"] for name in ("files", "lock", "imports")] == ["fail", "pass", "pass"]
    assert listing() == before
    made("verify", "e", "--deep", status=1)
    six.write_bytes(original)
    assert "six.py has other contents" in checks(made.json("doctor", "e", status=1))["stored"]["detail"]
    made("verify", "e", "--deep")


def test_a_moved_home_is_refused_until_it_is_rebuilt(made):
    moved = made.home.rename(made.folder / "moved")
    env = {"PROVISION_HOME": moved}
    try:
        made.home.symlink_to(moved)
        made("run", "e", "--", "true", env=env)
        made.home.unlink()
        assert_refused(made, env)
        prefix = made.json("rebuild", "e", env=env)["prefix"]
        said = made("run", "e", "--", "python", "-c", "import six, sys; print(sys.prefix)", env=env).stdout
        assert said == f"{prefix}\n"
        assert causes(made.json("rollback", "e", env=env, status=2)) == ["files-damaged"]
    finally:
        shutil.rmtree(moved)
