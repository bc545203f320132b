"""Ways into an environment that is already built: an Lmod module, a batch script, a Jupyter kernel."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from provisioner.core.findings import info
from provisioner.core.render import render
from provisioner.envs.activation import Activation, activated_command, activated_environ
from provisioner.exports import limits
from provisioner.exports.model import Document
from provisioner.stack.plan import Summary

_LISTS = {"PATH": ":", "LD_LIBRARY_PATH": ":", "XLA_FLAGS": " "}
_OTHERS = "/provision-other-entries"
"""A placeholder in each list variable for the entries that the user will already have."""


def modulefile(name: str, prefix: Path, plan: Summary) -> Document:
    """Lmod cannot run the activation, so the module records its effect, including other packages' hooks."""
    base = dict.fromkeys(_LISTS, _OTHERS) | {"PATH": f"{_OTHERS}:{os.defpath}", "_PROVISION_NO_COMPAT": "1"}
    changed = {
        variable: value
        for variable, value in sorted(activated_environ(prefix, base).items())
        if value != base.get(variable) and not variable.startswith("_")
    }
    added = [
        (variable, changed.pop(variable).partition(_OTHERS)[0].rstrip(separator), separator)
        for variable, separator in _LISTS.items()
        if _OTHERS in changed.get(variable, "")
    ]
    # Lmod passes a line break to the shell unquoted.
    effect, notes = limits.shareable(Activation(prefix, name, (), tuple(changed.items())), line_breaks=False)
    notes += limits.of_compat(plan)
    message = f"The module names the generation {prefix.name}, and takes no lease on it."
    notes.append(info(limits.CAUSE, message, "Export it again after each create, rebuild or rollback."))
    text = render(
        "export-modulefile.lua",
        name=name,
        summary=_summary(plan),
        notes=notes,
        variables=effect.variables,
        added=[each for each in added if each[1]],
    )
    return Document(text, tuple(notes))


def sbatch(name: str, link: Path, plan: Summary, options: Mapping[str, str]) -> Document:
    """The script uses the name's `link`, so each job gets the generation that is current when it starts."""
    served = [host.describe() for host in plan.hosts if host.gpus]
    return Document(render("export-sbatch.sh", name=name, link=link, options=options, served=served))


def kernel(name: str, link: Path, plan: Summary) -> Document:
    python = ["python", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    specification = {
        "argv": activated_command(link, python),
        "display_name": f"{name} ({_summary(plan)})",
        "language": "python",
        "metadata": {"provision": name, "debugger": True, "comment": "Written by `provision export`"},
    }
    return Document(json.dumps(specification, indent=2) + "\n")


def _summary(plan: Summary) -> str:
    frameworks = (f"{name} {version}" for name, version in plan.frameworks.items())
    return ", ".join([f"Python {plan.python}", *frameworks, *([f"CUDA {plan.cuda}"] if plan.cuda else [])])
