"""An environment's generations are a cache for `reconcile`. Each result is keyed by what it depends on.

- A lock, by the project's dependency files, the options and the machines.
- A generation, by its lock and the project's sources that it compiled.
- The environment's checks, by the installed packages and the machines.
- The project's start and its run, by those and the project's code.

A generation's files are always looked at, a --check always runs, and so does a run that lacked an input.
"""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, ProvisionError
from provisioner.core.findings import distinct
from provisioner.core.report import Report, noting
from provisioner.envs import activation, local_sources, record
from provisioner.envs.environment import Environment, current, open_environment
from provisioner.image import layout
from provisioner.lock import freshness
from provisioner.lock.inputs import of_project
from provisioner.lock.model import Lock
from provisioner.lock.selection import Chosen, choose_stack
from provisioner.project.code.digest import code_digest
from provisioner.reconcile import proofs
from provisioner.reconcile.goal import Build, Goal, Resolution
from provisioner.verify import integrity

if TYPE_CHECKING:
    from provisioner.verify.verification import Proof


class Cached(Struct, frozen=True):
    """As much of the answer as exists already."""

    chosen: Chosen | None = None
    build: Build | None = None
    """The generation that has this lock."""
    proof: "Proof | None" = None
    """Its verification, if there may be something to mend."""


def nothing(wanted: Chosen | Resolution) -> Cached:
    return Cached(wanted if isinstance(wanted, Chosen) else None)


def look_up(context: Context, goal: Goal, wanted: Chosen | Resolution) -> Cached:
    """The current generation is preferred. Another one is taken only if it passes."""

    def choice(found: Environment) -> Chosen | None:
        chosen = wanted if isinstance(wanted, Chosen) else _if_fresh(context, goal, found.lock)
        return chosen if chosen and chosen.lock == found.lock else None

    in_use = current(context.store, goal.name)
    if in_use and (chosen := choice(in_use)):
        return _hit(context, goal, chosen, in_use) if _has_stack(goal, chosen, in_use) else Cached(chosen)
    for found in _kept(context, goal, wanted):
        if (chosen := choice(found)) and _has_stack(goal, chosen, found):
            build = _hit(
                context,
                goal,
                chosen,
                found,
            ).build
            if build and not build.report.is_bad:
                return Cached(chosen, build)
            break
    if in_use and isinstance(wanted, Resolution):  # The lock may be fresh although an option has changed.
        return Cached(_if_fresh(context, goal, in_use.lock))
    return nothing(wanted)


def _if_fresh(context: Context, goal: Goal, lock: Lock) -> Chosen | None:
    if freshness.staleness(lock, goal.project, goal.overrides, context.catalog):
        return None
    with contextlib.suppress(ProvisionError):
        chosen = choose_stack(context.catalog, replace(lock, overrides=goal.overrides), goal.target)
        same_purpose = chosen.stack.is_for_gpu == any(host.gpus for host in chosen.hosts)
        if same_purpose and chosen.stack.sources <= set(context.settings.sources.allowed):
            return chosen
    return None


def _kept(context: Context, goal: Goal, wanted: Chosen | Resolution) -> Iterator[Environment]:
    """The project's other generations that may have the lock that is wanted, the newest first."""
    in_use = context.store.current(goal.name)
    others = [prefix for prefix in reversed(context.store.accepted(goal.name)) if prefix != in_use]
    others = [prefix for prefix in others if layout.is_image(prefix) == bool(goal.image)]
    if not others or not goal.project:
        return
    digest = (
        wanted.lock.digest
        if isinstance(wanted, Chosen)
        else freshness.digest(of_project(goal.project), goal.overrides)
    )
    for prefix in others:
        with contextlib.suppress(BadInput):
            entry = record.read_record(prefix)
            if entry.digest in ("", digest) and entry.project == goal.root:
                found = open_environment(prefix)
                if entry.report.verdict != "failed" and not local_sources.shares_compiled_files(found):
                    yield found


def _has_stack(goal: Goal, chosen: Chosen, found: Environment) -> bool:
    return (
        found.record.stack == chosen.stack.entry.folder
        and (found.record.project == goal.root or not chosen.stack.entry.uses_checkout)
        and found.stack.entry.settings == chosen.stack.entry.settings
        and layout.is_image(found.prefix) == bool(goal.image)
        and not layout.needs_mount(found.prefix)
        and not activation.faults(found.prefix)
        and not local_sources.changed(found)
    )


def _hit(context: Context, goal: Goal, chosen: Chosen, found: Environment) -> Cached:
    """For a generation with this very lock. The result has no build if building it again could help."""
    stored = found.record
    if integrity.has_damaged_packages(
        found.prefix, deep=goal.deep or bool(stored.found(Cause.FILES_DAMAGED))
    ):
        return Cached(chosen)
    proofs.check_gpu(goal, chosen.stack)
    if not goal.verify:
        build = Build(chosen, Report("unverified", str(found.prefix)), reused=found)
        return Cached(chosen, None if stored.report.verdict == "failed" else build)
    if report := _stored_report(context, goal, chosen, found):
        return Cached(chosen, Build(chosen, report, stored.unmended, reused=found, is_stored=True))

    as_built = stored.installed == proofs.installed(found.prefix)
    unchanged = proofs.is_settled(goal, found, chosen.hosts)
    proof = proofs.proof_of(
        context,
        goal,
        chosen.hosts,
        found.prefix,
        chosen.lock.overrides,
        chosen.stack,
        stored=stored,
        unchanged=unchanged,
    )
    report = proof.report
    if not unchanged or report.verdict == "failed":
        record.write_record(found.prefix, proofs.record_of(goal, chosen, report, stored.unmended))
        found = replace(found, record=record.read_record(found.prefix))
    # The same packages would fail the project's check, or a GPU's kernels, in the same way.
    failed = {check.name for check in report.checks if check.status == "fail"} - {"earlier"}
    if failed - ({"check"} if as_built else set()):
        return Cached(chosen)
    unmended = {symptom: advice for symptom, advice in stored.unmended.items() if symptom in proof.symptoms}
    report = noting(report, filter(None, unmended.values()))
    return Cached(chosen, Build(chosen, report, unmended, reused=found, symptoms=proof.symptoms), proof)


def _stored_report(context: Context, goal: Goal, chosen: Chosen, found: Environment) -> Report | None:
    stored, start = found.record, found.record.start
    if not start or not goal.project or not goal.start or chosen.lock.overrides.check:
        return None
    if (
        start.project.status != stored.report.project.status
        or not start.is_final
        or not proofs.is_settled(goal, found, chosen.hosts)
        or start.code != code_digest(goal.project.root, context.started)
    ):
        return None
    checks = tuple(stored.stored_checks())
    findings = distinct((*(finding for check in checks for finding in check.findings), *start.findings))
    entries = tuple(replace(each, detail=f"{each.detail} (stored)") for each in start.project.entries)
    project = replace(start.project, entries=entries)
    return Report(stored.report.verdict, str(found.prefix), checks, findings, project)
