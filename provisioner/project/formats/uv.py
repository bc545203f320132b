"""The `[tool.uv]` table: where requirements come from, and the bounds on them."""

import itertools
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from provisioner.core.versions import canonical
from provisioner.project.collector import Collector, Malformed, quoted
from provisioner.project.formats import markers
from provisioner.project.formats.document import Node
from provisioner.project.formats.pip_spec import locate, parse_requirement
from provisioner.project.formats.requirements import add_index
from provisioner.project.formats.table_spec import from_table
from provisioner.project.formats.toml_document import load_toml
from provisioner.project.model import PipRequirement

_MEMBER_LIMIT = 500


def read_uv(uv: Node, extras: Collection[str], groups: Collection[str]) -> None:
    """Applies the table to the requirements read so far."""
    collector = uv.collector
    collector.overrides += _bounds(uv["override-dependencies"])
    collector.constraints += _bounds(uv["constraint-dependencies"])
    sources = _Sources(uv, extras, groups)
    collector.requirements = [found for plain in collector.requirements for found in sources.applied(plain)]
    collector.overrides = [found for plain in collector.overrides for found in sources.applied(plain)]
    for index in uv["index"].items():
        explicit = index["explicit"].value is True
        names = tuple(sources.users.get(index["name"].text(), ()))
        if names or not explicit:
            url, links = index["url"], index["format"].text() == "flat"
            add_index(
                collector,
                url.text(),
                url.origin,
                uv.path.parent,
                links=links,
                packages=names if explicit else (),
            )
    for key in ("index-url", "extra-index-url", "find-links"):
        for url in uv[key].one_or_more():
            add_index(collector, url.text(), url.origin, uv.path.parent, links=key == "find-links")


def _bounds(table: Node) -> list[PipRequirement]:
    found = []
    for item in table.items():
        try:
            found.append(parse_requirement(item.text(), item.origin))
        except Malformed as failure:
            table.collector.reject(item.origin, failure)
    return found


class _Sources:
    def __init__(self, uv: Node, extras: Collection[str], groups: Collection[str]) -> None:
        self.users: dict[str, dict[str, None]] = {}
        """The packages that are taken from each named index."""
        self._uv = uv
        self._members: dict[str, Path] | None = None
        self._sources = {
            str(canonical(name)): [
                source
                for source in value.one_or_more()
                if canonical(source["extra"].text()) in ("", *extras)
                and canonical(source["group"].text()) in ("", *groups)
            ]
            for name, value in uv["sources"].entries()
        }

    def applied(self, plain: PipRequirement) -> list[PipRequirement]:
        if plain.url or plain.path:
            return [plain]
        found, taken = [], []
        for source in self._sources.get(plain.name, ()):
            try:
                marker = markers.checked(source["marker"].text())
                if not markers.fits_linux(marker):
                    continue
                if index := source["index"].text():
                    self.users.setdefault(index, {})[plain.name] = None
                else:
                    found.append(self._placed(plain, source, marker))
                    taken.append(marker)
            except Malformed as failure:
                self._uv.collector.reject(source.origin, failure)
        if not found:
            return [plain]
        elsewhere = markers.negated(markers.any_of(*taken))
        if elsewhere and markers.fits_linux(elsewhere):
            found.append(replace(plain, marker=markers.all_of(plain.marker, elsewhere)))
        return found

    def _placed(self, plain: PipRequirement, source: Node, marker: str) -> PipRequirement:
        if source["workspace"].value is True:
            member = self._member(plain.name)
            placed = replace(
                plain, specifier="", path=str(member), editable=source["editable"].value is not False
            )
        else:
            placed = from_table(plain.name, source, plain.specifier)
        if written := placed.path:
            placed = replace(placed, path=locate(written, (source.path.parent,), source.collector.root) or "")
            if not placed.path:
                raise Malformed(
                    f"There is no package at {quoted(written)}.",
                    "Correct the path. If it is a submodule, run: git submodule update --init --recursive",
                )
        marker = markers.all_of(plain.marker, marker)
        return replace(placed, extras=plain.extras, marker=marker, firm=plain.firm, origin=source.origin)

    def _member(self, name: str) -> Path:
        if self._members is None:
            self._members = _workspace_members(self._uv)
        if name not in self._members:
            raise Malformed(
                f"No member of the workspace is named {name}.", "Check [tool.uv.workspace] members."
            )
        return self._members[name]


def _workspace_members(uv: Node) -> dict[str, Path]:
    """Returns the folder of each workspace member, by name.

    The workspace may be declared in this project or in one that encloses it.
    """
    scratch = Collector(uv.collector.root)
    enclosing = (folder / "pyproject.toml" for folder in uv.path.parents[1:4])
    tables = itertools.chain(
        [uv], (load_toml(scratch, path)["tool"]["uv"] for path in enclosing if path.is_file())
    )
    top = next((table for table in tables if table["workspace"]), uv)
    folder, members = top.path.parent, {}
    patterns = [pattern.strip("/").replace("**", "*") for pattern in top["workspace"]["members"].texts()]
    files = itertools.chain([top.path], *(folder.glob(f"./{pattern}/pyproject.toml") for pattern in patterns))
    for path in itertools.islice(files, _MEMBER_LIMIT):
        members[str(canonical(load_toml(scratch, path)["project"]["name"].text()))] = path.parent
    return members
