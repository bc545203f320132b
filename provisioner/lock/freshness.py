"""Whether a lock still matches its project, and which of its stacks serves a target."""

import hashlib
from collections.abc import Iterator, Sequence

import msgspec

from provisioner import sources, versions
from provisioner.catalog.catalog import Catalog
from provisioner.causes import Cause
from provisioner.findings import Finding, error, listed
from provisioner.lock.model import Lock, LockedStack
from provisioner.project.model import CondaRequirement, PipRequirement, Project
from provisioner.redact import redact
from provisioner.request import specs
from provisioner.request.model import Overrides
from provisioner.stack import rules
from provisioner.target.host import Host

STALE = Cause.LOCK_STALE
_FLAGS = {"python": "--python", "as_of": "--as-of", "with_": "--with", "without": "--without"}
_FLAGS |= {"extras": "--extra", "groups": "--group"}


def inputs(project: Project, catalog: Catalog) -> tuple[str, ...]:
    """What the project says, free of order, comments and addresses. Its date is left out: clones differ."""

    def text(requirement: PipRequirement | CondaRequirement) -> str:
        if isinstance(requirement, CondaRequirement):
            channel = sources.channel_name(requirement.channel)
            return "conda " + specs.conda_text(msgspec.structs.replace(requirement, channel=channel))
        if requirement.url:
            requirement = msgspec.structs.replace(
                requirement, url=f"url {_digest(redact(requirement.url))[:12]}"
            )
        return specs.pip_text(requirement) + (f"; {requirement.marker}" if requirement.marker else "")

    def about_the_stack(hint: PipRequirement | CondaRequirement) -> bool:
        return (
            bool(catalog.framework_of(catalog.conda.pypi_name(hint.name)))
            or hint.name in catalog.conda.flavours
        )

    own_pins = sorted(text(constraint) for constraint in project.constraints if not constraint.firm)
    lines = [
        *(f"python {preference.specifier}" for preference in project.pythons),
        *map(text, project.requirements),
        *map(text, project.conda),
        *(f"constraint {text(constraint)}" for constraint in project.constraints if constraint.firm),
        *(f"override {text(override)}" for override in project.overrides),
        *(f"hint {text(hint)}" for hint in project.hints if about_the_stack(hint)),
        *(f"index {_digest(redact(i.url))[:12]}" for i in project.indexes if "://" in i.url),
        *(f"channel {_digest(redact(channel))[:12]}" for channel in project.channels),
        *(f"variable {name}={redact(value)}" for name, value in project.variables),
        *([f"its own lock {_digest(*own_pins)[:12]}"] if own_pins else []),
        *([f"package {project.name}".strip()] if project.installable else []),
    ]
    return tuple(sorted(set(lines)))


def digest(lines: Sequence[str], overrides: Overrides) -> str:
    return _digest(*lines, *(f"{flag} {_shown(getattr(overrides, field))}" for field, flag in _FLAGS.items()))


def staleness(lock: Lock, lines: Sequence[str], overrides: Overrides) -> tuple[Finding, ...]:
    """Why the lock does not match these inputs. Empty if it does."""
    reasons = []
    for verb, names in (
        ("now asks", set(lines) - set(lock.inputs)),
        ("no longer asks", set(lock.inputs) - set(lines)),
    ):
        if names:
            reasons.append(f"The project {verb} for {listed(sorted(names), 6)}.")
    for field, flag in _FLAGS.items():
        locked, wanted = _shown(getattr(lock.overrides, field)), _shown(getattr(overrides, field))
        if locked != wanted:
            reasons.append(f"It was made with {flag} {locked or 'unset'}, not {wanted or 'unset'}.")
    if not reasons and lock.digest != digest(lines, overrides):
        reasons.append("Its digest does not match its own inputs.")
    return tuple(
        error(STALE, f"The lock is stale. {reason}", "Run `provision lock` again.") for reason in reasons
    )


def misfits(stack: LockedStack, hosts: Sequence[Host], catalog: Catalog) -> tuple[Finding, ...]:
    """Why the stack does not serve these hosts. Empty if it does."""
    return (*rules.violations(stack.entry.stack, hosts, catalog), *_beyond_the_rules(stack, hosts))


def _beyond_the_rules(stack: LockedStack, hosts: Sequence[Host]) -> Iterator[Finding]:
    plan = stack.entry.plan
    if any(host.gpus for host in hosts) and not any(host.gpus for host in plan.hosts) and not plan.frameworks:
        yield error(Cause.CPU_ONLY_BUILD, "It was locked for a machine with no GPU.")
    needed = stack.entry.glibc
    for host in hosts:
        if versions.older(host.glibc, needed):
            yield error(
                Cause.GLIBC_TOO_OLD, f"Its packages need glibc {needed}; {host.name} has {host.glibc}."
            )


def _shown(value: object) -> str:
    return redact(" ".join(sorted(value)) if isinstance(value, tuple) else str(value or ""))


def _digest(*lines: str) -> str:
    return hashlib.sha256("\n".join(lines).encode(errors="replace")).hexdigest()
