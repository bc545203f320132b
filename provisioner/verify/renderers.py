"""The `renders` check: MuJoCo, and dm_control on top of it, draw one frame."""

from collections.abc import Mapping

from provisioner.core.causes import Cause
from provisioner.core.findings import Check, error, judged, warning
from provisioner.envs import inventory
from provisioner.verify import imports
from provisioner.verify.probe_process import Interpreter, Step, probe

_RENDERERS = ("mujoco", "dm-control")


def check_rendering(interpreter: Interpreter, variables: Mapping[str, str], *, supplied: bool) -> list[Check]:
    """Returns no check if no renderer is installed. `supplied` is True if provision installed the OpenGL."""
    installed = inventory.installed(interpreter.prefix)
    if "mujoco" not in installed:  # Older releases of dm_control need a MuJoCo that the user installs.
        return []
    backend = interpreter.environ.get("MUJOCO_GL", "")
    if backend == "egl" and variables.get("CUDA_VISIBLE_DEVICES") == "":
        return [Check("renders", "skip", "EGL needs a free GPU")]
    means = backend or "its default OpenGL"
    findings, drew, skipped = [], [], ""
    for name in (name for name in _RENDERERS if name in installed):
        step: Step = ("render", {"package": name})
        (answer,) = probe(interpreter, [step], variables=variables)
        if "error" in answer:
            message = f"{name} cannot render with {means}: {imports.brief(answer['error'])}"
            remedy = "With no display, set MUJOCO_GL to egl on a GPU machine, or else to osmesa."
            # EGL also needs the driver's graphics libraries, which many compute nodes and containers lack.
            report = error if supplied and backend == "osmesa" else warning
            findings.append(report(Cause.NO_DISPLAY, message, remedy))
        elif not (skipped := answer.get("skipped", "")):
            drew.append(name)
    check = judged("renders", findings, f"{' and '.join(drew)} drew a frame with {means}")
    if drew or check.status == "fail":
        return [check]
    return [Check("renders", "skip", skipped or "no frame was drawn", check.findings)]
