"""Checks that the manual's links lead somewhere, and that its index is complete."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.cli import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
MARKDOWN = MarkdownIt("commonmark").enable("table")


def links(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each relative link on the page."""
    parts = [part for token in MARKDOWN.parse(page.read_text()) for part in token.children or ()]
    urls = [urlsplit(str(part.attrs["href"])) for part in parts if part.type == "link_open"]
    return [
        ((page.parent / (url.path or page.name)).resolve(), url.fragment) for url in urls if not url.scheme
    ]


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives to the page's headings. A repeated heading gets a number."""
    tokens = MARKDOWN.parse(page.read_text())
    titles = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    counts = Counter(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)
    return {
        f"{name}-{number}" if number else name for name, count in counts.items() for number in range(count)
    }


def broken_links(page: Path) -> list[str]:
    return [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# What `add` does\n\n[a](#what-add-does) [b](#gone) [c](lost.md) [d](https://example.org/x)\n"
    )
    assert broken_links(page) == ["page.md#gone", "lost.md#"]


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    assert set(DOCS.rglob("*.md")) - {file for file, _ in links(index)} == {index}


def test_the_pages_that_the_source_names_exist():
    files = [file for folder in ("provisioner", "templates") for file in (ROOT / folder).rglob("*")]
    text = "".join(file.read_text() for file in files if file.suffix in (".py", ".toml", ".j2"))
    named = set(re.findall(r"docs/(?:how-to|explanation|reference)/[\w-]+\.md", text))
    assert named and [name for name in named if not (ROOT / name).exists()] == []
