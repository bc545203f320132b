"""What a plan does about CUDA extensions: a wheel, a compiler, or a refusal."""

import datetime

import pytest
from msgspec.structs import replace

from provisioner.catalog.extensions import makers
from provisioner.context import Context
from provisioner.core import sources, versions
from provisioner.core.errors import NoStack
from provisioner.core.settings import Configured, Settings, load_settings
from provisioner.project.reader import read_project
from provisioner.request.model import Overrides
from provisioner.resolve import first_plans
from provisioner.stack.extensions import ASKED
from provisioner.stack.prebuilt import WheelKey
from provisioner.target.resolve import TargetOptions, resolve_target

PLAIN = ("pypi", "conda-forge", "pytorch")


@pytest.fixture
def plan(tmp_path):
    def planned(requirements, allowed=sources.ALL, as_of=None, nvcc=(), glibc="2.35"):
        (tmp_path / "requirements.txt").write_text("\n".join(requirements.split()))
        settings = Settings(
            home=tmp_path, cache=tmp_path, sources=sources.Sources(allowed), configured=Configured()
        )
        context = Context(settings, today=datetime.date(2026, 12, 25))
        options = TargetOptions(driver="570.86.15", gpus=("A100",), glibc=glibc, arch="x86_64")
        hosts = resolve_target(options, tmp_path).hosts
        overrides = Overrides(as_of=as_of and datetime.date.fromisoformat(as_of))
        request = first_plans.request_for(context, read_project(tmp_path), overrides, hosts)
        return first_plans.first_plan(context, replace(request, nvcc=nvcc), hosts)

    return planned


@pytest.mark.parametrize(
    "requirements",
    [
        "torch==2.0.1 torch-scatter",
        "torch==2.6.0 flash-attn==2.7.4.post1",
        "torch==2.1.2 mamba-ssm==1.1.1",
        "torch==1.10.1 detectron2",
        "torch==2.0.1 pytorch3d",
        "torch==1.12.1 mmcv-full==1.6.0",
    ],
)
def test_a_listed_wheel_needs_no_compiler(plan, requirements):
    made = plan(requirements)
    assert (made.extensions.wheels, made.compiler) == ((versions.split(requirements.split()[1])[0],), None)


@pytest.mark.parametrize(
    ("requirements", "options"),
    [
        ("torch==2.6.0 flash-attn==2.6.3", {}),
        ("torch==2.6.0 flash-attn==2.8.0.post2", {}),
        ("torch==2.7.1 flash-attn==2.8.3", {"glibc": "2.28"}),
        ("torch==2.6.0 flash-attn==2.7.4.post1", {"allowed": PLAIN}),
    ],
)
def test_a_plan_that_must_compile_says_so(plan, requirements, options):
    made = plan(requirements, **options)
    assert made.compiler.packages == ("flash-attn",)
    (note,) = [finding for finding in made.findings if "compiled from source" in finding.message]
    assert ("pytorch,extensions" in note.remedy) == ("allowed" in options)


def test_a_torch_with_wheels_is_preferred_if_it_is_not_much_older(plan):
    def torch(*arguments, **options):
        return plan(*arguments, **options).summary.frameworks["torch"]

    assert torch("torch flash-attn", as_of="2025-05-20") == "2.6.0"
    assert torch("torch flash-attn", PLAIN, "2025-05-20") == "2.7.0"
    assert torch("torch detectron2", as_of="2025-05-20") == "2.7.0"


def test_without_an_nvcc_11_a_cuda_12_build_is_preferred(plan):
    moved = plan("torch simple-knn", as_of="2023-07-01")
    assert moved.summary.cuda == "12.1"
    assert any(",nvidia" in finding.remedy for finding in moved.findings)
    assert plan("torch simple-knn", sources.KNOWN, "2023-07-01").summary.cuda == "11.7"


@pytest.mark.parametrize(
    ("torch", "wanted"),
    [
        ("1.9.1+cu111", ["nvidia/label/cuda-11.3.1::libcusparse", "gxx_linux-64 <10"]),
        ("2.0.1", ["nvidia/label/cuda-11.7.1::cuda-nvcc", "gxx_linux-64 <12"]),
        ("2.1.2", ["cuda-version=12.1", "gxx_linux-64 <12"]),
        ("2.3.1", ["cuda-version=12.1", "gxx_linux-64 <13"]),
    ],
)
def test_the_compiler_suits_the_frameworks_headers(plan, torch, wanted):
    assert set(wanted) <= set(plan(f"torch=={torch} simple-knn", sources.KNOWN).conda_stack)


def test_a_run_time_compiler_is_refused_only_if_it_was_asked_for(plan):
    made = plan("torch==2.3.1", nvcc=("deepspeed",))
    assert "cuda-nvcc" in made.conda_stack and "ninja" in [pin.name for pin in made.pins]
    inferred = plan("torch==2.0.1", nvcc=("deepspeed",))
    assert not inferred.compiler
    assert (inferred.extensions.lacks_nvcc, made.extensions.lacks_nvcc) == (True, False)
    assert ("nvcc-missing", "warning") in [(finding.cause, finding.severity) for finding in inferred.findings]
    with pytest.raises(NoStack, match="nvcc of CUDA 11"):
        plan("torch==2.0.1", nvcc=(ASKED,))


@pytest.mark.parametrize(
    ("torch", "variant", "abi"),
    [("2.6.0", "cu124", "FALSE"), ("2.6.0", "cu126", "TRUE"), ("2.7.0", "cu118", "TRUE")],
)
def test_the_abi_follows_the_build_of_torch(torch, variant, abi):
    assert WheelKey(torch, variant, "pypi", "3.11", "x86_64", "2.28").fields("flash-attn")["abi"] == abi


def test_every_maker_is_whole(catalog):
    fields = WheelKey("2.1.2", "cu118", "pypi", "3.11", "x86_64", "2.28").fields("a") | {
        "release": "",
        "local": "",
    }
    for name, maker in makers().makers.items():
        assert maker.source and bool(maker.pages) != bool(maker.file), name
        assert all(
            "{" not in pattern.format_map(fields) for pattern in (*maker.pages, maker.file, maker.local)
        )
        assert not maker.url or set(maker.packages) <= set(catalog.packages.extensions)
        for row in maker.wheels:
            named = maker.packages if isinstance(row.releases, str) else row.releases
            assert set(named) <= set(maker.packages)
            assert all(versions.overlap(row.releases_of(package)) for package in named)
            assert versions.overlap(row.torch) and versions.overlap(row.python)


def test_a_project_cannot_allow_nvidias_channel(tmp_path, monkeypatch):
    monkeypatch.delenv("PROVISION_SOURCES", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert "nvidia" not in load_settings().sources.allowed
    (tmp_path / "pyproject.toml").write_text('[tool.provision]\nsources = ["pypi", "nvidia"]\n')
    settings = load_settings(tmp_path)
    assert settings.sources.allowed == ("pypi",) and "only you can allow it" in settings.notes[0].message
    assert load_settings(tmp_path, "pypi,nvidia").sources.allowed == ("pypi", "nvidia")
