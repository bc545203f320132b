"""Sends one job to each kind of GPU node, and reads what came back."""

import re
import sys
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from provisioner.cluster import via
from provisioner.cluster.answer import MARK, Answer
from provisioner.cluster.node_kinds import SINFO, NodeKind, node_kinds
from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.findings import Finding, error
from provisioner.core.redact import conceal
from provisioner.core.render import render
from provisioner.core.report import Report
from provisioner.core.settings import Slurm
from provisioner.target.host import Host
from provisioner.target.smi import smi_hosts
from provisioner.target.values import checked_host
from provisioner.tools import process, slurm


class Submission(msgspec.Struct, frozen=True, kw_only=True):
    slurm: Slurm
    wait: float
    """How many seconds a job may wait in the queue."""
    kinds: tuple[str, ...] = ()
    """The kinds of node to visit. Empty means all of them."""
    srun_options: tuple[str, ...] = ()
    via: tuple[str, ...] = ()
    """Commands that each reach one node. If there are any, Slurm is not used."""


class Visit(msgspec.Struct, frozen=True):
    """What one job found. `fault` says why it did not finish, if it did not."""

    kind: NodeKind
    job: str | None = None
    node: str | None = None
    host: Host | None = None
    report: Report | None = None
    fault: Finding | None = None
    built: int | None = None
    via: str | None = None

    @property
    def label(self) -> str:
        return conceal(self.via) if self.via else self.kind.name

    def about(self, finding: Finding) -> Finding:
        job = f"job {self.job} " if self.job else ""
        where = f" ({job}on {self.node})" if self.node else ""
        return replace(finding, message=f"{self.label}{where}: {finding.message}")


def visit(context: Context, request: Submission, arguments: Sequence[str], time: str) -> list[Visit]:
    """Runs one job on each kind of node.

    `arguments` are passed to `cluster_node`, and `time` is the time limit to use if the request gives none.
    """
    options = replace(request.slurm, partition=None, time=request.slurm.time or time)
    home, cache = context.settings.home, context.settings.cache
    script = render("node-job.sh", python=sys.executable, arguments=arguments, home=home, cache=cache)
    if request.via:
        limit = slurm.seconds(options.time or time)
        return _visit_via(context, request.via, script, limit and limit + request.wait, bool(arguments))
    slurm.flags(request.slurm)
    kinds = _kinds(request)
    working = [kind for kind in kinds if kind.partitions]
    jobs = [slurm.Job((*_placement(kind), *request.srun_options), script) for kind in working]
    names = ", ".join(kind.name for kind in kinds)
    with context.step(f"Running a job on each kind of node ({names}); waiting up to {request.wait:g} s"):
        results = dict(zip(working, slurm.run_jobs(jobs, options, request.wait), strict=True))
    return [_read(kind, results.get(kind), request, verifying=bool(arguments)) for kind in kinds]


def _visit_via(
    context: Context, commands: Sequence[str], script: str, limit: float, verifying: bool
) -> list[Visit]:
    named = {via.host_name(command): command for command in commands}
    with context.step(f"Running a job through {', '.join(map(conceal, named.values()))}"):
        results = via.run_jobs(list(named.values()), script, limit or None)
    visits = []
    for (name, command), result in zip(named.items(), results, strict=True):
        kind, done = NodeKind(name=name, gres="", nodes=(), partitions=(), others=()), result.done
        if result.ending == "interrupted":
            found = Visit(kind, fault=error(Cause.INTERRUPTED, "Interrupted, so its command was ended."))
        elif started := _started(kind, done, verifying=verifying):
            found = started
        elif done.timed_out:
            message = f"It had not reached a node after {limit:g} s, and was ended. {done.tail(4)}".strip()
            found = Visit(kind, fault=error(Cause.QUEUE_TIMEOUT, message, "Try a longer --wait."))
        else:
            message = f"It {done.ending()}, and did not start the job. {done.tail(4)}".strip()
            remedy = f"This must print the node's name, and ask nothing: echo uname -n | {command} /bin/sh"
            found = Visit(kind, fault=error(Cause.JOB_REFUSED, message, conceal(remedy)))
        visits.append(replace(found, via=command))
    return visits


def _kinds(request: Submission) -> list[NodeKind]:
    asked = request.slurm.partition
    # Hidden partitions are listed only if the user named a partition.
    listing = slurm.ask("sinfo", *SINFO, *(["--all"] if asked else []))
    kinds = node_kinds(listing, asked.split(",") if asked else ())
    if not kinds:
        others = sorted({partition for kind in node_kinds(listing) for partition in kind.partitions})
        raise BadInput(
            f"Slurm lists no GPU node{f' in the partition {asked!r}' if asked else ''}.",
            f"These partitions have some: {', '.join(others)}."
            if others
            else "If the site does not declare its GPUs, run `srun provision detect --save NAME` on one.",
        )
    known = [kind.name for kind in kinds]
    if unknown := [name for name in request.kinds if name not in known]:
        raise BadInput(f"There is no kind of node named {unknown[0]!r}.", f"Choose from {', '.join(known)}.")
    return [kind for kind in kinds if not request.kinds or kind.name in request.kinds]


def _placement(kind: NodeKind) -> list[str]:
    excluded = [f"--exclude={','.join(kind.others)}"] if kind.others else []
    return [f"--partition={','.join(kind.partitions)}", f"--gres={kind.gres}", *excluded]


def _read(kind: NodeKind, result: slurm.JobResult | None, request: Submission, *, verifying: bool) -> Visit:
    if result is None:
        message = "Every node of this kind is down, drained or in a closed partition."
        remedy = "See `sinfo -R`. To go without it, name the other kinds with --kind."
        return Visit(kind, fault=error(Cause.NODES_DOWN, message, remedy))
    if result.ending == "interrupted":
        return Visit(kind, fault=error(Cause.INTERRUPTED, "Interrupted, so its job was cancelled."))
    if result.ending == "queued":
        message = f"Its job was still queued after {request.wait:g} s ({result.reason}), and was cancelled."
        remedy = "Try a longer --wait, a shorter --time, or another --partition or --qos."
        return Visit(kind, fault=error(Cause.QUEUE_TIMEOUT, message, remedy))
    if started := _started(kind, result.done, verifying=verifying):
        return started
    message = f"Slurm did not start its job: {result.done.tail(4) or f'srun {result.done.ending()}.'}"
    remedy = "Give what the site requires with --account, --partition, --qos, --time or --srun-option."
    return Visit(kind, fault=error(Cause.JOB_REFUSED, message, remedy))


def _started(kind: NodeKind, done: process.Completed, *, verifying: bool) -> Visit | None:
    """What a job found, or None if it never started."""
    done = replace(done, stdout=done.stdout.replace("\r\n", "\n"))  # It may have had a terminal.
    if not (started := re.search(r"provision-job: (\S+) (\S+)", done.stdout)):
        return None
    answer = _answer(done, verifying=verifying)
    host = answer.host and replace(answer.host, name=kind.name)
    job = None if started[1] == "-" else started[1]
    return Visit(kind, job, started[2], host, answer.report, answer.fault, answer.built)


def _answer(done: process.Completed, *, verifying: bool) -> Answer:
    try:
        if said := re.search(rf"^{MARK}(.*)\n", done.stdout, re.MULTILINE):
            answer = msgspec.json.decode(said[1], type=Answer)
            return replace(answer, host=answer.host and checked_host(answer.host))
        if absent := re.search(r"provision-absent: (\S+) (?:glibc (\S+))?\n", done.stdout):
            if done.ok and not verifying:
                bare = Host(name="", arch=absent[1], glibc=absent[2] or "0")
                listing = done.stdout[absent.end() :].partition("provision-end")[0]
                return Answer(checked_host(smi_hosts(listing, bare)[0]))
            message = f"This {absent[1]} node cannot run provision from {sys.executable}:\n{done.tail(4)}"
            remedy = "Install provision for its processor, on a file system that the compute nodes share."
            return Answer(fault=error(Cause.JOB_FAILED, message, remedy))
    except BadInput as failure:
        return Answer(fault=failure.findings[0])
    except msgspec.DecodeError as failure:
        remedy = f"Install the same release of provision as {sys.executable} on the node."
        return Answer(fault=error(Cause.JOB_FAILED, f"Its answer cannot be read: {failure}.", remedy))
    if "TIME LIMIT" in done.stderr or done.timed_out:
        return Answer(fault=error(Cause.JOB_FAILED, "Its job ran out of time.", "Give a longer --time."))
    short_of_memory = re.search(r"out.of.memory|oom.kill", done.stderr, re.IGNORECASE)
    remedy = "Ask for more, as with --srun-option=--mem=8G." if short_of_memory else "Run this again."
    return Answer(fault=error(Cause.JOB_FAILED, f"Its job {done.ending()}:\n{done.tail(6)}", remedy))
