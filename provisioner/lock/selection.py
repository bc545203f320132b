"""Chooses the stack of a lock that serves a target."""

import msgspec

from provisioner.catalog.catalog import Catalog
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, NoStack
from provisioner.core.findings import Finding, info
from provisioner.lock import freshness
from provisioner.lock.model import Lock, LockedStack
from provisioner.target.host import Host
from provisioner.target.resolve import Target


class Chosen(msgspec.Struct, frozen=True):
    lock: Lock
    stack: LockedStack
    hosts: tuple[Host, ...]
    notes: tuple[Finding, ...] = ()


def choose_stack(catalog: Catalog, lock: Lock, target: Target, extending: str = "") -> Chosen:
    """`extending` is the command that would add the target to the lock."""
    remedy = f"To add this machine to the lock, run: {extending or 'provision lock --add-target PROFILE'}"
    for_gpu = [stack for stack in lock.stacks if stack.is_for_gpu]
    for_cpu = [stack for stack in lock.stacks if stack not in for_gpu]
    if not any(host.gpus for host in target.hosts):
        if not for_cpu and target.detected and len(for_gpu) == 1:
            # A login node. The lock says which machines it is for.
            hosts = tuple(host for host in for_gpu[0].entry.plan.hosts if host.gpus)
            note = info(
                Cause.NO_DRIVER,
                f"This machine has no GPU, so this is built for the lock's {hosts[0].describe()}.",
            )
            return _fitting(catalog, lock, for_gpu, hosts, (note,), remedy, also=target.hosts)
        if not for_cpu:
            served = "; ".join(host.describe() for stack in for_gpu for host in stack.entry.plan.hosts)
            remedy = f"Name one with --driver and --gpu or --target. {remedy}"
            raise (BadInput if target.detected else NoStack)(
                f"The lock is for GPU machines ({served}).", remedy, cause=Cause.NO_DRIVER
            )
        return _fitting(catalog, lock, for_cpu, target.hosts, target.notes, remedy)
    return _fitting(catalog, lock, for_gpu or for_cpu, target.hosts, target.notes, remedy)


def _fitting(
    catalog: Catalog,
    lock: Lock,
    stacks: list[LockedStack],
    hosts: tuple[Host, ...],
    notes: tuple[Finding, ...],
    remedy: str,
    also: tuple[Host, ...] = (),
) -> Chosen:
    def likeness(stack: LockedStack) -> int:
        """Sorts a stack that was made for the same driver and GPU before one that merely runs on them."""
        made_for = {
            (host.driver, gpu.compute_capability) for host in stack.entry.plan.hosts for gpu in host.gpus
        }
        return -sum((host.driver, gpu.compute_capability) in made_for for host in hosts for gpu in host.gpus)

    misfits = [
        (stack, freshness.misfits(stack, (*hosts, *also), catalog)) for stack in sorted(stacks, key=likeness)
    ]
    stack, faults = min(misfits, key=lambda pair: len(pair[1]))
    if not faults:
        return Chosen(lock, stack, hosts, notes)
    described = "; ".join(host.describe() for host in hosts)
    if all(any(not freshness.misfits(s, [host], catalog) for s in stacks) for host in hosts):
        remedy = "It serves each of them with another stack. Create one environment for each kind of machine."
    raise NoStack(
        f"The lock does not serve {described}. {faults[0].message}",
        remedy,
        cause=faults[0].cause,
        more=faults[1:4],
    )
