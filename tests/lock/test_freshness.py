"""A lock is fresh while the dependency files are unchanged, or it still satisfies them."""

import pytest
from msgspec.structs import replace

from provisioner.lock import folder, freshness
from provisioner.project.reader import read_project
from provisioner.request.model import Overrides
from tests.support.cli import ROOT

STACKS = folder.read_lock(ROOT / "lockfiles/viper-env").stacks
LISTED = "numpy\nflax\n"
REMARK = "It is slow on Python 3.12 and CUDA 11.8.\n"


def lock_of(root):
    return freshness.sealed(read_project(root), Overrides(), STACKS)


@pytest.mark.parametrize("has_digests", [True, False], ids=["new lock", "lock without files"])
@pytest.mark.parametrize(
    ("file", "text", "reason"),
    [
        ("README.md", REMARK, ""),
        ("README.md", "    conda create -n x python=3.7\n    pip install jax==0.3.0\n", ""),
        ("Dockerfile", "FROM nvidia/cuda:11.8.0-devel-ubuntu22.04\n", ""),
        ("requirements.txt", "\ufeff# Ours\r\nflax\r\nnumpy\r\n", ""),
        ("requirements.txt", "numpy>=1\nflax\n", ""),
        ("requirements.txt", LISTED + "scipy\n", ""),
        ("requirements.txt", "numpy<1\nflax\n", "now asks for numpy<1"),
        ("requirements.txt", LISTED + "pyfiglet\n", "now asks for pyfiglet"),
        ("requirements.txt", "numpy\nflax[all]\n", "now asks for flax[all]"),
        ("requirements.txt", "numpy\n", "no longer asks for flax"),
        ("requirements.txt", LISTED + "--extra-index-url https://example.invalid/\n", "now asks for index"),
        (".python-version", "3.7\n", "now asks for python"),
    ],
)
def test_after_an_edit(provision, catalog, file, text, reason, has_digests):
    root = provision.project({"requirements.txt": LISTED, "README.md": "# Demo\n"})
    lock = lock_of(root) if has_digests else replace(lock_of(root), files=None, documented=())
    (root / file).write_bytes(text.encode())
    found = " ".join(freshness.staleness(lock, read_project(root), Overrides(), catalog))
    assert reason in found and bool(found) == bool(reason)


def test_a_reader_that_finds_more_in_the_same_files_makes_no_lock_stale(provision):
    root = provision.project(LISTED + "pyfiglet\n")
    assert freshness.has_inputs_of(replace(lock_of(root), inputs=("numpy",)), read_project(root))


def test_install_lines_count_where_there_is_no_dependency_file(provision):
    root = provision.project({"README.md": "    pip install numpy\n"})
    lock = lock_of(root)
    (root / "README.md").write_text(f"    pip install numpy\n\n{REMARK}")
    assert freshness.has_inputs_of(lock, read_project(root))
    (root / "README.md").write_text("    pip install numpy pyfiglet\n")
    assert not freshness.has_inputs_of(lock, read_project(root))
