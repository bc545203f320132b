"""The command that writes other tools' formats."""

from pathlib import Path
from typing import Annotated

from typer import Option

from provisioner.cli import output
from provisioner.cli.cluster import SlurmOptions
from provisioner.cli.options import Json, MachineOptions, Name, Overwrite, ProjectOptions, SourceOptions
from provisioner.cli.progress import keep_log
from provisioner.core.errors import BadInput
from provisioner.exports import formats


def export(
    format_: Annotated[str, Option("--format", metavar="FORMAT", help=f"{', '.join(formats.ALL)}.")],
    machine: MachineOptions,
    sources: SourceOptions,
    slurm: SlurmOptions,
    name: Name = None,
    path: Annotated[
        Path | None,
        Option(
            "--output", metavar="PATH", help="The file. For jupyter a folder, by default among your kernels."
        ),
    ] = None,
    lock: Annotated[
        Path | None, Option(metavar="DIR", help="Export this lock; nothing need be built.")
    ] = None,
    project: Annotated[
        str | None, Option(metavar="PATH", help="The project whose lockfiles/NAME to export.")
    ] = None,
    force: Overwrite = False,
    json: Json = False,
) -> None:
    """Write an environment or its lock in another tool's format.

    Examples:
      provision export my-env --format conda-lock --output conda-lock.yml
      provision export my-env --lock lockfiles/my-env --target lab --format dockerfile --output Dockerfile
      provision export my-env --format sbatch --account lab --output job.sh
      provision export my-env --format jupyter
    """
    from provisioner.commands import export as export_command

    if format_ not in formats.ALL:
        raise BadInput(f"{format_!r} is not a format.", f"Choose from {', '.join(formats.ALL)}.")
    if format_ != "jupyter" and (path is None or path.is_dir()):
        raise BadInput(f"The format {format_} needs a file to be written to.", "Name it with --output.")
    if format_ != "sbatch" and slurm != SlurmOptions():
        raise BadInput(f"The format {format_} has no use for Slurm's options.", "They are for sbatch.")
    name, root, context = ProjectOptions(project).locate_named(
        name, f"export {{}} --format {format_}", sources
    )
    if format_ == "jupyter":
        keep_log(context.settings.home, name)
    order = export_command.ExportOptions(
        name=name,
        format=format_,
        output=path,
        project=root,
        project_named=project is not None,
        lock=lock,
        target=lambda: machine.resolve(context.settings),
        target_named=machine.given,
        slurm=slurm.resolve(context.settings),
        force=force,
    )
    made = export_command.export(context, order)
    if json:
        written = [each.absolute() for each in made.texts]
        output.document({"format": format_, "files": written, "findings": made.findings})
    else:
        output.findings(made.findings)
        output.line("\n".join(f"Wrote {each}" for each in made.texts))
