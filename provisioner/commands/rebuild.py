"""Builds a new generation of an environment from its own lock."""

from pathlib import Path

from msgspec.structs import replace

from provisioner.commands import doctor
from provisioner.commands.common import generations, lock_inputs
from provisioner.commands.common.generations import Outcome
from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, NoStack
from provisioner.core.findings import warning
from provisioner.doctor import foreign
from provisioner.envs.environment import project_of, read_environment
from provisioner.lock.selection import choose_stack
from provisioner.reconcile.goal import Goal, Resolution
from provisioner.request.model import Overrides
from provisioner.target.machine import inspect_machine
from provisioner.target.resolve import Target


def rebuild(context: Context, goal: Goal, *, replan: bool) -> Outcome:
    """A goal with no hosts is for this machine's GPUs, or else for the machines that it was built for."""
    name, target = goal.name, goal.target
    with context.store.exclusive(name, context.step):
        found = read_environment(context.store.existing(name))
        if not target.hosts:
            machine, hosts = inspect_machine(), found.record.hosts
            here = machine.devices and not machine.fault and (replan or any(host.gpus for host in hosts))
            target = Target((machine.host,) if here else hosts)
        project, overrides = project_of(found), found.lock.overrides
        notes = [
            *lock_inputs.disclosed(
                context, project if replan else None, found.lock, Overrides(variables=overrides.variables)
            )
        ]
        notes += [
            warning(
                f.cause,
                f"On {found.record.date}, in the generation before: {f.message}",
                f"Run `provision verify {name}` on that GPU.",
            )
            for f in found.record.found(Cause.KERNEL_FAILED)[-1:]
        ]
        overrides = replace(overrides, entries=goal.overrides.entries or overrides.entries)
        remedy = (
            "" if replan else f"To look for releases that mend it, run: provision rebuild {name} --replan"
        )
        goal = replace(
            goal,
            project=project,
            overrides=overrides,
            target=target,
            notes=tuple(notes),
            remedy=remedy,
            invocation=found.record.invocation,
            deep=True,
        )
        if replan:
            if project is None or not (project.requirements or project.conda or overrides.with_):
                raise BadInput(
                    f"There is no project of {name} to solve again.", "Run `provision create`, or add --from."
                )
            return generations.apply(context, goal, Resolution(previous=found.lock))
        try:
            chosen = choose_stack(context.catalog, replace(found.lock, overrides=overrides), target)
        except NoStack as failure:
            first, *rest = failure.findings
            remedy = f"Run `provision rebuild {name} --replan` to solve again for this machine."
            raise NoStack(first.message, remedy, cause=first.cause, more=tuple(rest)) from failure
        return generations.apply(context, goal, chosen)


def take_over(context: Context, source: str, goal: Goal) -> tuple[Path, Outcome]:
    """Reads the environment that `source` names, and never writes to it."""
    prefix, root = doctor.locate(context, source), lock_inputs.no_project(context)
    root.mkdir(parents=True, exist_ok=True)
    overrides = replace(goal.overrides, check=None, as_of=None)  # The current folder's settings are not its.
    goal = replace(goal, project=foreign.project_of(prefix, root, context.catalog), overrides=overrides)
    with context.store.exclusive(goal.name, context.step):
        outcome = generations.apply(context, goal, Resolution())
    return prefix, replace(outcome, changes=foreign.changes(prefix, outcome.stack))
