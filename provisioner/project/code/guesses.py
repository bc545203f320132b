"""Requirements for a project that lists none anywhere, from what its code imports."""

from collections.abc import Sequence

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.findings import listed, warning
from provisioner.project.code.imports import imported_modules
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
    known = known_packages(catalog)
    pins = {versions.canonical(m.word): m.specifier for m in reversed(mentions) if m.exact}
    unknown = []
    for module, origin in imported.items():
        name = versions.canonical(catalog.packages.providers.get(module, module))
        if name in known:
            specifier = "" if catalog.framework_of(name) else pins.get(name, "")
            collector.requirements.append(
                PipRequirement(name=name, specifier=specifier, firm=False, origin=origin)
            )
            collector.files.append(collector.root / origin.file)
        else:
            unknown.append(module)
    message = "No file or install line lists the project's dependencies, so they come from its imports."
    if unknown:
        message += f" Left out, as their packages are not known: {listed(unknown, 10)}."
    collector.notes.append(warning(Cause.PROJECT_FILES, message, "Correct them with --with and --without."))
