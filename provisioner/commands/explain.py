"""Explains a log in a file or on standard input."""

import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import webencodings
from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.findings import Finding, warning
from provisioner.explain.host import UNKNOWN_HOST
from provisioner.explain.notes import Notes
from provisioner.explain.ranking import undecided
from provisioner.explain.suspects import explain_notes
from provisioner.target.gpus import find_gpu
from provisioner.target.host import Host
from provisioner.target.resolve import TargetOptions, resolve_target
from provisioner.target.values import checked_arch, checked_driver, checked_glibc

_BLOCK = 1 << 18
_END = 64 << 20
"""Of a file that is larger than twice this, so many bytes are read at each end."""
_HOW = "Give the path of a log, or pipe one in: python train.py 2>&1 | provision explain"


def explain(context: Context, source: str | None, machine: TargetOptions) -> tuple[Finding, ...]:
    """Returns at least one finding, even if the log shows no known error."""
    hosts = _hosts(machine, context.settings.profiles)
    notes = Notes(webencodings.iter_decode(_chunks(source, context.tell), "utf-8")[0], context.catalog)
    findings = explain_notes(notes, context.catalog, hosts=hosts)
    if any(finding.severity != "info" for finding in findings):
        return findings
    if failure := notes.first("failure"):
        message = "This failure is not one that provision knows, and may not be the environment's."
        return (undecided(f"{message}\n{failure[1]}"), *findings)
    return findings or (undecided("The text shows no known error, and no versions that clash."),)


def _hosts(machine: TargetOptions, profiles: Path) -> Sequence[Host]:
    """The machine that wrote the log, as far as the options describe it.

    Each option may be given alone. Nothing is detected here, because the log may come from another machine.
    """
    glibc = "" if machine.glibc is None else checked_glibc(machine.glibc)
    if machine.targets:
        # For pasted nvidia-smi output, `resolve_target` fills in this machine's glibc. Discard that.
        return [replace(host, glibc=glibc) for host in resolve_target(machine, profiles).hosts]
    driver = None if machine.driver is None else checked_driver(machine.driver)
    gpus = tuple(find_gpu(name) for text in machine.gpus for name in text.split(","))
    arch = "" if machine.arch is None else checked_arch(machine.arch)
    return [replace(UNKNOWN_HOST, driver=driver, gpus=gpus, glibc=glibc, arch=arch)]


def _chunks(source: str | None, tell: Callable[[Finding], None]) -> Iterator[bytes]:
    if source is None or source == "-":
        if sys.stdin is None or (source is None and sys.stdin.isatty()):
            raise BadInput(
                "There is no log to explain.", f"{_HOW}. To paste one, give `-` and end with Ctrl-D."
            )
        yield from _read(sys.stdin.buffer, tell)
        return
    try:
        with open(os.path.expanduser(source), "rb") as stream:
            yield from _read(stream, tell)
    except OSError as failure:
        raise BadInput(f"Cannot read {source}: {failure.strerror}.", _HOW) from failure


def _read(stream: BinaryIO, tell: Callable[[Finding], None]) -> Iterator[bytes]:
    """Stops at the first short read. Reading again would make a terminal wait for a second Ctrl-D."""
    for blocks in itertools.count(1):
        yield (chunk := stream.read(_BLOCK))
        if len(chunk) < _BLOCK:
            return
        if blocks * _BLOCK == _END and (size := os.fstat(stream.fileno()).st_size) > 2 * _END:
            stream.seek((size - _END) // 2 * 2)  # An even place suits UTF-16 too.
            message = (
                f"Only the first and the last {_END >> 20} MiB of this log were read. "
                "Line numbers do not count what lies between."
            )
            tell(warning(Cause.UNDECIDED, message, "A log that is piped in is read whole."))
