"""Warns about what an export leaves out."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, info, warning
from provisioner.core.redact import conceal, is_secret
from provisioner.envs.activation import Activation
from provisioner.exports.model import Source
from provisioner.lock.placeholders import VARIABLE
from provisioner.stack.plan import Summary

CAUSE = Cause.NOT_EXPORTED


def of_packages(source: Source, *, expands: bool = True) -> Iterator[Finding]:
    """Notes on packages that an export cannot reproduce exactly.

    `expands` says whether the tools that read this format expand `${NAME}` in a URL.
    """
    yield from of_compat(source.stack.entry.plan)
    if used := sorted({name for package in source.stack.pip for name in VARIABLE.findall(package.url)}):
        message = f"Some URLs hold the variables {', '.join(used)}"
        if expands:
            yield info(CAUSE, f"{message}.", "Set them where pip or uv runs.")
        else:
            remedy = "Write in their values in a private copy, or use --format requirements."
            yield warning(CAUSE, f"{message}, which this format does not expand.", remedy)
    if local := source.stack.entry.local:
        names = ", ".join(package.name or "the project" for package in local)
        remedy = "Install each from its folder with `pip install --no-deps -e .`."
        yield warning(CAUSE, f"The project's own packages ({names}) are not included.", remedy)
    if source.stack.entry.root_on_path:
        yield warning(CAUSE, "The project's scripts need its root on the path.", "Add it to PYTHONPATH.")
    if built := ", ".join(package.name for package in source.stack.pip if not package.file.endswith(".whl")):
        message = f"Built from source, with today's build tools and not those of the lock's date: {built}."
        yield info(CAUSE, message)
    if (compiler := source.stack.entry.compiler) and compiler.packages:
        message = f"Other tools may fail to compile the CUDA extensions of {', '.join(compiler.packages)}."
        remedy = "Install those last, with `pip install --no-build-isolation`, or use `provision bundle`."
        yield warning(CAUSE, message, remedy)


def of_compat(plan: Summary) -> Iterator[Finding]:
    if plan.forward_compat:
        message = (
            f"This does not activate cuda-compat {plan.forward_compat}, which the target's driver needs."
        )
        remedy = "On those machines alone, put the environment's cuda-compat folder on LD_LIBRARY_PATH."
        yield warning(CAUSE, message, remedy)


def shareable(activation: Activation, *, line_breaks: bool = True) -> tuple[Activation, list[Finding]]:
    """The activation without the variables that cannot be exported, and notes on them.

    Those are credentials and, unless the format allows `line_breaks`, values that span lines.
    """
    reasons = {}
    for name, value in activation.variables:
        if is_secret(name, value) or (str(activation.prefix) not in value and conceal(value) != value):
            reasons[name] = "it looks like a credential"
        elif not line_breaks and re.search(r"[\r\n]", value):
            reasons[name] = "this format cannot hold its line break"
    kept = tuple(pair for pair in activation.variables if pair[0] not in reasons)
    notes = [
        warning(CAUSE, f"The variable {name} is left out: {reason}.", "Set it where the environment is used.")
        for name, reason in reasons.items()
    ]
    chosen = [
        *(each.variable for each in activation.defaults),
        *("LD_LIBRARY_PATH" for _ in activation.folders),
        *(["CUDA_HOME"] if activation.cuda_home else []),
    ]
    for name in dict.fromkeys(chosen):
        message = f"What the activation adds to {name} depends on the machine, and is left out."
        notes.append(info(CAUSE, message, "Set it where the environment is used."))
    return replace(activation, variables=kept), notes
