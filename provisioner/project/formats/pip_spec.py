"""One pip requirement, in any of the forms that pip takes."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from provisioner.core.versions import canonical
from provisioner.project.collector import Malformed, quoted
from provisioner.project.formats import markers
from provisioner.project.model import Origin, PipRequirement
from provisioner.project.submodules import empty_submodules, submodule_of

_LENGTH_LIMIT = 10_000
_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_NAMED = re.compile(rf"({_NAME}\s*(?:\[[^\]]*\])?)\s*@\s*(.+)")
_URL = re.compile(r"(?:(?:git|hg|svn|bzr)\+[a-z]+|https?|git)://[^\s\\]+", re.IGNORECASE)
_SCP = re.compile(r"git\+([\w.-]+@[\w.-]+):(?!//)")
_PROJECT_ROOT = re.compile(r"file:///\$\{PROJECT_ROOT\}|\{root:uri\}")
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# Older releases of pip accepted `>=1.7.*` and `>=1.7+cu113`, so older requirements files contain them.
_LOOSE_BOUND = re.compile(r"([<>]=?\s*\d[\d.]*?)(?:\.\*|\+[\w.]+)")
# They also accepted a word, as in `>=latest`, and took it for earlier than every release.
_WORD_BOUND = re.compile(r">=?\s*[A-Za-z_]+\s*$")


def is_name(text: str) -> bool:
    return re.fullmatch(_NAME, text) is not None


def parse_requirement(text: str, origin: Origin) -> PipRequirement:
    """Parses one requirement. A local path is returned as written, and `locate` resolves it later."""
    # A no-break space in a legacy encoding is decoded as U+FFFD, so treat that as a space.
    text = " ".join(text.replace("\ufffd", " ").split())
    if len(text) > _LENGTH_LIMIT or not text.isprintable() or text.startswith("-"):
        raise _invalid(text)
    text = _PROJECT_ROOT.sub(".", text)
    head = text.partition(";")[0].strip()
    named = _NAMED.fullmatch(text)
    if not named and not re.search(r"[/\\]|^\.|^file:", head) and not head.lower().endswith(_ARCHIVES):
        return _from_index(text, origin)
    place = named[2] if named else text
    place, *marker = re.split(
        r" ;|; |;(?=\w+ ?[<>=!~]+ ?[\"'])" if "://" in place else ";", place, maxsplit=1
    )
    found = _from_place(place.strip(), origin)
    if named:
        stated = _from_index(named[1], origin)
        found = replace(found, name=stated.name, extras=stated.extras or found.extras)
    return replace(found, marker=markers.checked("".join(marker)))


def _from_index(text: str, origin: Origin) -> PipRequirement:
    head, _, marker = text.partition(";")
    try:
        parsed = Requirement(_WORD_BOUND.sub("", _LOOSE_BOUND.sub(r"\1", head)))
    except InvalidRequirement:
        raise _invalid(text) from None
    if parsed.url or re.search(r"\\|\d{100}", head) or not names_versions(parsed.specifier):
        raise _invalid(text)
    return PipRequirement(
        name=canonical(parsed.name),
        extras=tuple(sorted(set(map(canonical, parsed.extras)))),
        specifier=str(parsed.specifier).lower(),
        marker=markers.checked(marker),
        origin=origin,
    )


def names_versions(specifier: SpecifierSet) -> bool:
    """Whether every `===` clause holds a valid version.

    `===` accepts any text, but indexes only have PEP 440 versions.
    """
    try:
        return all(Version(clause.version) for clause in specifier if clause.operator == "===")
    except ValueError:
        return False


def _from_place(place: str, origin: Origin) -> PipRequirement:
    found = PipRequirement(name="", origin=origin)
    place, _, fragment = _SCP.sub(r"git+ssh://\1/", place).partition("#")
    if extras := re.search(r"\[[^\[\]]*\]$", place):
        place = place[: extras.start()].strip()
        found = replace(found, extras=_from_index(f"x{extras[0]}", origin).extras)
    kept = []
    for part in filter(None, fragment.split("&")):
        if part.startswith("egg="):
            egg = _from_index(re.sub(r"-\d+\.[\w.]*$|-dev$", "", unquote(part[4:])), origin)
            found = replace(found, name=egg.name, extras=egg.extras or found.extras)
        else:
            kept.append(part)
    url = f"{place}#{'&'.join(kept)}" if kept else place
    if _URL.fullmatch(url):
        found = replace(found, url=f"git+{url}" if url.startswith("git://") else url)
    elif place.lower().startswith("file:"):
        found = replace(found, path=unquote(re.sub(r"(?i)^file:(//localhost|//)?", "", place)) or ".")
    elif "://" in place or not place:
        raise _invalid(url)
    else:
        found = replace(found, path=place)
    return _with_wheel_name(found, unquote(place.partition("?")[0].rpartition("/")[2]))


def _with_wheel_name(found: PipRequirement, filename: str) -> PipRequirement:
    try:
        name, version, _, _ = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return found
    return replace(found, name=name, specifier=f"=={version}") if is_name(name) else found


def locate(written: str, bases: tuple[Path, ...], root: Path) -> str | None:
    """Returns the path of a local package or archive, relative to `root`, or None if there is none.

    `written` is tried under each of `bases` in turn. A path into an empty submodule is accepted unchecked,
    because the user may still skip it with --without.
    """
    for base in bases:
        path = os.path.normpath(base / written.replace("\\", "/"))
        packaged = (os.path.isfile(os.path.join(path, name)) for name in ("pyproject.toml", "setup.py"))
        relative = os.path.relpath(path, root)
        if os.path.isfile(path) or any(packaged) or submodule_of(relative, empty_submodules(root)):
            if not relative.isprintable() or re.search(r"\s[-#]", relative):
                raise Malformed(f"pip cannot be given the path {quoted(relative)}.", "Rename it.")
            return f"./{relative}" if relative.startswith("-") else relative
    return None


def _invalid(text: str) -> Malformed:
    remedy = "Write it like name==1.2, name[extra]>=1.2 or name @ URL."
    if re.match(r"[\w.-]+ ?=[^=]", text):
        remedy = "pip pins a version with ==, not =."
    return Malformed(f"{quoted(text)} is not a valid requirement.", remedy)
