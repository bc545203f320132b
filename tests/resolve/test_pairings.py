"""The real tools, on examples/viper."""

import subprocess
from pathlib import Path

import pytest

from provisioner.tools.conda.mamba import Mamba
from tests.support.cli import checks

pytestmark = pytest.mark.real


def create(provision, *words, **options):
    document = provision.json(
        "create", "v", "--cpu", "--project", provision.example("viper"), *words, **options
    )
    assert (document["verdict"], checks(document)["check"]["status"]) == ("cpu-verified", "pass")
    return Path(document["log"]).read_text()


@pytest.mark.parametrize("pip", ["uv", "pip-tools"])
@pytest.mark.parametrize("conda", ["mamba", "conda-lock"])
def test_a_pairing_builds_viper(provision, conda, pip):
    log = create(provision, "--conda-resolver", conda, "--pip-resolver", pip)
    assert ("-m conda_lock lock" in log, "-m piptools compile" in log) == (conda != "mamba", pip != "uv")


def test_mamba_takes_the_place_of_micromamba(provision):
    prefix = provision.home / "mamba"
    installer = Mamba(Path(provision.base_env["PROVISION_CACHE"]), {})
    command = [installer.program, "create", "-yq", "-p", prefix, "--override-channels", "-c", "conda-forge"]
    env = provision.environ({"CONDA_PKGS_DIRS": installer.cache / "conda", "CONDA_OVERRIDE_CUDA": ""})
    subprocess.run([*command, "mamba>=2"], env=env, check=True)
    mamba = prefix / "bin" / "mamba"

    # Unlike micromamba, it trusts only the certificates in its own prefix unless it is told of others.
    chosen = {
        "PROVISION_MAMBA": mamba,
        "MAMBA_SSL_VERIFY": env.get("MAMBA_SSL_VERIFY", env.get("SSL_CERT_FILE")),
    }
    log = create(provision, env=chosen)
    assert f"$ {mamba} create --dry-run" in log and f"$ {mamba} create --yes" in log
    assert "micromamba" not in log
    words = ("lock", "v", "--cpu", "--project", "viper", "--conda-resolver", "conda-lock")
    assert provision.json(*words, env=chosen)["plans"]
