"""The `plan` command."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from provisioner.commands.common import default_name, lock_inputs
from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, NoStack
from provisioner.core.findings import Finding, distinct, info
from provisioner.lock import folder, freshness
from provisioner.lock.amendments import Action
from provisioner.lock.model import Lock
from provisioner.project.model import Project
from provisioner.request import additions
from provisioner.request.model import Overrides, Request
from provisioner.resolve.first_plans import first_plan, host_groups, request_for
from provisioner.stack.plan import Plan
from provisioner.target.host import Host
from provisioner.target.resolve import Target


class Planning(Struct, frozen=True):
    plans: tuple[Plan, ...]
    findings: tuple[Finding, ...]


def earlier_lock(context: Context, path: Path, given: Overrides) -> tuple[Lock | None, Overrides]:
    """The lock that a `create` with no NAME would start from, and the options that it would then have."""
    with contextlib.suppress(BadInput):  # `create` would ask for a name, or replace what is damaged.
        name, _ = default_name.with_project(context, path, "create {}", locks_first=False)
        if folder.exists(place := lock_inputs.project_lock(path, name)):
            lock = folder.read_lock(place)
            return lock, lock_inputs.merged(lock.overrides, given)
        if prefix := context.store.current(name):
            from provisioner.envs.environment import read_environment

            if (found := read_environment(prefix)).record.project:
                same_date = found.lock.overrides.as_of == given.as_of
                return found.lock if same_date else None, additions.keeping(given, found.lock.overrides)
    return None, given


def plan(
    context: Context, project: Project, overrides: Overrides, target: Target, earlier: Lock | None = None
) -> Planning:
    plans, findings = [], [*target.notes, *lock_inputs.disclosed(context, project, None, overrides)]
    for hosts in host_groups(context, project, overrides, target.hosts):
        continued = _continued(context, project, overrides, hosts, earlier) if earlier else None
        request = continued[0] if continued else request_for(context, project, overrides, hosts)
        plans.append(continued[1] if continued else first_plan(context, request, hosts))
        findings += (*plans[-1].findings, *request.notes)
        if not continued and request.date_is_guess and any(versions.exact(r.specifier) for r in request.pip):
            message = "`create` looks up the dates of the project's pins, so it may take another date."
            findings.append(info(Cause.PROJECT_DATE, message, "To fix the date for both, give --as-of."))
    return Planning(tuple(plans), distinct(findings))


def _continued(
    context: Context, project: Project, overrides: Overrides, hosts: Sequence[Host], lock: Lock
) -> tuple[Request, Plan] | None:
    """Keeps the lock's choices and repairs. None if it has no such stack, or they leave no plan."""
    from provisioner.resolve.attempt import starting_from
    from provisioner.resolve.planner import Planner
    from provisioner.resolve.previous import Previous, stack_for

    if not (stack := stack_for(hosts, lock, context.catalog)):
        return None
    is_fresh = not freshness.staleness(lock, project, overrides, context.catalog)
    previous = Previous(stack, keeps_date=is_fresh)
    planner = Planner(context, project, overrides, hosts, previous, asks_conda=False)
    amendments = previous.amendments(planner.decided)
    amendments += [
        each for each in stack.entry.amendments if is_fresh and each.action is Action.PLAN_FRAMEWORK
    ]
    with contextlib.suppress(NoStack):
        return planner.plan(starting_from(planner.first_request(), amendments))
    return None
