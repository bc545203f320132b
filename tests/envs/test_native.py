"""What the activation decides on the machine where it runs, and the C++ runtime."""

import pytest

from provisioner.envs.activation import Default, LibraryFolder
from provisioner.envs.library_links import link_runtime, runtime_folder
from tests.envs.test_activation import COMMANDS, Shell, build


@pytest.fixture(params=COMMANDS)
def shell(request, tmp_path_factory):
    return Shell(request.param, tmp_path_factory.mktemp("shell"))


def test_the_first_default_that_fits_the_machine_is_set_unless_the_user_chose(shell, tmp_path):
    driver, software = tmp_path / "it's a driver", tmp_path / "software"
    defaults = tuple(
        Default("GL", value, ("DISPLAY",), (str(file),))
        for value, file in (("egl", driver), ("osmesa", software))
    )
    prefix = build(tmp_path / "prefix", defaults=defaults)

    def chosen(**variables):
        before, active, after = shell.run(
            ..., shell.activate(prefix), ..., "provision_deactivate", ..., **variables
        )
        assert after == before
        return active.get("GL")

    assert chosen() is None
    software.touch()
    assert chosen() == "osmesa"
    driver.touch()
    assert (chosen(), chosen(DISPLAY=":0"), chosen(GL="mine")) == ("egl", None, "mine")


def test_a_library_folder_of_the_machine_is_added_if_it_exists(shell, tmp_path):
    prefix = build(tmp_path / "prefix", folders=(LibraryFolder("~/.sim", "SIM_PATH", "/bin"),))

    def entries(**variables):
        before, active, after = shell.run(
            ..., shell.activate(prefix), ..., "provision_deactivate", ..., **variables
        )
        assert after == before
        return active["LD_LIBRARY_PATH"].split(":")[1:]

    assert entries() == []
    (shell.folder / ".sim/bin").mkdir(parents=True)
    assert entries() == [f"{shell.folder}/.sim/bin"]
    (tmp_path / "my $sim/bin").mkdir(parents=True)
    assert entries(SIM_PATH=f"{tmp_path}/my $sim/") == [f"{tmp_path}/my $sim/bin"]


@pytest.mark.parametrize(("systems", "loaded"), [("6.0.9", "6.0.34"), ("6.0.35", None)])
def test_the_newer_cxx_runtime_is_the_one_that_the_loader_finds(tmp_path, systems, loaded):
    for folder, release in ((tmp_path / "prefix/lib", "6.0.34"), (tmp_path / "system", systems)):
        folder.mkdir(parents=True)
        (folder / f"libstdc++.so.{release}").write_text(release)
        (folder / "libstdc++.so.6").symlink_to(f"libstdc++.so.{release}")
    link_runtime(tmp_path / "prefix", [str(tmp_path / "system")])
    link = runtime_folder(tmp_path / "prefix") / "libstdc++.so.6"
    assert (link.read_text() if link.exists() else None) == loaded
