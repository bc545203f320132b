"""What provision tells its user: findings, and the checks that produce them."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from provisioner.core.causes import Cause

Severity = Literal["error", "warning", "info"]
Status = Literal["pass", "fail", "skip"]


class Finding(Struct, frozen=True):
    cause: Cause
    severity: Severity
    message: str
    remedy: str = ""


class Check(Struct, frozen=True):
    """One question asked of a stack or an environment. `skip` means that it could not be answered."""

    name: str
    status: Status
    detail: str
    findings: tuple[Finding, ...] = ()
    is_stored: bool = False
    """Whether it was taken over from an earlier verification, whose date `detail` then gives."""


def error(cause: Cause, message: str, remedy: str = "") -> Finding:
    return Finding(cause, "error", message, remedy)


def warning(cause: Cause, message: str, remedy: str = "") -> Finding:
    return Finding(cause, "warning", message, remedy)


def info(cause: Cause, message: str, remedy: str = "") -> Finding:
    return Finding(cause, "info", message, remedy)


def listed(names: Sequence[str], most: int = 5) -> str:
    """For a message: the first few, and a count of the rest."""
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest} more" if rest > 0 else "")


def judged(name: str, findings: Iterable[Finding], detail: str) -> Check:
    """A check that fails if any finding is an error, and otherwise passes with `detail`."""
    found = distinct(findings)
    errors = [finding.message for finding in found if finding.severity == "error"]
    return Check(name, "fail" if errors else "pass", " ".join(errors) or detail, found)


def distinct(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Removes repeats and puts the most severe findings first. The order within a severity is kept."""
    order = ("error", "warning", "info")
    return tuple(sorted(dict.fromkeys(findings), key=lambda finding: order.index(finding.severity)))
