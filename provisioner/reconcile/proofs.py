"""Sets up the verification of a prefix for a goal, and says when an earlier one still holds."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.report import Report
from provisioner.envs import inventory, record
from provisioner.envs.environment import Environment
from provisioner.lock.model import LockedStack
from provisioner.lock.selection import Chosen
from provisioner.project.model import Project
from provisioner.reconcile.goal import Goal, Unmended
from provisioner.request.model import Overrides
from provisioner.target.host import Host
from provisioner.target.machine import Machine, inspect_machine

# Going back to a kept generation would spend most of its time importing this.
if TYPE_CHECKING:
    from provisioner.verify.verification import Proof

_SEARCHED = "No amendment mended it. Choose the packages yourself with --with and --without."
_NOT_SEARCHED = "Without --no-mend, provision looks for packages and releases that mend it."


def check_gpu(goal: Goal, stack: LockedStack) -> None:
    if goal.require_gpu and stack.entry.plan.accelerator != "cuda":
        message = "--require-gpu was given, but the plan is for the CPU."
        raise BadInput(message, "Name a GPU machine.", cause=Cause.NO_DRIVER, more=goal.target.notes)


def proof_of(
    context: Context,
    goal: Goal,
    hosts: tuple[Host, ...],
    prefix: Path,
    overrides: Overrides,
    stack: LockedStack,
    *,
    stored: record.Record | None = None,
    unchanged: bool = False,
    base: Environment | None = None,
) -> "Proof":
    """The checks that `base` passed still count, if the stack only adds what cannot affect them."""
    from provisioner.verify import additions, verification

    job = verification.VerifyJob(
        name=goal.name,
        prefix=prefix,
        stack=stack,
        hosts=hosts,
        machine=_machine_for(stack),
        project=goal.project.root if goal.project else None,
        check=overrides.check,
        entries=(overrides.entries or _script(goal.project)) if goal.start else None,
        command=goal.command,
        remedy=goal.remedy or (_SEARCHED if goal.mend else _NOT_SEARCHED),
        stored=stored,
        unchanged=unchanged,
    )
    if base and is_settled(goal, base, hosts) and additions.is_inert(base, prefix, overrides, stack):
        return additions.AdditionProof(context, job, base)
    return verification.Proof(context, job)


def is_settled(goal: Goal, found: Environment, hosts: tuple[Host, ...]) -> bool:
    """Whether its last report still holds for these machines and this one."""
    stored, machine = found.record, _machine_for(found.stack)
    # With a GPU here, an earlier run that could not use it settles nothing.
    verdicts = ("cpu-verified", "gpu-verified" if machine and machine.devices else "gpu-untested")
    return (
        not goal.require_gpu
        and stored.report.verdict in verdicts
        and (stored.hosts, stored.verified_on) == (hosts, machine and machine.host)
        and stored.installed == installed(found.prefix)
    )


def record_of(goal: Goal, chosen: Chosen, report: Report, unmended: Unmended) -> record.Record:
    machine = _machine_for(chosen.stack) if goal.verify else None
    return record.Record(
        name=goal.name,
        stack=chosen.stack.entry.folder,
        project=goal.root,
        hosts=chosen.hosts,
        verified_on=machine.host if machine else None,
        installed=installed(Path(report.prefix)),
        report=report,
        unmended=unmended,
        invocation=goal.invocation,
        digest=chosen.lock.digest,
    )


def installed(prefix: Path) -> tuple[str, ...]:
    found = (*inventory.conda_packages(prefix).values(), *inventory.installed(prefix).values())
    return tuple(package.record.name for package in found)


def _script(project: Project | None) -> tuple[str, ...]:
    """A script that --project names, with its requirements in its header, is its own entry point."""
    if project and project.file and project.file.suffix == ".py" and project.file.name != "setup.py":
        return (os.path.relpath(project.file, project.root),)
    return ()


def _machine_for(stack: LockedStack) -> Machine | None:
    return inspect_machine() if stack.entry.plan.accelerator == "cuda" else None
