"""The newest release of a locked package, and why `lock --upgrade` did not take it."""

import datetime
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from provisioner.context import Context
from provisioner.core import sources, versions
from provisioner.core.causes import Cause
from provisioner.core.errors import SourceUnavailable
from provisioner.core.findings import Finding, info
from provisioner.envs.requirements import Key
from provisioner.lock.model import Lock, LockedStack
from provisioner.project.model import Project
from provisioner.request import specs
from provisioner.request.stated import Requirement, cited, name_of, specifier_of
from provisioner.tools import index
from provisioner.tools.conda.mamba import Platform

Releases = dict[str, datetime.date | None]


def releases(context: Context, stack: LockedStack, keys: Sequence[Key]) -> dict[Key, str]:
    """For those that are behind."""
    later = _later(context, stack, keys)
    return {key: max(found, key=versions.parsed) for key, found in later.items() if found}


def why_unmoved(
    context: Context, project: Project, lock: Lock, names: Sequence[str], command: str
) -> Iterator[Finding]:
    """`command` locks again."""
    for name in names:
        stack = next(each for each in lock.stacks if name in each.versions)
        key = ("pip" if any(package.name == name for package in stack.pip) else "conda", name)
        try:
            later = _later(context, stack, [key]).get(key, {})
        except SourceUnavailable:
            yield info(Cause.UNCHANGED, f"{name} stays at {stack.versions[name]}: nothing newer fits.")
            continue
        reason, remedy = _reason(context, project, lock, stack, name, later, f"{command} --upgrade {name}")
        yield info(Cause.UNCHANGED, f"{name} stays at {stack.versions[name]}: {reason}.", remedy)


def _reason(
    context: Context,
    project: Project,
    lock: Lock,
    stack: LockedStack,
    name: str,
    later: Releases,
    command: str,
) -> tuple[str, str]:
    if not later:
        return "its source has nothing newer", ""
    newest, plan = max(later, key=versions.parsed), stack.entry.plan
    added = [r for r in map(specs.parse_with, lock.overrides.with_) if r.name == name and r.specifier]
    stated: list[Requirement] = [*project.requirements, *project.constraints, *project.conda]
    for r in [*added] or stated:
        if name_of(r, context.catalog) == name and not any(
            versions.admits(specifier_of(r), v) for v in later
        ):
            return f"{cited(r)} rules out {newest}", "Loosen that requirement, and run this again."
    if name == "python" and lock.overrides.python:
        return f"the lock was made with --python {lock.overrides.python}", "Give another --python."
    if plan.as_of < context.today and all(date and date > plan.as_of for date in later.values()):
        return (
            f"every later release came out after {plan.as_of}, the lock's date",
            f"To leave that date, run: {command} --as-of today",
        )
    return f"{newest} does not fit the other packages, Python {plan.python} or the lock's machines", ""


def _later(context: Context, stack: LockedStack, keys: Sequence[Key]) -> dict[Key, Releases]:
    """The final releases after the locked one, each with its date."""
    pip = {p.name: p.version for p in stack.pip if ("pip", p.name) in keys and p.source != sources.PROJECT}
    conda = {p.name: p.version for p in stack.conda if ("conda", p.name) in keys and not p.channel}
    found: dict[Key, Releases] = {}

    def offer(key: Key, locked: str, version: str, date: datetime.date | None) -> None:
        parsed = versions.parsed(version)
        if not parsed.is_prerelease and parsed > versions.parsed(locked):
            found.setdefault(key, {}).setdefault(version, date)

    with context.step("Looking for newer releases"), ThreadPoolExecutor(8) as pool:
        url, private = context.uv.index_url, {p.name for p in stack.pip if p.private}

        def files_of(name: str) -> Sequence[index.IndexFile]:
            return context.uv.private.files(name) if name in private else index.files(url, name)

        for name, files in zip(pip, pool.map(files_of, pip), strict=True):
            for file in (file for file in files if not file.yanked):
                if release := re.search(r"-(\d[^-]*?)(?:-.*\.whl|\.tar\.gz|\.zip)$", file.filename):
                    offer(("pip", name), pip[name], release[1], file.upload_time and file.upload_time.date())
        platform = Platform(stack.entry.plan.hosts[0].arch, stack.entry.plan.oldest_glibc, None)
        for each in context.mamba.search(list(conda), [sources.CONDA_FORGE], platform) if conda else ():
            if each.name in conda:
                offer(
                    ("conda", each.name),
                    conda[each.name],
                    each.version,
                    datetime.date.fromtimestamp(each.timestamp),
                )
    return found
