"""The real conda-lock, on a channel in a folder."""

import hashlib
import json
import os

import pytest

from provisioner.core.errors import Unresolvable
from provisioner.tools.conda.conda_lock import CondaLock, one_for_each_name
from provisioner.tools.conda.mamba import SUBDIRS, Mamba, Platform

ARCH = os.uname().machine
PACKAGES = [
    ("app", "1", ["lib"]),
    ("app", "2", ["lib", "__cuda >=12"]),
    ("app", "3", ["lib", "__glibc >=2.30"]),
    ("lib", "1", []),
    ("lib", "2", []),
]


@pytest.mark.parametrize(
    ("specs", "merged"),
    [
        (["python=3.8"], "python 3.8.*"),
        (["numpy", "numpy <2"], "numpy <2"),
        (["a >=1 *cuda*", "a==1.2=cuda_0"], "a >=1,==1.2 cuda_0"),
        (["own::a 1.*|2.*", "a <2.5"], "own::a 1.*,<2.5|2.*,<2.5"),
    ],
)
def test_specs_of_one_package_are_joined(specs, merged):
    assert list(one_for_each_name(specs).values()) == [merged]


@pytest.fixture
def mamba(tmp_path, cache):
    for subdir, packages in ((SUBDIRS[ARCH], PACKAGES), ("noarch", [])):
        records = {
            f"{name}-{version}-0.tar.bz2": {
                "name": name,
                "version": version,
                "build": "0",
                "build_number": 0,
                "depends": depends,
                "subdir": subdir,
                "size": 7,
                "md5": "0" * 32,
                "sha256": hashlib.sha256().hexdigest(),
            }
            for name, version, depends in packages
        }
        (tmp_path / subdir).mkdir()
        (tmp_path / subdir / "repodata.json").write_text(json.dumps({"packages": records}))
    made = Mamba(tmp_path / "cache", {"conda-forge": tmp_path.as_uri()})
    made.program = Mamba(cache, {}).program
    return made


@pytest.mark.network
@pytest.mark.parametrize(("glibc", "cuda", "app"), [("2.17", "12.2", "2"), ("2.31", None, "3")])
def test_it_solves_for_the_target_and_reaches_only_the_channel(toolbox, mamba, monkeypatch, glibc, cuda, app):
    resolver, platform = CondaLock(toolbox("conda-lock"), mamba), Platform(ARCH, glibc, cuda)
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "unusable://")
    records = resolver.solve(["lib <2", "app", "lib"], ["conda-forge"], platform)
    assert [(r.name, r.version, r.size) for r in records] == [("lib", "1", 7), ("app", app, 7)]
    with pytest.raises(Unresolvable):
        resolver.solve(["app 4"], ["conda-forge"], platform)
