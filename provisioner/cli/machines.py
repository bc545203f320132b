"""The command that describes machines."""

from typing import Annotated

from typer import Option

from provisioner.cli import output
from provisioner.cli.options import Json, MachineOptions, here
from provisioner.commands import detect as detect_command


def detect(
    machine: MachineOptions,
    save: Annotated[str | None, Option(metavar="NAME", help="Keep it as a profile for --target.")] = None,
    json: Json = False,
) -> None:
    """Describe this machine, or the one that the options name.

    Examples:
      provision detect --save lab
      provision detect --target nvidia-smi.txt --glibc 2.28 --save lab
    """
    settings = here().settings
    target, path = detect_command.detect(settings, machine.resolve_if_given(settings), save)
    if json:
        output.document({"hosts": target.hosts, "profile": path, "findings": target.notes})
        return
    for host in target.hosts:
        native = f", for CUDA {host.driver_api}" if host.driver_api else ""
        rows = [("Host", f"{host.name}, {host.arch}, glibc {host.glibc}")]
        rows.append(("Driver", f"{host.driver or 'none'}{native}"))
        for gpu in host.gpus:
            memory = f", {gpu.memory_mib} MiB" if gpu.memory_mib else ""
            rows.append(("GPU", f"{gpu.name}, compute capability {gpu.compute_capability}{memory}"))
        output.table(rows)
    output.findings(target.notes)
    if path:
        output.line(f"Saved {path}")
