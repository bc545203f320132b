"""Finds the modules of a project's package that its examples and scripts import most."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from provisioner.core.files import decode
from provisioner.project.code.sources import program_texts, sources_of

_MOST = 3
_LEAST_IMPORTERS = 2


def main_modules(root: Path, package: str) -> list[str]:
    """`import mine` often loads none of the modules that do the work."""
    homes = (Path(package), Path("src", package))
    outside = [each for each in sources_of(root) if not any(map(each.is_relative_to, homes))]
    importers: Counter[str] = Counter()
    for _, data in program_texts(root, outside):
        importers.update(sorted(set(_imported(decode(data), package))))
    found = (
        module
        for module, count in importers.most_common()
        if count >= _LEAST_IMPORTERS and any(_is_module(root / home.parent, module) for home in homes)
    )
    return list(found)[:_MOST]


def _imported(text: str, package: str) -> Iterator[str]:
    """Dotted names below the package. Some are of functions and classes."""
    own = re.escape(package)
    yield from re.findall(rf"^(?:from|import) ({own}(?:\.\w+)+)", text, re.MULTILINE)
    for module, names in re.findall(rf"^from ({own}(?:\.\w+)*) import ([\w, ]+)", text, re.MULTILINE):
        yield from (f"{module}.{name}" for name in re.findall(r"(?:^|,) *(\w+)", names))


def _is_module(base: Path, module: str) -> bool:
    place = base.joinpath(*module.split("."))
    return os.path.isfile(f"{place}.py") or os.path.isfile(place / "__init__.py")
