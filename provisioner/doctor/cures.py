"""The command that mends a faulty environment."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from provisioner.core.causes import Cause
from provisioner.envs.environment import Environment
from provisioner.target.gpus import as_option
from provisioner.target.host import Host
from provisioner.target.resolve import Target

# With these causes the lock does not fit the machine, so building it again would not help.
_UNFIT = (Cause.DRIVER_TOO_OLD, Cause.GPU_TOO_OLD, Cause.GPU_TOO_NEW, Cause.GLIBC_TOO_OLD)


def cure(prefix: Path, ours: Environment | None, target: Target | None, cause: Cause | None = None) -> str:
    """`ours` is the environment at `prefix`, if provision made it."""
    flags = _target_flags(target.hosts) if target else ""
    if not ours:
        name = re.sub(r"[^A-Za-z0-9._-]", "-", prefix.name).strip("._-")[:50] or "env"
        source = shlex.quote(str(prefix))
        return f"To get a sound copy, run: provision rebuild {name}-mended --from {source}{flags}"
    unfit = cause in _UNFIT or (cause == Cause.CPU_ONLY_BUILD and not ours.stack.entry.plan.cuda)
    replan = f" --replan{flags}" if unfit else ""
    return f"To mend it, run: provision rebuild {ours.record.name}{replan}"


def _target_flags(hosts: Sequence[Host]) -> str:
    if len(hosts) > 1:
        return " (with the same target options)"
    gpus = "".join(f" --gpu {shlex.quote(each)}" for each in dict.fromkeys(map(as_option, hosts[0].gpus)))
    return f" --driver {hosts[0].driver}{gpus}" if gpus else " --cpu"
