"""The program that a job runs on its compute node. It describes the node, and can verify an environment.

It uses no network. Several jobs run at once, so only the login node writes the environment's record.
"""

import os
import select
import sys
import threading
from pathlib import Path

import msgspec

from provisioner.cluster.answer import DEEP, MARK, Answer
from provisioner.commands import verify
from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import ProvisionError
from provisioner.core.findings import error
from provisioner.core.settings import load_settings
from provisioner.envs import record
from provisioner.target.machine import inspect_machine
from provisioner.target.resolve import Target


def answer(name: str | None = None, *options: str) -> Answer:
    machine = inspect_machine()
    if machine.fault:
        return Answer(fault=machine.fault)
    if not machine.devices:
        message = "This node has no NVIDIA driver."
        remedy = "If it has NVIDIA GPUs, tell an administrator. If not, choose others with --kind or --via."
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
    return Answer(machine.host, report, built=record.built_at(Path(report.prefix)))


def _end_with_the_reader() -> None:
    """Ends this process when nobody reads its output any more. ssh leaves it running otherwise."""
    watch = select.poll()
    watch.register(sys.stdout, select.POLLERR | select.POLLHUP)
    watch.poll()
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_reader, daemon=True).start()
    print(f"\n{MARK}{msgspec.json.encode(answer(*sys.argv[1:])).decode()}")
