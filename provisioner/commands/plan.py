"""The `plan` command."""

from msgspec import Struct

from provisioner.commands.common import lock_inputs
from provisioner.context import Context
from provisioner.core.findings import Finding, distinct
from provisioner.project.model import Project
from provisioner.request.model import Overrides
from provisioner.resolve.first_plans import first_plan, host_groups, request_for
from provisioner.stack.plan import Plan
from provisioner.target.resolve import Target


class Planning(Struct, frozen=True):
    plans: tuple[Plan, ...]
    findings: tuple[Finding, ...]


def plan(context: Context, project: Project, overrides: Overrides, target: Target) -> Planning:
    plans, findings = [], [*target.notes, *lock_inputs.disclosed(context, project, None, overrides)]
    for hosts in host_groups(context, project, overrides, target.hosts):
        request = request_for(context, project, overrides, hosts)
        plans.append(first_plan(context, request, hosts))
        findings += (*plans[-1].findings, *request.notes)
    return Planning(tuple(plans), distinct(findings))
