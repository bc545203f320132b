"""The command that shows what is in an environment."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Option

from provisioner.cli import output, plans
from provisioner.cli.options import Json, Name, SourceOptions, environment_name
from provisioner.core.errors import BadInput
from provisioner.core.findings import listed
from provisioner.core.redact import conceal

if TYPE_CHECKING:
    from provisioner.commands.show import PackageNode, Shown
    from provisioner.envs.requirements import Key


def show(
    sources: SourceOptions,
    name: Name = None,
    tree: Annotated[bool, Option("--tree", help="What each package needs.")] = False,
    why: Annotated[str | None, Option(metavar="PKG", help="What needs this package.")] = None,
    outdated: Annotated[bool, Option("--outdated", help="Only those with a newer release.")] = False,
    json: Json = False,
) -> None:
    """Show an environment's packages, and why each is there.

    Examples:
      provision show
      provision show my-env --why numpy
    """
    from provisioner.commands import show as show_command

    if outdated and tree:
        raise BadInput("--outdated contradicts --tree.", "Drop one of them.")
    name, context = environment_name(name, "show {}", sources)
    shown = show_command.show(context, name, why, outdated=outdated)
    if json:
        users = {key: node.users for key, node in shown.nodes.items()}
        above = (
            show_command.reachable(users, (node.key for node in shown.chosen)) if why and not outdated else ()
        )
        nodes = [
            *shown.chosen,
            *(n for key, n in shown.nodes.items() if key in above and n not in shown.chosen),
        ]
        fields = {"name": name, "prefix": shown.prefix, "project": shown.project, "python": shown.python}
        more: dict[str, object] = {"verdict": shown.verdict, "plan": shown.plan, "findings": shown.findings}
        more["amendments"] = plans.amendments([shown.stack])
        output.document({**fields, **more, "packages": list(map(_as_json, nodes))})
        return
    if outdated:
        _show_outdated(name, shown.chosen)
    elif why is not None:
        output.line("\n".join(_branches(shown.nodes, shown.chosen, "users", set())))
    elif tree:
        roots = [node for node in shown.chosen if node.origins]
        output.line("\n".join(_branches(shown.nodes, roots, "needs", set())))
    else:
        _show_all(name, shown)
    output.findings(shown.findings)


def _as_json(node: "PackageNode") -> dict[str, object]:
    fields = {"name": node.name, "version": node.version, "layer": node.layer, "via": node.via}
    return {**fields, **({"latest": node.latest} if node.latest else {})}


def _show_all(name: str, shown: "Shown") -> None:
    from provisioner.lock.repair_news import REPAIRS

    rows = [(node.name, node.version, node.layer, listed(node.via, 3)) for node in shown.chosen]
    output.table([("Package", "Version", "Layer", "Via"), *rows])
    if repairs := dict.fromkeys(a.reason for a in shown.stack.entry.amendments if a.action in REPAIRS):
        output.line("\nRepairs:" + "".join(f"\n  {conceal(reason)}" for reason in repairs))
    output.line(f"\n{name}: {plans.brief(shown.plan)}, last found {shown.verdict}")
    if shown.project:
        output.line(f"Project: {shown.project}")
    output.line(f"Python for editors: {shown.python or f'none until you run: provision rebuild {name}'}")


def _show_outdated(name: str, nodes: Sequence["PackageNode"]) -> None:
    from provisioner.commands import show as show_command

    if not nodes:
        output.line("No newer release was found.")
        return
    rows = [(node.name, node.version, node.latest or "", node.layer) for node in nodes]
    output.table([("Package", "Version", "Latest", "Layer"), *rows])
    if node := next((each for each in nodes if set(each.origins) - {show_command.STACK}), None):
        spec = f"{'conda-forge::' * (node.layer == 'conda')}{node.name}>={node.latest}"
        output.line(f"To move one, run for example: provision add {shlex.quote(spec)} -n {name}")


def _branches(
    nodes: Mapping["Key", "PackageNode"],
    these: Sequence["PackageNode"],
    edge: str,
    seen: set["Key"],
    indent: str = "",
) -> Iterator[str]:
    """Yields the lines of a tree. A package that appears again is marked "see above" and not expanded."""
    for node in these:
        further = [nodes[key] for key in getattr(node, edge)]
        remarks = [*(["conda"] if node.layer == "conda" else []), *node.origins]
        remarks += ["see above"] if further and node.key in seen else []
        lead = "needed by " if indent and edge == "users" else ""
        yield f"{indent}{lead}{node.name} {node.version}" + (f" ({', '.join(remarks)})" if remarks else "")
        if node.key not in seen:
            seen.add(node.key)
            yield from _branches(nodes, further, edge, seen, f"{indent}  ")
