"""The commands for environments that exist."""

import sys
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Option

from provisioner.causes import Cause
from provisioner.cli import output, running
from provisioner.cli.building import EntryOptions, NoMend, show_outcome
from provisioner.cli.options import (
    Force,
    Json,
    MachineOptions,
    Many,
    Name,
    NoVerify,
    ProjectOptions,
    RequireGpu,
    SourceOptions,
    here,
)
from provisioner.cli.progress import keep_log
from provisioner.errors import BadInput
from provisioner.names import checked_name
from provisioner.target.resolve import Target
from provisioner.workflows import managing


def run(name: Name, command: Annotated[list[str], Argument(metavar="-- CMD...")]) -> None:
    """Run a command in an environment, and exit with its status.

    Examples:
      provision run my-env -- python train.py --steps 10
    """
    running.run(here().settings.home, name, command)


def activate(
    name: Name,
    shell: Annotated[
        str | None, Option(metavar="NAME", help="bash, zsh, fish or tcsh. By default, yours.")
    ] = None,
    json: Json = False,
) -> None:
    """Print the line that activates an environment. `provision_deactivate` undoes it.

    Examples:
      eval "$(provision activate my-env)"            # bash, zsh
      provision activate my-env | source             # fish
      eval "`provision activate my-env`"             # tcsh
    """
    try:
        prefix, text = managing.activate(here(), name, shell)
    except BadInput as failure:
        if failure.findings[0].cause == Cause.FILES_DAMAGED and not json and not sys.stdout.isatty():
            print("false")  # Evaluating nothing would succeed, and the script go on with another Python.
        raise
    if json:
        output.document({"prefix": prefix, "script": text})
    else:
        print(text, end="")


def verify(
    name: Name,
    machine: MachineOptions,
    sources: SourceOptions,
    entries: EntryOptions,
    deep: Annotated[bool, Option("--deep", help="Hash every file too.")] = False,
    require_gpu: RequireGpu = False,
    json: Json = False,
) -> int:
    """Check an environment again, on the GPUs here if any.

    Examples:
      srun --gpus 1 provision verify my-env --require-gpu
    """
    from provisioner.workflows import verifying

    context = sources.context()
    keep_log(context.settings.home, checked_name(name, "environment"))
    target = machine.resolve_if_given(context.settings)
    named = None if entries.no_entry and not entries.named else entries.named
    report = verifying.verify(context, name, target, deep=deep, require_gpu=require_gpu, entries=named)
    return output.report(report, as_json=json, project=True)


def rebuild(
    name: Name,
    machine: MachineOptions,
    sources: SourceOptions,
    entries: EntryOptions,
    from_: Annotated[
        str | None, Option("--from", metavar="PREFIX", help="Take over another environment's packages.")
    ] = None,
    with_: Annotated[
        Many, Option("--with", metavar="SPEC", help="With --from, adds a package or sets its version.")
    ] = None,
    without: Annotated[Many, Option(metavar="PKG", help="With --from, leaves a package out.")] = None,
    replan: Annotated[
        bool, Option("--replan", help="Solve again, for a machine that the lock no longer fits.")
    ] = False,
    no_verify: NoVerify = False,
    no_mend: NoMend = False,
    require_gpu: RequireGpu = False,
    json: Json = False,
) -> int:
    """Build an environment again from its own lock. The old one stays until the new one works.

    Examples:
      provision rebuild my-env
      provision rebuild my-env --from ~/miniforge3/envs/broken
    """
    from provisioner.workflows import generating, rebuilding

    context = sources.context()
    keep_log(context.settings.home, checked_name(name, "environment"))
    if from_ is None and (with_ or without):
        raise BadInput(
            "--with and --without need --from.", f"To change {name}, run `provision create` with them."
        )
    order = generating.Order(
        name=name,
        overrides=replace(
            ProjectOptions(with_=with_, without=without).overrides(context), entries=entries.named
        ),
        target=machine.resolve(context.settings) if machine.given or from_ else Target(()),
        verify=not no_verify,
        require_gpu=require_gpu,
        start=not entries.no_entry,
        mend=not no_mend,
    )
    if from_ is None:
        return show_outcome(name, rebuilding.rebuild(context, order, replan=replan), json)
    prefix, outcome, changes = rebuilding.take_over(context, from_, order)
    if json:
        return show_outcome(name, outcome, json, changes=changes)
    output.line(f"Against {prefix}, which is untouched:")
    output.table([(c.package, f"{c.old or '(new)'} -> {c.new or '(gone)'}") for c in changes], indent="  ")
    return show_outcome(name, outcome, as_json=False)


def list_(json: Json = False) -> None:
    """List the environments, each with its last verdict.

    Examples:
      provision list --json
    """
    context = here()
    found = list(managing.environments(context))
    if json:
        output.document({"environments": found})
    elif found:
        output.table([(each.name, each.verdict, each.prefix) for each in found])
    else:
        output.line(f"There is no environment in {context.settings.home}.")


def rollback(name: Name, json: Json = False) -> None:
    """Go back to an environment's previous generation.

    Examples:
      provision rollback my-env
    """
    prefix, verdict = managing.rollback(here(destructive=True), name)
    if json:
        output.document({"prefix": prefix, "verdict": verdict, "findings": []})
    else:
        output.line(f"{name} is now {prefix}, last found {verdict}.")


def remove(name: Name, force: Force = False, json: Json = False) -> None:
    """Delete an environment with all its generations.

    Examples:
      provision remove my-env
    """
    removed = managing.remove(here(destructive=True), name, force=force)
    if json:
        output.document({"removed": removed, "findings": []})
    else:
        output.line(f"Removed {name}.")


def clean(
    cache: Annotated[
        bool, Option("--cache", help="Empty the package cache too. Environments keep their files.")
    ] = False,
    force: Force = False,
    json: Json = False,
) -> None:
    """Delete old generations. Each environment keeps its current and previous one.

    Examples:
      provision clean
      provision clean --cache
    """
    removed, notes = managing.clean(here(destructive=True), force=force, with_cache=cache)
    if json:
        output.document({"removed": removed, "findings": notes})
    else:
        output.findings(notes)
        output.line("\n".join(f"Removed {prefix}" for prefix in removed) or "There was nothing to remove.")
