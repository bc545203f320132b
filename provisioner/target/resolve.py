"""Decides which machines a command is about, from its options or else by detection."""

import logging
import os
import re
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.core import files
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.findings import Finding, distinct, warning
from provisioner.core.names import is_name
from provisioner.target.gpus import find_gpu, required_arch
from provisioner.target.host import Gpu, Host
from provisioner.target.machine import bare_host, inspect_machine
from provisioner.target.profiles import load_profile, parse_detected, profile_names, read_profile
from provisioner.target.sinfo import gpu_partitions
from provisioner.target.smi import smi_hosts
from provisioner.target.values import checked_arch, checked_driver, checked_glibc

log = logging.getLogger(__name__)

_NAME_IT = (
    "name the GPU machine with --driver and --gpu (--driver 535.104 --gpu A100) "
    "or --target (a saved profile, or a file of its nvidia-smi output)"
)


class TargetOptions(Struct, frozen=True):
    driver: str | None = None
    gpus: tuple[str, ...] = ()
    glibc: str | None = None
    arch: str | None = None
    targets: tuple[str, ...] = ()
    cpu: bool = False


class Target(Struct, frozen=True):
    hosts: tuple[Host, ...]
    detected: bool = False
    """Whether the hosts come from inspecting this machine's driver, and not from options."""
    notes: tuple[Finding, ...] = ()


def resolve_target(options: TargetOptions, profiles: Path) -> Target:
    """`profiles` is the folder of saved profiles."""
    glibc = None if options.glibc is None else checked_glibc(options.glibc)
    arch = None if options.arch is None else checked_arch(options.arch)
    named = options.driver is not None or bool(options.gpus or options.targets)
    if options.cpu and named:
        raise BadInput(
            "--cpu contradicts --driver, --gpu and --target.", "Give either --cpu or a GPU machine."
        )
    if options.cpu:
        target = Target((bare_host(),))
    elif named:
        target = Target(_named_hosts(options, profiles))
    else:
        target = _detect()
    hosts = tuple(replace(host, glibc=glibc or host.glibc, arch=arch or host.arch) for host in target.hosts)
    notes = [note for host in hosts for note in _doubts(host)] if named else target.notes
    for host in hosts:
        log.debug("%s host %s: %s", "Detected" if target.detected else "Given", host.name, host.describe())
    return Target(tuple(dict.fromkeys(hosts)), target.detected, distinct(notes))


def _named_hosts(options: TargetOptions, profiles: Path) -> tuple[Host, ...]:
    driver = None if options.driver is None else checked_driver(options.driver)
    gpus = tuple(dict.fromkeys(find_gpu(name) for text in options.gpus for name in text.split(",")))
    if not options.targets:
        if driver is None:
            raise BadInput("--gpu needs --driver.", "Add that machine's driver, such as --driver 535.104.")
        if not gpus:
            raise BadInput(
                "--driver needs --gpu.", "Add that machine's GPU, such as --gpu A100 or --gpu 8.0."
            )
        return (replace(bare_host(), name="target", driver=driver, gpus=gpus),)
    hosts = tuple(host for target in options.targets for host in _read(target, profiles, driver, gpus))
    capabilities = {gpu.compute_capability for host in hosts for gpu in host.gpus}
    unused = [f"--gpu {gpu.name}" for gpu in gpus if gpu.compute_capability not in capabilities]
    if driver and not any(f"{host.driver}.".startswith(f"{driver}.") for host in hosts):
        unused.append(f"--driver {driver}")
    if unused:
        raise BadInput(
            f"--target ({'; '.join(host.describe() for host in hosts)}) contradicts {' and '.join(unused)}.",
            "Drop one of them: --driver and --gpu only add what pasted nvidia-smi output lacks.",
        )
    return hosts


def _read(target: str, profiles: Path, driver: str | None, gpus: tuple[Gpu, ...]) -> tuple[Host, ...]:
    path = Path(os.path.expanduser(target))
    if is_name(target) and (target in profile_names(profiles) or not os.path.isfile(path)):
        return load_profile(profiles, target)
    text = files.read_text(path, pipe=True)
    if text.lstrip().startswith("{"):
        return parse_detected(text, path)
    if path.suffix == ".toml" or re.search(r"^[ \t]*(\[\[ *hosts|hosts *=)", text, re.MULTILINE):
        return read_profile(path)
    return smi_hosts(text, replace(bare_host(), name=path.name), driver=driver, gpus=gpus)


def _doubts(host: Host) -> list[Finding]:
    if not host.gpus:
        message = f"The target {host.name} has no NVIDIA driver, so it is served by the CPU only."
        return [warning(Cause.NO_DRIVER, message, "For a GPU, save the profile on a machine that has one.")]
    return [
        warning(
            Cause.BAD_INPUT,
            f"{gpu.name} comes only with an {arch} processor, but the target is {host.arch}.",
            f"Add --arch {arch}.",
        )
        for gpu in host.gpus
        if (arch := required_arch(gpu)) not in (None, host.arch)
    ]


def _detect() -> Target:
    machine = inspect_machine()
    if fault := machine.fault:
        remedy = f"{fault.remedy} To go on without that, {_NAME_IT}, or use --cpu."
        raise BadInput(fault.message, remedy, cause=fault.cause)
    if machine.host.driver is None:
        return Target((machine.host,), True, (_no_driver(),))
    if any(device.visible for device in machine.devices):
        return Target((machine.host,), True, machine.notes)
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        problem = "Every GPU is in MIG mode and has no instance.", "Ask an administrator to create one."
    else:
        problem = (
            f"CUDA_VISIBLE_DEVICES={setting!r} hides every GPU.",
            "Unset it, or set it to a GPU's index.",
        )
    return Target((machine.host,), True, (warning(Cause.DEVICES_HIDDEN, *problem),))


def _no_driver() -> Finding:
    partitions = gpu_partitions()
    if partitions:
        listed = ", ".join(partitions)
        raise BadInput(
            f"This machine has no NVIDIA driver, but its Slurm cluster has GPU nodes ({listed}).",
            f"Run `provision cluster detect`, or {_NAME_IT}. Use --cpu if no GPU is wanted.",
            cause=Cause.NO_DRIVER,
        )
    silent = " Slurm did not say whether it has GPU nodes." if partitions is None else ""
    return warning(
        Cause.NO_DRIVER,
        f"This machine has no NVIDIA driver, so the environment is for the CPU only.{silent}",
        f"For a GPU environment, {_NAME_IT}. --cpu silences this warning.",
    )
