import re
from pathlib import Path

from provisioner.catalog.causes import load_causes, troubleshooting_page
from provisioner.catalog.signatures import load_signatures
from provisioner.core.causes import Cause
from provisioner.explain.patterns import matches
from provisioner.explain.text import squeeze
from tests.support.cli import ROOT

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "troubleshooting.md"


def test_the_page_is_what_the_data_renders():
    assert PAGE.read_text() == troubleshooting_page(), "Run the command at the top of the page."


def test_every_cause_has_an_entry():
    assert set(load_causes()) == set(Cause), "Edit catalog/data/causes.toml, and regenerate the page."


def test_every_entry_says_how_it_shows():
    entries = troubleshooting_page().split("\n### ")[1:]
    assert [entry.split()[0] for entry in entries if not re.search(r"you see:|In a log:", entry)] == []


def test_signatures_are_complete():
    signatures = load_signatures().signatures
    for name, one in signatures.items():
        assert one.match, name
        assert bool(one.means) == bool(one.suspects or one.harmless), name
        assert {*one.beside, *one.unless} <= signatures.keys(), name
        assert all(0 < weight < 100 for weight in one.suspects.values()), name


def test_keywords_name_only_what_exists():
    table = load_signatures().keywords
    assert {one.part for one in table.meanings} == table.parts.keys()
    assert {one.trouble for one in table.meanings} == table.troubles.keys()
    for one in table.meanings:
        assert one.suspects.keys() <= load_causes().keys() and max(one.suspects.values()) < 60


def test_every_pattern_has_a_source_or_is_marked_unconfirmed():
    table = load_signatures()
    for one in (*table.signatures.values(), *table.readings):
        assert set(one.unconfirmed) <= set(one.match), one.match
        assert bool(one.source) == (set(one.unconfirmed) != set(one.match)), one.match


def test_the_code_asks_only_for_signatures_that_exist():
    code = "".join(path.read_text() for path in (ROOT / "provisioner/explain").glob("*.py"))
    asked = " ".join(re.findall(r"(?:hits\[|notes\.shows\()([^)\]]*)", code))
    assert set(re.findall(r'"([\w-]+)"', asked)) <= load_signatures().signatures.keys()


def test_every_signature_matches_its_own_words():
    table = load_signatures()
    for text in (text for one in table.signatures.values() for text in one.match):
        if "<" not in text:
            words = re.sub(r"\{([^{}|]*)[^{}]*\}", r"\1", text)
            assert any(matches(text, table.blanks, squeeze(words))), text
