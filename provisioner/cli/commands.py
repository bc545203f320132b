"""The table of commands.

Only the command that was asked for is built, because building all of them takes a tenth of the time of a
`plan`.
"""

import importlib
from collections.abc import Sequence
from typing import Annotated

import typer

from provisioner import __version__
from provisioner.cli.option_groups import register

# The functions of each module, in the order of --help.
_COMMANDS = {
    "projects": ("create", "plan", "lock"),
    "packages": ("add", "drop", "mend"),
    "show": ("show",),
    "environments": ("run", "activate", "verify", "rebuild", "list_", "rollback", "remove", "clean"),
    "machines": ("detect",),
    "doctor": ("doctor", "report"),
    "explain": ("explain",),
    "exports": ("export",),
    "bundles": ("bundle",),
}
# Modules whose functions are subcommands, as in `provision cluster detect`.
_GROUPS = {
    "cluster": ("Detect and verify on other nodes.", ("detect", "verify")),
    "catalog": ("The facts that plans rest on.", ("show", "refresh")),
}


def assemble(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        name="provision",
        help="Turns a repository and a GPU machine into an environment that is shown to work.",
        epilog="Start in a project's folder with: provision create",
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_start)
    every = [(module, function) for module, functions in _COMMANDS.items() for function in functions]
    asked = [(module, function) for module, function in every if function.strip("_") in arguments[:1]]
    for module, function in asked or every:
        _add(app, module, function)
    for module, (summary, functions) in () if asked else _GROUPS.items():
        group = typer.Typer()
        for function in functions:
            _add(group, module, function)
        app.add_typer(group, name=module, help=summary)
    return app


def _add(app: typer.Typer, module: str, function: str) -> None:
    register(app, getattr(importlib.import_module(f"provisioner.cli.{module}"), function))


def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version or context.invoked_subcommand is None:
        print(f"provision {__version__}" if version else context.get_help())
        raise typer.Exit
