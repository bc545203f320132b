"""The commands that show and refresh the catalog."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from provisioner.cli import output
from provisioner.cli.options import Json, Many, SourceOptions, here
from provisioner.errors import BadInput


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
        name: sorted(
            (b for b in catalog.builds(name, arch) if b.cuda), key=lambda build: (build.date, -build.order)
        )
        for name in ([framework] if framework else catalog.frameworks)
    }
    if json:
        listed = {
            name: [
                {
                    "package": b.package,
                    "version": b.full_version,
                    "source": b.series.source,
                    "unconfirmed": b.series.unconfirmed,
                }
                | {
                    key: getattr(b, key)
                    for key in ("date", "pythons", "cuda", "cudnn", "code", "glibc", "yanked", "derived")
                }
                for b in found
            ]
            for name, found in builds.items()
        }
        facts = {
            "hardware": catalog.hardware,
            "toolkits": catalog.toolkits,
            "corrections": catalog.corrections,
        }
        output.document({"frameworks": listed, **facts})
    elif framework:
        rows = [("Build", "Date", "Python", "cuDNN", "Source")]
        for b in builds[framework]:
            marks = [
                mark
                for mark, on in (
                    ("yanked", b.yanked),
                    ("derived", b.derived),
                    ("unconfirmed", b.series.unconfirmed),
                )
                if on
            ]
            pythons = f"{b.pythons[0]}-{b.pythons[-1]}" if b.pythons else "any"
            rows.append((b.label, str(b.date), pythons, b.cudnn or "-", ", ".join([b.series.source, *marks])))
        output.table(rows)
    else:
        summary = [
            (name, f"{len(found)} GPU builds, to {found[-1].label} of {found[-1].date}")
            for name, found in builds.items()
            if found
        ]
        summary.append(
            (
                "toolkits",
                f"{len(catalog.toolkits)}, {catalog.toolkits[0].version} to {catalog.toolkits[-1].version}",
            )
        )
        summary += [
            ("correction", f"{' with '.join(c.when)} needs {c.needs}: {c.reason}")
            for c in catalog.corrections
        ]
        output.table(summary)


def refresh(
    sources: SourceOptions,
    packages: Annotated[Many, Argument(help="By default, every package that the catalog tracks.")] = None,
    output_: Annotated[
        Path | None, Option("--output", metavar="DIR", help="Write every record here, as shipped.")
    ] = None,
    json: Json = False,
) -> None:
    """Learn of new releases from their published metadata.

    Examples:
      provision catalog refresh
      provision catalog refresh torch torchvision
    """
    from provisioner.workflows import refreshing

    added = refreshing.refresh(sources.context(), packages or (), output_)
    if json:
        output.document({"added": added, "findings": []})
    else:
        output.table([(package, ", ".join(found)) for package, found in added.items()])
        output.line(f"Learned of {sum(map(len, added.values()))} new releases.")
