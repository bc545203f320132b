"""The program that a job runs on its compute node. It describes the node, and can verify an environment.

It uses no network. Several jobs run at once, so only the login node writes the environment's record.
"""

import sys

import msgspec

from provisioner.cluster.answer import DEEP, MARK, Answer
from provisioner.commands import verify
from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import ProvisionError
from provisioner.core.findings import error
from provisioner.core.settings import load_settings
from provisioner.target.machine import inspect_machine
from provisioner.target.resolve import Target


def answer(name: str | None = None, *options: str) -> Answer:
    machine = inspect_machine()
    if machine.fault:
        return Answer(fault=machine.fault)
    if not machine.devices:
        message = "Slurm lists a GPU on this node, but it has no NVIDIA driver."
        remedy = "Tell an administrator. If its GPUs are of another make, name the other kinds with --kind."
        return Answer(fault=error(Cause.NO_DRIVER, message, remedy))
    if name is None:
        return Answer(machine.host)
    context = Context(load_settings())
    if not context.store.link(name).exists():
        message = f"This node does not see {context.store.link(name)}."
        remedy = "Create the environment with PROVISION_HOME on a file system that the compute nodes share."
        return Answer(machine.host, fault=error(Cause.BAD_INPUT, message, remedy))
    try:
        target = Target((machine.host,), detected=True)
        report = verify.verify(context, name, target, deep=DEEP in options, require_gpu=False)
    except ProvisionError as failure:
        return Answer(machine.host, fault=failure.findings[0])
    return Answer(machine.host, report)


if __name__ == "__main__":
    print(f"\n{MARK}{msgspec.json.encode(answer(*sys.argv[1:])).decode()}")
