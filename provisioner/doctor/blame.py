"""Finds the root cause of several faults. It is either one of them, or a variable in the user's shell."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from provisioner.context import Step
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, error, warning
from provisioner.doctor import shells
from provisioner.doctor.examination import Examination
from provisioner.verify import leaks

# When several rules fail, these causes explain the others.
_ROOTS = (
    Cause.LIBRARY_SHADOWED,
    Cause.FRAMEWORK_PAIR_MISMATCH,
    Cause.CPU_ONLY_BUILD,
    Cause.DRIVER_TOO_OLD,
    Cause.CUDNN_MAJOR_MISMATCH,
)
_BREAKERS = {None: "Something in your shell", "PYTHONNOUSERSITE": "A package in ~/.local"}

Examine = Callable[[Mapping[str, str]], Examination]
"""Examines the environment under these variables."""


def root_first(finding: Finding) -> int:
    return _ROOTS.index(finding.cause) if finding.cause in _ROOTS else len(_ROOTS)


def shell_faults(
    in_shell: Examination,
    in_clean: Examination,
    own: Mapping[str, Path],
    cure: str,
    examine: Examine,
    step: Step,
) -> list[Finding]:
    """Compares the examination in the user's shell with the one in a clean shell, and reports differences.

    `own` holds the environment's own CUDA files, and `cure` is the advice that mends the environment itself.
    """
    own_faults = {(finding.cause, finding.message) for finding in in_clean.errors}
    added = [finding for finding in in_shell.errors if (finding.cause, finding.message) not in own_faults]
    if not added:
        note = "It works only with something that your shell sets. In a clean one: "
        needed = [] if in_shell.errors else in_clean.errors[:1]
        return [warning(fault.cause, note + fault.message, cure) for fault in needed]
    theirs, clean = in_shell.interpreter.environ, in_clean.interpreter.environ
    with step("Finding the variable at fault"):
        culprit = _culprit(theirs, clean, added, examine)
    first = min(added, key=root_first)
    cause, evidence = first.cause, first.message
    folders = theirs.get(culprit, "") if culprit == "LD_LIBRARY_PATH" else ""
    rivals = leaks.rivals(folders, in_shell.interpreter.prefix, own)
    if rivals and cause != Cause.LIBRARY_SHADOWED:
        cause = Cause.LIBRARY_SHADOWED
        evidence = f"It puts {', '.join(map(str, rivals[:3]))} before the environment's own. {evidence}"
    breaker = _BREAKERS.get(culprit, f"Your shell's {culprit}")
    message = f"{breaker} breaks it. {evidence}"
    if in_clean.errors:
        return [error(cause, message, cure)]
    return [error(cause, f"{message} The environment itself is sound.", _shell_cure(culprit, clean))]


def _culprit(
    environ: Mapping[str, str], clean: Mapping[str, str], added: Sequence[Finding], examine: Examine
) -> str | None:
    """Resets the suspect variables to their clean values one after another, keeping the earlier resets.

    Returns the first variable whose reset makes one of the `added` faults go away.
    """
    for name in shells.SUSPECTS:
        if environ.get(name) != clean.get(name):
            others = {key: value for key, value in environ.items() if key != name}
            environ = others | ({name: clean[name]} if name in clean else {})
            if set(added) - set(examine(environ).errors):
                return name
    return None


def _shell_cure(variable: str | None, clean: Mapping[str, str]) -> str:
    if variable is None:
        return "Start from a clean shell: module purge, or env -i bash."
    command = (
        f"export {variable}={shlex.quote(clean[variable])}" if variable in clean else f"unset {variable}"
    )
    return f"Unload the module or drop the line that sets it, or run: {command}"
