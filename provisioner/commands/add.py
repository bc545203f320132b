"""The `add` and `drop` commands."""

import re
import shlex
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from provisioner.commands import show
from provisioner.commands.common import lock_inputs, stack_guard
from provisioner.commands.common.file_edits import declared
from provisioner.commands.common.generations import Outcome
from provisioner.commands.common.package_edit import Edit, editing
from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput, NoStack, ProvisionError, Unresolvable
from provisioner.core.failures import Kind
from provisioner.core.findings import Finding, info, listed, warning
from provisioner.core.report import noting
from provisioner.envs import requirements
from provisioner.envs.environment import current
from provisioner.lock import inputs
from provisioner.lock.model import LockedStack
from provisioner.project.model import PipRequirement
from provisioner.reconcile.goal import Goal
from provisioner.request import additions, specs
from provisioner.request.model import Overrides
from provisioner.tools import index
from provisioner.tools.uv import Question, Where

_REMEDIES = {
    Kind.PIP_CONFLICT: "Give another version, or add the package in the way too.",
    Kind.CONDA_CONFLICT: "Check the name, give another version, or add the package in the way too.",
    Kind.BUILD: "Give a version that has a wheel, or try conda-forge::NAME.",
}


def add(context: Context, goal: Goal, new: Sequence[str], *, save: bool) -> Outcome:
    wanted = list(map(specs.parse_with, new))
    names = [each.name for each in wanted]
    if twice := [name for name in names if names.count(name) > 1]:
        raise BadInput(f"{twice[0]} is given twice.", "Join its bounds with a comma, as in 'numpy>=1.24,<2'.")
    with editing(context, goal, names, save=save) as edit:
        overrides = additions.adding(edit.base.overrides, new)
        if save:
            overrides = additions.forgetting(overrides, names)
            for spec in new:
                edit.saving.add(spec)
            edit.read_again(added=names)
        # The user may have changed a framework's version in the project's files too.
        edited = set(inputs.of_project(edit.project)) ^ set(edit.base.inputs)
        words = [
            word for line in edited if re.search(r"[=<>]", line) for word in re.findall(r"[\w.-]+", line)
        ]
        addition = stack_guard.Addition(context.catalog, goal.name, new, [*names, *words])
        try:
            if addition.concerns_the_plan:  # Then a refusal need not wait for any download.
                addition.check_plan(edit.ours.entry.plan, edit.first_plan(overrides))
            _check_published(context, edit, wanted)
            sent = lock_inputs.disclosed(context, None, None, Overrides(with_=tuple(new)))
            outcome = edit.apply(overrides, addition.check_stack, sent)
        except (NoStack, Unresolvable) as failure:
            raise _for_add(failure, edit, overrides, addition) from None
        return replace(outcome, report=noting(outcome.report, _missed(context, goal.name, outcome)))


def _for_add(
    failure: ProvisionError, edit: Edit, overrides: Overrides, addition: stack_guard.Addition
) -> ProvisionError:
    """Refusals are worded for `create`, which has other options and may choose any framework."""
    kind = failure.failure.kind
    if kind is Kind.NO_PLAN and (pins := addition.held(edit.ours.entry.plan)):
        try:
            edit.first_plan(additions.adding(overrides, pins))
        except NoStack as nearer:
            remedy = "Give another version. To let a framework move, name its version too."
            return NoStack(
                str(nearer), f"{edit.goal.name} is unchanged. {remedy}", cause=nearer.findings[0].cause
            )
    first, *rest = failure.findings
    if kind in _REMEDIES:
        first = replace(first, remedy=f"{edit.goal.name} is unchanged. {_REMEDIES[kind]}")
    failure.findings = (first, *(each for each in rest if each.cause is not Cause.CPU_ONLY_BUILD))
    return failure


def drop(context: Context, goal: Goal, given: Sequence[str], *, save: bool) -> Outcome:
    names = list(dict.fromkeys(map(additions.name_in, given)))
    with editing(context, replace(goal, mend=False), names, save=save) as edit:
        overrides, project = edit.base.overrides, edit.project
        asked = set(map(additions.name_in, overrides.with_))
        users = _users(context, edit, [name for name in names if name not in overrides.without])
        notes, gone = [], []
        for name in names:
            is_declared = bool(declared(project, name))
            if users.get(name) and name not in asked and not (save and is_declared):
                others = shlex.join([name, *users[name]])
                raise BadInput(
                    f"{name} is needed by {listed(users[name])}.",
                    f"To drop them together, run: provision drop {others} -n {goal.name}",
                    cause=Cause.PIN_CONFLICT,
                )
            if users.get(name):
                notes.append(info(Cause.KEPT, f"{name} stays, as it is needed by {listed(users[name])}."))
            else:
                gone.append(name)
            if users.get(name) or (save if is_declared else name in asked):
                overrides = additions.forgetting(overrides, [name])
            else:
                overrides = additions.leaving_out(overrides, [name])
            if save and is_declared:
                edit.saving.drop(name)
        if save:
            edit.read_again(dropped=names)

        def guard(old: LockedStack, stack: LockedStack) -> None:
            layer = {each.name for each in old.pip}
            now = [*(p.name for p in stack.pip), *(p.name for p in stack.conda if p.name not in layer)]
            if left := sorted(set(gone) & set(map(versions.canonical, now))):
                why = f"`provision show {goal.name} --why {left[0]}` says what needs it."
                raise stack_guard.refusal(f"The environment cannot do without {listed(left)}.", why)

        return edit.apply(overrides, guard, notes)


def _check_published(context: Context, edit: Edit, wanted: Sequence[PipRequirement]) -> None:
    """For a misspelt name, locking would first try other plans and other Pythons."""
    plan, locked = edit.ours.entry.plan, edit.ours.versions
    plain = (
        each.name for each in wanted if not (each.url or each.marker or isinstance(each, specs.AddedConda))
    )
    names = tuple(
        name for name in plain if name not in locked and name not in context.catalog.packages.extensions
    )
    if not names or edit.project.indexes:
        return
    question = Question(
        requirements=names,
        dependencies=False,
        python=plan.python,
        arch=plan.hosts[0].arch,
        glibc=plan.oldest_glibc,
    )
    try:
        context.uv.resolve(question, Where(python=edit.found.prefix / "bin" / "python", as_of=plan.as_of))
    except Unresolvable as failure:
        for name in (name for name in names if not index.files(context.uv.private.place_of(name), name)):
            remedy = f"Check its spelling. For a conda package, write conda-forge::{name}."
            raise Unresolvable(f"PyPI has no package {name}.", remedy) from failure


def _users(context: Context, edit: Edit, names: Sequence[str]) -> dict[str, list[str]]:
    """For each of these packages, those that would stay and that need it."""
    environment, nodes = edit.goal.name, show.graph(context, edit.found, edit.project)
    asked = {
        *map(additions.name_in, edit.base.overrides.with_),
        *(n for n in names if declared(edit.project, n)),
    }
    present = {versions.canonical(node.name) for node in nodes.values()}
    going = {n: show.named(nodes, n, environment)[0] for n in names if n in present or n not in asked}
    for name, node in going.items():
        if name not in asked and node.origins == (show.BY_HAND,):
            raise BadInput(
                f"{name} was installed by hand.", f"To lose it, run: provision rebuild {environment}"
            )
        if name not in asked and show.STACK in node.origins and not context.catalog.framework_of(name):
            raise stack_guard.refusal(
                f"{name} is part of the planned stack.", "It goes only with what needs it."
            )
    keys = {node.key for node in going.values()}
    roots = (key for key, node in nodes.items() if set(node.origins) - {show.BY_HAND} and key not in keys)
    staying = show.reachable({key: node.needs for key, node in nodes.items()}, roots)
    return {name: [key[1] for key in node.users if key in staying] for name, node in going.items()}


def _missed(context: Context, name: str, outcome: Outcome) -> Iterator[Finding]:
    """What was dropped stays out, even if a new package needs it."""
    found = current(context.store, name) if outcome.moved else None
    if found and found.lock.overrides.without:
        new = [change.package for change in outcome.changes if change.new]
        for user, missing in requirements.unmet(found.prefix, found.stack.entry.plan.python, new):
            if missing in found.lock.overrides.without:
                remedy = f"To have it, run: provision add {missing} -n {name}"
                yield warning(
                    Cause.PYTHON_PACKAGE_DRIFT, f"{user} needs {missing}, which is left out.", remedy
                )
