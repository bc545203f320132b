"""What a project's packaging files declare, whichever of them declares it."""

from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import Struct

from provisioner.core.versions import canonical
from provisioner.project.collector import Malformed
from provisioner.project.formats.pip_spec import is_name, parse_requirement
from provisioner.project.model import Origin, PipRequirement


class Invalid(Struct, frozen=True):
    """An entry that does not parse. It is reported only if its list, such as an extra, is installed."""

    origin: Origin
    failure: Malformed


class FileEntry(Struct, frozen=True):
    path: Path
    origin: Origin


class GroupEntry(Struct, frozen=True):
    name: str
    origin: Origin


class Unknown(Struct, frozen=True):
    """Requirements that only running the project's code would reveal."""

    origin: Origin


Entry = PipRequirement | Invalid | FileEntry | GroupEntry | Unknown


class PackageMetadata(Struct):
    folder: Path
    name: str = ""
    installable: bool = False
    python: tuple[str, Origin] | None = None
    dependencies: list[Entry] | None = None
    """None until a file declares them."""
    unparsed: Invalid | None = None
    """Set if setup.py has syntax that provision's own Python cannot parse."""
    computed_in: Origin | None = None
    """Set if setup.py computes requirements, so that what was read of them may be wrong or incomplete."""
    computes_extras: bool = False
    """Whether it may have more extras than `extras`."""
    extras: dict[str, list[Entry]] = {}
    groups: dict[str, list[Entry]] = {}

    @property
    def has_dependencies(self) -> bool:
        return any(not isinstance(entry, Unknown) for entry in self.dependencies or ())

    @property
    def has_unknowns(self) -> bool:
        lists = (self.dependencies or (), *self.extras.values())
        unread_extras = self.computes_extras and not self.extras
        return unread_extras or any(isinstance(entry, Unknown) for entries in lists for entry in entries)

    def offer_name(self, name: str) -> None:
        if not self.name and is_name(name):
            self.name = canonical(name)

    def offer_python(self, specifier: str, origin: Origin) -> None:
        if specifier and not self.python:
            self.python = (specifier, origin)

    def offer_dependencies(self, entries: Iterable[Entry]) -> None:
        if self.dependencies is None:
            self.dependencies = list(entries)

    def offer_extra(self, name: str, entries: Iterable[Entry]) -> None:
        self.extras.setdefault(canonical(name.strip()), list(entries))

    def offer_group(self, name: str, entries: Iterable[Entry]) -> None:
        self.groups.setdefault(canonical(name.strip()), []).extend(entries)


def attempt(origin: Origin, parse: Callable[[], PipRequirement]) -> PipRequirement | Invalid:
    try:
        return parse()
    except Malformed as failure:
        return Invalid(origin, failure)


def entry_of(text: str, origin: Origin) -> PipRequirement | Invalid:
    return attempt(origin, lambda: parse_requirement(text, origin))
