import re
import shutil

import pytest

from provisioner.lock.folder import read_lock, write_lock
from tests.support.cli import ROOT, causes
from tests.support.index import tiny_wheel

pytestmark = pytest.mark.network

SMALL = ("--cpu", "--python", "3.11", "--as-of", "2024-06-01")
A100 = ("--driver", "535.104.05", "--gpu", "A100")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def pins(result):
    return dict(line.split("==") for line in result["plans"][0]["pip"])


@pytest.fixture(scope="module")
def locked(new_provision):
    """A project with a lock, to be copied before it is changed."""
    provision = new_provision()
    project = provision.project("six\nidna<3\n")
    provision("lock", "e", "--project", project, *SMALL, "--check", "python -c 'import idna'")
    return project


@pytest.fixture
def project(locked, provision):
    return shutil.copytree(locked, provision.folder / "clone")


def test_the_same_inputs_give_the_same_bytes_and_no_address(provision, project):
    before = contents(project / "lockfiles/e")
    provision("lock", "e", *SMALL, "--fresh", "--check", "python -c 'import idna'", cwd=project)
    assert contents(project / "lockfiles/e") == before
    assert not re.search(r"://|/tmp|/home", "".join(before.values()))


def test_a_teammate_builds_it_and_runs_its_check(provision, project):
    report = provision.json("create", "e", "--cpu", cwd=project)
    assert [check["status"] for check in report["checks"] if check["name"] == "check"] == ["pass"]
    assert contents(provision.home / "envs/e/.provision/lock") == contents(project / "lockfiles/e")


def test_a_stale_lock_is_refused_offline_with_the_reason(provision, project):
    offline = ("--mirror", "pypi=http://127.0.0.1:9", "--mirror", "conda-forge=http://127.0.0.1:9")
    (project / "requirements.txt").write_text("# Order and comments mean nothing.\nidna<3\nsix\n")
    provision("lock", "e", "--check", *offline, cwd=project)
    assert (
        "--python 3.11, not 3.10"
        in provision("create", "e", "--cpu", "--python=3.10", cwd=project, status=2).stderr
    )
    (project / "requirements.txt").write_text("six\nidna\n")
    provision("lock", "e", "--check", *offline, cwd=project)
    (project / "requirements.txt").write_text("six\nidna>=3\n")
    assert "now asks for idna>=3" in provision("lock", "e", "--check", *offline, cwd=project, status=1).stdout
    assert set(causes(provision.json("create", "e", "--cpu", cwd=project, status=2))) == {"lock-stale"}


def test_a_cpu_lock_never_serves_a_gpu(provision, project):
    assert causes(provision.json("create", "e", *A100, cwd=project, status=3)) == ["cpu-only-build"]


def test_locking_again_keeps_pins_until_an_upgrade(provision, project):
    (project / "requirements.txt").write_text("six\nidna\niniconfig\n")
    kept = provision.json("lock", "e", cwd=project)
    assert pins(kept)["idna"] == "2.10"
    assert [(change["package"], change["old"]) for change in kept["changes"]] == [("iniconfig", None)]
    upgraded = provision.json("lock", "e", "--upgrade", "idna", cwd=project)
    assert [(change["package"], change["new"]) for change in upgraded["changes"]] == [("idna", "3.7")]
    assert provision.json("lock", "e", "--upgrade", cwd=project)["changes"] == []


@pytest.mark.parametrize("file", ["requirements.txt", "conda.toml"])
def test_a_wrong_hash_stops_the_build(provision, project, file):
    (path,) = project.glob(f"lockfiles/e/*/{file}")
    path.write_text(re.sub(r"[0-9a-f]{64}", "0" * 64, path.read_text(), count=1))
    assert causes(provision.json("create", "e", "--cpu", cwd=project, status=4)) == ["install-failed"]
    assert not list(provision.home.glob("generations/*/*"))


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("lock.toml", "format = 1", "format = 2", "Upgrade provision"),
        ("lock.toml", 'folder = "', 'folder = "../', "no valid folder"),
        ("lock.toml", 'python = "3.11"', 'python = "three"', "malformed version"),
        ("lock.toml", "[overrides]", "<<<<<<< HEAD", "not valid TOML"),
        ("*/requirements.txt", "six==", "--index-url x\nsix==", "not a locked requirement"),
        ("*/requirements.txt", "six==", "# six==", "as many packages"),
        ("*/conda.toml", 'file = "python-', 'file = "../python-', "malformed"),
    ],
)
def test_a_damaged_lock_is_bad_input(provision, project, file, old, new, said):
    (path,) = project.glob(f"lockfiles/e/{file}")
    path.write_text(path.read_text().replace(old, new))
    assert said in provision("create", "e", "--cpu", cwd=project, status=2).stderr


@pytest.mark.parametrize(
    "folder", [*ROOT.glob("lockfiles/*"), *ROOT.glob("tests/workflows/released/*/lock")], ids=str
)
def test_stored_locks_open_whole(folder, tmp_path):
    write_lock(tmp_path, read_lock(folder))
    # Only the author's paths, which an earlier release put in the reasons, are left out.
    stored = {name: re.sub(r"/home/\S*?/site-packages/", "", text) for name, text in contents(folder).items()}
    assert contents(tmp_path) == stored


@pytest.mark.parametrize(("name", "example"), [("viper-env", "viper"), ("cuda-jax", "cuda-jax")])
def test_the_examples_locks_are_fresh(provision, name, example):
    provision(
        "lock",
        name,
        "--check",
        "--project",
        ROOT / "examples" / example,
        "--output",
        ROOT / "lockfiles" / name,
    )


def team(provision, *machines):
    for number, (driver, gpu) in enumerate(machines):
        provision("detect", "--driver", driver, "--gpu", gpu, "--save", f"m{number}")
    targets = [f"--target=m{number}" for number in range(len(machines))]
    return provision.json("lock", "e", "--project", provision.project("jax\noptax\nsix"), *targets)["plans"]


def test_one_stack_serves_a_team_where_it_can(provision):
    (plan,) = team(provision, ("535.104.05", "V100"), ("580.65.06", "H100"))
    assert (plan["cuda"][:2], plan["cudnn"][:4], len(plan["hosts"])) == ("12", "9.10", 2)


def test_a_team_is_split_only_when_it_must_be_and_each_machine_gets_its_own(provision, catalog):
    from provisioner.lock.selection import choose_stack
    from provisioner.target.resolve import Target

    plans = team(provision, ("470.82.01", "V100"), ("570.124.06", "RTX 5090"), ("535.104.05", "A100"))
    assert [(plan["cuda"], len(plan["hosts"])) for plan in plans] == [("11.8", 2), ("12.8", 1)]
    lock = read_lock(provision.folder / "project/lockfiles/e")
    old, new = (stack.versions for stack in lock.stacks)
    assert (old["six"], old["absl-py"]) == (new["six"], new["absl-py"])
    assert old["optax"] != new["optax"]  # The one that suits the old JAX does not import with the new.
    for stack in lock.stacks:
        for host in stack.entry.plan.hosts:
            assert choose_stack(catalog, lock, Target((host,))).stack == stack
    refused = provision.json(
        "create", "e", "--driver=470.82.01", "--gpu=K80", cwd=provision.folder / "project", status=3
    )
    assert causes(refused)[0] == "gpu-too-old"


def test_it_backs_off_to_the_framework_that_a_dependency_needs(provision):
    tiny_wheel(provision.folder / "wheels", "provision_test_fussy", "1.0", requires=["jax<0.4.29"])
    project = provision.project(f"-f {provision.folder / 'wheels'}\njax\nprovision_test_fussy\n")
    result = provision.json(
        "lock", "e", "--project", project, *A100, "--as-of=2025-01-01", "--sources=pypi,conda-forge,project"
    )
    assert result["plans"][0]["frameworks"] == {"jax": "0.4.28"}
    assert result["plans"][0]["cudnn"].startswith("8.")


def test_a_framework_that_only_a_dependency_names_gets_its_gpu_build(provision):
    result = provision.json(
        "lock", "e", "--project", provision.project("jaxlie"), *A100, "--as-of=2024-09-01"
    )
    assert pins(result)["jax-cuda12-plugin"] == pins(result)["jaxlib"] == "0.4.31"


def test_a_project_at_odds_with_itself_is_blamed(provision):
    project = provision.project("jax\nrequests==2.31.0\nurllib3<1\n")
    result = provision.json("lock", "e", "--project", project, *SMALL, status=4)
    assert causes(result) == ["pin-conflict"]
    assert "urllib3" in result["findings"][0]["message"]


def test_a_direct_dependency_does_not_slide_back_by_years(provision):
    project = provision.project("decorator\nmoviepy\n")
    result = provision.json("lock", "e", "--project", project, "--cpu", "--python=3.8", "--as-of=2023-07-02")
    assert pins(result)["moviepy"] == "1.0.3"


def test_without_history_the_newest_pin_gives_the_date(provision):
    result = provision.json("lock", "e", "--project", provision.project("jax\nflax==0.8.4"), "--cpu")
    assert result["plans"][0]["frameworks"] == {"jax": "0.4.30"}


def test_an_unreachable_source_is_named_with_what_works_without_it(provision):
    project = provision.project({"requirements.txt": "jaxlib==0.4.13\n", ".python-version": "3.8\n"})
    words = ("--sources=pypi,conda-forge,jax-releases", "--mirror=jax-releases=http://127.0.0.1:9")
    result = provision.json("lock", "e", "--project", project, *A100, *words, status=4)
    assert causes(result) == ["source-unavailable"]
    assert "--python 3.9 --with jax==0.4.2" in result["findings"][0]["remedy"]
