"""Packages that a page lists under a heading or a label such as "Requirements", or links to on PyPI."""

import re
from collections.abc import Container, Iterator, Sequence

from msgspec import Struct

from provisioner.core.versions import canonical
from provisioner.project.docs.pages import Line
from provisioner.project.model import PipRequirement

_NEEDS = re.compile(r"requir(?!e[sd]?\b)|dependenc|prerequisite")
_TITLE = re.compile(rf"{_NEEDS.pattern}|environment|instal|librar|packages|software")
_MARKUP = re.compile(r"\]\([^)]*\)|[\[`'\"]|\*\*|<br\s*/?>")
_BEFORE_VERSION = re.compile(r"(?<=[A-Za-z]{2})(?=\d{1,2}\.\d)")
"""The missing space in `numpy1.16.4`."""
_ABOUT_VERSION = re.compile(
    r"\b(?:(?:we )?(?:tested|used?)(?: on| with)?(?: version)?|version):? ?(?=(?:[<>=]=? ?)?v?\d)",
    re.IGNORECASE,
)
"""The words in `numpy (tested on 1.19.4)`."""
_ITEM = re.compile(
    r"""\s*(?P<bullet>(?:[-*+]|\d+\.)\s+)?(?P<name>[A-Za-z][\w.-]{0,60}[A-Za-z0-9])
    (?:[\s:(]*(?P<operator>==|>=|<=|≥|=|>|<|\s|\()\s*v?(?P<version>\d{1,4}(?:\.\d{1,4}){0,3})(?P<open>\+)?\)?)?
    (?:\s+(?:\(|\#|for\s|-\s).*|(?P<about>:\s+[^\d\s].*))?[\s,.;]*""",
    re.VERBOSE | re.ASCII,
)
_NAME = r"[A-Za-z](?:[\w.-]{0,60}[A-Za-z0-9])?"
_IN_A_ROW = re.compile(rf"(?<![\w.-]){_NAME}", re.ASCII)
_OF_A_SENTENCE = re.compile(
    r"an?|the|this|we|you|it|is|are|to|of|in|on|for|with|from|if|or|not|use[ds]?|need"
)
_ON_PYPI = re.compile(rf"https?://pypi\.\w+/project/({_NAME})", re.ASCII)


class Bullet(Struct, frozen=True):
    package: PipRequirement
    as_pip: bool
    """Whether it is written as pip or conda takes it, and so is surely a package."""
    required: bool
    under_requirements: bool
    """Whether its heading says that this is what the project needs, and not just how to install it."""


def find_bullets(lines: Sequence[Line]) -> Iterator[Bullet]:
    optional = False
    for line in lines:
        row, context = line.text, line.context
        is_list = _TITLE.search(context.title)
        item = is_list and _ITEM.fullmatch(_plain(row))
        if not item:
            optional = "optional" in row.lower() if row.strip(" `") else optional
            continue
        as_conda = item["operator"] == "=" and item["version"].count(".") > 1
        as_pip = (as_conda or item["operator"] in ("==", ">=", "<=")) and item["name"].islower()
        is_marked, is_needed = bool(item["bullet"]) or as_pip, bool(_NEEDS.search(context.title))
        if is_marked or is_needed:  # A bare word may be anything, so it is never required.
            name, specifier = canonical(item["name"]), _specifier(item)
            package = PipRequirement(name=name, specifier=specifier, firm=False, origin=line.origin)
            offered = optional or context.is_aside or "optional" in context.title + row.lower()
            offered = offered or bool(item["about"])  # Its words may say that only one part needs it.
            yield Bullet(package, as_pip, is_marked and not offered, is_needed)


def find_offers(lines: Sequence[Line], known: Container[str]) -> Iterator[PipRequirement]:
    """A row of words is a list of packages if it is no sentence, and two of them are `known`."""
    for line in lines:
        label, _, rest = _plain(line.text).rpartition(":")
        words = (
            _IN_A_ROW.findall(re.sub(r"\(.*?\)", "", rest))
            if _NEEDS.search(f"{line.context.title} {label.lower()}")
            else []
        )
        names = [canonical(word) for word in words if word != "and"]
        is_list = sum(name in known for name in names) > 1 and not any(map(_OF_A_SENTENCE.fullmatch, names))
        names = names if is_list else []
        for name in (*map(canonical, _ON_PYPI.findall(line.text)), *names):
            yield PipRequirement(name=name, firm=False, origin=line.origin)


def _plain(row: str) -> str:
    return _ABOUT_VERSION.sub("", _BEFORE_VERSION.sub(" ", _MARKUP.sub("", row[:300])))


def _specifier(item: re.Match[str]) -> str:
    operator, version = ">=" if item["open"] else (item["operator"] or "").replace("≥", ">="), item["version"]
    if not version:
        return ""
    if operator in (">=", "<=", ">", "<"):
        return f"{operator}{version}"
    return f"=={version}" if version.count(".") > 1 else f"=={version}.*"
