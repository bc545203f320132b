"""The commands that show and refresh the catalog."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from provisioner.catalog.builds import Build
from provisioner.cli import output
from provisioner.cli.options import Json, Many, SourceOptions, here
from provisioner.core.errors import BadInput


def show(
    framework: Annotated[
        str | None, Argument(help="jax, torch, tensorflow or cupy, to list its builds.")
    ] = None,
    arch: Annotated[str, Option(metavar="NAME", help="x86_64 or aarch64.")] = "x86_64",
    json: Json = False,
) -> None:
    """Print the catalog's facts.

    Examples:
      provision catalog show jax
    """
    catalog = here().catalog
    if framework not in (None, *catalog.frameworks):
        raise BadInput(f"{framework!r} is not a framework.", f"Choose from {', '.join(catalog.frameworks)}.")
    builds = {
        name: sorted((b for b in catalog.builds(name, arch) if b.cuda), key=lambda b: (b.date, -b.order))
        for name in ([framework] if framework else catalog.frameworks)
    }
    toolkits, corrections = catalog.toolkits, catalog.corrections
    if json:
        listed = {name: list(map(_fields, found)) for name, found in builds.items()}
        facts = {"hardware": catalog.hardware, "toolkits": toolkits, "corrections": corrections}
        output.document({"frameworks": listed, **facts})
    elif framework:
        output.table([("Build", "Date", "Python", "cuDNN", "Source"), *map(_row, builds[framework])])
    else:
        rows = [
            (name, f"{len(found)} GPU builds, to {found[-1].label} of {found[-1].date}")
            for name, found in builds.items()
            if found
        ]
        rows.append(("toolkits", f"{len(toolkits)}, {toolkits[0].version} to {toolkits[-1].version}"))
        rows += [("correction", f"{' with '.join(c.when)} needs {c.needs}: {c.reason}") for c in corrections]
        output.table(rows)


def _fields(build: Build) -> dict[str, object]:
    own = ("date", "pythons", "cuda", "cudnn", "code", "glibc", "yanked", "derived")
    return {
        "package": build.package,
        "version": build.full_version,
        "source": build.series.source,
        "unconfirmed": build.series.unconfirmed,
        **{key: getattr(build, key) for key in own},
    }


def _row(build: Build) -> tuple[str, ...]:
    marks = {"yanked": build.yanked, "derived": build.derived, "unconfirmed": build.series.unconfirmed}
    source = ", ".join([build.series.source, *(mark for mark, applies in marks.items() if applies)])
    pythons = f"{build.pythons[0]}-{build.pythons[-1]}" if build.pythons else "any"
    return build.label, str(build.date), pythons, build.cudnn or "-", source


def refresh(
    sources: SourceOptions,
    packages: Annotated[Many, Argument(help="By default, every package that the catalog tracks.")] = None,
    output_: Annotated[
        Path | None, Option("--output", metavar="DIR", help="Write every record here, as shipped.")
    ] = None,
    json: Json = False,
) -> None:
    """Learn of new releases from their published metadata and wheels.

    Examples:
      provision catalog refresh
      provision catalog refresh torch torchvision
    """
    from provisioner.commands import catalog as catalog_command

    added = catalog_command.refresh(sources.context(), packages or (), output_)
    if json:
        output.document({"added": added, "findings": []})
    else:
        output.table([(package, ", ".join(found)) for package, found in added.items()])
        output.line(f"Learned of {sum(map(len, added.values()))} new releases.")
