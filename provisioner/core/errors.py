"""Failures that end a command, one class for each exit status."""

from msgspec.structs import replace

from provisioner.core.causes import Cause
from provisioner.core.failures import Failure, Kind
from provisioner.core.findings import Finding, error

INTERRUPTED = 130
"""The exit status after Ctrl-C."""


class ProvisionError(Exception):
    """Names a cause and the next step. `more` holds further findings, reported after the first."""

    exit_status = 1
    default_cause = Cause.INSTALL_FAILED
    kind = Kind.OTHER

    def __init__(
        self,
        message: str,
        remedy: str = "",
        *,
        cause: Cause | None = None,
        more: tuple[Finding, ...] = (),
        failure: Failure | None = None,
    ) -> None:
        super().__init__(message)
        self.findings = (error(cause or self.default_cause, message, remedy), *more)
        self.failure = replace(failure or Failure(self.kind), message=message)


class BadInput(ProvisionError):
    exit_status = 2
    default_cause = Cause.BAD_INPUT


class NoStack(ProvisionError):
    exit_status = 3
    default_cause = Cause.PIN_CONFLICT
    kind = Kind.NO_PLAN
    offers: tuple[str, ...] = ()
    """The nearest things that work, which the remedy also names."""


class InstallFailed(ProvisionError):
    exit_status = 4


class Unresolvable(InstallFailed):
    """A resolver saw every source and found no answer, so other input might succeed."""

    default_cause = Cause.PIN_CONFLICT


class SourceUnavailable(InstallFailed):
    """A source did not answer, so the failure says nothing about whether the packages exist or fit."""

    default_cause = Cause.SOURCE_UNAVAILABLE
    kind = Kind.NETWORK


class InUse(ProvisionError):
    default_cause = Cause.IN_USE
