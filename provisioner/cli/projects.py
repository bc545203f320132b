"""The commands that go from a project to an environment: plan, lock and create."""

import dataclasses
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec.structs import replace
from typer import Argument, Option

from provisioner.cli import output, plans
from provisioner.cli.options import (
    Json,
    MachineOptions,
    Many,
    Name,
    NoVerify,
    ProjectOptions,
    RequireGpu,
    SourceOptions,
    Verbose,
)
from provisioner.cli.progress import keep_log
from provisioner.commands.common import default_name
from provisioner.core.errors import BadInput
from provisioner.core.redact import conceal

if TYPE_CHECKING:
    from provisioner.commands.common.generations import Outcome
    from provisioner.context import Context

_MOST_CHANGES = 30
Check = Annotated[
    str | None, Option(metavar="CMD", help="A shell command that must pass in the project's folder.")
]


@dataclass
class ResolverOptions:
    conda_resolver: Annotated[
        Literal["mamba", "conda-lock"], Option(help="What chooses the conda packages.")
    ] = "mamba"
    pip_resolver: Annotated[Literal["uv", "pip-tools"], Option(help="What chooses the pip packages.")] = "uv"

    def apply(self, context: "Context") -> None:
        context.conda_resolver_name, context.pip_resolver_name = self.conda_resolver, self.pip_resolver


@dataclass
class EntryOptions:
    entry: Annotated[
        Many,
        Option(metavar="SCRIPT|MODULE|CMD", help="What to start or run, in place of what is found. Repeats."),
    ] = None
    no_entry: Annotated[bool, Option("--no-entry", help="Do not start the project.")] = False

    @property
    def named(self) -> tuple[str, ...]:
        if self.entry and self.no_entry:
            raise BadInput("--entry contradicts --no-entry.", "Drop one of them.")
        return tuple(self.entry or ())


Budget = Annotated[str, Option(metavar="TIME", help="How long mending may take, such as 90s, 10m or 1h.")]


@dataclass
class MendOptions:
    no_mend: Annotated[
        bool, Option("--no-mend", help="Report what does not import or start, and amend nothing.")
    ] = False
    budget: Budget = "10m"

    @property
    def seconds(self) -> float:
        if not (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smh])", self.budget.strip())):
            raise BadInput(
                f"--budget {self.budget!r} is not a time.", "Give a number and a unit, as in --budget 30m."
            )
        return float(found[1]) * {"s": 1, "m": 60, "h": 3600}[found[2]]


def plan(
    project: ProjectOptions, machine: MachineOptions, sources: SourceOptions, json: Json = False
) -> None:
    """Pick the stack and say why. Downloads and writes nothing.

    Examples:
      provision plan
      provision plan --project ../repo --driver 535.104 --gpu A100
    """
    from provisioner.commands import plan as plan_command
    from provisioner.commands.common import lock_inputs

    path, context = project.locate(sources)
    earlier, overrides = plan_command.earlier_lock(context, path, project.overrides(context))
    found = lock_inputs.read(path, overrides)
    result = plan_command.plan(context, found, overrides, machine.resolve(context.settings), earlier)
    if json:
        output.document(
            {
                "plans": list(map(plans.planned, result.plans)),
                "files": found.files,
                "findings": result.findings,
            }
        )
        return
    output.line(f"Read {', '.join(found.files) or 'no dependency file'} in {found.root}")
    for each in result.plans:
        plans.show(each.summary)
    output.findings(result.findings)


def lock(
    project: ProjectOptions,
    machine: MachineOptions,
    sources: SourceOptions,
    resolvers: ResolverOptions,
    entries: EntryOptions,
    mending: MendOptions,
    name: Name = None,
    command: Annotated[str | None, Argument(hidden=True)] = None,
    output_: Annotated[
        Path | None,
        Option(
            "--output", metavar="DIR", help="By default, lockfiles/NAME or .lockfiles/NAME in the project."
        ),
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Only tell whether the lock is stale. `--check CMD` stores a check.")
    ] = False,
    check_command: Annotated[str | None, Option(hidden=True)] = None,
    add_target: Annotated[
        Many, Option(metavar="NAME|FILE", help="Keep the lock's machines, and add this one. Repeats.")
    ] = None,
    upgrade: Annotated[
        Many, Option(metavar="[PKG]", help="Let one package, or all, move to a newer version.")
    ] = None,
    fresh: Annotated[
        bool, Option("--fresh", help="Forget the existing lock's pins, options and targets.")
    ] = False,
    verify: Annotated[
        bool, Option("--verify", help="Build, mend and verify it before it is written.")
    ] = False,
    verbose: Verbose = False,
    json: Json = False,
) -> int:
    """Write a lock for teammates, or bring one up to date.

    Examples:
      provision lock my-env --driver 535.104 --gpu A100 --check 'python train.py --steps 1'
      provision lock --add-target lab
      provision lock --upgrade flax --as-of today
      provision lock --check
    """
    from provisioner.commands import lock as lock_command

    if command is not None and not check:
        raise BadInput(f"Unexpected argument {command!r}.", "See `provision lock --help`.")
    if add_target and (machine.target or machine.cpu or fresh or (check and command is None)):
        raise BadInput(
            "--add-target contradicts --target, --cpu, --fresh and a bare --check.", "Drop one of them."
        )
    command, named = command or check_command, name is not None
    name, path, context = project.locate_named(name, "lock {}", sources, locks_first=True)
    resolvers.apply(context)
    more = dataclasses.replace(machine, target=add_target).resolve(context.settings) if add_target else None
    options = lock_command.LockOptions(
        name=name,
        path=path,
        output=output_,
        given=replace(project.overrides(context, command), entries=entries.named),
        target=None if more else machine.resolve_if_given(context.settings),
        more_targets=more,
        named=named,
        upgrade=tuple(upgrade or ()),
        fresh=fresh,
        verify=verify,
        start=not entries.no_entry,
        mend=not mending.no_mend,
        budget=mending.seconds,
    )
    place = options.place
    if check and command is None:
        reasons = lock_command.check(context, options)
        if json:
            output.document({"lock": place, "stale": bool(reasons), "findings": reasons})
        elif reasons:
            output.findings(reasons)
        else:
            output.line(f"{place} is up to date.")
        return int(bool(reasons))

    keep_log(context.settings.home, name)
    written = lock_command.write(context, options, lambda: machine.resolve(context.settings))
    stacks = written.lock.stacks
    if json:
        fields = {"lock": place, "plans": list(map(plans.locked, stacks)), "changes": written.changes}
        output.document({**fields, "amendments": plans.amendments(stacks), "findings": written.findings})
        return int(written.failed)
    for stack in stacks:
        plans.show(stack.entry.plan) if verbose else output.line(plans.headline(stack.entry.plan))
    output.changes(written.changes, stacks=len(stacks) > 1)
    for line in () if written.failed else written.repairs:
        output.line(conceal(line))
    minor = () if verbose or written.failed else plans.minor(stacks, written.findings)
    output.findings(finding for finding in written.findings if finding not in minor)
    for stack, report in zip(stacks, written.reports, strict=False):
        output.line(f"{stack.entry.folder}: {report.verdict}. {output.project_line(report)}")
    ending = "was not written" if written.failed else "is up to date"
    output.line(f"Wrote {place}" if written.is_new and not written.failed else f"{place} {ending}.")
    return int(written.failed)


def create(
    project: ProjectOptions,
    machine: MachineOptions,
    sources: SourceOptions,
    resolvers: ResolverOptions,
    entries: EntryOptions,
    mending: MendOptions,
    name: Name = None,
    lock: Annotated[Path | None, Option(metavar="DIR", help="Build this lock, and solve nothing.")] = None,
    bundle: Annotated[
        Path | None, Option(metavar="FILE", help="Build this bundle, and use no network.")
    ] = None,
    image: Annotated[
        bool | None, Option("--image/--no-image", help="Keep it in one file, for a cluster's shared disk.")
    ] = None,
    check: Check = None,
    no_verify: NoVerify = False,
    require_gpu: RequireGpu = False,
    verbose: Verbose = False,
    json: Json = False,
) -> int:
    """Plan, lock, build and verify an environment.

    Examples:
      provision create
      provision create --with torch
      provision create my-env --driver 535.104 --gpu A100
      provision create my-env --lock lockfiles/my-env
      provision create my-env --bundle my-env.tar
    """
    from provisioner.commands import create as create_command
    from provisioner.envs.record import Invocation
    from provisioner.reconcile.goal import Goal

    if require_gpu and (no_verify or machine.cpu):
        raise BadInput("--require-gpu contradicts --no-verify and --cpu.", "Drop one of them.")
    if bundle and lock:
        raise BadInput("--bundle contradicts --lock: a bundle holds its own lock.", "Drop one of them.")
    shown = name
    name, path, context = project.locate_named(name, "create {}", sources)
    resolvers.apply(context)
    keep_log(context.settings.home, name)
    goal = Goal(
        name=name,
        overrides=replace(project.overrides(context, check), entries=entries.named),
        target=machine.resolve(context.settings),
        verify=not no_verify,
        require_gpu=require_gpu,
        start=not entries.no_entry,
        mend=not mending.no_mend,
        budget=mending.seconds,
        image=context.settings.configured.image if image is None else image,
        invocation=Invocation(machine=machine.words, sources=sources.words),
    )
    named = project.project is not None
    if bundle:
        from provisioner.commands import create_from_bundle

        outcome = create_from_bundle.create(context, goal, path, bundle, named=named)
    else:
        outcome = create_command.create(context, goal, path, lock, named=named)
    usage = usage_of(context, name, is_implied=shown is None and default_name.is_implied(context, name))
    return show_outcome(name, outcome, json, verbose=verbose, usage=usage)


def usage_of(context: "Context", name: str, *, is_implied: bool = False) -> str:
    word = "" if is_implied else f" {name}"
    editor = context.store.link(name) / "bin" / "python"
    return (
        f'Use it: provision run{word} -- python\n    or: eval "$(provision activate{word})"\nEditor: {editor}'
    )


def show_outcome(name: str, outcome: "Outcome", as_json: bool, *, verbose: bool, usage: str = "") -> int:
    plan, report = outcome.stack.entry.plan, outcome.report
    if not as_json:
        plans.show(plan) if verbose else output.line(f"{name}: {plans.headline(plan)}")
        output.changes(outcome.changes, most=None if verbose else _MOST_CHANGES)
        for line in outcome.repairs:
            output.line(conceal(line))
        for path in outcome.written:
            output.line(f"Wrote {os.path.relpath(path)}")
    more = {
        "name": name,
        "plan": plan,
        "amendments": plans.amendments([outcome.stack]),
        "changes": outcome.changes,
    }
    minor = plans.minor([outcome.stack], report.findings)
    return output.report(
        report, as_json=as_json, more=more, project=True, usage=usage, verbose=verbose, minor=minor
    )
