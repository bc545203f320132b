"""Whether a lock still matches its project, and which of its stacks serves a target."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.catalog.tables import matches
from provisioner.core import sources, versions
from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, error, listed
from provisioner.core.redact import is_secret, redact
from provisioner.lock import inputs
from provisioner.lock.model import Lock, LockedStack
from provisioner.project import digests
from provisioner.project.model import Project
from provisioner.request import specs
from provisioner.request.model import Overrides, applies
from provisioner.stack import rules
from provisioner.target.host import Host

_FLAGS = {"python": "--python", "as_of": "--as-of", "with_": "--with", "without": "--without"}
_FLAGS |= {"extras": "--extra", "groups": "--group"}


def sealed(project: Project, overrides: Overrides, stacks: Sequence[LockedStack]) -> Lock:
    """A lock of these stacks, with the digests and checksums that later show whether it is stale."""
    lines = inputs.of_project(project)
    return Lock(
        digest=digest(lines, overrides),
        inputs=lines,
        files=project.digests,
        overrides=overrides,
        stacks=tuple(replace(s, entry=replace(s.entry, checksum=_checksum(s))) for s in stacks),
    )


def digest(lines: Sequence[str], overrides: Overrides) -> str:
    shown = (f"{flag} {_shown(getattr(overrides, field))}" for field, flag in _FLAGS.items())
    return inputs.digest(*lines, *shown, *(["--nvcc"] if overrides.nvcc else []))


def staleness(lock: Lock, project: Project | None, overrides: Overrides, catalog: Catalog) -> list[str]:
    """Why the lock does not match the project and the overrides. Empty if it does."""
    reasons = list(project_changes(lock, project)) if project else []
    for field, flag in _FLAGS.items():
        locked, wanted = _shown(getattr(lock.overrides, field)), _shown(getattr(overrides, field))
        if locked != wanted:
            reasons.append(f"It was made with {flag} {locked or 'unset'}, not {wanted or 'unset'}.")
    if lock.overrides.nvcc != overrides.nvcc:
        reasons.append(f"It was made {'with' if lock.overrides.nvcc else 'without'} --nvcc.")
    if not reasons and lock.digest != digest(lock.inputs, overrides):
        reasons.append("Its digest does not match its own inputs.")
    return reasons or [reason for s in lock.stacks for reason in _broken_pins(s, project, overrides, catalog)]


def project_changes(lock: Lock, project: Project) -> Iterator[str]:
    """How the project has changed since it was locked.

    Yields nothing if its dependency files are unchanged, or if the lock still satisfies them.
    """
    if lock.files and digests.are_unchanged(project, lock.files):
        return
    for verb, lines in zip(("now asks", "no longer asks"), inputs.differences(lock, project), strict=True):
        if lines:
            yield f"The project {verb} for {listed(sorted(lines), 6)}."


def edits(lock: Lock) -> Iterator[str]:
    """Yields each sign that the lock's package lists were changed after they were written."""
    for stack in lock.stacks:
        for p in stack.pip:
            release = re.search(r"-(\d[^-]*?)(?:-.*\.whl|\.tar\.gz|\.zip)$", unquote(p.file))
            named = versions.parsed(release[1].replace("_", "+")) if release and not p.url else None
            # An extension's wheel names its CUDA and framework only in the file name, not in its version.
            if named and versions.parsed(p.version) not in (
                named,
                versions.parsed(named.public) if p.source == sources.EXTENSIONS else named,
            ):
                yield f"It pins {p.requirement}, but to the file {p.file}."
        if stack.entry.checksum not in ("", _checksum(stack)):
            yield f"The packages of {stack.entry.folder} were edited, or come from another run."


def _broken_pins(
    stack: LockedStack, project: Project | None, overrides: Overrides, catalog: Catalog
) -> Iterator[str]:
    """Yields the pins that break a requirement or the plan.

    Only requirements that reach the resolver unchanged are checked.
    """
    plan, added = stack.entry.plan, [specs.parse_with(text) for text in overrides.with_]
    outranked = {r.name for r in (*added, *(project.overrides if project else ()))}
    # What was read from a setup.py that computes its requirements is a guess. The lock has the real ones.
    declared = [r for r in project.declared if r.origin.file != project.setup_script] if project else []
    written = [r for r in (*declared, *project.constraints) if r.name not in outranked] if project else []
    locked = {
        p.name: unquote(p.file).split("-")[1]
        if p.source == sources.EXTENSIONS and "-" in p.file
        else p.version
        for p in stack.pip
        if not p.url
    }
    for r in (*written, *([] if project and project.overrides else added)):
        replaced = (
            catalog.framework_of(r.name)
            or r.name in catalog.library_of_wheel
            or r.name in catalog.packages.in_python
        )
        replaced = replaced or matches(r.name, catalog.conda.follows_framework)
        if replaced or r.machine or not r.firm or r.name not in locked:
            continue
        if applies(r.marker, plan.python, plan.hosts[0].arch) and not versions.admits(
            r.specifier, locked[r.name]
        ):
            yield f"It pins {r.name} {locked[r.name]}, but {r.origin} asks for {r.name}{r.specifier}."
    for name, version in stack.entry.stack.packages.items():
        if name in locked and versions.parsed(locked[name]).public != versions.parsed(version).public:
            yield f"It pins {name} {locked[name]}, but its plan has {version}."


def has_inputs_of(lock: Lock, project: Project) -> bool:
    """Whether the lock was made for this project, or for one with the same requirements."""
    return not any(project_changes(lock, project))


def options(overrides: Overrides) -> Iterator[str]:
    """The overrides that affect resolving, as the words of a command line."""
    for field, flag in _FLAGS.items():
        given = getattr(overrides, field)
        for value in given if isinstance(given, tuple) else filter(None, [given]):
            yield from (flag, str(value))
    yield from ["--nvcc"] if overrides.nvcc else ()


def every_option(overrides: Overrides) -> Iterator[str]:
    """Like `options`, plus those that do not affect resolving.

    A secret is given as `--env NAME` with no value, which keeps the value that it has.
    """
    yield from options(overrides)
    for flag, values in (
        ("--env", [k if is_secret(k, v) else f"{k}={v}" for k, v in overrides.variables.items()]),
        ("--check", [overrides.check] if overrides.check else []),
        ("--entry", overrides.entries),
    ):
        yield from (word for value in values for word in (flag, value))


def stale(reason: str, command: str) -> Finding:
    return error(Cause.LOCK_STALE, f"The lock is stale. {reason}", f"Run `{command}`.")


def _checksum(stack: LockedStack) -> str:
    return inputs.digest(
        *(f"{p.source} {p.file} {p.sha256}" for p in stack.conda),
        *sorted(f"{p.requirement} {p.source} {p.sha256}" for p in stack.pip),
    )


def _public(text: str) -> str:
    return redact(text, every_login=True)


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
    return _public(" ".join(sorted(value)) if isinstance(value, tuple) else str(value or ""))
