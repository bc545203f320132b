"""Bad input ends with a cause and a status, never a traceback."""

import pytest

from provisioner import __version__
from tests.support.cli import causes
from tests.support.nvml import stand_in

A100 = ("--driver", "535.104.05", "--gpu", "A100")


@pytest.mark.parametrize(
    "words",
    [
        ("plan", "--project", "absent"),
        ("plan", "--driver", "535", "--gpu", "Voodoo 2"),
        ("plan", "--cpu", "--as-of", "last week"),
        ("plan", "--cpu", "--python", "three"),
        ("plan", "--cpu", "--with", "numpy <> 2"),
        ("plan", "--cpu", "--without", "--index-url=x"),
        ("plan", "--cpu", "--env", "A B=1"),
        ("plan", "--cpu", "--sources", "pypi,defaults"),
        ("plan", "--cpu", "--mirror", "pypi"),
        ("plan", "--cpu", "--cuda-home", "absent"),
        ("plan", "--no-such-option"),
        ("create", "../x"),
        ("create", "x", "--lock", "absent"),
        ("create", "x", "--cpu", "--require-gpu"),
        ("add",),
        ("add", "six"),
        ("lock", "--add-target", "a", "--cpu"),
        ("plan", "--cpu", "--with", "bioconda::samtools"),
        ("lock", "a/b"),
        ("verify", "absent"),
        ("remove", ".."),
        ("remove", "absent"),
        ("rollback", "absent"),
        ("doctor", "absent"),
        ("catalog", "show", "theano"),
    ],
    ids=" ".join,
)
def test_bad_input(provision, words):
    result = provision.json(*words, status=2, cwd=provision.project("jax"))
    assert causes(result) == ["bad-input"]
    assert result["plans"] == []
    assert "\n" not in result["findings"][0]["message"]
    assert not (provision.home / "envs").exists()


def test_a_malformed_file_is_named_with_its_line(provision):
    done = provision("plan", "--cpu", "--project", provision.project("numpy\njax ===> 4\n"), status=2)
    assert "requirements.txt:2" in done.stderr
    assert done.stdout == ""


def test_a_command_in_place_of_the_name_gets_the_right_spelling(provision):
    assert "run: provision run -- python train.py" in provision("run", "python", "train.py", status=2).stderr


def test_a_home_that_conda_cannot_use_is_refused(provision):
    env = {"PROVISION_HOME": provision.folder / "it's"}
    done = provision("create", "e", "--cpu", "--project", provision.project("six"), env=env, status=2)
    assert "PROVISION_HOME" in done.stderr


def test_a_refusal_writes_no_environment_and_downloads_nothing(provision):
    cache = provision.folder / "cache"
    words = ("create", "x", "--project", provision.project("jax==0.4.31"), "--driver=470.82.01", "--gpu=V100")
    result = provision.json(*words, status=3, env={"PROVISION_CACHE": cache})
    assert causes(result)[0] == "driver-too-old"
    assert not cache.exists()
    assert provision.json("list") == {"environments": []}


def test_plan_writes_nothing_and_fits_80_columns(provision):
    project = provision.project("jax[cuda12]==0.4.31", name='it\'s a "[bold] $dir"')
    done = provision("plan", "--project", project, *A100)
    assert not provision.home.exists()
    assert str(project) in done.stdout
    assert "\x1b" not in done.stdout
    assert (
        max(len(line) for line in done.stdout.splitlines() if line.startswith("  ") and "hint" not in line)
        <= 80
    )


def test_no_driver_gives_a_cpu_plan_and_says_so(provision):
    if provision.json("detect")["hosts"][0]["gpus"]:
        pytest.skip("this machine has a GPU")
    result = provision.json("plan", "--project", provision.project("jax"))
    (plan,) = result["plans"]
    assert (plan["accelerator"], plan["cuda"], plan["cudnn"], plan["ptxas"]) == ("cpu", None, None, None)
    assert causes(result, "warning") == ["no-driver"]


def test_a_failing_driver_is_not_a_missing_gpu(provision):
    env = stand_in(provision.folder / "nvml", init_error=18)
    result = provision.json("plan", "--project", provision.project("jax"), env=env, status=2)
    assert causes(result) == ["driver-library-mismatch"]


def test_a_detected_machine_can_be_saved_and_planned_for(provision):
    provision(
        "detect",
        "--save",
        "lab",
        env=stand_in(provision.folder / "nvml", "470.82.01", ["Tesla V100-SXM2-16GB"]),
    )
    (plan,) = provision.json("plan", "--project", provision.project("jax"), "--target", "lab")["plans"]
    assert plan["cuda"] == "11.8"


def test_options_outrank_variables_the_project_and_the_user(provision):
    user = provision.folder / "config" / "provision"
    user.mkdir(parents=True)
    (user / "config.toml").write_text('sources = ["pypi", "conda-forge"]\ntarget = "lab"\n')
    provision("detect", "--driver", "470.82.01", "--gpu", "V100", "--save", "lab")
    project = provision.project("jax")

    def jaxlib(*words, sources=None):
        env = {"XDG_CONFIG_HOME": user.parent, "PROVISION_SOURCES": sources}
        return provision.json("plan", *words, cwd=project, env=env)["plans"][0]["pip"][0]

    everywhere = "pypi,conda-forge,jax-releases"
    assert jaxlib() == "jaxlib==0.4.25"
    (project / "pyproject.toml").write_text(
        '[tool.provision]\nsources = ["pypi", "conda-forge", "jax-releases"]\n'
    )
    assert jaxlib() == "jaxlib==0.4.25", "A project may only leave out some of the user's sources."
    assert jaxlib(sources=everywhere) == "jaxlib==0.4.25+cuda11.cudnn86"
    assert jaxlib(sources="pypi,conda-forge") == "jaxlib==0.4.25"
    assert jaxlib("--sources", everywhere, sources="pypi,conda-forge") == "jaxlib==0.4.25+cuda11.cudnn86"
    (user / "config.toml").write_text("hoem = 1\n")
    assert "hoem" in provision("list", env={"XDG_CONFIG_HOME": user.parent}, status=2).stderr


def test_version_help_and_completion(provision):
    assert provision("--version").stdout == f"provision {__version__}\n"
    assert "provision create my-env --driver" in provision("create", "--help").stdout
    words = {"_PROVISION_COMPLETE": "complete_bash", "COMP_WORDS": "provision cre", "COMP_CWORD": "1"}
    assert provision(env=words).stdout.split() == ["create"]
    for name in ("mine", "other"):
        (provision.home / f"generations/{name}/{name}-1").mkdir(parents=True)
    assert provision(env=words | {"COMP_WORDS": "provision verify m", "COMP_CWORD": "2"}).stdout == "mine\n"
    assert "..." not in provision("--help").stdout.partition("Commands:")[2]


@pytest.mark.parametrize(
    ("words", "command"),
    [(["craete"], "provision"), (["cluster", "verify", "a", "b"], "provision cluster verify")],
)
def test_a_usage_error_points_to_help_that_exists(provision, words, command):
    assert f"See `{command} --help`" in provision(*words, status=2).stderr


@pytest.mark.parametrize("line", ["package{}>=1", "--pre # {}"])
def test_an_endless_list_is_refused_at_its_limit(provision, line):
    project = provision.project("\n".join(map(line.format, range(400_000))))
    said = provision("plan", "--cpu", cwd=project, status=2).stderr
    assert "requirements.txt:10001: the project lists more than 10,000" in said


def test_a_huge_log_is_read_at_its_ends(provision):
    with (provision.folder / "log").open("wb") as log:
        log.seek(20 << 30)
        log.write(b"\nRuntimeError: CUDA error: no kernel image is available for execution on the device\n")
    done = provision("explain", "log")
    assert "the first and the last 64 MiB" in done.stderr
    assert "no kernel image" in done.stdout
