import pytest

from provisioner.envs import missed_imports
from provisioner.envs.extras import extras_for

METADATA = """Metadata-Version: 2.1
Name: Player
Version: 1
Requires-Dist: left-out
Provides-Extra: all
Requires-Dist: player[video,sound]; extra == "all"
Provides-Extra: video
Requires-Dist: Video_Codec (<2); extra == "video"
Requires-Dist: windows-only; extra == "video" and sys_platform == "win32"
Provides-Extra: sound
Requires-Dist: mixer[fast]; extra == "sound"
Requires-Dist: elsewhere @ https://example.org/a.whl ; extra == "sound"
Provides-Extra: empty
"""


@pytest.fixture
def found(tmp_path):
    site = tmp_path / "lib/python3.11/site-packages"
    for name, text in {
        "player-1.dist-info/METADATA": METADATA,
        "player/plugins/video.py": "import video_codec\n",
        "player/plugins/still.py": "try:\n    import mixer\nexcept ImportError:\n    pass\n",
        "player/core.py": "",
    }.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)

    def find(message="", file="core.py", missed="", is_missing=False):
        missed_imports.log(tmp_path).parent.mkdir(exist_ok=True)
        missed_imports.log(tmp_path).write_text(missed)
        extras = extras_for(tmp_path, message, "player", site / "player" / file, is_missing=is_missing)
        return {extra.name: extra.requirements for extra in extras}

    return find


def test_a_message_names_extras_in_its_own_order(found):
    message = "Try:\n  pip install Player[sound]\n  pip install 'player[video]'"
    assert list(found(message).items()) == [("sound", ("mixer[fast]",)), ("video", ("video-codec<2",))]


def test_an_extra_that_refers_to_others_has_their_requirements(found):
    assert set(found("player[all]")["all"]) == {"mixer[fast]", "video-codec<2"}


@pytest.mark.parametrize("message", ["player[unknown]", "stranger[video]", "player[empty]", "x[0]"])
def test_only_a_real_extra_of_an_installed_package_counts(found, message):
    assert not found(message)


def test_any_extra_may_have_a_missing_module(found):
    assert list(found(is_missing=True)) == ["video", "sound", "all"]


def test_a_plugin_that_could_not_be_imported_counts_only_beside_the_one_that_raised(found):
    assert list(found(file="plugins/still.py", missed="mixer\nvideo_codec\n")) == ["video"]
    assert not found(file="plugins/still.py")
    assert not found(file="core.py", missed="video_codec\n")
