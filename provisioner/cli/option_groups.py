"""Lets commands share groups of options, each group a dataclass whose fields are the options."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import typer

Command = Callable[..., int | None]


def register(app: typer.Typer, command: Command) -> None:
    summary, _, examples = (inspect.getdoc(command) or "").partition("\n\nExamples:\n")
    epilog = f"\b\nExamples:\n{examples}" if examples else None
    app.command(command.__name__.strip("_"), help=summary, epilog=epilog)(_flattened(command))


def _flattened(command: Command) -> Command:
    """The command as typer wants it, with one parameter for each field of a group."""
    groups = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()  # type: ignore[arg-type]
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def call(**values: Any) -> int | None:
        for name, group in groups.items():
            fields = {field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            values[name] = group(**fields)  # type: ignore[operator]
        return command(**values)

    keywords = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    call.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in keywords}
    return call
