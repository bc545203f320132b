"""Finds package versions in lists from pip and conda, in installers' output and in paths."""

import re

from msgspec import Struct

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.signatures import load_signatures
from provisioner.core import versions
from provisioner.explain.text import Passage, Quote

_ENTRY = re.compile(
    r"(?<![\w.-])(?P<name>[A-Za-z][\w-]{1,40}?)(?:\.__version__\)?|\[[\w,-]{1,30}\])?"
    r"(?P<link>={1,2}|-|['\"`]?(?:\s[Vv]ersion(?: \([^()\n]{1,30}\))?)?\**\s*[:=][\s*]*['\"`]?v?"
    r"|\s+(?:[Vv]ersion\s+(?:is )?|v|')?|(?<=[a-z]{2}))"
    r"(?P<version>\d{1,4}(?:\.\d{1,4}){1,3})(?!\d|\.[\d*x])(?:\.?(?:post|dev|rc|a|b)\d+)*"
    r"(?:\+(?P<local>[a-z]+\d*(?:\.[a-z]+\d+)?))?(?:(?:=|-(?=py|cpu|cuda)| +)(?P<build>(?=[\w.]*_)[\w.]+))?"
)
_WANTED = re.compile(
    r"(?:install|requires?|requirement|collecting|uninstall(?:ing|ed)|existing installation:|depends on)\b"
    r"(?!.*\b(?:have|installed)\b)|\b(?:in|since|from|for|of|than|to|before|after|until) $",
    re.IGNORECASE,
)
_ROW_START = re.compile(r"\s*(?:\[(?:pip3?|conda)\]|[-+|])?\s*")


class Listed(Struct, frozen=True):
    name: str
    version: str
    local: str
    build: str
    """conda's build string."""
    exact: bool
    """Whether it is a row of pip's own list, where a missing local tag means the default build."""
    quote: Quote


def listed_packages(passage: Passage, catalog: Catalog) -> dict[str, Listed]:
    """The most detailed entry of each package that the catalog says something about."""
    table, text = load_signatures().packages, passage.text
    bounded = {versions.split(text)[0] for one in catalog.corrections for text in (*one.when, one.needs)}
    names = {*table.others, *catalog.library_of_wheel, *(bounded - {"toolkit", *catalog.libraries})}
    packages: dict[str, Listed] = {}
    for found in _ENTRY.finditer(text):
        name = catalog.conda.pypi_name(found["name"].lower()) or ""
        name = table.spellings.get(found["name"].lower(), name)
        before = text[max(found.start() - 300, 0) : found.start()].rpartition("\n")[2]
        if name not in names and not catalog.framework_of(name):
            continue
        # Skip requirements, which are not what is installed, and the line "CUDA/cuDNN version: 11.1" of
        # TensorFlow's issue form.
        if _WANTED.search(before.replace("uccessfully installed", "")) or before.lower().endswith("cuda/"):
            continue
        build = found["build"] if found["build"] and not found["build"].startswith("pypi") else ""
        row = _ROW_START.fullmatch(before) and re.fullmatch(r"==|\s{2,}", found["link"])
        installed = found["link"] == "-" and "uccessfully installed" in before
        exact = bool(row or installed) and not found["build"] and "[" not in before + found[0]
        new = Listed(name, found["version"], found["local"] or "", build, exact, passage.quote(found.start()))
        packages[name] = max(packages.get(name, new), new, key=_detail)
    return packages


def _detail(listed: Listed) -> tuple[bool, bool, int]:
    return bool(listed.local or listed.build), listed.exact, listed.version.count(".")
