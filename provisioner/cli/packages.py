"""The commands that change one environment's packages."""

import shlex
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from provisioner.cli import output
from provisioner.cli.options import (
    NO_NAME,
    Json,
    Many,
    NameOption,
    NoVerify,
    RequireGpu,
    RunName,
    SourceOptions,
    Verbose,
    check_text,
    environment_name,
)
from provisioner.cli.progress import keep_log
from provisioner.cli.projects import Budget, MendOptions, show_outcome
from provisioner.core.errors import BadInput
from provisioner.core.redact import conceal
from provisioner.core.report import RunResult

if TYPE_CHECKING:
    from provisioner.reconcile.goal import Goal

Save = Annotated[bool, Option("--save", help="Edit the project's dependency file.")]
NoEntry = Annotated[bool, Option("--no-entry", help="Do not start the project.")]


def add(
    specs: Annotated[list[str], Argument(metavar="SPEC...", help="As pip takes it, or conda-forge::NAME.")],
    sources: SourceOptions,
    mending: MendOptions,
    name: NameOption = None,
    save: Save = False,
    # So that a hint to "add --with SPEC" holds here too.
    with_: Annotated[Many, Option("--with", hidden=True)] = None,
    no_verify: NoVerify = False,
    require_gpu: RequireGpu = False,
    no_entry: NoEntry = False,
    verbose: Verbose = False,
    json: Json = False,
) -> int:
    """Add packages to an environment: lock, build and verify it.

    Examples:
      provision add einops 'numpy<2'
      provision add conda-forge::ffmpeg -n my-env
      provision add wandb --save
    """
    from provisioner.commands import add as add_command

    specs = [*specs, *(with_ or ())]
    check_text(*specs)
    name, context = environment_name(name, _usage("add", specs), sources, of_project=True)
    keep_log(context.settings.home, name)
    goal = _goal(name, mending, verify=not no_verify, require_gpu=require_gpu, start=not no_entry)
    return show_outcome(name, add_command.add(context, goal, specs, save=save), json, verbose=verbose)


def drop(
    packages: Annotated[list[str], Argument(metavar="PKG...", help="Their names.")],
    sources: SourceOptions,
    name: NameOption = None,
    save: Save = False,
    no_verify: NoVerify = False,
    require_gpu: RequireGpu = False,
    no_entry: NoEntry = False,
    verbose: Verbose = False,
    json: Json = False,
) -> int:
    """Take packages out of an environment, with what only they need.

    Examples:
      provision drop einops
      provision drop wandb --save
    """
    from provisioner.commands import add as add_command

    name, context = environment_name(name, _usage("drop", packages), sources, of_project=True)
    keep_log(context.settings.home, name)
    goal = _goal(
        name, MendOptions(no_mend=True), verify=not no_verify, require_gpu=require_gpu, start=not no_entry
    )
    return show_outcome(name, add_command.drop(context, goal, packages, save=save), json, verbose=verbose)


def mend(
    name: RunName,
    command: Annotated[list[str], Argument(metavar="-- CMD...")],
    sources: SourceOptions,
    budget: Budget = "10m",
    verbose: Verbose = False,
    json: Json = False,
) -> int:
    """Change packages until your command gets past its error.

    Examples:
      provision mend -- python train.py --data /scratch/imagenet
      provision mend my-env --budget 30m -- 'cd tools && python fit.py'
    """
    from provisioner.commands import mend as mend_command

    if NO_NAME not in (name, command[0]) or command == [NO_NAME]:
        raise BadInput("The command must follow `--`.", "For example: provision mend -- python train.py")
    command = [word for word in command if word != NO_NAME]
    check_text(*command)
    line = command[0] if len(command) == 1 else shlex.join(command)
    found, context = environment_name(
        None if name == NO_NAME else name, f"mend {{}} -- {shlex.join(command)}", sources, of_project=True
    )
    keep_log(context.settings.home, found)
    goal = _goal(found, MendOptions(budget=budget), verify=True, require_gpu=False, start=True)
    outcome = mend_command.mend(context, goal, line)
    if not isinstance(outcome, RunResult):
        return show_outcome(found, outcome, json, verbose=verbose)
    if json:
        output.document({"name": found, "project": {"run": outcome}, "changes": [], "findings": []})
    else:
        how = f"stopped, as it {outcome.detail}" if outcome.status == "stopped" else outcome.detail
        output.line(conceal(f"`{line}` {how}. Nothing was changed."))
    return int(outcome.status == "stopped")


def _usage(command: str, words: list[str]) -> str:
    return f"{command} {shlex.join(words)} -n {{}}"


def _goal(name: str, mending: MendOptions, *, verify: bool, require_gpu: bool, start: bool) -> "Goal":
    from provisioner.reconcile.goal import Goal

    if require_gpu and not verify:
        raise BadInput("--require-gpu contradicts --no-verify.", "Drop one of them.")
    return Goal(
        name=name,
        verify=verify,
        require_gpu=require_gpu,
        start=start,
        mend=not mending.no_mend,
        budget=mending.seconds,
    )
