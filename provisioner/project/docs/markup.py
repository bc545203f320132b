"""Splits a page into headings, paragraphs and blocks of code with markdown-it, and drops its comments."""

import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_HIDDEN = re.compile(r"(?s:(?<!`)<!--.*?(?:-->|\Z))|(?<!~)~~(?=[^~\s])[^~\n]+~~|<(del|s)>[^\n<]*</\1>")
_HTML_HEADING = re.compile(r"<(?:h([1-6])|summary)\b[^<>]*>(.*)", re.IGNORECASE)
_RST_BODY = r"(?P<body>(?:\n*(?P=indent)[ \t].*\n)*)"
_RST_COMMENT = re.compile(rf"(?m)^(?P<indent>[ \t]*)\.\.(?: (?!.*::).*)?\n{_RST_BODY}")
_RST_CODE = re.compile(
    rf"""(?mx)^(?P<indent>[ \t]*)
    (?:\.\.\ (?:code|code-block|sourcecode)::\ *(?P<language>\S*) | (?![ \t]|\.\.).*::)\n
    (?P<options>(?:\ +:.*\n)*)\n{_RST_BODY}(?=\n)"""
)
_RST_TITLE = re.compile(r"(?m)^(?:([=~^*+#\"-])\1{2,}\n)?( ?\w.*)\n(?!~~~$)([=~^*+#\"-])\3{2,}$")


class Block(Struct, frozen=True):
    kind: Literal["heading", "paragraph", "code"]
    line: int
    text: str
    level: int = 0
    """Of a heading. The summary of a collapsed part is the lowest level, 7."""
    language: str | None = None
    """Of fenced code. Empty if the fence names none."""


def parse_blocks(text: str, *, markdown: bool) -> Iterator[Block]:
    """A page that is not `markdown` is reStructuredText or plain text."""
    text = "\n".join(row.rstrip() for row in _HIDDEN.sub(_line_ends, text).split("\n"))
    text = text if markdown else _rst_as_markdown(text + "\n\n")
    rows, tokens = text.split("\n"), _parser().parse(text)
    for number, token in enumerate(tokens):
        start, end = token.map or (0, 0)
        if token.type == "fence":
            yield Block("code", start + 2, token.content, language=token.info.strip().lower())
        elif token.type == "code_block":
            yield Block("code", start + 1, token.content)
        elif token.type == "heading_open":
            # In Markdown an underline turns the whole paragraph into a heading, but authors mean only its
            # last line.
            *above, title = tokens[number + 1].content.split("\n")
            yield from _paragraph(rows[start : start + len(above)], start + 1)
            yield Block("heading", start + len(above) + 1, title, int(token.tag[1]))
        elif token.type == "paragraph_open":
            yield from _paragraph(rows[start:end], start + 1)


@functools.cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # With HTML on, a fence just below <details> would be taken as part of that tag's text.
    return MarkdownIt("commonmark", {"html": False}).disable(["inline", "text_join"])


def _paragraph(rows: list[str], first_line: int) -> Iterator[Block]:
    """Splits a paragraph at its HTML headings."""
    start = 0
    for number, row in enumerate(rows):
        if heading := _HTML_HEADING.search(row):
            yield Block("paragraph", first_line + start, "\n".join(rows[start:number]))
            yield Block("heading", first_line + number, heading[2], int(heading[1] or 7))
            start = number + 1
    yield Block("paragraph", first_line + start, "\n".join(rows[start:]))


def _rst_as_markdown(text: str) -> str:
    """Rewrites comments, titles and literal blocks. Each line keeps its number."""
    styles: dict[tuple[str, str], int] = {}

    def heading(title: re.Match[str]) -> str:
        level = styles.setdefault((title[1], title[3]), min(len(styles) + 1, 6))
        return "\n" * bool(title[1]) + f"{'#' * level} {title[2]}\n"

    def fence(code: re.Match[str]) -> str:
        lead = code[0].partition("\n")[0].lstrip() if code["language"] is None else ""
        options = "\n" * code["options"].count("\n")
        return f"{lead}\n{options}````{code['language'] or ''}\n{code['body']}````"

    return _RST_CODE.sub(fence, _RST_TITLE.sub(heading, _RST_COMMENT.sub(_line_ends, text)))


def _line_ends(match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n")
