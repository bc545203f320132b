"""The commands that reach a cluster's GPU nodes."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Annotated

import msgspec
from msgspec.structs import replace
from typer import Option

from provisioner.cli import output
from provisioner.cli.options import Json, Many, Name, RequireGpu, environment_name, here
from provisioner.cli.progress import keep_log
from provisioner.cluster.jobs import Submission, Visit
from provisioner.commands import cluster
from provisioner.core.causes import Cause
from provisioner.core.errors import INTERRUPTED, BadInput
from provisioner.core.report import Report
from provisioner.core.settings import Settings, Slurm


@dataclass
class SlurmOptions:
    account: Annotated[str | None, Option(metavar="NAME", help="The Slurm account.")] = None
    partition: Annotated[str | None, Option(metavar="LIST", help="The Slurm partitions.")] = None
    qos: Annotated[str | None, Option(metavar="NAME", help="The Slurm quality of service.")] = None
    time: Annotated[str | None, Option(metavar="LIMIT", help="A job's time limit: minutes or H:MM:SS.")] = (
        None
    )

    def resolve(self, settings: Settings) -> Slurm:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return replace(settings.configured.slurm, **given)


@dataclass
class JobOptions:
    wait: Annotated[
        str, Option(metavar="TIME", help="How long a job may stay in the queue: 90s, 10m or 2h.")
    ] = "10m"
    kind: Annotated[Many, Option(metavar="NAME", help="Only this kind of node. Repeats.")] = None
    srun_option: Annotated[
        Many, Option(metavar="OPTION", help="Passed on to srun, as in --srun-option=--mem=8G. Repeats.")
    ] = None
    via: Annotated[
        Many, Option(metavar="CMD", help="Reach a node through CMD, such as 'ssh gpu01', not Slurm. Repeats.")
    ] = None

    def request(self, slurm: SlurmOptions, settings: Settings) -> Submission:
        if self.via and (self.kind or self.srun_option or slurm != SlurmOptions(time=slurm.time)):
            raise BadInput(
                "--via has no use for --account, --partition, --qos, --kind or --srun-option.",
                "Put the scheduler's options in the command, as in --via 'qrsh -l gpu=1'.",
            )
        wait = re.fullmatch(r"([0-9]{1,6})([smh]?)", self.wait)
        if not wait or not int(wait[1]):
            raise BadInput(f"--wait {self.wait!r} is not a length of time.", "Write it as 90s, 10m or 2h.")
        for option in self.srun_option or ():
            if not option.startswith("-"):
                raise BadInput(f"{option!r} is not an option of srun.", "Write it as --srun-option=--mem=8G.")
        return Submission(
            slurm=slurm.resolve(settings),
            wait=int(wait[1]) * {"m": 60, "h": 3600}.get(wait[2], 1),
            kinds=tuple(self.kind or ()),
            srun_options=tuple(self.srun_option or ()),
            via=tuple(self.via or ()),
        )


def detect(
    slurm: SlurmOptions,
    jobs: JobOptions,
    save: Annotated[str, Option(metavar="NAME", help="The profile to keep it as, for --target.")] = "cluster",
    json: Json = False,
) -> int:
    """Run a short job on each kind of GPU node, and save the kinds as a target.

    Examples:
      provision cluster detect
      provision cluster detect --account lab --partition gpu --wait 30m --save lab-gpus
      provision cluster detect --via 'ssh gpu01' --via 'ssh gpu02'
    """
    context = here()
    keep_log(context.settings.home, "cluster")
    found = cluster.detect(context, jobs.request(slurm, context.settings), save)
    if json:
        missing = [visit.label for visit in found.visits if not visit.host]
        fields = {"hosts": found.hosts, "missing": missing, "profile": found.profile}
        output.document({**fields, "findings": found.findings})
    else:
        rows = [(visit.label, str(len(visit.kind.nodes) or 1), _machine(visit)) for visit in found.visits]
        output.table([("Kind", "Nodes", "Machine"), *rows])
        output.line()
        if found.profile:
            output.line(f"Saved {found.profile}")
            output.line(f"Use it with: provision create --target {save}")
        output.findings(found.findings)
    return _status(found.visits, failed=not found.hosts)


def verify(
    slurm: SlurmOptions,
    jobs: JobOptions,
    name: Name = None,
    deep: Annotated[bool, Option("--deep", help="Hash every file too.")] = False,
    require_gpu: RequireGpu = False,
    json: Json = False,
) -> int:
    """Verify an environment on each kind of GPU node, side by side.

    Examples:
      provision cluster verify my-env
      provision cluster verify my-env --kind a100 --require-gpu
      provision cluster verify my-env --via 'qrsh -l gpu=1'
    """
    name, context = environment_name(name, "cluster verify {}")
    keep_log(context.settings.home, name)
    request = jobs.request(slurm, context.settings)
    found = cluster.verify(context, request, name, deep=deep, require_gpu=require_gpu)
    pairs = list(zip(found.visits, found.reports, strict=True))
    if json:
        hosts = [_verified(visit, report) for visit, report in pairs]
        output.document({"verdict": found.verdict, "hosts": hosts, "findings": found.findings})
    else:
        rows = [(visit.label, visit.node or "-", report.verdict, _machine(visit)) for visit, report in pairs]
        output.table([("Kind", "Node", "Verdict", "Machine"), *rows])
        if found.findings:
            output.line()
            output.findings(found.findings)
    return _status(found.visits, failed=any(report.is_bad for report in found.reports))


def _machine(visit: Visit) -> str:
    if host := visit.host:
        return f"{host.describe()}, glibc {host.glibc}, {host.arch}"
    return f"NO ANSWER ({visit.fault.cause})" if visit.fault else ""


def _verified(visit: Visit, report: Report) -> dict[str, object]:
    return {
        **(msgspec.structs.asdict(visit.host) if visit.host else {"name": visit.kind.name}),
        "node": visit.node,
        "job": visit.job,
        "via": visit.via and visit.label,
        "verdict": report.verdict,
        "checks": [{"name": c.name, "status": c.status, "detail": c.detail} for c in report.checks],
        "findings": report.findings,
    }


def _status(visits: Iterable[Visit], *, failed: bool) -> int:
    if any(visit.fault and visit.fault.cause == Cause.INTERRUPTED for visit in visits):
        return INTERRUPTED
    return int(failed)
