import datetime

import pytest
from msgspec.structs import replace

from provisioner.catalog import derive, published
from provisioner.catalog.catalog import DATA, Catalog
from provisioner.catalog.signatures import load_signatures
from provisioner.catalog.tables import Tracked
from provisioner.commands.catalog import refresh
from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.settings import load_settings
from provisioner.tools.index import IndexFile


def test_every_jaxlib_since_0_1_55_has_a_gpu_build_with_device_code_and_a_jax(catalog):
    builds = [build for build in catalog.builds("jax", "x86_64") if build.cuda]
    releases = {*catalog.releases("jaxlib"), *(old.version for old in catalog.frameworks["jax"].withdrawn)}
    assert {build.version for build in builds} == {v for v in releases if versions.admits(">=0.1.55", v)}
    for build in builds:
        assert build.code and build.cudnn and build.pythons, build.label
        assert any(pairing.accepts(build.version) for pairing in catalog.pairings("jax", "jax")), build.label


def test_a_wrong_upload_date_is_corrected(catalog):
    assert {b.date for b in catalog.builds("jax", "x86_64") if b.version == "0.4.13"} == {
        datetime.date(2023, 6, 22)
    }


@pytest.mark.parametrize("framework", ["jax", "torch", "tensorflow", "cupy"])
def test_every_row_of_a_framework_matches_a_release(catalog, framework):
    used = {build.order for arch in ("x86_64", "aarch64") for build in catalog.builds(framework, arch)}
    assert used == set(range(len(catalog.frameworks[framework].builds)))
    assert (DATA.parents[1] / "probe" / f"with_{framework}.py").exists()


def test_facts_have_sources(catalog):
    hardware = catalog.hardware
    for row in (
        *catalog.corrections,
        *hardware.cudnn,
        *hardware.defects,
        *hardware.breakages,
        hardware.drivers,
        hardware.architectures,
    ):
        assert row.source, row


def test_a_pair_that_explain_knows_to_clash_is_a_correction(catalog):
    bounded = [{versions.split(text)[0] for text in (*row.when, row.needs)} for row in catalog.corrections]
    for removal in load_signatures().removals:
        assert all({removal.package, user} in bounded for user in removal.mended), removal


ONE_THREAD = ("XLA_FLAGS", "--xla_gpu_force_compilation_parallelism=1")
LIBDEVICE = ("XLA_FLAGS", "--xla_gpu_cuda_data_dir={toolkit}")
NO_XLA_DEVICES = ("TF_XLA_FLAGS", "--tf_xla_enable_xla_devices=false")


@pytest.mark.parametrize(
    ("packages", "flags"),
    [
        ({"jaxlib": "0.1.57"}, [LIBDEVICE]),
        ({"jaxlib": "0.1.65"}, [LIBDEVICE, ONE_THREAD]),
        ({"jaxlib": "0.3.15", "tensorflow": "2.9.1"}, [ONE_THREAD]),
        ({"jaxlib": "0.3.15", "tensorflow-cpu": "2.3.0"}, [ONE_THREAD, NO_XLA_DEVICES]),
        ({"jaxlib": "0.3.15", "tensorflow": "2.2.0"}, []),
        ({"jaxlib": "0.4.7", "tensorflow": "2.3.0"}, []),
    ],
)
def test_a_flag_is_set_where_it_is_needed_and_all_bear_it(catalog, packages, flags):
    assert catalog.frameworks["jax"].flags_for(packages) == flags


def test_shipped_records_are_as_the_generator_writes_them(catalog):
    for package in catalog.tracking.packages:
        written = published.to_text(package, catalog.shipped(package))
        assert written == (DATA / "published" / f"{package}.toml").read_text()


def test_a_record_is_derived_from_file_names_and_metadata():
    def file(name, day=2, **more):
        return IndexFile(name, "", upload_time=datetime.datetime(2030, 1, day), **more)

    files = [
        file("lib-2.0-cp312-cp312-manylinux_2_28_x86_64.whl", 3),
        file("lib-2.0-cp313-cp313-manylinux_2_28_x86_64.whl"),
        file("lib-2.0-cp314-cp314t-manylinux_2_28_x86_64.whl"),
        file("lib-2.0-cp311-cp311-win_amd64.whl", 1),
        file("lib-2.1rc1-cp312-cp312-manylinux_2_28_x86_64.whl"),
        file("lib-0.9-cp312-cp312-manylinux2014_x86_64.whl"),
    ]
    lines = ["numpy (>=2)", "rich", "nvidia-cudnn-cu13>=9; extra == 'cuda'", "scipy; sys_platform == 'win32'"]
    ((version, own),) = derive.by_version(files, Tracked(versions=">=1")).items()
    assert derive.release(version, own, Catalog().tracking, lambda _: lines) == published.Release(
        version="2.0",
        date=datetime.date(2030, 1, 2),
        wheels={"x86_64": published.Wheels(("3.12", "3.13"), "2.28")},
        requires=("numpy>=2",),
        advises=("nvidia-cudnn-cu13>=9",),
    )


def test_a_release_in_the_overlay_is_planned_and_marked(provision, catalog):
    overlay = provision.home / "catalog"
    overlay.mkdir(parents=True)
    for package in ("jax", "jaxlib", "jax-cuda13-plugin", "jax-cuda13-pjrt"):
        newest = catalog.shipped(package)[-1]
        text = published.to_text(package, [newest]).replace(newest.version, "9.0.0")
        (overlay / f"{package}.toml").write_text(text)
    assert Catalog(overlay).releases("jaxlib")["9.0.0"].derived
    result = provision.json(
        "plan", "--project", provision.project("jax==9.0.0"), "--driver=580", "--gpu=H100"
    )
    assert result["plans"][0]["frameworks"] == {"jax": "9.0.0"}
    assert "derived" in [finding["cause"] for finding in result["findings"]]


@pytest.mark.network
def test_refresh_regenerates_the_shipped_records(provision):
    provision("catalog", "refresh", "jax-cuda11-plugin", "--output", provision.folder)
    name = "jax-cuda11-plugin.toml"
    assert (provision.folder / name).read_text() == (DATA / "published" / name).read_text()


@pytest.mark.network
def test_refresh_measures_a_release_that_the_catalog_lacks(tmp_path, monkeypatch):
    """The wheel of torchcodec is small, and links to CUDA."""
    shipped = Catalog().measured("torchcodec")
    settings = load_settings()
    context = Context(replace(settings, home=tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(Catalog, "measured", lambda *_: shipped[:-2] + shipped[-1:])
        assert shipped[-2].release.version in refresh(context, ["torchcodec"], None)["torchcodec"]
    monkeypatch.setattr("provisioner.catalog.catalog.DATA", tmp_path / "nothing")
    assert shipped[-2] in Catalog(context.settings.catalog_overlay).measured("torchcodec")
