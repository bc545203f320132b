"""The `mend` command: runs the user's real command, and changes packages until it gets past its failure."""

import time

from msgspec.structs import replace

from provisioner.commands.common.generations import Outcome
from provisioner.commands.common.package_edit import editing
from provisioner.context import Context
from provisioner.core.errors import BadInput
from provisioner.core.report import RunResult
from provisioner.reconcile import proofs
from provisioner.reconcile.goal import Goal
from provisioner.verify.start.starter import UsersCommand

_MARGIN = 60.0
"""A trial passes if it works for twice as long as the command took to fail, and this many seconds more."""


def mend(context: Context, goal: Goal, line: str) -> Outcome | RunResult:
    """The result is only that of the command if it did not fail."""
    with editing(context, goal, (), save=False) as edit:
        found = edit.found
        if not edit.path:
            raise BadInput(
                f"{goal.name} has no project in which to run that.",
                f"In the project's folder, run: provision create {goal.name}",
            )
        first = replace(goal, project=edit.project, command=UsersCommand(line, goal.budget))
        proof = proofs.proof_of(
            context, first, found.record.hosts, found.prefix, found.lock.overrides, found.stack
        )
        assert proof.starter is not None
        began = time.monotonic()
        if (run := proof.starter.run()).status != "failed" and not proof.starter.run_may_hang:
            return run
        edit.goal = replace(goal, command=UsersCommand(line, 2 * (time.monotonic() - began) + _MARGIN))
        outcome = edit.mend(proof)
        return outcome if outcome.moved or run.status == "failed" else run
