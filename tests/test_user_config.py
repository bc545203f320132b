"""What the user has told pip, uv and conda, and how it ranks against a project's settings."""

import os

import pytest
from tomli_w import dumps

from provisioner.context import Context
from provisioner.core.errors import BadInput
from provisioner.core.settings import load_settings
from provisioner.core.user_config.indexes import ExtraIndex, default_index, extra_indexes
from provisioner.lock.variables import harmless

LAB, THEIRS = "http://127.0.0.1:9/lab", "http://127.0.0.1:9/theirs"


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Sets a variable, or writes a file under a new user's home."""
    for name in list(os.environ):
        if name.startswith(("PROVISION_", "PIP_", "UV_", "CONDA", "MAMBA", "XDG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))

    def give(name, text):
        if name.isupper():
            monkeypatch.setenv(name, text)
        else:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return give


@pytest.fixture
def project(tmp_path, configure):
    def settings(**keys):
        configure("clone/pyproject.toml", dumps({"tool": {"provision": keys}}))
        return load_settings(tmp_path / "clone")

    return settings


@pytest.mark.parametrize(
    ("name", "text", "flat"),
    [
        ("PIP_EXTRA_INDEX_URL", f"{THEIRS} {LAB}", False),
        ("PIP_FIND_LINKS", LAB, True),
        ("UV_INDEX", f"lab={LAB}", False),
        ("UV_EXTRA_INDEX_URL", LAB, False),
        ("UV_FIND_LINKS", f"{THEIRS},{LAB}", True),
        (".config/pip/pip.conf", f"\ufeff[global]\r\nextra_index_url =\r\n  {THEIRS}\r\n  {LAB}\r\n", False),
        (".pip/pip.conf", f'[install]\nfind-links = "{LAB}"  # ours', True),
        (".config/uv/uv.toml", f'[[index]]\nurl = "{LAB}"', False),
        (".config/uv/uv.toml", f'[[index]]\nurl = "{LAB}"\nformat = "flat"', True),
        (".config/uv/uv.toml", f'[pip]\nextra-index-url = ["{LAB}"]', False),
    ],
)
def test_each_way_to_name_an_extra_index(configure, name, text, flat):
    configure(name, text)
    assert ExtraIndex(LAB, flat) in extra_indexes()


def test_uvs_kinds_of_index_and_its_logins(configure, tmp_path):
    indexes = [{"url": LAB, "name": "our-lab"}, {"url": THEIRS, "explicit": True}]
    indexes.append({"url": f"{LAB}/main", "default": True})
    configure(".config/uv/uv.toml", dumps({"index": indexes, "find-links": ["wheels"]}))
    configure("UV_INDEX_OUR_LAB_USERNAME", "me")
    configure("UV_INDEX_OUR_LAB_PASSWORD", "p@ss")
    configure("PIP_CONFIG_FILE", os.devnull)
    assert default_index() == f"{LAB}/main"
    assert extra_indexes() == (
        ExtraIndex(LAB.replace("//", "//me:p%40ss@")),
        ExtraIndex((tmp_path / ".config/uv/wheels").as_uri(), flat=True),
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".config/pip/pip.conf", "extra-index-url = http://me:s3cret@127.0.0.1:9"),
        (".config/pip/pip.conf", "[global]\ns3cret"),
        (".config/uv/uv.toml", "[[index"),
        (".config/uv/uv.toml", "index = 1"),
        ("UV_INDEX", "http://me:s3cret@[::1"),
    ],
)
def test_a_broken_configuration_is_named_and_not_passed_over(configure, name, text):
    configure(name, text)
    with pytest.raises(BadInput, match=r"pip\.conf|uv\.toml|pip or uv") as raised:
        extra_indexes()
    assert "s3cret" not in str(raised.value)


def test_a_folder_that_does_not_exist_gives_a_warning(configure, tmp_path):
    configure("PIP_FIND_LINKS", str(tmp_path / "unmounted"))
    context, told = Context(load_settings(mirrors=[f"pypi={LAB}"])), []
    context.tell = told.append
    assert not any("unmounted" in extra.url for extra in context.uv.private.indexes)
    assert any("unmounted" in finding.message and finding.severity == "warning" for finding in told)


@pytest.mark.parametrize(
    ("source", "name", "text"),
    [
        ("pypi", "PIP_INDEX_URL", LAB),
        ("pypi", "UV_DEFAULT_INDEX", LAB),
        ("pypi", ".config/pip/pip.conf", f"[global]\nindex-url = {LAB}"),
        ("pypi", ".config/uv/uv.toml", f'[[index]]\nurl = "{LAB}"\ndefault = true'),
        ("conda-forge", "CONDA_CHANNEL_ALIAS", LAB),
        ("conda-forge", ".condarc", f"custom_channels: {{conda-forge: '{LAB}'}}"),
        ("conda-forge", ".config/conda/condarc.d/site.yml", f"channel_alias: {LAB}"),
        ("conda-forge", ".mambarc", f"mirrored_channels: {{conda-forge: ['{LAB}']}}"),
        ("nvidia", ".condarc", f"channel_alias: {LAB}"),
    ],
)
def test_the_users_address_outranks_a_projects_mirror(configure, project, source, name, text):
    configure(name, text)
    found = project(mirrors={source: THEIRS, "pytorch": THEIRS})
    assert found.sources.mirrors == {"pytorch": THEIRS}
    assert found.notes[0].remedy.endswith(f"--mirror {source}={THEIRS}")


def test_a_projects_mirror_serves_that_project_alone(project, tmp_path):
    context = Context(project(mirrors={"pytorch": THEIRS}))
    assert context.serving(tmp_path / "clone") is context
    assert context.serving(tmp_path).settings.sources.mirrors == {}
    assert context.serving(None).settings.sources.mirrors == {}


def test_a_broken_condarc_does_not_let_a_projects_mirror_in(configure, project):
    configure(".condarc", f"custom_channels:\n\tconda-forge: {LAB}")
    with pytest.raises(BadInput, match=r"\.condarc is not valid"):
        project(mirrors={"conda-forge": THEIRS})


def test_a_projects_variables_cannot_pose_as_the_users_sources(catalog):
    names = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX", "CONDA_CHANNEL_ALIAS", "CONDARC", "HF_HOME")
    assert list(harmless(dict.fromkeys(names, THEIRS), catalog)) == ["HF_HOME"]


def test_a_projects_sources_only_narrow_the_users(configure, project):
    configure(".config/provision/config.toml", 'sources = ["pypi", "conda-forge", "pytorch"]')
    found = project(sources=["pypi", "conda-forge", "project"])
    assert found.sources.allowed == ("pypi", "conda-forge")
    assert "`project`" in found.notes[0].message
