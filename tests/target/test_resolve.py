import os
from pathlib import Path

import msgspec
import pytest

from provisioner.core.errors import BadInput
from provisioner.target import resolve, sinfo
from provisioner.target.host import Gpu, Host
from provisioner.target.machine import Machine, bare_host
from provisioner.target.profiles import load_profile, profile_names, save_profile
from provisioner.target.resolve import Target, TargetOptions, resolve_target

SAMPLES = Path(__file__).with_name("samples")
PROFILE = (SAMPLES / "profile.toml").read_text()
NODE = Host(
    name="node1",
    driver="535.104.05",
    driver_api="12.2",
    gpus=(Gpu("A100", "8.0", 81920),),
    glibc="2.28",
    arch="x86_64",
)


@pytest.fixture
def target(tmp_path, monkeypatch):
    monkeypatch.setattr(resolve, "inspect_machine", lambda: pytest.fail("the driver was asked"))
    return lambda **options: resolve_target(TargetOptions(**options), tmp_path / "profiles")


@pytest.fixture
def login_node(target, tmp_path, monkeypatch):
    monkeypatch.setattr(resolve, "inspect_machine", lambda: Machine(bare_host()))
    monkeypatch.setenv("PATH", str(tmp_path))

    def detect(script):
        if script:
            (tmp_path / "sinfo").write_text(f"#!/bin/sh\nPATH={os.defpath}\n{script}\n")
            (tmp_path / "sinfo").chmod(0o755)
        return target()

    return detect


def test_cpu(target):
    assert target(cpu=True) == Target((bare_host(),))


@pytest.mark.parametrize("driver", ["535", "535.104", "535.104.05"])
def test_driver_and_gpus(target, driver):
    (host,) = target(driver=driver, gpus=("A100", "a100,T4"), arch="arm64").hosts
    assert (host.driver, host.glibc, host.arch) == (driver, bare_host().glibc, "aarch64")
    assert host.gpus == (Gpu("A100", "8.0"), Gpu("T4", "7.5"))


def test_a_gpu_that_needs_another_processor(target):
    (note,) = target(driver="550", gpus=("GH200",), arch="x86_64").notes
    assert "--arch aarch64" in note.remedy


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"driver": "535"}, "needs --gpu"),
        ({"gpus": ("A100",)}, "needs --driver"),
        ({"driver": "12.2", "gpus": ("A100",)}, "CUDA version"),
        ({"driver": "", "gpus": ("A100",)}, "not a driver"),
        ({"cpu": True, "gpus": ("A100",)}, "contradicts"),
        ({"cpu": True, "glibc": "new"}, "glibc"),
        ({"cpu": True, "arch": "ppc64le"}, "processor"),
        ({"targets": ("absent",)}, "no profile or file"),
        ({"targets": ("../absent",)}, "Cannot read"),
        ({"targets": (f"{SAMPLES}/profile.toml",), "gpus": ("T4",)}, "contradicts --gpu T4"),
        ({"targets": (f"{SAMPLES}/new-table.txt",), "driver": "535"}, "contradicts --driver"),
    ],
)
def test_bad_options(target, options, said):
    with pytest.raises(BadInput, match=said):
        target(**options)


def test_every_kind_of_target(target, tmp_path):
    save_profile(tmp_path / "profiles", "saved", [NODE])
    (tmp_path / "detected").write_bytes(msgspec.json.encode({"hosts": [NODE], "findings": []}))
    (tmp_path / "copied").write_text(PROFILE, encoding="utf-16")
    same = ("saved", f"{tmp_path}/detected", f"{tmp_path}/copied", f"{SAMPLES}/profile.toml")
    found = target(targets=(*same, f"{SAMPLES}/old-table.txt"), gpus=("3090",), glibc="2.28")
    assert found.hosts[0] == NODE
    assert [(host.name, host.glibc) for host in found.hosts[1:]] == [("old-table.txt", "2.28")]
    assert not found.detected


def test_profiles(tmp_path):
    hosts = (NODE, Host(name="login", glibc="2.17", arch="x86_64"))
    save_profile(tmp_path, "lab.v2", hosts)
    assert (load_profile(tmp_path, "lab.v2"), profile_names(tmp_path)) == (hosts, ["lab.v2"])
    with pytest.raises(BadInput, match=r"Saved profiles: lab\.v2"):
        load_profile(tmp_path, "lab")
    with pytest.raises(BadInput, match="not a valid profile name"):
        save_profile(tmp_path, "../x", hosts)


def test_a_profile_without_a_gpu_says_so(target, tmp_path):
    save_profile(tmp_path / "profiles", "login", [Host(name="login", glibc="2.28", arch="x86_64")])
    assert [note.cause for note in target(targets=("login",)).notes] == ["no-driver"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (PROFILE.replace("format = 1", "format = 2"), "format 2"),
        (PROFILE.replace("format = 1", ""), "format"),
        (PROFILE.replace("gpus", "gpu"), "no GPU"),
        (PROFILE.replace("driver =", "drivers ="), "no driver"),
        (PROFILE.replace("535.104.05", "12.2"), "CUDA version"),
        (PROFILE.replace('"8.0"', '"80"'), "compute capability"),
        (PROFILE.replace('"8.0"', "8.0"), "malformed"),
        (PROFILE[:-5], "not valid TOML"),
        ('{"hosts": []}', "no host"),
        ('{"hosts": [', "not valid JSON"),
    ],
)
def test_bad_files(target, tmp_path, text, said):
    (tmp_path / "file").write_text(text)
    with pytest.raises(BadInput, match=said):
        target(targets=(f"{tmp_path}/file",))


@pytest.mark.parametrize("script", [None, "echo 'gpu* (null)'", "exit 1", "sleep 30"])
def test_no_driver_is_a_cpu_target_with_a_warning(login_node, script, monkeypatch):
    monkeypatch.setattr(sinfo, "_TIME_LIMIT", 0.5)
    found = login_node(script)
    assert (found.hosts, found.detected) == ((bare_host(),), True)
    assert [(note.cause, note.severity) for note in found.notes] == [("no-driver", "warning")]


def test_the_login_node_of_a_gpu_cluster_is_refused(login_node):
    with pytest.raises(BadInput, match=r"GPU nodes \(big, small\)") as caught:
        login_node("echo 'cpu (null)'; echo 'big* gpu:a100:4(S:0-1)'; echo 'small tmp:9G,gpu:2'")
    assert caught.value.findings[0].cause == "no-driver"
