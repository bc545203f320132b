"""The commands that diagnose any environment, and report on it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from provisioner.cli import output
from provisioner.cli.options import Json, MachineOptions, Overwrite, RequireGpu, here


def doctor(
    machine: MachineOptions,
    environment: Annotated[
        str | None, Argument(metavar="[NAME|PREFIX]", help="By default, the active one or the project's.")
    ] = None,
    require_gpu: RequireGpu = False,
    json: Json = False,
) -> int:
    """Diagnose any conda environment or venv. Changes nothing.

    Examples:
      provision doctor
      provision doctor ~/miniforge3/envs/old --driver 535.104 --gpu A100
    """
    from provisioner.commands import doctor

    context = here()
    target = machine.resolve_if_given(context.settings)
    result = doctor.diagnose(context, environment, target, require_gpu=require_gpu)
    if not json:
        output.line(f"In {result.report.prefix}:")
        rows = []
        for part in result.parts:
            path = (part.path or "not loaded").removeprefix(f"{result.report.prefix}/")
            shadows = f" in place of {part.shadows}" if part.shadows else ""
            rows.append((part.name, part.version or "-", path + shadows))
        output.table(rows, indent="  ")
        output.line()
    return output.report(result.report, as_json=json, more={"parts": result.parts})


def report(
    machine: MachineOptions,
    environment: Annotated[
        str | None, Argument(metavar="[NAME|PREFIX]", help="By default, the active one or the project's.")
    ] = None,
    file: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Where to write it.")] = Path(
        "provision-report.json"
    ),
    force: Overwrite = False,
    json: Json = False,
) -> None:
    """Write one file about an environment, to attach to a bug.

    Examples:
      provision report my-env
      provision report ~/miniforge3/envs/old -o old.json
    """
    from provisioner.commands import report as report_command

    context = here()
    target = machine.resolve_if_given(context.settings)
    result = report_command.write_report(context, environment, target, file, force=force)
    if json:
        output.document({"file": str(file), "verdict": result.verdict, "findings": result.findings})
    else:
        output.line(f"Wrote {file}, with the verdict {result.verdict}.")
        output.line("It should hold no secret and no path of your home. Read it before you share it.")
