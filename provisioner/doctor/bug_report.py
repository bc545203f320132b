"""The file that `provision report` writes, for a user to attach to a bug."""

import contextlib
import json
import os
import platform
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from provisioner import __version__
from provisioner.core import files
from provisioner.core.errors import BadInput
from provisioner.core.redact import conceal, redact
from provisioner.core.report import Report
from provisioner.doctor.evidence import Evidence
from provisioner.stack.plan import Summary
from provisioner.verify.probe_process import Exchange

FORMAT = 1


class BugReport(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    version: str = __version__
    plan: Summary | None
    """None for an environment that provision did not make."""
    packages: dict[str, str]
    evidence: Evidence
    report: Report
    transcript: tuple[Exchange, ...]


def write_bug_report(path: Path, made: BugReport, folders: Mapping[Path, str]) -> None:
    """`folders` are the paths to leave out, each with the word that stands for it."""
    evidence, machine = made.evidence, made.evidence.machine
    devices = tuple(replace(device, uuid="") for device in machine.devices)
    machine = replace(machine, host=replace(machine.host, name="machine"), devices=devices)
    hosts = tuple(replace(host, name=f"target-{n}") for n, host in enumerate(evidence.hosts, 1))
    plan = made.plan and replace(made.plan, hosts=tuple(replace(h, name="planned") for h in made.plan.hosts))
    made = replace(made, plan=plan, evidence=replace(evidence, machine=machine, hosts=hosts))
    data = _mapped(msgspec.to_builtins(made), _scrubber(folders))
    files.write_text(Path(os.path.realpath(path)), json.dumps(data, indent=1) + "\n")


def read_bug_report(path: Path) -> BugReport:
    data = json.loads(files.read_text(path))
    return files.convert_versioned(data, BugReport, FORMAT, path, "Write it again with `provision report`.")


def is_bug_report(path: Path) -> bool:
    with contextlib.suppress(BadInput, ValueError, RecursionError):
        data = json.loads(files.read_text(path))
        return isinstance(data, dict) and data.keys() == set(BugReport.__struct_fields__)
    return False


def _scrubber(folders: Mapping[Path, str]) -> Callable[[str], str]:
    folders = {**folders, Path(__file__).parents[1]: "$PROVISIONER"}
    spelled = {str(each): word for path, word in folders.items() for each in (path, path.resolve())}
    paths = sorted((path for path in spelled if path != "/"), key=len, reverse=True)
    user = os.environ.get("USER") or Path.home().name or "USER"
    rules = [
        *((rf"(?<![\w.-]){re.escape(path)}(?![\w-])", spelled[path]) for path in paths),
        (r"(?<![\w.-])/home/[^/\s]+", "/home/USER"),  # Another user's process may be named.
        (rf"(?<=/){re.escape(user)}(?=/)", "USER"),
        (r"\b(GPU|MIG)-[0-9a-f]{8}-[0-9a-f-]{27}", r"\1-UUID"),
        # A short name may be an ordinary word, such as "gpu".
        *([(rf"\b{re.escape(node)}\b", "HOST")] if re.search(r"[\d.-]", node := platform.node()) else []),
    ]

    def scrub(text: str) -> str:
        text = redact(conceal(text), every_login=True)
        for pattern, instead in rules:
            text = re.sub(pattern, instead, text)
        return text

    return scrub


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {_mapped(key, change): _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mapped(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
