"""Finds the catalog's circumstances that hold: a message means something else beside certain versions."""

from collections.abc import Iterator, Sequence

from provisioner import versions
from provisioner.catalog.catalog import Catalog
from provisioner.catalog.signatures import Circumstance, load_signatures
from provisioner.explain.clues import shown
from provisioner.explain.host import toolkits_of
from provisioner.explain.notes import Notes
from provisioner.explain.stack import names_cuda_build
from provisioner.explain.text import Quote
from provisioner.stack.model import Stack
from provisioner.stack.rules.host_rules import native_cuda
from provisioner.target.host import Host


def circumstances(
    notes: Notes, stack: Stack, hosts: Sequence[Host], catalog: Catalog, *, last_resort: bool
) -> Iterator[tuple[Circumstance, Quote]]:
    """Each with the line of the message that it is about. `last_resort` says whether vague ones count."""
    facts, table = _facts(notes, stack, hosts, catalog), load_signatures()
    counted = [*shown(notes), *(shown(notes, last_resort=True) if last_resort else ())]

    def holds(condition: str) -> bool:
        name, specifier = versions.split(condition)
        values = facts.get(name, ())
        return any(not specifier or (value and versions.admits(specifier, value)) for value in values)

    for one in table.circumstances.values():
        about = [table.signatures[name] for name in one.beside]
        quotes = [hit.quote for signature, hit in counted if signature in about]
        if quotes and all(map(holds, one.when)) and not any(map(holds, one.unless)):
            yield one, min(quotes)


def _facts(notes: Notes, stack: Stack, hosts: Sequence[Host], catalog: Catalog) -> dict[str, list[str]]:
    """A fact that is so, and has no known version, is an empty string."""
    facts = {name: [""] for name, found in (*notes.facts.items(), *notes.hits.items()) if found}
    facts |= {name: [version] for name, version in stack.packages.items()}
    for framework in stack.frameworks:
        if table := catalog.frameworks.get(framework.name):
            facts[framework.name] = [stack.packages.get(table.core) or stack.packages.get(table.reported, "")]
            if names_cuda_build(framework.name, notes, catalog):
                facts["cuda_build"] = [""]
    for name, table in catalog.frameworks.items():
        if name in notes.values("framework") or any(map(table.owns, notes.packages)):
            facts[f"has_{name}"] = [""]
    facts["capability"] = [gpu.compute_capability for host in hosts for gpu in host.gpus]
    facts["driver"] = [host.driver for host in hosts if host.driver]
    toolkit = list(toolkits_of(notes))[:1]
    facts["cuda"] = [one.cuda for one in stack.frameworks if one.cuda] or toolkit
    levels = filter(None, (native_cuda(host, catalog) for host in hosts))
    if any(versions.older(level, cuda) for level in levels for cuda in toolkit or facts["cuda"]):
        facts["driver_behind"] = [""]
    return facts
