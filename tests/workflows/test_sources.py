"""The sources beyond PyPI and conda-forge, each on loopback with stand-in packages."""

import shlex
from pathlib import Path

import pytest

from provisioner.tools.conda.mamba import Mamba
from tests.support.cli import causes
from tests.support.git import commit_all
from tests.support.index import conda_package, serving, tiny_wheel

pytestmark = pytest.mark.network

A100 = ("--driver", "535.104.05", "--gpu", "A100")


def conda_channel(folder, name):
    conda_package(folder, name, "1.0", {"share/hello": "hi"})


def test_a_projects_own_channel_is_used_only_when_allowed(provision):
    conda_channel(provision.folder / "served" / "lab", "provision-test-tool")
    with serving(provision.folder / "served") as url:
        spec = f"channels: ['{url}/lab', defaults]\ndependencies: [python=3.11, provision-test-tool]\n"
        words = (
            "create",
            "e",
            "--cpu",
            "--as-of=2024-06-01",
            "--project",
            provision.project({"environment.yml": spec}),
        )
        assert "provision-test-tool" in provision(*words, status=4).stderr
        provision(*words, "--sources=pypi,conda-forge,project")
    assert (provision.home / "envs/e/share/hello").read_text() == "hi"
    locked = next(provision.home.glob("envs/e/.provision/lock/*/conda.toml")).read_text()
    assert 'source = "project", channel = "lab"' in locked
    assert "127.0.0.1" not in locked


@pytest.mark.parametrize(
    ("damage", "cause", "said"),
    [
        (Path.unlink, "source-unavailable", "404"),
        (lambda file: file.write_text("x"), "install-failed", "not valid"),
    ],
    ids=["withdrawn", "changed"],
)
def test_a_conda_download_that_fails_says_why(provision, damage, cause, said):
    name = f"provision-test-{cause}"
    conda_channel(provision.folder / "served" / "lab", name)
    with serving(provision.folder / "served") as url:
        spec = f"channels: ['{url}/lab']\ndependencies: [python=3.11, {name}]\n"
        words = ("e", "--cpu", "--as-of=2024-06-01", "--sources=pypi,conda-forge,project")
        project = provision.project({"environment.yml": spec})
        provision("lock", *words, cwd=project)
        damage(provision.folder / f"served/lab/noarch/{name}-1.0-0.tar.bz2")
        (finding,) = provision.json("create", *words, cwd=project, status=4)["findings"]
    assert finding["cause"] == cause
    assert said in finding["message"] and name in finding["message"]


@pytest.mark.parametrize(
    "said", ["Download error (6) Could not resolve hostname", "Cannot find a valid extracted directory cache"]
)
def test_one_passing_error_of_mamba_does_not_fail_a_build(provision, said):
    real = Mamba(Path(provision.base_env["PROVISION_CACHE"]), {}).program
    flaky = provision.folder / "micromamba"
    flaky.write_text(
        '#!/bin/sh\ncase "$*" in *generations*) mkdir "$0.failed" 2>/dev/null &&\n'
        f'  {{ echo "{said}" >&2; exit 1; }} ;; esac\n'
        f'exec {shlex.quote(str(real))} "$@"\n'
    )
    flaky.chmod(0o755)
    words = ("--cpu", "--as-of=2024-06-01", "--python=3.11", "--project", provision.project("six"))
    assert provision.json("create", "e", *words, env={"PROVISION_MAMBA": flaky})["verdict"] == "cpu-verified"
    assert flaky.with_suffix(".failed").exists()


def test_pytorchs_index_gives_the_whole_variant_and_a_stand_in_is_rejected(provision):
    served = provision.folder / "served"
    for variant in ("cu113", "cu116"):
        tiny_wheel(served / variant / "torch", "torch", f"1.12.1+{variant}")
        tiny_wheel(
            served / variant / "torchvision", "torchvision", f"0.13.1+{variant}", requires=["torch==1.12.1"]
        )
    project = provision.project("torch==1.12.1+cu113\ntorchvision\n")
    with serving(served) as url:
        words = (
            "e",
            "--project",
            project,
            *A100,
            "--python=3.9",
            "--sources=pypi,conda-forge,pytorch",
            f"--mirror=pytorch={url}",
        )
        (plan,) = provision.json("lock", *words)["plans"]
        assert {"torch==1.12.1+cu113", "torchvision==0.13.1+cu113"} <= set(plan["pip"])
        assert causes(provision.json("create", *words, status=1))[0] == "cpu-only-build"
    assert causes(provision.json("create", "e", "--project", project, *A100, status=3)) == [
        "source-unavailable"
    ]


def test_the_users_pip_and_conda_mirrors_are_used(provision):
    (provision.folder / "pip.conf").write_text("[global]\nindex-url = http://127.0.0.1:9/from-pip\n")
    (provision.folder / ".condarc").write_text(
        "channel_alias: http://127.0.0.1:9/from-conda\nremote_max_retries: 0\n"
    )
    words = (
        "lock",
        "e",
        "--cpu",
        "--as-of=2024-06-01",
        "--python=3.11",
        "--project",
        provision.project("six"),
    )
    env = {"PIP_CONFIG_FILE": provision.folder / "pip.conf", "PIP_INDEX_URL": None, "UV_HTTP_RETRIES": 0}
    assert (
        "/from-pip"
        in provision(*words, env=env | {"UV_DEFAULT_INDEX": None, "UV_INDEX_URL": None}, status=4).stderr
    )
    assert "/from-conda" in provision(*words, env={"CONDARC": provision.folder / ".condarc"}, status=4).stderr


def test_a_project_can_be_a_git_url(provision):
    repository = provision.project("jax\n")
    commit_all(repository, "2024-07-15")
    (plan,) = provision.json("plan", "--project", repository.as_uri(), *A100)["plans"]
    assert (plan["as_of"], plan["frameworks"]) == ("2024-08-14", {"jax": "0.4.31"})


def test_an_extension_on_cuda_11_takes_a_matching_site_toolkit(provision):
    def plan(version, status):
        toolkit = provision.project(
            {"bin/nvcc": "", "include/cuda.h": f"#define CUDA_VERSION {version}\n"}, "cuda"
        )
        project = provision.project("torch==2.0.1\nflash-attn\n")
        return provision.json("plan", "--project", project, *A100, "--cuda-home", toolkit, status=status)

    assert plan(11070, 0)["plans"][0]["conda"][1:] == ["gxx_linux-64 <12"]
    assert causes(plan(12020, 3))[0] == "nvcc-missing"


def test_an_extension_is_locked_without_being_built(provision):
    project = provision.project("torch==2.3.1\ncausal-conv1d==1.4.0\n")
    (plan,) = provision.json("lock", "e", "--project", project, *A100, "--python=3.11", "--as-of=2024-07-30")[
        "plans"
    ]
    assert "causal-conv1d==1.4.0" in plan["pip"]
    assert any(line.startswith("cuda-nvcc=12.1.") for line in plan["conda"])
