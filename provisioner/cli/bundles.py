"""The command that packs an environment for machines with no network."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from provisioner.cli import output
from provisioner.cli.options import Json, Name, Overwrite, ProjectOptions, SourceOptions
from provisioner.cli.progress import keep_log


def bundle(
    sources: SourceOptions,
    output_: Annotated[Path, Option("--output", metavar="FILE", help="The file to write.")],
    name: Name = None,
    lock: Annotated[
        Path | None,
        Option(metavar="DIR", help="Pack this lock, not the environment or the project's lockfiles/NAME."),
    ] = None,
    project: Annotated[
        str | None, Option(metavar="PATH", help="The project. By default, the environment's, or here.")
    ] = None,
    force: Overwrite = False,
    json: Json = False,
) -> None:
    """Pack an environment for an offline machine. `create --bundle` builds it there.

    Examples:
      provision bundle my-env --output my-env.tar
      provision bundle my-env --lock lockfiles/my-env --output my-env.tar
    """
    from provisioner.bundle.reader import is_bundle
    from provisioner.commands import bundle as bundle_command
    from provisioner.commands.common import outputs

    outputs.check_output(output_, is_bundle, force=force)
    usage = f"bundle {{}} --output {shlex.quote(str(output_))}"
    name, path, context = ProjectOptions(project).locate_named(name, usage, sources)
    keep_log(context.settings.home, name)
    made = bundle_command.bundle(context, name, path, lock, output_, named=project is not None)
    if json:
        fields = {"stacks": made.stacks, "files": made.files, "size": made.size, "findings": made.findings}
        output.document({"bundle": output_.absolute(), **fields})
        return
    output.findings(made.findings)
    output.line(f"Wrote {output_}: {', '.join(made.stacks)}, {made.files} files, {made.size / 1e6:.0f} MB")
    output.line(f"Build it with: provision create {name} --bundle {shlex.quote(str(output_))}")
