"""Wheels from PyTorch's index, JAX's pages and the extensions' makers, each a stand-in on loopback."""

import http.server
import threading
from pathlib import Path

import pytest

from provisioner import __version__
from provisioner.tools import index
from tests.support import pages
from tests.support.cli import causes
from tests.support.index import tiny_wheel
from tests.support.pages import binary_wheel
from tests.support.site import A100, FLASH

pytestmark = pytest.mark.network


def sizes_and_hashes_match(site, *packages):
    files = {(pages.sha256(path), path.stat().st_size) for path in site.root.rglob("*.whl")}
    return {(package.sha256, package.size) for package in packages} <= files


def test_our_requests_name_the_program():
    agents = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            agents.append(self.headers["User-Agent"])
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request).start()
        index.listing(f"http://127.0.0.1:{server.server_port}/")
    assert agents == [f"provision/{__version__}"]


def test_a_companion_that_pytorchs_index_lacks_is_pypis(site):
    binary_wheel(site.root / "whl/cu111", "torch", "1.9.1+cu111", python="39")
    binary_wheel(site.root / "whl/cu111", "torchaudio", "0.10.0+cu111", python="39")
    locked = site.lock("torch==1.9.1+cu111\ntorchaudio==0.9.1\n", "--python=3.9")
    assert (locked["torch"].source, locked["torchaudio"].source) == ("pytorch", "pypi")
    assert sizes_and_hashes_match(site, locked["torch"])
    site.passes_on({"torch": "1.9.1+cu111"})

    # As earlier releases wrote it.
    (path,) = site.project.glob("lockfiles/e/*/requirements.txt")
    path.write_text(path.read_text().replace("source=pypi file=torchaudio", "source=pytorch file=torchaudio"))
    site.run("export", "e", "--format=pylock", "--lock=lockfiles/e", "--output=pylock.toml")
    assert locked["torchaudio"].file in (site.project / "pylock.toml").read_text()


def test_a_wheel_from_jaxs_page_has_its_size_and_is_passed_on(site):
    binary_wheel(site.root / "jax/nocuda", "jaxlib", "0.3.15")
    pages.index_jax(site.root / "jax", f"{site.url}/jax")
    locked = site.lock("jax==0.3.15\njaxlib==0.3.15\n", machine=("--cpu",))
    assert locked["jaxlib"].source == "jax-releases"
    assert sizes_and_hashes_match(site, locked["jaxlib"])
    site.passes_on({"jaxlib": "0.3.15"}, ("--cpu",))


def test_each_kind_of_maker_gives_the_wheel_for_the_stack(site):
    site.torch("2.1.2+cu118")
    for variant in ("cu118", "cu121"):
        binary_wheel(site.root / "whl" / variant, "xformers", f"0.0.23.post1+{variant}")
        site.pyg(f"2.1.0+{variant}", f"2.1.2+pt21{variant}")
        # These have one name for every stack.
        folder = site.root / f"made/mmcv/{variant}/torch2.1.0"
        binary_wheel(folder, "mmcv", "2.1.0", built_for=variant)
        binary_wheel(folder, "mmcv", "2.2.0")
        pages.index_links(folder / "index.html", folder)
    for local in ("cu118torch2.1cxx11abiFALSE", "cu118torch2.1cxx11abiTRUE", "cu122torch2.1cxx11abiFALSE"):
        site.flash("2.4.2", local)
    wanted = "torch==2.1.2+cu118\nxformers==0.0.23.post1\ntorch-scatter\nflash-attn\nmmcv\n"
    locked = site.lock(wanted, "--as-of=2024-01-10")
    made = [locked[name] for name in ("xformers", "torch-scatter", "flash-attn", "mmcv")]
    assert [package.source for package in made] == ["pytorch", *["extensions"] * 3]
    assert sizes_and_hashes_match(site, *made)
    assert not site.stack.entry.compiler and "six" in locked
    assert not any("127.0.0.1" in path.read_text() for path in site.project.glob("lockfiles/**/*.t*"))
    site.passes_on(
        {
            "xformers": "0.0.23.post1+cu118",
            "torch_scatter": "2.1.2+pt21cu118",
            "flash_attn": "2.4.2+cu118torch2.1cxx11abiFALSE",
            "mmcv": "cu118",
        },
        with_pip=True,
    )


def test_a_missing_extension_is_added_if_its_wheel_is_ready_made(site):
    site.torch("2.0.1+cpu")
    site.pyg("2.0.0+cpu", "2.1.2+pt20cpu")
    pages.index_pytorch(site.root)
    site.project = site.provision.project(
        {"requirements.txt": "torch==2.0.1", "main.py": "import torch_scatter"}
    )
    done = site.run("create", "e", "--cpu", "--python=3.10", "--as-of=2024-01-10", status=None)
    assert "So torch-scatter was added, from its makers' wheels." in done.stdout
    assert "Building from source" not in done.stderr


def test_an_unpinned_xformers_comes_from_the_index_of_its_torch(site):
    site.torch("2.1.2+cu118")
    binary_wheel(site.root / "whl/cu118", "xformers", "0.0.23.post1+cu118")
    xformers = site.lock("torch==2.1.2+cu118\nxformers\n", "--as-of=2024-01-10")["xformers"]
    assert (xformers.version, xformers.source) == ("0.0.23.post1+cu118", "pytorch")
    assert sizes_and_hashes_match(site, xformers)


@pytest.mark.parametrize("resolver", ["uv", "pip-tools"])
def test_a_wheel_known_to_have_the_wrong_abi_is_passed_over(site, resolver):
    site.torch("2.6.0+cu124")
    for release in ("2.7.4.post1", "2.8.0.post2"):
        site.flash(release, "cu12torch2.6cxx11abiFALSE")
    locked = site.lock("torch==2.6.0+cu124\nflash-attn\n", "--as-of=2025-06-26", "--pip-resolver", resolver)
    assert locked["flash-attn"].file.startswith("flash_attn-2.7.4.post1+cu12torch2.6cxx11abiFALSE-")


def test_a_wheel_that_the_catalog_does_not_list_is_found_in_a_flat_mirror(site):
    site.torch("2.6.0+cu124")
    site.flash("2.6.3", "cu123torch2.4cxx11abiFALSE")
    right = site.flash("2.6.3", "cu123torch2.6cxx11abiFALSE")
    site.mirrors["extensions"] = FLASH.format("2.6.3")
    assert site.lock("torch==2.6.0+cu124\nflash-attn==2.6.3\n")["flash-attn"].sha256 == pages.sha256(right)
    assert not any("nvcc" in package.name for package in site.stack.conda)


def test_another_packages_bound_leads_to_another_wheel(site):
    site.torch("2.0.1+cu118")
    site.pyg("2.0.0+cu118", "2.1.1+pt20cu118", "2.1.2+pt20cu118")
    user = tiny_wheel(site.provision.folder / "project", "user", "1", requires=["torch-scatter<2.1.2"])
    locked = site.lock(f"torch==2.0.1+cu118\ntorch-scatter\n./{user.name}\n", "--as-of=2024-01-10")
    assert locked["torch-scatter"].version == "2.1.1+pt20cu118"


def test_a_missing_wheel_is_refused_with_what_the_page_has(site):
    site.torch("2.0.1+cu118")
    site.pyg("2.0.0+cu118", "2.1.2+pt20cu118")
    site.lock("torch==2.0.1+cu118\ntorch-scatter==2.1.1+pt20cu118\n", status=3)
    (finding,) = site.said["findings"]
    assert finding["cause"] == "nvcc-missing"
    assert "It has 2.1.2" in finding["message"] and "extensions,nvidia" in finding["remedy"]


def test_a_maker_that_does_not_answer_is_no_reason_to_compile(site):
    site.torch("2.3.1+cu121")
    project = site.provision.project("torch==2.3.1+cu121\nflash-attn==2.6.3\n")
    words = (*A100, *site.words(), "--mirror=extensions=http://127.0.0.1:9")
    said = site.provision.json("lock", "e", *words, cwd=project, status=4)
    assert causes(said) == ["source-unavailable"]
    assert said["findings"][0]["remedy"].endswith("add --sources pypi,conda-forge,pytorch,jax-releases.")


def test_a_promised_wheel_that_is_not_there_is_compiled(site):
    site.torch("2.3.1+cu121")
    locked = site.lock("torch==2.3.1+cu121\ncausal-conv1d==1.4.0\n", "--as-of=2024-07-30")
    assert (locked["causal-conv1d"].source, "ninja" in locked) == ("pypi", True)
    assert {"cuda-nvcc", "gxx_linux-64"} <= {package.name for package in site.stack.conda}
    assert any("has no wheel of causal-conv1d==1.4.0" in f["message"] for f in site.said["findings"])


def test_nvidias_channel_supplies_nvcc_and_nothing_else(site):
    site.torch("2.0.1+cu118")
    names = (
        "cuda-cudart",
        "cuda-cudart-dev",
        "cuda-cccl",
        "libcublas-dev",
        "libcusolver-dev",
        "libcusparse-dev",
    )
    packages = {name: ("11.8.89", {f"include/{name}.h": "\n"}) for name in (*names, "python", "libzlib")}
    nvcc = {"cuda-nvcc": ("11.8.89", {"bin/nvcc": "#!/bin/sh\necho stand-in\n"})}
    pages.nvidia_label(site.root / "nvidia", "cuda-11.8.0", packages | nvcc)
    setup = "from setuptools import setup  # CUDAExtension\nsetup(name='demo', version='1', py_modules=[])\n"
    files = {"requirements.txt": "torch==2.0.1+cu118\n", "setup.py": setup}

    site.lock(files, allowed=("pytorch",), status=3)
    assert "--sources pypi,conda-forge,pytorch,nvidia" in site.said["findings"][0]["remedy"]
    assert not any("nvidia" in path for path, _ in site.asked)

    site.lock(files, allowed=("pytorch", "nvidia"))
    assert {p.name for p in site.stack.conda if p.source == "nvidia"} == {*names, "cuda-nvcc"}
    assert site.stack.versions["gxx_linux-64"].startswith("11.")
    assert "`nvidia`, which is not allowed" in site.run("create", "e", *A100, status=3).stderr

    def run(*words):
        return site.provision(*words, *site.words("pytorch", "nvidia"), cwd=site.project).stdout

    run("create", "e", *A100, "--no-verify")
    for format_ in ("conda-lock", "environment", "dockerfile"):
        run("export", "e", "--format", format_, "--output", out := site.provision.folder / format_)
        assert f"{site.url}/nvidia/label/cuda-11.8.0" in out.read_text()
    run("bundle", "e", "--output", "../e.tar")
    run("create", "b", "--bundle", "../e.tar", *A100, "--no-verify")
    for name in "eb":
        shown = site.provision(
            "run", name, "--", "sh", "-c", '"$CUDA_HOME/bin/nvcc"; ls "$CUDA_HOME/include"'
        )
        assert {"stand-in", "cuda-cccl.h"} <= set(shown.stdout.split())
    assert Path(site.provision.home, "envs/b/bin/gcc").exists()


def test_a_lock_with_a_makers_wheel_is_fresh_and_keeps_its_release(site):
    site.torch("2.3.1+cu121")
    site.flash("2.6.2", "cu123torch2.3cxx11abiFALSE")
    site.lock("torch==2.3.1+cu121\nflash-attn\n", "--as-of=2024-08-01")
    site.run("lock", "e", "--check")
    site.flash("2.6.3", "cu123torch2.3cxx11abiFALSE")
    assert site.lock("torch==2.3.1+cu121\nflash-attn\nsix\n")["flash-attn"].version == "2.6.2"


def test_the_projects_own_wheel_outranks_its_makers(site):
    site.torch("2.1.2+cpu")
    site.pyg("2.1.0+cpu", "2.1.2+pt21cpu")
    wanted, options = (
        "torch==2.1.2\ntorch-scatter\n",
        {"machine": ("--cpu",), "allowed": ("pytorch", "extensions", "project")},
    )
    assert site.lock(wanted, "--as-of=2024-01-10", **options)["torch-scatter"].source == "extensions"
    own = binary_wheel(site.provision.folder / "own", "torch_scatter", "2.1.2+lab")
    locked = site.lock(f"-f {own.parent}\n{wanted}", "--upgrade", "--as-of=2024-01-10", **options)[
        "torch-scatter"
    ]
    assert (locked.source, locked.size) == ("project", own.stat().st_size)
