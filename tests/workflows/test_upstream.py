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
