"""The `cluster detect` and `cluster verify` commands, which combine the results from each kind of node."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.cluster.answer import DEEP
from provisioner.cluster.jobs import Submission, Visit, visit
from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.findings import Finding, distinct, error, warning
from provisioner.core.names import checked_name
from provisioner.core.report import Report, Verdict, requiring_gpu
from provisioner.envs import record
from provisioner.envs.environment import read_environment
from provisioner.target.host import Host
from provisioner.target.profiles import load_profile, save_profile

_DETECT_MINUTES, _VERIFY_MINUTES = "3", "15"
_WORST_FIRST: tuple[Verdict, ...] = ("failed", "gpu-untested", "cpu-verified", "gpu-verified")


class Detection(Struct, frozen=True):
    visits: tuple[Visit, ...]
    hosts: tuple[Host, ...]
    """What was saved."""
    profile: Path | None
    findings: tuple[Finding, ...]


class Verification(Struct, frozen=True):
    visits: tuple[Visit, ...]
    reports: tuple[Report, ...]
    """One for each visit."""
    verdict: Verdict
    findings: tuple[Finding, ...]


def detect(context: Context, request: Submission, name: str) -> Detection:
    """Detects each kind of node, and saves the profile `name`.

    A kind that does not answer keeps its earlier entry, so that a busy queue removes no machine from the
    profile.
    """
    checked_name(name, "profile")
    visits = tuple(visit(context, request, (), _DETECT_MINUTES))
    faults = [each.about(each.fault) for each in visits if each.fault]
    if not any(each.host for each in visits):
        nothing = error(Cause.PARTIAL_DETECTION, "No kind of node answered, so nothing was saved.")
        return Detection(visits, (), None, (*faults, nothing))
    earlier: dict[str, Host] = {}
    with contextlib.suppress(BadInput):
        earlier = {host.name: host for host in load_profile(context.settings.profiles, name)}
    hosts = tuple(host for each in visits if (host := each.host or earlier.get(each.kind.name)))
    findings = [replace(fault, severity="warning") for fault in faults]
    if silent := [each for each in visits if not each.host]:
        findings.append(_partial(name, silent, earlier))
    return Detection(visits, hosts, save_profile(context.settings.profiles, name, hosts), tuple(findings))


def _partial(name: str, silent: Sequence[Visit], earlier: dict[str, Host]) -> Finding:
    message = "This detection is INCOMPLETE."
    if lacking := ", ".join(each.label for each in silent if each.kind.name not in earlier):
        message += f" The target {name} lacks {lacking}, so an environment made for it may not work there."
    if kept := ", ".join(each.label for each in silent if each.kind.name in earlier):
        message += f" For {kept} it keeps the earlier entry, whose driver may have changed since."
    return warning(Cause.PARTIAL_DETECTION, message, "Run `provision cluster detect` again later.")


def verify(
    context: Context, request: Submission, name: str, *, deep: bool, require_gpu: bool
) -> Verification:
    found = read_environment(context.store.existing(name))
    built = record.built_at(found.prefix)
    visits = tuple(visit(context, request, (name, DEEP) if deep else (name,), _VERIFY_MINUTES))
    reports = [
        each.report or Report("failed", str(found.prefix), findings=(each.fault,) if each.fault else ())
        for each in visits
    ]
    # Store the verdict only if every job checked this generation. A job that never ran says nothing about it,
    # and another job may have seen a newer generation, or one of the same path on the node's own disk.
    if all(each.report and (each.report.prefix, each.built) == (str(found.prefix), built) for each in visits):
        with contextlib.suppress(OSError):  # Others may verify an environment that they cannot write.
            record.write_record(found.prefix, replace(found.record, report=_worst(reports)))
    if require_gpu:
        reports = list(map(requiring_gpu, reports))
    return Verification(visits, tuple(reports), _worst(reports).verdict, _findings(visits, reports))


def _worst(reports: Sequence[Report]) -> Report:
    return min(reports, key=lambda report: _WORST_FIRST.index(report.verdict))


def _findings(visits: Sequence[Visit], reports: Sequence[Report]) -> tuple[Finding, ...]:
    """Merges the findings, so that one which several kinds of node share is reported once."""
    finders: dict[Finding, list[Visit]] = {}
    for each, report in zip(visits, reports, strict=True):
        for finding in report.findings:
            finders.setdefault(finding, []).append(each)
    return distinct(
        group[0].about(finding)
        if len(group) == 1
        else replace(finding, message=f"{', '.join(each.label for each in group)}: {finding.message}")
        for finding, group in finders.items()
    )
