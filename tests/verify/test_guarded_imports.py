import pytest

from provisioner.verify.start.guarded_imports import lacking_module

CODE = (
    "try:\n    import Engine\n    from games.walker import Walker\nexcept ImportError:\n    Engine = None\n"
)


@pytest.mark.parametrize("file", ["games/physics/__init__.py", "games/physics.py"])
@pytest.mark.parametrize(
    ("name", "unfound", "lacking"),
    [("Walker", ["other", "Engine"], "Engine"), ("Walker", ["other"], None), ("Gone", ["Engine"], None)],
)
def test_a_name_may_depend_on_an_import_that_was_passed_over(tmp_path, file, name, unfound, lacking):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(CODE)
    assert lacking_module(tmp_path, "games.physics", name, unfound) == lacking
