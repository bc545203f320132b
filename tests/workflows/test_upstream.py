"""Locks against loopback pages that have the releases and local versions of the real ones."""

import pytest

from tests.support import pages
from tests.support.index import tiny_wheel
from tests.support.pages import binary_wheel

pytestmark = pytest.mark.network

V100 = ("--driver", "550.54.15", "--gpu", "V100")


def cu126(served):
    """The last releases that have this variant. PyPI has later companions, which accept this torch."""
    for name, release in (("torch", "2.14.1"), ("torchvision", "0.29.1"), ("torchaudio", "2.11.0")):
        binary_wheel(served.root / "whl/cu126", name, f"{release}+cu126")


def builds(locked, *names):
    return [f"{locked[name].version} from {locked[name].source}" for name in names]


def test_companions_have_the_cuda_of_their_torch(site):
    cu126(site)
    locked = site.lock("torch\ntorchvision\ntorchaudio\n", machine=V100)
    assert builds(locked, "torch", "torchvision", "torchaudio") == [
        f"{release}+cu126 from pytorch" for release in ("2.14.1", "0.29.1", "2.11.0")
    ]


def test_so_has_a_companion_that_a_dependency_brings(site):
    cu126(site)
    user = tiny_wheel(site.provision.folder / "project", "user", "1", requires=["torchvision"])
    locked = site.lock(f"torch\n./{user.name}\n", machine=V100)
    assert builds(locked, "torch", "torchvision") == [
        "2.14.1+cu126 from pytorch",
        "0.29.1+cu126 from pytorch",
    ]


def test_a_companion_missing_from_the_index_is_not_replaced_by_pypis(site):
    site.torch("2.1.2+cu118")
    binary_wheel(site.root / "whl/cu118", "torchvision", "0.16.1+cu118")
    site.lock("torch==2.1.2+cu118\ntorchvision==0.16.2\n", status=4)
    assert "0.16.2+cu118" in str(site.said["findings"])


def test_the_long_term_support_release_comes_from_its_own_page(site):
    folder = site.root / "whl/lts/1.8"
    for name, version in (("torch", "1.8.2+cu111"), ("torchvision", "0.9.2+cu111"), ("torchaudio", "0.8.2")):
        binary_wheel(folder / "cu111", name, version, python="39")
    pages.index_links(folder / "torch_lts.html", folder / "cu111")
    locked = site.lock("torch==1.8.2+cu111\ntorchvision==0.9.2+cu111\ntorchaudio==0.8.2\n", "--python=3.9")
    assert builds(locked, "torch", "torchvision", "torchaudio") == [
        f"{version} from pytorch" for version in ("1.8.2+cu111", "0.9.2+cu111", "0.8.2")
    ]


def test_other_packages_come_from_the_projects_pytorch_index(site):
    for variant in ("cu118", "cu124"):
        binary_wheel(site.root / "whl" / variant, "torchao", f"0.9.0+{variant}")
    binary_wheel(site.root / "whl/cu124", "fbgemm_gpu", "1.1.0+cu124")
    wanted = "--extra-index-url https://download.pytorch.org/whl/cu124\ntorch==2.6.0\ntorchao==0.9.0+cu124\n"
    locked = site.lock(f"{wanted}fbgemm-gpu==1.1.0\n")
    assert builds(locked, "torchao", "fbgemm-gpu") == ["0.9.0+cu124 from pytorch", "1.1.0+cu124 from pytorch"]

    site.lock(wanted, "--fresh", allowed=("extensions",), status=3)
    assert "--with 'torchao==0.9.0'" in site.said["findings"][0]["remedy"]


def test_a_wheel_of_mamba_with_another_abi_is_not_taken(site):
    site.torch("2.6.0+cu126")
    site.torch("2.6.0+cu124")
    for abi in ("TRUE", "FALSE"):
        folder = site.root / "made/causal-conv1d/v1.5.2"
        binary_wheel(folder, "causal_conv1d", f"1.5.2+cu12torch2.6cxx11abi{abi}", inside="1.5.2")
    words = ("--driver=570.124.06", "--as-of=2025-08-01", "--glibc=2.35", "--fresh")
    locked = site.lock("torch==2.6.0\ncausal-conv1d==1.5.2\n", *words)
    assert locked["torch"].version == "2.6.0+cu126"
    assert "cxx11abiTRUE" in locked["causal-conv1d"].file
    assert site.lock("torch==2.6.0+cu124\ncausal-conv1d==1.5.2\n", *words)["causal-conv1d"].source == "pypi"


def test_the_rows_for_pytorch3d_pyg_lib_and_an_early_flash_attn_lead_to_their_wheels(site):
    site.torch("2.0.1+cu118")
    site.flash("2.0.8", "cu118torch2.0cxx11abiFALSE")
    binary_wheel(folder := site.root / "made/pytorch3d/py310_cu118_pyt201", "pytorch3d", "0.7.4")
    pages.index_links(folder / "download.html", folder)
    binary_wheel(folder := site.root / "made/pyg/torch-2.0.0+cu118", "pyg_lib", "0.2.0+pt20cu118")
    pages.index_links(folder.with_name(f"{folder.name}.html"), folder)
    locked = site.lock("torch==2.0.1+cu118\nflash-attn==2.0.8\npytorch3d\npyg-lib\n", "--as-of=2023-09-01")
    assert [locked[name].source for name in ("flash-attn", "pytorch3d", "pyg-lib")] == ["extensions"] * 3
    assert not site.stack.entry.compiler


def test_a_page_that_s3_withholds_is_missing_and_no_outage(site):
    site.torch("2.0.1+cu118")
    folder = site.root / "made/mmcv/cu118/torch2.0"  # The first address tried ends in torch2.0.0.
    binary_wheel(folder, "mmcv", "2.0.1")
    pages.index_links(folder / "index.html", folder)
    assert site.lock("torch==2.0.1+cu118\nmmcv==2.0.1\n")["mmcv"].source == "extensions"
    assert any(status == 403 for _, status in site.asked)


def test_a_deleted_page_of_the_project_is_named(site):
    site.torch("2.0.1+cu118")
    wanted = f"-f {site.url}/py310_cu118_pyt201/download.html\ntorch\npytorch3d\n"
    site.lock(wanted, allowed=("pytorch", "extensions", "project"), status=3)
    assert "(requirements.txt:1) was deleted" in site.said["findings"][0]["message"]


def test_the_torch_of_the_projects_page_is_locked_with_that_pages_wheel(site):
    site.torch("2.1.2+cu118")
    site.pyg("2.1.0+cu118", "2.1.2+pt21cu118")
    wanted = f"-f {site.url}/made/pyg/torch-2.1.0+cu118.html\ntorch\ntorch-scatter\n"
    locked = site.lock(wanted, allowed=("pytorch", "extensions", "project"))
    assert builds(locked, "torch", "torch-scatter") == [
        "2.1.2+cu118 from pytorch",
        "2.1.2+pt21cu118 from project",
    ]
