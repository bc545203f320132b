"""Finds package versions in lists from pip and conda, in installers' output and in paths."""

import re
from collections.abc import Iterator

from msgspec import Struct

from provisioner import versions
from provisioner.catalog.catalog import Catalog
from provisioner.explain.text import Passage, Quote

_ENTRY = re.compile(
    r"(?<![\w.-])(?P<name>[A-Za-z][\w-]{1,40}?)(?:\.__version__\)?|\[[\w,-]{1,30}\])?"
    r"(?P<link>={1,2}|-|['\"`]?(?:\s[Vv]ersion(?: \([^()\n]{1,30}\))?)?\**\s*[:=][\s*]*['\"`]?v?"
    r"|\s+(?:[Vv]ersion\s+(?:is )?|v|')?|(?<=torch)|(?<=jaxlib)|(?<=flow))"
    r"(?P<version>\d{1,4}(?:\.\d{1,4}){1,3})(?!\d|\.[\d*x])(?:\.?(?:post|dev|rc|a|b)\d+)*"
    r"(?:\+(?P<local>[a-z]+\d*(?:\.[a-z]+\d+)?))?(?:(?:=|-(?=py|cpu|cuda)| +)(?P<build>(?=[\w.]*_)[\w.]+))?"
)
_WANTED = re.compile(
    r"(?:install|requires?|requirement|collecting|uninstall(?:ing|ed)|existing installation:|depends on)\b"
    r"(?!.*\b(?:have|installed)\b)|\b(?:in|since|from|for|of|than|to|before|after|until) $",
    re.IGNORECASE,
)
_ROW_START = re.compile(r"\s*(?:\[(?:pip3?|conda)\]|[-+|])?\s*")
_NAME_LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789_-"
_ENDS = (" 0.", " 00.", ": 0.", " version")
_SPELLINGS = {"tf": "tensorflow"}
_TOOLKITS = ("cudatoolkit", "cuda-toolkit", "cuda-version", "cuda-cudart", "pytorch-cuda")


class Listed(Struct, frozen=True):
    name: str
    version: str
    local: str
    build: str
    """conda's build string."""
    exact: bool
    """Whether it is a row of pip's own list, where a missing local tag means the default build."""
    quote: Quote


class PackageReader:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        bounded = (text for one in catalog.corrections for text in (*one.when, one.needs))
        self.names = {"python", "cudnn", "cuda-nvcc", "cpuonly", *_TOOLKITS, *catalog.library_of_wheel}
        self.names |= {versions.split(text)[0] for text in bounded} - {"toolkit", *catalog.libraries}
        self.stems = {max(name.split("-"), key=len) for name in (*self.names, *catalog.frameworks)}
        self.stems |= _SPELLINGS.keys()

    def phrases(self) -> list[str]:
        """How entries of the packages that matter begin."""
        tables = self.catalog.frameworks.values()
        owned = {name for table in tables for name in (table.core, *table.companions, *table.aliases)}
        return [
            name.partition("*")[0] + ("" if "*" in name else end)
            for name in self.names | owned
            for end in _ENDS
        ]

    def read(self, passage: Passage) -> Iterator[Listed]:
        text = passage.text
        for found in self._entries(text):
            name = self._name(found["name"])
            before = text[max(found.start() - 300, 0) : found.start()].rpartition("\n")[2]
            if name is None or _WANTED.search(before.replace("uccessfully installed", "")):
                continue
            if before.lower().endswith("cuda/"):  # TensorFlow's form: "CUDA/cuDNN version: 11.1"
                continue
            from_conda = found["build"] and not found["build"].startswith("pypi")
            build = found["build"] if from_conda else ""
            row = _ROW_START.fullmatch(before) and re.fullmatch(r"==|\s{2,}", found["link"])
            installed = found["link"] == "-" and "uccessfully installed" in before
            exact = bool(row or installed) and not found["build"] and "[" not in before + found[0]
            name = "cudatoolkit" if name in _TOOLKITS else name
            yield Listed(
                name, found["version"], found["local"] or "", build, exact, passage.quote(found.start())
            )

    def _entries(self, text: str) -> Iterator[re.Match[str]]:
        """Tries only the words that hold a known name, as most of a log holds none."""
        lowered = text.encode("ascii", "replace").lower().decode()
        starts = set()
        for stem in self.stems:
            for found in re.finditer(re.escape(stem), lowered):
                before = lowered[max(found.start() - 24, 0) : found.start()]
                starts.add(found.start() - len(before) + len(before.rstrip(_NAME_LETTERS)))
        return filter(None, (_ENTRY.match(text, start) for start in sorted(starts)))

    def _name(self, written: str) -> str | None:
        name = self.catalog.conda.pypi_name(_SPELLINGS.get(written.lower(), written.lower()))
        return name if name in self.names or self.catalog.framework_of(name) else None
