"""Real environments, as small as they can be."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.cli import ROOT, causes, checks
from tests.support.git import commit_all
from tests.support.index import serving, tiny_wheel
from tests.support.nvml import stand_in

pytestmark = pytest.mark.network

SMALL = ("--cpu", "--python", "3.11", "--as-of", "2024-06-01")


def python(provision, name, code):
    return provision("run", name, "--", "python", "-c", code).stdout.strip()


def test_the_example_is_built_and_verified(viper):
    report = viper.json("verify", "viper-env", "--deep")
    assert report["verdict"] == "cpu-verified"
    passed = {name for name, check in checks(report).items() if check["status"] == "pass"}
    assert {
        "files",
        "imports",
        "check",
        *(f"jax-{k}" for k in ("codegen", "matmul", "convolution", "qr", "fft")),
    } <= passed
    code = (
        "import sys, jaxlib, flax; print(sys.version[:3], jaxlib.__version__, flax.__version__, sys.prefix)"
    )
    assert python(viper, "viper-env", code) == f"3.8 0.4.13 0.6.11 {report['prefix']}"
    (listed,) = viper.json("list")["environments"]
    assert (listed["name"], listed["prefix"], listed["verdict"]) == (
        "viper-env",
        report["prefix"],
        "cpu-verified",
    )


def test_run_passes_on_arguments_and_status(viper):
    done = viper(
        "run", "viper-env", "--", "sh", "-c", 'printf "%s|" "$@"; exit 7', "-", "--json", "a 'b'", status=7
    )
    assert done.stdout == "--json|a 'b'|"


def test_a_cpu_environment_does_not_pass_for_a_gpu_one(viper):
    assert viper.json("verify", "viper-env", "--require-gpu", status=1)["verdict"] == "failed"
    diagnosis = viper.json("doctor", "viper-env", env=stand_in(viper.folder / "nvml"), status=1)
    assert causes(diagnosis)[0] == "cpu-only-build"


def test_the_gpu_script_runs_its_probe(viper):
    done = viper("run", "viper-env", "--", "python", ROOT / "tests" / "on_gpu.py", "--cpu")
    assert "pass  jax qr" in done.stdout
    assert (
        "JAX fell back to the CPU"
        in viper("run", "viper-env", "--", "python", ROOT / "tests" / "on_gpu.py", status=1).stdout
    )


def test_life_cycle_under_awkward_paths(new_provision):
    provision = new_provision("my home $x (1)")
    files = {
        "pyproject.toml": '[build-system]\nrequires = ["setuptools"]\n'
        '[project]\nname = "mine"\nversion = "1"\ndependencies = ["six"]\n',
        "mine/__init__.py": "",
    }
    project = provision.project(files, name="my 'project' #1")
    text = "a 'b' \"c\" $HOME `d` \\"
    create = ("create", "e", "--project", project, *SMALL, "--env", f"TEXT={text}")
    first = provision.json(*create)
    assert first["project"]["status"] == "starts"
    (project / "mine/__init__.py").write_text("EDITED = True\n")
    assert python(provision, "e", "import mine, os; print(mine.EDITED, os.environ['TEXT'])") == f"True {text}"
    assert provision("run", "e", "--", "pip", "--version").stdout.startswith("pip 24.0 ")

    unreachable = ("--mirror", "pypi=http://127.0.0.1:9", "--mirror", "conda-forge=http://127.0.0.1:9")
    assert provision.json(*create, *unreachable)["prefix"] == first["prefix"]

    failed = provision.json(*create, "--check", "exit 3", status=1)
    assert (failed["verdict"], causes(failed)) == ("failed", ["check-failed"])
    assert python(provision, "e", "import sys; print(sys.prefix)") == first["prefix"]

    second = provision.json(*create, "--with", "idna")
    assert python(provision, "e", "import idna, sys; print(sys.prefix)") == second["prefix"]
    assert provision.json("rollback", "e")["prefix"] == first["prefix"]
    third = provision.json("rebuild", "e")
    assert provision.json("clean")["removed"] == [second["prefix"]]

    job = subprocess.Popen(
        provision.command("run", "e", "--", "sh", "-c", "echo up; read _"),
        env=provision.environ(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    job.stdout.readline()
    assert causes(provision.json("remove", "e", status=1)) == ["in-use"]
    job.communicate(b"\n")
    provision("remove", "e")
    assert not Path(third["prefix"]).parent.exists()
    assert (project / "mine/__init__.py").exists()


def test_a_dependency_that_does_not_import_fails_the_build(provision):
    tiny_wheel(provision.folder / "wheels", "provision_test_broken", "1.0", code="raise SystemExit('no')")
    tiny_wheel(provision.folder / "wheels", "provision_test_crashing", "1.0", code="import os; os.abort()")
    project = provision.project(
        f"-f {provision.folder / 'wheels'}\nprovision_test_broken\nprovision_test_crashing\nsix\n"
    )
    report = provision.json(
        "create", "e", "--project", project, *SMALL, "--sources=pypi,conda-forge,project", status=1
    )
    assert causes(report) == ["python-package-drift"] * 2
    (listed,) = provision.json("list")["environments"]
    assert report["verdict"] == listed["verdict"] == "failed"
    assert python(provision, "e", "import six; print(six.__name__)") == "six"


def test_a_dependency_much_newer_than_its_framework_is_held_back(provision):
    folder, links = provision.folder / "served" / "provision-test-drifting", []
    for version, day, code in (("1", "2023-06-01", ""), ("2", "2024-05-01", "from jax import of_next_year")):
        wheel = tiny_wheel(folder, "provision_test_drifting", version, code=code)
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
        links.append(f'<a href="{wheel.name}#sha256={digest}" data-upload-time="{day}T00:00:00Z">x</a>')
    (folder / "index.html").write_text("\n".join(links))
    with serving(folder.parent) as url:
        project = provision.project(f"--extra-index-url {url}\njax==0.4.13\nprovision-test-drifting\n")
        commit_all(project, "2024-06-01")
        words = ("--project", project, "--cpu", "--python=3.8", "--sources=pypi,conda-forge,project")
        report = provision.json("create", "e", *words)
        assert (report["verdict"], report["plan"]["as_of"]) == ("cpu-verified", "2024-07-01")
        code = "from importlib.metadata import version; print(version('provision_test_drifting'))"
        assert python(provision, "e", code) == "1"
        assert provision.json("create", "e", *words)["prefix"] == report["prefix"]


@pytest.mark.parametrize(
    ("package", "file"), [("attrs", "attr/filters.pyi"), ("certifi", "certifi/cacert.pem")]
)
def test_a_type_stub_or_the_list_of_authorities_may_be_rewritten(provision, package, file):
    prefix = provision.json("create", "e", "--project", provision.project(package), *SMALL)["prefix"]
    (stub,) = Path(prefix).glob(f"lib/python3.11/site-packages/{file}")
    for text, status in (("x: int\n", 0), ("", 1)):
        stub.write_text(text)
        assert ("files-damaged" in causes(provision.json("verify", "e", status=status))) == bool(status)


def test_a_conda_package_that_was_removed_is_missed(provision):
    prefix = provision.json("create", "e", "--project", provision.project("six"), *SMALL)["prefix"]
    next(Path(prefix).glob("conda-meta/tk-*.json")).unlink()
    (finding,) = provision.json("verify", "e", status=1)["findings"]
    assert (finding["cause"], finding["message"].split()[0]) == ("files-damaged", "tk")


def test_damage_is_found_and_mended(new_provision):
    provision = new_provision()
    own_cache = {"PROVISION_CACHE": provision.home / "cache"}
    prefix = Path(
        provision.json("create", "e", "--project", provision.project("six"), *SMALL, env=own_cache)["prefix"]
    )
    damaged = ["lib/python3.11/site-packages/six.py", "lib/python3.11/this.py"]
    originals = [(prefix / name).read_bytes() for name in damaged]
    for name in damaged:
        with (prefix / name).open("r+b") as stream:  # In place, keeping the size.
            stream.seek(40)
            stream.write(b"X")
    assert causes(provision.json("verify", "e", "--deep", status=1)) == ["files-damaged"] * 2
    mended = Path(provision.json("rebuild", "e", env=own_cache)["prefix"])
    assert [(mended / name).read_bytes() for name in damaged] == originals

    (mended / damaged[0]).unlink()
    assert causes(provision.json("verify", "e", status=1))[0] == "files-damaged"
    again = provision.json("create", "e", "--project", provision.project("six"), *SMALL, env=own_cache)
    assert (Path(again["prefix"]) / damaged[0]).exists()

    for unpacked in provision.home.glob("cache/uv/archive-*/*/six.py"):  # As a purge of scratch would.
        shutil.rmtree(unpacked.parent)
    provision("rebuild", "e", env=own_cache)

    provision("clean", "--cache", env=own_cache)
    assert not (provision.home / "cache/uv").exists()
    provision("verify", "e", "--deep")


def test_a_wheel_whose_own_record_is_wrong_is_not_damaged(provision):
    wheel = tiny_wheel(provision.folder / "wheels", "provision_test_patched", "1.0")
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in (members | {"provision_test_patched/__init__.py": "PATCHED = 1"}).items():
            archive.writestr(name, data)
    project = provision.project(f"-f {wheel.parent}\nprovision_test_patched\n")
    report = provision.json("create", "e", "--project", project, *SMALL, "--sources=pypi,conda-forge,project")
    module = next(
        Path(report["prefix"]).glob("lib/python3.11/site-packages/provision_test_patched/__init__.py")
    )
    module.write_text("PATCHED = 2")
    assert causes(provision.json("verify", "e", status=1)) == ["files-damaged"]


def test_a_conda_project_has_each_package_in_one_layer(provision):
    spec = "channels: [defaults]\ndependencies: [six, tomli-w=0.3.0, make, {pip: [python-dateutil]}]\n"
    project = provision.project({"environment.yml": spec})
    (plan,) = provision.json("lock", "e", "--project", project, *SMALL)["plans"]
    names = {layer: {line.split("=")[0] for line in plan[layer]} for layer in ("conda", "pip")}
    assert {"six", "make"} <= names["conda"]
    assert "python-dateutil" in names["pip"]
    assert not names["conda"] & names["pip"]
    provision("create", "e", "--project", project, "--cpu")
    assert python(provision, "e", "import dateutil, tomli_w; print(tomli_w.__version__)") == "0.3.0"


def test_an_old_sdist_is_built_with_the_tools_of_its_time(provision):
    project = provision.project("gym==0.21.0")
    provision("create", "e", "--project", project, "--cpu", "--python", "3.9", "--as-of", "2024-06-01")
    assert python(provision, "e", "import gym; print(gym.__version__)") == "0.21.0"


def test_a_git_requirement_is_pinned_and_no_credential_is_kept(provision):
    repository = provision.project(
        {"setup.py": "from setuptools import setup\nsetup(name='own', py_modules=['own'])\n", "own.py": ""},
        "own",
    )
    commit = commit_all(repository)
    wheel = tiny_wheel(provision.folder / "served", "private", "1.0")
    with serving(wheel.parent) as url:
        secret = url.replace("://", "://user:hunter2@")
        project = provision.project(f"git+{repository.as_uri()}\n{secret}/{wheel.name}\n")
        assert causes(provision.json("lock", "e", "--project", project, *SMALL, status=3)) == [
            "source-unavailable"
        ]
        done = provision("create", "e", "--project", project, *SMALL, "--sources", "pypi,conda-forge,project")
    python(provision, "e", "import own, private")
    own = provision.home / "envs/e/.provision"
    assert commit in next(own.glob("lock/*/requirements-git.txt")).read_text()
    written = [*own.rglob("*.*"), *provision.home.glob("logs/*")]
    assert not any(b"hunter2" in path.read_bytes() for path in written if path.is_file())
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize("fragment", ["", "#egg=wrong"])
def test_a_git_requirement_builds_though_its_name_is_unknown_and_it_lacks_a_tool(provision, fragment):
    setup = "import yaml\nfrom setuptools import setup\nsetup(name='own', py_modules=['own'])\n"
    repository = provision.project({"setup.py": setup, "own.py": ""}, "own.pytorch")
    commit_all(repository)
    project = provision.project(f"git+{repository.as_uri()}{fragment}\n")
    provision("create", "e", "--project", project, *SMALL, "--sources", "pypi,conda-forge,project")
    assert python(provision, "e", "import own; print(own.__name__)") == "own"


def test_a_machine_without_mamba_gets_micromamba(provision):
    folders = [
        f
        for f in provision.base_env["PATH"].split(":")
        if not any(Path(f, n).exists() for n in ("mamba", "micromamba"))
    ]
    env = {"PATH": ":".join(folders), "MAMBA_EXE": None}
    log = Path(provision.json("create", "e", "--project", provision.project("six"), *SMALL, env=env)["log"])
    tools = re.escape(f"{provision.base_env['PROVISION_CACHE']}/tools/{os.uname().machine}")
    assert re.search(rf"{tools}-\w+/micromamba create", log.read_text())


@pytest.mark.real
@pytest.mark.parametrize("form", ["wheel", "git"])
def test_it_works_when_installed_outside_the_checkout(provision, form):
    source = provision.folder / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    if form == "wheel":
        subprocess.run([sys.executable, "-m", "build", source], check=True, capture_output=True)
        wanted = next(source.glob("dist/*.whl"))
    else:
        commit_all(source)
        wanted = f"git+{source.as_uri()}"
    venv = provision.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "--quiet", wanted], check=True)
    shutil.rmtree(source)
    words = [venv / "bin/provision", "create", "viper-env", "--cpu", "--project", provision.example("viper")]
    done = subprocess.run(
        words, env=provision.environ(), cwd=provision.folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "cpu-verified" in done.stdout
