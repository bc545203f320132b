"""The `show` command: an environment's packages, and why each is there."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.commands.common import staleness
from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.errors import BadInput
from provisioner.core.findings import Finding
from provisioner.envs import by_hand, editors, inventory, requirements
from provisioner.envs.environment import Environment, open_environment, project_of
from provisioner.envs.requirements import Key
from provisioner.lock.amendments import Action
from provisioner.lock.model import LockedStack
from provisioner.project.model import Project
from provisioner.request import specs
from provisioner.stack.plan import Summary

STACK, BY_HAND = "the plan", "installed by hand"


class PackageNode(Struct, frozen=True):
    name: str
    version: str
    layer: str
    origins: tuple[str, ...]
    """Who asked for it directly: a dependency file, an option, `add`, a repair or the plan."""
    needs: tuple[Key, ...]
    users: tuple[Key, ...]
    latest: str | None = None

    @property
    def key(self) -> Key:
        return self.layer, self.name

    @property
    def via(self) -> list[str]:
        return [*self.origins, *(name for _, name in self.users)]


class Shown(Struct, frozen=True):
    prefix: Path
    project: str | None
    verdict: str
    plan: Summary
    python: Path | None
    """The interpreter to give to an editor.

    None for an old generation whose Python cannot activate itself.
    """
    nodes: dict[Key, PackageNode]
    chosen: tuple[PackageNode, ...]
    """The packages that --why or --outdated selected, or else all of them."""
    findings: tuple[Finding, ...]
    stack: LockedStack


def show(context: Context, name: str, why: str | None, *, outdated: bool) -> Shown:
    found = open_environment(context.store.existing(name))
    nodes = graph(context, found, project_of(found))
    chosen = named(nodes, why, name) if why is not None else list(nodes.values())
    if outdated:
        from provisioner.commands.common import newest

        latest = newest.releases(context, found.stack, [node.key for node in chosen])
        chosen = [replace(node, latest=latest[node.key]) for node in chosen if node.key in latest]
    python = context.store.link(name) / "bin" / "python" if editors.is_prepared(found.prefix) else None
    notes = tuple(filter(None, [staleness.of(context, found.prefix)]))
    entry = found.record
    return Shown(
        found.prefix,
        entry.project,
        entry.report.verdict,
        found.stack.entry.plan,
        python,
        nodes,
        tuple(chosen),
        notes,
        found.stack,
    )


def named(nodes: dict[Key, PackageNode], text: str, environment: str) -> list[PackageNode]:
    name = versions.canonical(text.rpartition("::")[2])
    if found := [node for node in nodes.values() if versions.canonical(node.name) == name]:
        return found
    close = difflib.get_close_matches(name, [node.name for node in nodes.values()], 1, 0.75)
    raise BadInput(
        f"{environment} has no package {text!r}.",
        f"Did you mean {close[0]}?" if close else f"`provision show {environment}` lists them.",
    )


def graph(context: Context, found: Environment, project: Project | None) -> dict[Key, PackageNode]:
    """The dependency graph of the installed packages.

    The project's own package has no edges. Its requirements are shown as coming from the file that lists
    them.
    """
    entry, overrides = found.stack.entry, found.lock.overrides
    present, owners = requirements.packages(found.prefix), inventory.conda_owners(found.prefix)
    given = {spec: specs.parse_with(spec) for spec in overrides.with_}
    stated = [*given.values(), *(project.requirements if project else ())]
    extras = {r.name: [x for other in stated if other.name == r.name for x in other.extras] for r in stated}
    needs = requirements.needs(found.prefix, entry.plan.python, extras)
    own = {("pip", package.name) for package in entry.local if package.path == "."}
    needs |= {key: [] for key in own & needs.keys() if project}

    def key_of(name: str, layer: str = "pip") -> Key:
        in_conda = {versions.canonical(other): other for where, other in present if where == "conda"}
        as_pip = context.catalog.conda.pypi_name(name) if layer == "conda" else name
        keys = [("pip", as_pip), ("conda", owners.get(as_pip, ""))]
        keys.insert(0 if layer == "conda" else 2, ("conda", in_conda.get(versions.canonical(name), "")))
        return next((key for key in keys if key in present), ("", name))

    asked = [
        (
            key_of(r.name, "conda" if isinstance(r, specs.AddedConda) else "pip"),
            "add" if spec in overrides.added else "--with",
        )
        for spec, r in given.items()
    ]
    if project:
        asked += [(key_of(r.known_as), r.origin.file) for r in project.requirements]
        asked += [(key_of(r.name, "conda"), r.origin.file) for r in project.conda]
    asked += [(("pip", package.name), "the project") for package in entry.local]
    asked += [(key, BY_HAND) for key in by_hand.unlocked(found)]
    known = {key for key, _ in asked}
    adding = (
        Action.ADD,
        Action.ADD_EXTRA,
        Action.ADD_WHEEL,
        Action.ADD_NATIVE,
        Action.ADD_PROGRAMS,
        Action.FROM_CONDA,
    )
    mended = {key_of(each.package) for each in entry.amendments if each.action in adding}
    asked += [(key, "a repair") for key in mended - known]
    asked += [(key, "the project") for key in set(map(key_of, entry.direct)) - known - mended]
    asked.append((("conda", "python"), STACK))
    reached = reachable(needs, (key for key, _ in asked))
    used = {other for key in present if key not in reached for other in needs[key]}
    asked += [(key, STACK) for key in present if key not in reached and key not in used]
    return {
        key: PackageNode(
            key[1],
            package.version,
            key[0],
            tuple(dict.fromkeys(origin for other, origin in asked if other == key)),
            tuple(needs[key]),
            tuple(sorted(other for other in present if key in needs[other])),
        )
        for key, package in sorted(present.items(), key=lambda item: (item[0][0] != "pip", item[0][1]))
    }


def reachable(edges: Mapping[Key, Sequence[Key]], start: Iterable[Key]) -> set[Key]:
    found = list(dict.fromkeys(start))
    for key in found:  # The list grows as it is walked.
        found += [other for other in edges.get(key, ()) if other not in found]
    return set(found)
