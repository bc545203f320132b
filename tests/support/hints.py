"""Finds the provision commands that a hint offers, and checks that they can be pasted."""

import re
import shlex

import typer

from provisioner.cli import options
from provisioner.cli.commands import assemble

_OFFERED = re.compile(r"`(provision [^`]+)`|run(?: for example)?: (provision .*)$", re.MULTILINE)
_PLACEHOLDER = re.compile(r"NAME|PACKAGE|PKG|SPEC")


def commands_in(text):
    """Each as the words after `provision`, up to the next shell operator."""
    for found in _OFFERED.finditer(text):
        for command in re.split(r" (?:&&|\||2>&1 \|) ", found[1] or found[2]):
            if command.startswith("provision "):
                yield shlex.split(command)[1:]


def check_hints(text):
    """The real parser reads each command in the hints of this output. None is run."""
    for words in commands_in("\n".join(re.findall(r"(?m)^  hint: (.*)", text))):
        assert not any(map(_PLACEHOLDER.fullmatch, words)), f"A placeholder in {words}"
        command, rest = typer.main.get_command(assemble(words)), list(options.with_optional_values(words))
        while rest and rest[0] in getattr(command, "commands", ()):
            command = command.commands[rest.pop(0)]
        # A hint may also just name a command, as in "use `provision add`".
        if rest and "--help" not in rest:
            command.make_context("provision", rest)
