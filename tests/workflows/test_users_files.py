"""`--save`, `--output` and `lock` lose nothing of the user's."""

import errno
import itertools
import os
import subprocess
import sys
import threading
import time

import pytest
from msgspec.structs import replace

from provisioner.commands.common import save_journal
from provisioner.commands.common.lock_inputs import project_lock
from provisioner.envs.store import Store
from provisioner.lock import folder
from tests.support.cli import ROOT
from tests.workflows.test_daily import SMALL, changed, has

OLD = folder.read_lock(ROOT / "lockfiles/cuda-jax")
NEW = replace(OLD, files={"a.txt": "new"})
PACKAGE = '[project]\nname = "demo"\nversion = "1"\ndependencies = ["six", "idna<3"]\n'


def save_until(root, fault, calls):
    """Saves two files and the lock in a child, which meets `fault` at that call of fsync or a rename."""
    root.mkdir()
    folder.write_lock(root / "lock", OLD)
    (root / "a.txt").write_text("old")
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    count, status = itertools.count(), 1

    def failing(function):
        return lambda *words: fault() if next(count) == calls else function(*words)

    try:
        os.fsync, os.replace, os.rename = map(failing, (lambda _: None, os.replace, os.rename))
        originals = {root / "a.txt": b"old", root / "b.txt": None}
        save_journal.save(
            Store(root / "home"), "e", originals, dict.fromkeys(originals, b"new"), root / "lock", NEW
        )
        status = int(next(count) > calls)
    finally:
        os._exit(status)


def killed():
    os._exit(9)


def disk_full():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("fault", [killed, disk_full])
def test_after_a_fault_at_any_step_all_is_old_or_all_is_new(tmp_path, fault):
    seen = set()
    for calls in itertools.count():
        is_whole = save_until(root := tmp_path / str(calls), fault, calls)
        list(save_journal.recover(Store(root / "home")))
        texts = {path.name: path.read_text() for path in root.iterdir() if path.is_file()}
        lock = folder.read_lock(root / "lock")
        assert (texts, lock) in (({"a.txt": "old"}, OLD), ({"a.txt": "new", "b.txt": "new"}, NEW))
        seen.add(lock == NEW)
        if is_whole:
            break
    assert seen == {False, True}


def test_the_next_command_completes_a_save_but_never_over_an_edit(provision, tmp_path):
    for calls in itertools.count():
        root = tmp_path / str(calls)
        assert not save_until(root, killed, calls)
        if folder.read_lock(root / "lock") == NEW:
            break
    (root / "a.txt").write_text("mine")
    said = provision("list", env={"PROVISION_HOME": root / "home"}).stderr
    assert "a.txt was edited" in said and "b.txt, to complete a --save" in said
    assert [(root / name).read_text() for name in ("a.txt", "b.txt")] == ["mine", "new"]


@pytest.mark.network
@pytest.mark.parametrize("file", ["requirements.txt", "lockfiles/e/lock.toml"])
def test_an_edit_during_the_build_stays_and_nothing_is_saved(provision, file):
    project = provision.project("six\n")
    provision("lock", "e", *SMALL, cwd=project)
    before = provision.json("create", "e", "--cpu", cwd=project)["prefix"]
    mine = (project / file).read_text().replace("six", "idna", 1)
    seen = []

    def edit():
        deadline = time.monotonic() + 600
        while not (provision.home / "generations/e/e-2").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        seen.append((project / "requirements.txt").read_text())
        (project / file).write_text(mine)

    (editor := threading.Thread(target=edit, daemon=True)).start()
    said = provision("add", "click", "--save", cwd=project, status=2).stderr
    editor.join()
    assert "was changed while e was being built" in said and seen == ["six\n"]
    assert (project / file).read_text() == mine
    assert not any("click" in path.read_text() for path in project.rglob("*.txt"))
    assert str((provision.home / "envs/e").resolve()) == before


@pytest.mark.network
@pytest.mark.parametrize("inner", ["", "code/"], ids=["at the top", "in a subfolder"])
def test_the_build_goes_by_the_unsaved_pyproject(provision, inner):
    files = {f"{inner}pyproject.toml": PACKAGE, f"{inner}demo/__init__.py": ""}
    project = provision.project(files | {"README.md": f"    pip install -e ./{inner}\n"})
    provision("lock", "e", *SMALL, cwd=project)
    provision("create", "e", "--cpu", cwd=project)
    assert changed(provision.json("add", "idna==3.7", "--save", cwd=project)) == {"idna": "3.7"}
    assert changed(provision.json("drop", "six", "--save", cwd=project)) == {"six": None}
    assert '["idna==3.7"]' in (project / inner / "pyproject.toml").read_text()
    assert has(provision, project, "demo")
    provision("lock", "--check", cwd=project)


@pytest.mark.network
def test_an_output_replaces_only_what_that_command_wrote(provision):
    project = provision.project("six\n")
    provision("create", "e", *SMALL, cwd=project)
    commands = [("export", "--format", each) for each in ("requirements", "sbatch", "modulefile", "jupyter")]
    for number, words in enumerate((*commands, ("bundle",), ("report", "e"))):
        path = provision.folder / str(number) / ("kernel.json" if "jupyter" in words else "file")
        path.parent.mkdir()
        path.write_text("mine\n")
        assert "--force" in provision(*words, "--output", path, cwd=project, status=2).stderr
        assert path.read_text() == "mine\n"
        provision(*words, "--output", path, "--force", cwd=project)
        provision(*words, "--output", path, cwd=project)
        if words[0] == "export":
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
            provision(*words, "--output", path, cwd=project)
            path.write_text(path.read_text() + "# mine\n")
            provision(*words, "--output", path, cwd=project, status=2)


@pytest.mark.parametrize(
    ("files", "place"),
    [
        ({"requirements.txt": ""}, "lockfiles"),
        ({"pyproject.toml": "[tool.ruff]\n"}, "lockfiles"),
        ({"pyproject.toml": PACKAGE}, ".lockfiles"),
        ({"pyproject.toml": PACKAGE, "src/demo.py": ""}, "lockfiles"),
        ({"pyproject.toml": PACKAGE + '[tool.setuptools]\npackages = ["demo"]\n'}, "lockfiles"),
        ({"pyproject.toml": PACKAGE + '[build-system]\nbuild-backend = "hatchling.build"\n'}, "lockfiles"),
        ({"setup.py": "# The packages: none\nsetup(**about)\n"}, ".lockfiles"),
        ({"setup.py": "setup(packages=find_packages())\n"}, "lockfiles"),
        ({"pyproject.toml": PACKAGE, "lockfiles/e/lock.toml": ""}, "lockfiles"),
        ({"requirements.txt": "", ".lockfiles/e/lock.toml": ""}, ".lockfiles"),
    ],
)
def test_where_the_lock_is(provision, files, place):
    root = provision.project(files)
    assert project_lock(root, "e") == root / place / "e"


@pytest.mark.network
def test_pip_still_builds_a_flat_project_that_has_a_lock(provision, tmp_path):
    project = provision.project({"pyproject.toml": PACKAGE, "demo/__init__.py": ""})
    provision("lock", "team", *SMALL, cwd=project)
    assert provision.json("lock", "--check", cwd=project / "demo")["lock"].endswith(".lockfiles/team")
    words = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, project]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
