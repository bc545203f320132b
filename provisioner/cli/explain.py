"""The command that explains a pasted log."""

from typing import Annotated

from typer import Argument, Option

from provisioner.cli import output
from provisioner.cli.options import Json, Many, here
from provisioner.target.resolve import TargetOptions


def explain(
    file: Annotated[
        str | None, Argument(metavar="[FILE|-]", help="The log. By default, standard input.")
    ] = None,
    driver: Annotated[
        str | None, Option(metavar="VERSION", help="The driver of the machine that wrote it.")
    ] = None,
    gpu: Annotated[Many, Option(metavar="NAME", help="Its GPU, such as A100 or 8.0. Repeats.")] = None,
    glibc: Annotated[str | None, Option(metavar="VERSION", help="Its glibc.")] = None,
    arch: Annotated[str | None, Option(metavar="NAME", help="Its processor: x86_64 or aarch64.")] = None,
    target: Annotated[
        Many, Option(metavar="NAME|FILE", help="A saved profile or nvidia-smi output. Repeats.")
    ] = None,
    json: Json = False,
) -> None:
    """Name the likely causes in a log, traceback or package list.

    Examples:
      provision explain slurm-1234.out
      (python train.py; nvidia-smi; pip list) 2>&1 | provision explain
      provision explain error.txt --driver 470.82 --gpu A100
    """
    from provisioner.commands import explain as explain_command

    machine = TargetOptions(driver, tuple(gpu or ()), glibc, arch, tuple(target or ()))
    findings = explain_command.explain(here(), file, machine)
    if json:
        output.document({"findings": findings})
    else:
        output.findings(findings)
