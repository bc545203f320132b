"""The commands that change one environment's packages."""

import shlex
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from provisioner.cli.options import (
    Json,
    Many,
    NameOption,
    NoVerify,
    RequireGpu,
    SourceOptions,
    Verbose,
    check_text,
    environment_name,
)
from provisioner.cli.progress import keep_log
from provisioner.cli.projects import NoMend, show_outcome
from provisioner.core.errors import BadInput
from provisioner.target.resolve import Target

if TYPE_CHECKING:
    from provisioner.commands.common.generations import Goal

Save = Annotated[bool, Option("--save", help="Edit the project's dependency file.")]
NoEntry = Annotated[bool, Option("--no-entry", help="Do not start the project.")]


def add(
    specs: Annotated[list[str], Argument(metavar="SPEC...", help="As pip takes it, or conda-forge::NAME.")],
    sources: SourceOptions,
    name: NameOption = None,
    save: Save = False,
    # So that a hint to "add --with SPEC" holds here too.
    with_: Annotated[Many, Option("--with", hidden=True)] = None,
    no_verify: NoVerify = False,
    require_gpu: RequireGpu = False,
    no_entry: NoEntry = False,
    no_mend: NoMend = False,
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
    order = _order(name, verify=not no_verify, require_gpu=require_gpu, start=not no_entry, mend=not no_mend)
    return show_outcome(name, add_command.add(context, order, specs, save=save), json, verbose=verbose)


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
    order = _order(name, verify=not no_verify, require_gpu=require_gpu, start=not no_entry, mend=False)
    return show_outcome(name, add_command.drop(context, order, packages, save=save), json, verbose=verbose)


def _usage(command: str, words: list[str]) -> str:
    return f"{command} {shlex.join(words)} -n {{}}"


def _order(name: str, *, verify: bool, require_gpu: bool, start: bool, mend: bool) -> "Goal":
    from provisioner.commands.common.generations import Goal

    if require_gpu and not verify:
        raise BadInput("--require-gpu contradicts --no-verify.", "Drop one of them.")
    return Goal(name=name, target=Target(()), verify=verify, require_gpu=require_gpu, start=start, mend=mend)
