"""The variables and the check command that a project or somebody's lock brings along."""

import shlex
from collections.abc import Iterator, Mapping

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import matches
from provisioner.causes import Cause
from provisioner.errors import BadInput
from provisioner.findings import Finding, info, warning
from provisioner.redact import redact
from provisioner.request.model import Overrides


def harmless(variables: Mapping[str, str], catalog: Catalog) -> dict[str, str]:
    """Without those that make a shell or the loader run code."""
    return {
        name: value for name, value in variables.items() if not matches(name, catalog.variables_that_run_code)
    }


def notes(
    variables: Mapping[str, str], check: str | None, given: Overrides, catalog: Catalog
) -> Iterator[Finding]:
    """Shows what was brought. `given` is what the user typed, which needs no showing."""
    brought = {name: value for name, value in variables.items() if name not in given.variables}
    kept = harmless(brought, catalog)
    for name, value in brought.items():
        setting = _visible(shlex.quote(f"{name}={value}"))
        if name in kept:
            yield info(Cause.PROJECT_FILES, f"The project sets {setting}.")
        else:
            message = f"Left out the project's {name}, which makes a shell or the loader run code."
            yield warning(Cause.PROJECT_FILES, message, f"If you trust it, add: --env {setting}")
    if check and check != given.check:
        yield info(Cause.PROJECT_FILES, f"Verifying runs this check command: {_visible(check)}")


def check_storable(overrides: Overrides) -> None:
    """A lock holds each value exactly, and holds no credential."""
    values = {f"--env {name}": value for name, value in overrides.variables.items()}
    for option, value in (values | {"--check": overrides.check or ""}).items():
        if redact(value) != value:
            raise BadInput(
                f"{option} holds a URL with a login, key or token, and would be stored in the lock.",
                "Export it in your shell instead: `run` and the check get your variables.",
            )


def _visible(text: str) -> str:
    """A control character could hide the rest from a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
