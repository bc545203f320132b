"""The `lock` command: writes a lock for a team, updates it, or checks it."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from provisioner.context import Context
from provisioner.errors import BadInput, ProvisionError
from provisioner.findings import Finding, distinct, error
from provisioner.lock import folder, freshness
from provisioner.lock.changes import Change, differences
from provisioner.lock.model import Lock
from provisioner.project.model import Project
from provisioner.request.model import Overrides
from provisioner.target.host import Host
from provisioner.target.resolve import Target
from provisioner.workflows import choosing

EVERYTHING = "*"


class Written(Struct, frozen=True):
    lock: Lock
    changes: tuple[Change, ...]
    findings: tuple[Finding, ...]


def write(
    context: Context,
    output: Path,
    project: Project,
    overrides: Overrides,
    target: Target,
    previous: Lock | None,
    upgrade: Sequence[str],
) -> Written:
    from provisioner.resolve import locking, planning

    if output.exists() and not output.is_dir():
        raise BadInput(f"{output} is a file, but a lock is a folder.", "Give another --output.")
    lines = freshness.inputs(project, context.catalog)
    if (
        previous
        and not upgrade
        and not freshness.staleness(previous, lines, overrides)
        and _same_job(previous, target, context)
    ):
        lock = choosing.adopt(context, previous, output, project, overrides)
    else:
        redated = previous and previous.overrides.as_of != overrides.as_of
        kept = None if EVERYTHING in upgrade or redated else previous
        lock = locking.make_lock(context, project, overrides, target.hosts, previous=kept, upgrade=upgrade)
    folder.write_lock(output, lock)
    notes = [note for stack in lock.stacks for note in stack.entry.notes]
    notes += planning.request_for(context, project, overrides, lock.stacks[0].entry.plan.hosts).notes
    changes = tuple(differences(previous, lock)) if previous else ()
    return Written(lock, changes, distinct((*target.notes, *notes)))


def check(
    context: Context,
    output: Path,
    project: Project,
    lock: Lock | None,
    given: Overrides,
    target: Target | None,
) -> tuple[Finding, ...]:
    """Why the lock is stale. Uses no network."""
    if lock is None:
        return (error(freshness.STALE, f"There is no lock in {output}.", "Run `provision lock`."),)
    reasons = list(
        freshness.staleness(
            lock, freshness.inputs(project, context.catalog), choosing.merged(lock.overrides, given)
        )
    )
    for host in target.hosts if target else hosts_of(lock):
        try:
            choosing.choose_stack(context, lock, Target((host,)))
        except ProvisionError as failure:
            reasons += failure.findings
    return distinct(reasons)


def hosts_of(lock: Lock) -> tuple[Host, ...]:
    return tuple(host for stack in lock.stacks for host in stack.entry.plan.hosts)


def _same_job(lock: Lock, target: Target, context: Context) -> bool:
    allowed = set(context.settings.sources.allowed)
    sound = all(
        not freshness.misfits(s, s.entry.plan.hosts, context.catalog) and s.sources <= allowed
        for s in lock.stacks
    )
    return sound and set(hosts_of(lock)) == set(target.hosts)
