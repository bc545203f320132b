"""The `doctor` command: finds any conda environment or venv, and has it diagnosed. Changes nothing."""

import os
from pathlib import Path

from msgspec.structs import replace

from provisioner.commands.common import default_name
from provisioner.context import Context
from provisioner.core import ownership
from provisioner.core.errors import BadInput
from provisioner.core.names import is_name
from provisioner.core.report import requiring_gpu
from provisioner.doctor import shells
from provisioner.doctor.diagnosis import Diagnosis, Doctor
from provisioner.envs import project_lookup
from provisioner.image import view
from provisioner.target.resolve import Target


def locate(context: Context, environment: str | None, command: str = "doctor") -> Path:
    """The prefix of the environment with this name or path, else of the active one, else the project's."""
    if environment is None:
        found = shells.active_prefix(os.environ)
        if found is None and not project_lookup.nearest(context.store, project_lookup.upwards(Path.cwd())):
            raise BadInput(
                "No conda environment or venv is active.", "Activate one, or give its name or its folder."
            )
        found = found or context.store.existing(default_name.existing(context, f"{command} {{}}"))
    elif is_name(environment) and (current := context.store.current(environment)):
        found = current
    else:
        found = Path(environment).expanduser()
        if is_name(environment) and ownership.is_tracked(Path.cwd(), environment):
            raise BadInput(
                f"There is no environment {environment!r}, and that folder came with the project.",
                f"To run its programs all the same, give it as ./{environment}",
            )
    if not any(os.path.lexists(found / sign) for sign in ("bin/python", "conda-meta", "pyvenv.cfg")):
        remedy = "Give a name from `provision list`, or the folder that holds bin/python."
        raise BadInput(f"{found} is not a conda environment or a venv.", remedy)
    view.show(found, may_restart=True)
    return found.resolve()


def diagnose(
    context: Context, environment: str | None, target: Target | None, *, require_gpu: bool
) -> Diagnosis:
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"  # For the programs that `verification` starts.
    found = Doctor(context, locate(context, environment), target).diagnosis()
    return replace(found, report=requiring_gpu(found.report)) if require_gpu else found
