"""The headings and words around a command, which tell whether it is required, offered or warned against."""

import re

from msgspec import Struct

_INSTALLING = re.compile(r"instal|set ?up|set[- ]up|requirement|dependenc|prerequisite|environment|start")
_ASIDE = re.compile(r"\bnews\b|update|troubleshoot|\bfaq|known issue|contribut|(?<!without )docker|changelog")
_CONDITION = re.compile(
    r"""optional|\bif\b|in\ case|alternativ|instead|otherwise|^\W*or\b|\bor\W*$|\bcan\ also|\bmay\b|\bmight\b
    | additional|\bextras?\b|faster|speed|\bonly\b|\b(?:option|method)\ [2-9b-e]\b
    | \b(?:for|to)\ (?:the\ )?(?:use|enable|reproduce|train|eval|dev|demo|test|visuali|fine-?tun|bench|launch)
    | \b(?:cpu|tpu|rocm|amd|npu|mac|macos|osx|apple|windows|jetson)\b""",
    re.VERBOSE,
)
_DO_NOT = r"""(?:(?:^|[^\w\s]\s*|\b(?:please|but|so|and)\s+)(?:do\ not|don.?t|never|avoid)
    | \b(?:should|must)(?:\ not|n.?t))
    (?:\s+(?:\w+ly\s+|just\s+|ever\s+)?(?:run|us|install|execut|do|try|typ|call)(?:e|n?ing)?\b)?\s*"""
_IS_BROKEN = r"""\s+(?:(?:will|would)\s+break|breaks
    | (?:is|are)\s+(?:now\s+)?(?:broken|deprecated|obsolete|wrong)
    | (?:no\ longer\ works?|(?:does\ not|doesn.?t|will\ not|won.?t)\ work)(?=\s*(?:[^\w\s]|$|any)))"""
_THIS = r"""(?:this|these|the\ following|the(?=\ \w+\ (?:below|above)))
    (?:\ (?:commands?|lines?|steps?|code|one))?(?:\ below|\ above)?|the\ above"""
_WARNS_OF_BLOCK = re.compile(
    rf"""{_DO_NOT}(?:(?:{_THIS})(?=\s*(?:[^\w\s]|$|because|since|any|unless))|\s*:|$)
    | (?:^|[^\w\s]\s*)(?:{_THIS}){_IS_BROKEN}
    | ^\W*(?:wrong|bad|broken|deprecated|obsolete|incorrect)\W*$ | ^\N{{CROSS MARK}}""",
    re.VERBOSE,
)
_OTHER_ADVICE = re.compile(r"instead|(?:[^\w\s]|\bso|\bplease|\bbut)\s*(?:run|use|try|install|do|follow)\b")
_WARNS_BEFORE = re.compile(
    rf"""(?:{_DO_NOT}(?:[\w ]{{0,40}}\b(?:with|via|using))?
    | instead\ of | rather\ than | (?:[,(]|\band|\bbut)\ ?not)[\s:]*$""",
    re.VERBOSE,
)
_WARNS_AFTER = re.compile(_IS_BROKEN, re.VERBOSE)


class Surroundings(Struct, frozen=True):
    """The text around one command. All of it is in lower case."""

    page: str = ""
    section: int = 0
    """The line of the heading. A numbered heading, such as "2. Install", continues its parent's section."""
    title: str = ""
    block: int = 0
    """The same number for all commands that one piece of text introduces."""
    lead: str = ""
    """The text that introduces the block."""
    comment: str = ""
    """The comments above and after the command, or the sentence that holds it."""
    in_sentence: bool = False
    in_branch: bool = False
    """Whether shell code runs the command only under a condition."""

    @property
    def about_installing(self) -> bool:
        return bool(_INSTALLING.search(self.title)) and not self.is_aside

    @property
    def is_aside(self) -> bool:
        return bool(_ASIDE.search(self.title))

    @property
    def called_optional(self) -> bool:
        return self.in_branch or "optional" in self.title + self.lead + self.comment

    @property
    def is_unconditional(self) -> bool:
        return self._has_no_condition(self.title, self.lead, self.comment)

    def is_required_beside(self, main: "Surroundings") -> bool:
        """Whether a user who follows the step at `main` must follow this one too."""
        return (self.page, self.section) == (main.page, main.section) and self._has_no_condition(
            self.comment if self.comment != main.comment else "",
            self.lead if self.block != main.block else "",
            " ".join(word for word in self.title.split() if word not in main.title.split()),
        )

    def _has_no_condition(self, *texts: str) -> bool:
        return not (self.in_sentence or self.in_branch or any(map(_CONDITION.search, texts)))


def warns_against_code(text: str, *, above: bool = False) -> bool:
    """Whether a paragraph or a comment says not to run the code below it, or else the code `above` it.

    "Do not run this:" does. "Do not run this as root:" and "This is broken, so run:" do not.
    """
    text = _plain(text)
    warning = _WARNS_OF_BLOCK.search(text)
    if not warning or above != ("above" in warning[0]):
        return False
    return above or not _OTHER_ADVICE.search(text, warning.end())


def warns_against_span(before: str, after: str) -> bool:
    """Whether a sentence says not to run the code that stands between these two parts of it."""
    before, after = _plain(before[-200:]), _plain(after[:200])
    is_fallback = re.search(r"\b(?:if|when|case)$", before)  # "If `pip install x` does not work, ..."
    return bool(_WARNS_BEFORE.search(before + " ") or (_WARNS_AFTER.match(" " + after) and not is_fallback))


def _plain(text: str) -> str:
    return " ".join(re.sub(r"[*_#]|</?\w+>", "", text.lower()).split())
