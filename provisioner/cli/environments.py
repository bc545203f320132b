"""The commands for environments that exist."""

import shlex
import sys
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Option

from provisioner.cli import output, plans
from provisioner.cli import run as run_module
from provisioner.cli.options import (
    NO_NAME,
    Force,
    Json,
    MachineOptions,
    Many,
    Name,
    NoVerify,
    ProjectOptions,
    RequireGpu,
    RunName,
    SourceOptions,
    Verbose,
    environment_name,
    here,
)
from provisioner.cli.progress import keep_log
from provisioner.cli.projects import EntryOptions, MendOptions, show_outcome, usage_of
from provisioner.commands import environments
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.target.resolve import Target


def run(name: RunName, command: Annotated[list[str], Argument(metavar="-- CMD...")]) -> None:
    """Run a command in an environment, and exit with its status.

    Examples:
      provision run -- python train.py --steps 10
      provision run my-env -- python
    """
    try:
        found, context = environment_name(
            None if name == NO_NAME else name, f"run {{}} -- {shlex.join(command)}"
        )
        stale = environments.staleness_of(context, found)
    except BadInput as failure:
        if "--" in sys.argv:
            raise
        meant = f"If {name} is the command, run: {shlex.join(['provision', 'run', '--', name, *command])}"
        raise BadInput(str(failure), f"{failure.findings[0].remedy} {meant}") from failure
    if stale:
        output.aside(stale)
    run_module.run(context.settings.home, found, command)


def activate(
    name: Name = None,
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
        name, context = environment_name(name, "activate {}")
        prefix, text = environments.activate(context, name, shell)
    except BadInput as failure:
        if failure.findings[0].cause == Cause.FILES_DAMAGED and not json and not sys.stdout.isatty():
            print("false")  # Evaluating nothing would succeed, and the script go on with another Python.
        raise
    if stale := environments.staleness_of(context, name):
        output.aside(stale)
    if json:
        output.document({"prefix": prefix, "script": text})
    else:
        print(text, end="")


def verify(
    machine: MachineOptions,
    sources: SourceOptions,
    entries: EntryOptions,
    name: Name = None,
    deep: Annotated[bool, Option("--deep", help="Hash every file too.")] = False,
    require_gpu: RequireGpu = False,
    verbose: Verbose = False,
    json: Json = False,
) -> int:
    """Check an environment again, on the GPUs here if any.

    Examples:
      srun --gpus 1 provision verify my-env --require-gpu
    """
    from provisioner.commands import verify as verify_command

    name, context = environment_name(name, "verify {}", sources)
    keep_log(context.settings.home, name)
    target = machine.resolve_if_given(context.settings)
    named = None if entries.no_entry and not entries.named else entries.named
    report = verify_command.verify(context, name, target, deep=deep, require_gpu=require_gpu, entries=named)
    return output.report(report, as_json=json, project=True, verbose=verbose)


def rebuild(
    machine: MachineOptions,
    sources: SourceOptions,
    entries: EntryOptions,
    mending: MendOptions,
    name: Name = None,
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
    require_gpu: RequireGpu = False,
    verbose: Verbose = False,
    json: Json = False,
) -> int:
    """Build an environment again from its own lock. The old one stays until the new one works.

    Examples:
      provision rebuild my-env
      provision rebuild my-env --from ~/miniforge3/envs/broken
    """
    from provisioner.commands import rebuild as rebuild_command
    from provisioner.reconcile.goal import Goal

    if from_ is not None and name is None:
        raise BadInput(
            "--from needs a name for the new environment.",
            f"Run `provision rebuild mended --from {shlex.quote(from_)}`.",
        )
    name, context = environment_name(name, "rebuild {}", sources)
    keep_log(context.settings.home, name)
    if from_ is None and (with_ or without):
        raise BadInput(
            "--with and --without need --from.",
            f"To change {name}, use `provision add` and `provision drop`.",
        )
    goal = Goal(
        name=name,
        overrides=replace(
            ProjectOptions(with_=with_, without=without).overrides(context), entries=entries.named
        ),
        target=machine.resolve(context.settings) if machine.given or from_ else Target(()),
        verify=not no_verify,
        require_gpu=require_gpu,
        start=not entries.no_entry,
        mend=not mending.no_mend,
        budget=mending.seconds,
    )
    if from_ is None:
        outcome = rebuild_command.rebuild(context, goal, replan=replan)
    else:
        prefix, outcome = rebuild_command.take_over(context, from_, goal)
        if not json:
            output.line(f"Against {prefix}, which is untouched:")
    return show_outcome(name, outcome, json, verbose=verbose, usage=usage_of(context, name))


def list_(json: Json = False) -> None:
    """List the environments, with their verdicts and projects.

    Examples:
      provision list --json
    """
    context = here()
    found = list(environments.environments(context))
    if json:
        output.document({"environments": found})
    elif found:
        from provisioner.envs.space import readable

        rows = [
            (
                each.name,
                each.verdict + (", stale" if each.stale else ""),
                plans.brief(each.plan) if each.plan else "-",
                readable(each.size),
                each.project or "-",
            )
            for each in found
        ]
        output.table([("Name", "State", "Stack", "Size", "Project"), *rows])
    else:
        output.line(f"There is no environment in {context.settings.home}.")


def rollback(name: Name = None, json: Json = False) -> None:
    """Go back to an environment's previous generation.

    Examples:
      provision rollback my-env
    """
    name, context = environment_name(name, "rollback {}", destructive=True)
    prefix, verdict, changes = environments.rollback(context, name)
    if json:
        output.document({"prefix": prefix, "verdict": verdict, "changes": changes, "findings": []})
    else:
        output.line(f"{name} is now {prefix}, last found {verdict}.")
        output.changes(changes)


def remove(name: Name = None, force: Force = False, json: Json = False) -> None:
    """Delete an environment with all its generations.

    Examples:
      provision remove my-env
    """
    name, context = environment_name(name, "remove {}", destructive=True)
    removed = environments.remove(context, name, force=force)
    if json:
        output.document({"removed": removed, "findings": []})
    else:
        output.line(f"Removed {name}{' and its Jupyter kernel' * any(p.suffix == '.json' for p in removed)}.")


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
    removed, notes = environments.clean(here(destructive=True), force=force, with_cache=cache)
    if json:
        output.document({"removed": removed, "findings": notes})
    else:
        output.findings(notes)
        output.line("\n".join(f"Removed {prefix}" for prefix in removed) or "There was nothing to remove.")
