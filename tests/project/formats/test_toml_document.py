from provisioner.project.collector import Collector
from provisioner.project.formats.toml_document import load_toml

TEXT = '''title = """é
[not.a.table]"""
a."b.c" = [ # why
  1,
  # none
  { x = "]" },
]
[[package]]
name = "first"
[[package]]
name = "second"
[package.source]
git = "u"
'''


def test_each_value_knows_its_line(tmp_path):
    document = load_toml(Collector(tmp_path), tmp_path / "a.toml", TEXT)
    number, table = document["a"]["b.c"].items()
    first, second = document["package"].items()
    nodes = (number, table["x"], first["name"], second["name"], second["source"]["git"], second["missing"])
    assert [node.origin.line for node in nodes] == [4, 6, 9, 11, 13, 10]
