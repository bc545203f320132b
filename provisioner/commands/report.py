"""The `report` command: diagnoses an environment, and writes all that was measured into one file."""

import contextlib
import os
from pathlib import Path

from provisioner.commands import doctor
from provisioner.commands.common import outputs
from provisioner.context import Context
from provisioner.core.errors import BadInput
from provisioner.core.names import is_name
from provisioner.core.report import Report
from provisioner.doctor.bug_report import BugReport, is_bug_report, write_bug_report
from provisioner.envs import inventory, record
from provisioner.lock.folder import read_lock
from provisioner.stack.plan import Summary
from provisioner.target.resolve import Target
from provisioner.verify import probe_process


def write_report(
    context: Context, environment: str | None, target: Target | None, path: Path, *, force: bool = False
) -> Report:
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise BadInput(f"Cannot write {path}.", "Name a file in a folder of yours with --output.")
    outputs.check_output(path, is_bug_report, force=force)
    prefix = _failed_build(context, environment) or doctor.locate(context, environment, "report")
    with probe_process.recording() as transcript:
        found = doctor.diagnose(context, str(prefix), target, require_gpu=False)
    packages = inventory.conda_packages(prefix) | inventory.installed(prefix)
    made = BugReport(
        plan=_plan(prefix),
        packages={name: package.version for name, package in packages.items()},
        evidence=found.evidence,
        report=found.report,
        transcript=tuple(transcript),
    )
    folders = {Path.home(): "~", context.settings.home: "$PROVISION_HOME", prefix: "$PREFIX"}
    write_bug_report(path, made, {Path.cwd(): "$PWD", **folders})
    return found.report


def _failed_build(context: Context, environment: str | None) -> Path | None:
    """The generation that a failed `create` left behind, if the name has no current one.

    A failed build is what people most often need to report.
    """
    if environment and is_name(environment) and not context.store.current(environment):
        return next(reversed(context.store.generations(environment)), None)
    return None


def _plan(prefix: Path) -> Summary | None:
    """Reads the plan from the generation's lock, which even a failed build has."""
    with contextlib.suppress(BadInput):
        stacks = read_lock(record.lock_folder(prefix)).stacks
        built = record.read_record(prefix).stack if record.is_complete(prefix) else None
        return next((stack for stack in stacks if stack.entry.folder == built), stacks[0]).entry.plan
    return None
