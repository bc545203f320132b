"""The headings and the words around each line of a page, which tell a required step from an offer."""

import re
from collections.abc import Collection, Sequence

from msgspec import Struct

_FENCE = re.compile(r"[\s>*-]*```[^`]*$|\s*~~~\w*$")
_HEADING = re.compile(
    r"(?P<marks>#{1,6})\s*(?P<text>\S.*)|.*?<(?:h(?P<level>[1-6])|summary)\b[^>]*>(?P<tag>.*)"
)
_UNDERLINE = re.compile(r"(?:={3,}|-{3,}|\^{3,}|~{4,})\s*")
_NUMBERED = re.compile(r"\W*(?:step\s*)?(?:\d+|[a-h](?=[.)]))\b")
_INSTALLING = re.compile(r"instal|set ?up|set[- ]up|requirement|dependenc|prerequisite|environment|start")
_ASIDE = re.compile(r"\bnews\b|update|troubleshoot|\bfaq|known issue|contribut|(?<!without )docker|changelog")
_CONDITION = re.compile(
    r"""optional|\bif\b|in\ case|alternativ|instead|otherwise|^\W*or\b|\bor\W*$|\bcan\ also|\bmay\b|\bmight\b
    | additional|\bextras?\b|faster|speed|\bonly\b|\b(?:option|method)\ [2-9b-e]\b
    | \b(?:for|to)\ (?:the\ )?(?:use|enable|reproduce|train|eval|dev|demo|test|visuali|fine-?tun|bench|launch)
    | \b(?:cpu|tpu|rocm|amd|npu|mac|macos|osx|apple|windows|jetson)\b""",
    re.VERBOSE,
)
_TEXT_LIMIT = 1000


class Surroundings(Struct, frozen=True):
    """Its words are in lower case."""

    section: int
    """The line of its heading. Numbered headings, such as "2. Install", continue their parent's section."""
    title: str
    block: int
    """The same for the lines of one block of code."""
    lead: str
    """The sentences before that block."""
    comment: str
    """The comments above and after it, or the sentence that holds it."""
    in_sentence: bool

    @property
    def about_installing(self) -> bool:
        return bool(_INSTALLING.search(self.title)) and not self.is_aside

    @property
    def is_aside(self) -> bool:
        return bool(_ASIDE.search(self.title))

    @property
    def called_optional(self) -> bool:
        return "optional" in self.title + self.lead + self.comment

    def is_required_beside(self, main: "Surroundings") -> bool:
        """Whether whoever follows the step at `main` must follow this one too."""
        if self.section != main.section or self.in_sentence:
            return False
        words = [self.comment] if self.comment != main.comment else []
        words += [self.lead] if self.block != main.block else []
        words += [" ".join(word for word in self.title.split() if word not in main.title.split())]
        return not any(map(_CONDITION.search, words))

    @property
    def is_unconditional(self) -> bool:
        return not (self.in_sentence or any(map(_CONDITION.search, (self.title, self.lead, self.comment))))


def contexts(rows: Sequence[str], commands: Collection[int]) -> list[Surroundings]:
    """One for each row. `commands` are the numbers of the rows on which a command starts."""
    found = []
    headings: list[tuple[int, int, str]] = []
    section, title, block, comment = 0, "", 0, ""
    lead: list[str] = []
    fenced = after_code = False
    for number, (row, following) in enumerate(zip(rows, [*rows[1:], ""], strict=True), 1):
        row = row[:_TEXT_LIMIT].lower()
        own, in_sentence = "", False
        if _FENCE.match(row):
            fenced, after_code, comment = not fenced, True, ""
        elif not row.strip():
            comment = ""
        elif not fenced and (heading := _heading(row, following)):
            headings = [
                *(outer for outer in headings if outer[0] < heading[0]),
                (heading[0], number, heading[1]),
            ]
            steps = len(headings) > 1 and _NUMBERED.match(heading[1])
            section = headings[-2][1] if steps else number
            title = " ".join(text for _, _, text in headings[-2 if steps else -1 :])
            lead, block, comment = [], number, ""
        elif (fenced or row[0].isspace()) and row.lstrip().startswith("#"):
            comment = f"{comment if rows[number - 2].lstrip().startswith('#') else ''} {row.strip()}"
            comment = comment[-_TEXT_LIMIT:]
        elif fenced or (number in commands and "`" not in row):
            own, after_code = row.partition(" #")[2], True
        else:
            own = re.sub(r"`+[^`]*`+", "", row)
            if number not in commands or re.search("[a-z]", own):
                lead, block = [*(() if after_code else lead[-2:]), own], number
            in_sentence = bool(re.search("[a-z]", own)) and not _NUMBERED.match(row)
            after_code = number in commands
        found.append(
            Surroundings(section, title, block, " ".join(lead), f"{comment} {own}".strip(), in_sentence)
        )
    return found


def _heading(row: str, following: str) -> tuple[int, str] | None:
    """Its level and text. A collapsed part of the page is the lowest level."""
    if match := _HEADING.match(row):
        level = len(match["marks"] or "") or int(match["level"] or 7)
        return level, re.sub(r"<[^>]*>", "", match["text"] or match["tag"])
    if _UNDERLINE.fullmatch(following):
        return "=-^~".index(following[0]) + 1, row
    return None
