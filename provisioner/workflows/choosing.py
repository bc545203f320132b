"""Finds the lock that `create` should build, and the stack in it that serves the target."""

import contextlib
from pathlib import Path

import msgspec

from provisioner.causes import Cause
from provisioner.context import Context
from provisioner.errors import BadInput, NoStack
from provisioner.findings import Finding, info, warning
from provisioner.lock import folder, freshness
from provisioner.lock.model import Lock, LockedStack
from provisioner.project.layout import enclosing_root
from provisioner.project.model import Project
from provisioner.project.read import read_project
from provisioner.request.model import Overrides
from provisioner.target.host import Host
from provisioner.target.resolve import Target


class Chosen(msgspec.Struct, frozen=True):
    lock: Lock
    stack: LockedStack
    hosts: tuple[Host, ...]
    notes: tuple[Finding, ...] = ()


def project_lock(path: Path, name: str) -> Path:
    """`path` is a project's folder, or one of its dependency files."""
    return (enclosing_root(path.absolute()) if path.is_file() else path) / "lockfiles" / name


def inputs_of(
    context: Context, name: str, path: Path, lock_folder: Path | None, given: Overrides, *, named: bool
) -> tuple[Project | None, Lock | None]:
    """The project, and the lock to build if there is one. `named` is whether --project was given."""
    place = lock_folder or project_lock(path, name)
    if lock_folder is None and not folder.exists(place):
        return read_project(path, extras=given.extras, groups=given.groups), None
    lock = folder.read_lock(place)
    overrides = merged(lock.overrides, given)
    if lock_folder is None or named:
        project = read_project(path, extras=overrides.extras, groups=overrides.groups)
        return project, adopt(context, lock, place, project, given)
    # Only a lock was named. A nearby folder is its project if it asks for the same, or has the same name.
    own = lock_folder.absolute().parent
    for root in (*([own.parent] if own.name == "lockfiles" else ()), path):
        with contextlib.suppress(BadInput):
            project = read_project(root, extras=overrides.extras, groups=overrides.groups)
            if freshness.inputs(project, context.catalog) == lock.inputs:
                return project, adopt(context, lock, place, None, given)
            if project.name and f"package {project.name}" in lock.inputs:
                note = warning(
                    freshness.STALE, f"{place} is older than the project's files; it is built as it is."
                )
                return msgspec.structs.replace(project, notes=(note,)), adopt(
                    context, lock, place, None, given
                )
    return None, adopt(context, lock, place, None, given)


def merged(locked: Overrides, given: Overrides) -> Overrides:
    """What is not given again stays as the lock has it."""
    changes = {field: value for field in given.__struct_fields__ if (value := getattr(given, field))}
    return msgspec.structs.replace(locked, **changes | {"variables": locked.variables | given.variables})


def adopt(context: Context, lock: Lock, where: Path, project: Project | None, given: Overrides) -> Lock:
    """The lock with this command's --check and --env. Refuses one that is stale."""
    overrides = merged(lock.overrides, given)
    lines = freshness.inputs(project, context.catalog) if project else lock.inputs
    if reasons := freshness.staleness(lock, lines, overrides):
        first, *rest = reasons
        raise BadInput(f"{where}: {first.message}", first.remedy, cause=first.cause, more=tuple(rest))
    return msgspec.structs.replace(lock, overrides=overrides)


def choose_stack(context: Context, lock: Lock, target: Target) -> Chosen:
    for_gpu = [stack for stack in lock.stacks if any(host.gpus for host in stack.entry.plan.hosts)]
    for_cpu = [stack for stack in lock.stacks if stack not in for_gpu]
    if not any(host.gpus for host in target.hosts):
        if not for_cpu and target.detected and len(for_gpu) == 1:
            # A login node. The lock says which machines it is for.
            hosts = for_gpu[0].entry.plan.hosts
            note = info(
                Cause.NO_DRIVER,
                f"This machine has no GPU, so this is built for the lock's {hosts[0].describe()}.",
            )
            return _fitting(context, lock, for_gpu, hosts, (note,), also=target.hosts)
        if not for_cpu:
            served = "; ".join(host.describe() for stack in for_gpu for host in stack.entry.plan.hosts)
            remedy = "Name one with --driver and --gpu or --target, or lock again with --cpu."
            raise (BadInput if target.detected else NoStack)(
                f"The lock is for GPU machines ({served}).", remedy, cause=Cause.NO_DRIVER
            )
        return _fitting(context, lock, for_cpu, target.hosts, target.notes)
    return _fitting(context, lock, for_gpu or for_cpu, target.hosts, target.notes)


def _fitting(
    context: Context,
    lock: Lock,
    stacks: list[LockedStack],
    hosts: tuple[Host, ...],
    notes: tuple[Finding, ...],
    also: tuple[Host, ...] = (),
) -> Chosen:
    def likeness(stack: LockedStack) -> int:
        """A stack that was made for this very kind of machine comes before one that merely runs on it."""
        made_for = {
            (host.driver, gpu.compute_capability) for host in stack.entry.plan.hosts for gpu in host.gpus
        }
        return -sum((host.driver, gpu.compute_capability) in made_for for host in hosts for gpu in host.gpus)

    misfits = [
        (stack, freshness.misfits(stack, (*hosts, *also), context.catalog))
        for stack in sorted(stacks, key=likeness)
    ]
    stack, faults = min(misfits, key=lambda pair: len(pair[1]))
    if not faults:
        return Chosen(lock, stack, hosts, notes)
    described = "; ".join(host.describe() for host in hosts)
    remedy = "Lock again with this machine among the targets."
    if all(any(not freshness.misfits(s, [host], context.catalog) for s in stacks) for host in hosts):
        remedy = "It serves each of them with another stack. Create one environment for each kind of machine."
    raise NoStack(
        f"The lock does not serve {described}. {faults[0].message}",
        remedy,
        cause=faults[0].cause,
        more=faults[1:4],
    )
