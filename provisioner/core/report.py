"""What verification concluded."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from provisioner.core.causes import Cause
from provisioner.core.findings import Check, Finding, Status, distinct, error, judged

Verdict = Literal["gpu-verified", "gpu-untested", "cpu-verified", "unverified", "failed"]


class EntryResult(Struct, frozen=True):
    name: str
    status: Status
    detail: str


RunStatus = Literal["finished", "running", "stopped", "failed", "skipped"]


class RunResult(Struct, frozen=True):
    """How far the project's own command got."""

    command: str = ""
    status: RunStatus = "skipped"
    detail: str = ""


class ProjectStart(Struct, frozen=True):
    status: Literal["starts", "partly", "broken", "unchecked"] = "unchecked"
    entries: tuple[EntryResult, ...] = ()
    run: RunResult = RunResult()


class Report(Struct, frozen=True):
    verdict: Verdict
    prefix: str
    checks: tuple[Check, ...] = ()
    findings: tuple[Finding, ...] = ()
    project: ProjectStart = ProjectStart()

    @property
    def is_bad(self) -> bool:
        return self.verdict == "failed" or self.project.status == "broken"

    @property
    def failed_imports(self) -> int:
        """How many listed packages do not import, if nothing else is wrong. The others can then be used."""
        failed = [check for check in self.checks if check.status == "fail"]
        causes = [each.cause for check in failed for each in check.findings if each.severity == "error"]
        is_all = all(check.name == "imports" for check in failed) and Cause.FILES_DAMAGED not in causes
        return len(causes) if is_all else 0


def verdict_of(checks: Sequence[Check], *, wants_gpu: bool, ran_on_gpu: bool) -> Verdict:
    if any(check.status == "fail" for check in checks):
        return "failed"
    return "cpu-verified" if not wants_gpu else "gpu-verified" if ran_on_gpu else "gpu-untested"


def requiring_gpu(report: Report) -> Report:
    if report.verdict in ("gpu-verified", "failed"):
        return report
    message = f"--require-gpu was given, but the environment is only {report.verdict}."
    return failing(
        report, "require-gpu", error(Cause.NO_DRIVER, message, "Run this on a machine with a free GPU.")
    )


def failing(report: Report, name: str, finding: Finding) -> Report:
    others = (found for found in report.findings if found.message != finding.message)
    checks = (*report.checks, judged(name, [finding], ""))
    return replace(report, verdict="failed", checks=checks, findings=distinct((finding, *others)))


def noting(report: Report, notes: Iterable[Finding]) -> Report:
    return replace(report, findings=distinct((*report.findings, *notes)))
