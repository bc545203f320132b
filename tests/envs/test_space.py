"""The check of free space follows the caches that the user has chosen."""

import shutil
from types import SimpleNamespace

import pytest

from provisioner.core.errors import InstallFailed
from provisioner.envs import space

HUGE = SimpleNamespace(sha256="a" * 64, size=10**16)
VARIABLES = {"pip": "UV_CACHE_DIR", "conda": "CONDA_PKGS_DIRS"}


@pytest.fixture(params=VARIABLES)
def layer(request, monkeypatch):
    for variable in VARIABLES.values():
        monkeypatch.delenv(variable, raising=False)
    return request.param


def stack_with(layer, package):
    return SimpleNamespace(**{"pip": [], "conda": [], layer: [package]})


def test_what_one_cache_holds_must_still_fit_another(layer, tmp_path, monkeypatch):
    stack, home, cache = stack_with(layer, HUGE), tmp_path / "home", tmp_path / "cache"
    cache.mkdir()
    space.note_downloads(stack, cache)
    space.check_space(stack, home, cache)
    assert space.uncached(stack.pip, cache) == []

    monkeypatch.setenv(VARIABLES[layer], str(tmp_path / "not/yet"))
    assert space.uncached(stack.pip, cache) == stack.pip
    with pytest.raises(InstallFailed, match="needs about"):
        space.check_space(stack, home, cache)
    space.note_downloads(stack, cache)
    space.check_space(stack, home, cache)


def test_the_disk_of_the_users_cache_is_the_one_that_is_named(layer, tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLES[layer], "/proc/cache")
    assert shutil.disk_usage("/proc").free == 0
    small = stack_with(layer, SimpleNamespace(sha256="a" * 64, size=10**6))
    with pytest.raises(InstallFailed, match=r"^/proc has 0 MB free") as caught:
        space.check_space(small, tmp_path / "home", tmp_path / "cache")
    assert VARIABLES[layer] in caught.value.findings[0].remedy
