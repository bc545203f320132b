"""Runs a setup.py that computes its requirements, so that they are planned like written ones."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.findings import warning
from provisioner.project.model import Project, SetupArguments
from provisioner.project.reader import read_project
from provisioner.request.model import Overrides
from provisioner.resolve.conda_offers import Offers
from provisioner.resolve.interpreters import interpreter, likely_interpreter
from provisioner.resolve.planner import Planner
from provisioner.resolve.previous import Previous
from provisioner.sandbox.sandbox import Sandbox
from provisioner.stack.plan import Plan
from provisioner.target.host import Host
from provisioner.tools import process
from provisioner.tools.uv import Where

log = logging.getLogger(__name__)

_SCRIPT = Path(__file__).parents[1] / "probe" / "setup_script.py"
_SECONDS = 60


def planner_for(
    context: Context, project: Project, overrides: Overrides, hosts: Sequence[Host], previous: Previous
) -> Planner:
    """Returns a planner whose project includes what its setup.py computes on the planned Python."""
    planner, python = Planner(context, project, overrides, hosts, previous), None
    # What setup.py says may change the planned Python, and is then asked again with the new one.
    for _ in range(2 if project.setup_script else 0):
        if (plan := planner.first_plan()).summary.python == python:
            break
        python = plan.summary.python
        planner = Planner(context, _completed(context, project, overrides, plan), overrides, hosts, previous)
    return planner


def _completed(context: Context, project: Project, overrides: Overrides, plan: Plan) -> Project:
    """Reads the project again with the results of its setup.py. If that fails, the first reading stands."""
    done = _run(context, project, plan)
    try:
        arguments = msgspec.json.decode(done.stdout.strip().rpartition("\n")[2], type=SetupArguments)
    except msgspec.DecodeError:
        said = done.ending() if done.timed_out else f"failed: {done.tail(1)}"
        message = f"{project.setup_script} was run to find its requirements, and {said}"
        log.debug("%s", message)
        note = warning(Cause.PROJECT_FILES, message, "Add any that are missing with --with.")
        return replace(project, notes=(*project.notes, note)) if project.is_incomplete else project
    return read_project(
        project.file or project.root,
        extras=overrides.extras,
        groups=overrides.groups,
        unsaved=project.unsaved,
        computed={project.root / project.setup_script: arguments},
    )


def _run(context: Context, project: Project, plan: Plan) -> process.Completed:
    prefix = likely_interpreter(context, plan.summary.python)
    if not prefix:
        offers = Offers(context, replace(plan, conda=()), ())
        with context.step("Solving the conda packages"):
            wanted = [f"python {plan.summary.python}.*"]
            records = context.conda_resolver.solve(wanted, offers.channels, offers.platform)
        prefix = interpreter(context, offers, records)
    python, date = prefix / "bin/python", plan.summary.as_of
    where = Where(
        python=python, as_of=date, cutoffs=context.catalog.packages.build_cutoffs(date, editable=True)
    )
    with context.step(f"Running {project.setup_script} to find its requirements"), process.scratch() as tools:
        context.uv.install(["setuptools"], where, "--target", str(tools), "--no-build")
        # Installing the project runs setup.py anyway, so it may run on a machine that offers no guard.
        sandbox = Sandbox(prefix, project.root, context.catalog.starting.sandbox, asked_for=True)
        environ = process.environ_without("PYTHONPATH", "PYTHONHOME")
        environ["PATH"] = f"{python.parent}{os.pathsep}{environ.get('PATH', os.defpath)}"
        return sandbox.run([python, _SCRIPT, project.setup_script, tools], environ, _SECONDS)
