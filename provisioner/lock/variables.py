"""Handles the variables and the check command that come with a project or with someone else's lock."""

import os
import shlex
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import matches
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.findings import Finding, info, warning
from provisioner.core.redact import conceal, is_secret, redact
from provisioner.request.model import Overrides


def harmless(variables: Mapping[str, str], catalog: Catalog) -> dict[str, str]:
    """The variables, except those that make a shell or the loader run code."""
    return {
        name: value for name, value in variables.items() if not matches(name, catalog.variables_that_run_code)
    }


def placeholder(name: str) -> str:
    """What a lock or a record holds in place of a secret's value."""
    return f"${{{name}}}"


def without_secrets(overrides: Overrides) -> Overrides:
    public = {k: placeholder(k) if is_secret(k, v) else v for k, v in overrides.variables.items()}
    return replace(overrides, variables=public)


def as_stored(overrides: Overrides) -> Overrides:
    """The overrides as they may be written to disk: without secret values, and without logins in URLs."""
    with_, added = (tuple(map(redact, specs)) for specs in (overrides.with_, overrides.added))
    return replace(without_secrets(overrides), with_=with_, added=added)


def unknown_secrets(overrides: Overrides) -> list[str]:
    return [k for k, v in overrides.variables.items() if is_secret(k) and v == placeholder(k)]


def with_secrets(overrides: Overrides, values: Mapping[str, str]) -> Overrides:
    """Replaces the placeholders of secret variables with their `values`."""
    found = {name: values[name] for name in unknown_secrets(overrides) if name in values}
    return replace(overrides, variables=overrides.variables | found)


def unset_secrets(overrides: Overrides) -> Iterator[Finding]:
    for name in (name for name in unknown_secrets(overrides) if not os.environ.get(name)):
        yield warning(
            Cause.PROJECT_FILES,
            f"{name} is not set. The lock names it, and holds no secret's value.",
            f"Export it in your shell, or keep it with the environment: --env {name}=VALUE",
        )


def notes(
    variables: Mapping[str, str], check: str | None, given: Overrides, catalog: Catalog
) -> Iterator[Finding]:
    """Tells the user which variables and check came with the project. Those in `given` are the user's own."""
    brought = {name: value for name, value in variables.items() if name not in given.variables}
    kept = harmless(brought, catalog)
    for name, value in brought.items():
        if value == placeholder(name) and is_secret(name):
            continue
        setting = _visible(name if is_secret(name, value) else shlex.quote(f"{name}={value}"))
        if name in kept:
            yield info(Cause.PROJECT_FILES, f"The project sets {setting}.")
        else:
            message = f"Left out the project's {name}, which makes a shell or the loader run code."
            yield warning(Cause.PROJECT_FILES, message, f"If you trust it, add: --env {setting}")
    if check and check != given.check:
        yield info(Cause.PROJECT_FILES, f"Verifying runs this check command: {_visible(check)}")


def check_storable(overrides: Overrides) -> None:
    """Refuses a variable or a check that contains a credential, because the lock would store it verbatim."""
    for name, value in overrides.variables.items():
        if not is_secret(name, value) and conceal(value) != value:
            raise BadInput(
                f"--env {name} holds a login, key or token, and would be stored in the lock.",
                "Export it in your shell instead: `run` and the check get your variables.",
            )
    if overrides.check and conceal(overrides.check) != overrides.check:
        raise BadInput(
            "--check holds a login, key or token, and would be stored in the lock.",
            "Give the secret as --env MY_TOKEN=VALUE, and write --check in single quotes with $MY_TOKEN.",
        )


def _visible(text: str) -> str:
    """Escapes control characters, which could hide the rest of the text in a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
