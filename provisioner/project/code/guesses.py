"""Requirements for a project that lists none anywhere, from what its code imports."""

from collections.abc import Collection, Sequence
from pathlib import Path

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import listed, warning
from provisioner.project.code.entries import find_entries, root_scripts
from provisioner.project.code.imports import imported_modules
from provisioner.project.code.uses import uses_of
from provisioner.project.collector import Collector
from provisioner.project.model import Mention, PipRequirement


def known_packages(catalog: Catalog) -> set[str]:
    tables = catalog.frameworks.values()
    known = {name for table in tables for name in (table.reported, *table.companions, *table.implied_by)}
    return known.union(
        catalog.packages.namesakes, map(versions.canonical, catalog.packages.providers.values())
    )


def adopt_imports(collector: Collector, mentions: Sequence[Mention]) -> None:
    """Adds a requirement for each imported module, if the code imports a framework.

    Only modules that the catalog knows are added, because anyone may publish a package under a module's name.
    """
    catalog = Catalog()
    imported = imported_modules(collector.root)
    tables = catalog.frameworks.values()
    if not any(table.module in imported for table in tables):
        return
    known, unreached = known_packages(catalog), of_unreached_frameworks(collector.root, imported, catalog)
    pins = {versions.canonical(m.word): m.specifier for m in reversed(mentions) if m.exact}
    unknown = []
    for module, origin in imported.items():
        name = versions.canonical(catalog.packages.providers.get(module, module))
        if name not in known:
            unknown.append(module)
        elif name not in unreached:
            specifier = "" if catalog.framework_of(name) else pins.get(name, "")
            collector.requirements.append(
                PipRequirement(name=name, specifier=specifier, firm=False, origin=origin)
            )
            collector.files.append(collector.root / origin.file)
    message = "No file or install line lists the project's dependencies, so they come from its imports."
    if unknown:
        message += f" These are looked for only if a script fails without them: {listed(unknown, 10)}."
    collector.notes.append(warning(Cause.PROJECT_FILES, message, "Correct them with --with and --without."))


def of_unreached_frameworks(
    root: Path, imported: Collection[str], catalog: Catalog, own: Sequence[tuple[str, str]] = ()
) -> set[str]:
    """A leftover file that no script imports is not worth a second framework."""
    tables = [table for table in catalog.frameworks.values() if table.module in imported]
    if len(tables) < 2:
        return set()
    uses = uses_of(root, [*find_entries(root, own, {}), *root_scripts(root)])
    reached = {versions.canonical(use.text.partition(".")[0]) for use in uses if use.kind == "import"}
    families = [{table.module, table.reported, *table.companions, *table.implied_by} for table in tables]
    unreached = [family for family in families if family.isdisjoint(reached)]
    return set().union(*unreached) if len(unreached) < len(families) else set()
