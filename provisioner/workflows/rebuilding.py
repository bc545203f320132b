"""Builds a new generation of an environment from its own lock."""

from pathlib import Path

from msgspec.structs import replace

from provisioner.context import Context
from provisioner.envs.environment import Environment, open_environment, project_of
from provisioner.errors import BadInput, NoStack
from provisioner.lock.changes import Change
from provisioner.target.machine import inspect_machine
from provisioner.target.resolve import Target
from provisioner.workflows import choosing, creating
from provisioner.workflows.creating import Order, Outcome


def rebuild(
    context: Context, name: str, target: Target | None, *, replan: bool, verify: bool, require_gpu: bool
) -> Outcome:
    with context.store.exclusive(name, context.step):
        found = open_environment(context.store.existing(name))
        if target is None:
            machine, hosts = inspect_machine(), found.record.hosts
            here = machine.devices and not machine.fault and (replan or any(host.gpus for host in hosts))
            target = Target((machine.host,) if here else hosts)
        project, overrides = project_of(found), found.lock.overrides
        order = Order(
            name=name,
            project=project,
            overrides=overrides,
            target=target,
            verify=verify,
            require_gpu=require_gpu,
        )
        if replan:
            if project is None or not (project.requirements or project.conda):
                raise BadInput(
                    f"There is no project of {name} to solve again.",
                    "Run `provision create`, or add --from.",
                )
            chosen = creating.locked(context, order, found.lock)
            return creating.generate(context, order, chosen, mend=_damaged(found))
        try:
            chosen = choosing.choose_stack(context, found.lock, target)
        except NoStack as failure:
            first, *rest = failure.findings
            remedy = f"Run `provision rebuild {name} --replan` to solve again for this machine."
            raise NoStack(first.message, remedy, cause=first.cause, more=tuple(rest)) from failure
        return creating.generate(context, order, chosen, mend=_damaged(found))


def take_over(context: Context, prefix: Path, order: Order) -> tuple[Outcome, tuple[Change, ...]]:
    """Reads the environment at `prefix`, and never writes to it."""
    from provisioner.diagnose import foreign

    root = context.settings.home / "projects" / "none"
    root.mkdir(parents=True, exist_ok=True)
    order = replace(order, project=foreign.project_of(prefix, root, context.catalog))
    with context.store.exclusive(order.name, context.step):
        context.store.current(order.name)
        chosen = creating.locked(context, order, None)
        return creating.generate(context, order, chosen), foreign.changes(prefix, chosen.stack)


def _damaged(found: Environment) -> bool:
    """An edit in place reaches the package cache through its hard link, and may keep the file's size."""
    from provisioner.diagnose import integrity

    return bool(integrity.damaged(found.prefix, deep=True)[0])
