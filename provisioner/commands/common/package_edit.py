"""One change to an environment's packages: locked, built, verified and remembered, or not made at all."""

import contextlib
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from provisioner.commands import create
from provisioner.commands.common import generations, images, lock_inputs, save_journal, staleness
from provisioner.commands.common.file_edits import FileEdits
from provisioner.commands.common.generations import Outcome
from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import BadInput
from provisioner.core.findings import Finding
from provisioner.core.report import noting
from provisioner.envs import inventory, record
from provisioner.envs.environment import Environment, open_environment
from provisioner.lock import folder, freshness, variables
from provisioner.lock.amendments import Action, Amendment
from provisioner.lock.model import Lock, LockedStack
from provisioner.lock.selection import choose_stack
from provisioner.project.model import Project
from provisioner.reconcile.goal import Goal, Resolution
from provisioner.request import additions
from provisioner.request.model import Overrides
from provisioner.resolve.planner import Planner
from provisioner.resolve.previous import Previous
from provisioner.stack.plan import Summary
from provisioner.target.resolve import Target
from provisioner.verify.verification import Proof

Guard = Callable[[LockedStack, LockedStack], None]
"""Sees a stack before and after the change, and may refuse it before anything is built."""


class Edit:
    """Starts from the project's lock if it has one, and else from the environment's own."""

    def __init__(self, context: Context, goal: Goal, found: Environment, names: Sequence[str]) -> None:
        self.context, self.goal, self.found = context, goal, found
        asked = found.record.invocation or record.Invocation(given=additions.typed_part(found.lock.overrides))
        self.asked = replace(asked, given=additions.forgetting(asked.given, names))
        self.path, self.place = _path_of(context, found), None
        if self.path:
            place = lock_inputs.project_lock(self.path, goal.name)
            if folder.exists(place) and (not asked.lock or Path(asked.lock).resolve() == place.resolve()):
                lock_inputs.check_inside(place)
                self.place = place
        self.base = folder.read_lock(self.place) if self.place else found.lock
        self.ours = (
            choose_stack(context.catalog, self.base, Target(found.record.hosts)).stack
            if self.place
            else found.stack
        )
        self.project = self._read()
        if self.path and not found.record.invocation and not freshness.has_inputs_of(self.base, self.project):
            again = shlex.join(staleness.create_command(found))
            raise BadInput(
                f"{goal.name} was built from other dependency files.",
                f"First run: {again}",
                cause=Cause.LOCK_STALE,
            )
        self.saving = FileEdits(self.project)

    def _read(self, unsaved: Mapping[Path, bytes] | None = None) -> Project:
        if self.path:
            return lock_inputs.read(self.path, self.base.overrides, empty=True, unsaved=unsaved)
        return _project_from_packages(self.context, self.found)

    def read_again(self, added: Sequence[str] = (), dropped: Sequence[str] = ()) -> None:
        self.project = self._read(self.saving.edited)
        self.saving.confirm(self.project, added, dropped)

    def first_plan(self, overrides: Overrides) -> Summary:
        hosts = self.ours.entry.plan.hosts
        return Planner(self.context, self.project, overrides, hosts, Previous(self.ours)).first_plan().summary

    def mend(self, proof: Proof) -> Outcome:
        """`proof` has the failure of the goal's command in the current generation."""
        return self.apply(self.base.overrides, lambda old, new: None, (), proof)

    def apply(
        self, overrides: Overrides, guard: Guard, notes: Sequence[Finding], proof: Proof | None = None
    ) -> Outcome:
        context, found, base, project = self.context, self.found, self.base, self.project
        hosts, given = found.record.hosts, self.asked.given
        own = overrides
        if self.place:
            personal = Overrides(variables=given.variables, check=given.check, entries=given.entries)
            own = lock_inputs.trusted(context, lock_inputs.merged(overrides, personal), personal)
            own = variables.with_secrets(own, found.lock.overrides.variables)
        notes = [
            *notes,
            *lock_inputs.disclosed(
                context, project, base if self.place else None, given if self.place else own
            ),
        ]
        goal = replace(
            self.goal,
            project=project,
            overrides=own,
            target=Target(hosts),
            notes=tuple(notes),
            invocation=self.asked,
        )
        is_same = overrides == base.overrides and not self.saving.changes and not proof
        if is_same and not freshness.staleness(base, project, overrides, context.catalog):
            chosen = create.choice(context, goal, replace(base, overrides=own))
            outcome = generations.apply(context, replace(goal, reuse=True), chosen)
        else:
            outcome = self._relocked(goal, overrides, guard, proof)
        if outcome.report.is_bad and not outcome.moved:
            return outcome
        behind = staleness.of(context, Path(outcome.report.prefix))  # It also notes the files as they are.
        return replace(outcome, report=noting(outcome.report, filter(None, [behind])))

    def _unsaved_metadata(self) -> list[Amendment]:
        """The resolver would read a subfolder's pyproject.toml from disk. The project has its new list."""
        installed = inventory.installed(self.found.prefix)
        return [
            Amendment(Action.RECORDED_METADATA, each.name, (installed[each.name].version,))
            for each in self.ours.entry.local
            if (self.project.root / each.path / "pyproject.toml").resolve() in self.saving.changes
            and each.name in installed
        ]

    def _relocked(self, goal: Goal, overrides: Overrides, guard: Guard, proof: Proof | None) -> Outcome:
        stacks, saved = self.base.stacks if self.place else (self.found.stack,), self.saving.changes
        by_hosts = {stack.entry.plan.hosts: stack for stack in stacks}
        wanted = Resolution(
            previous=replace(self.base, stacks=stacks),
            overrides=overrides,
            groups=tuple(by_hosts),
            unbuilt=tuple(hosts for hosts in by_hosts if hosts != self.ours.entry.plan.hosts),
            temporary=tuple(self._unsaved_metadata()),
            guard=lambda stack: guard(by_hosts[stack.entry.plan.hosts], stack),
            base=self.found,
            proof=proof,
        )

        def accepted(lock: Lock) -> record.Invocation:
            if self.place and folder.read_lock(self.place) != self.base:
                raise save_journal.changed_meanwhile(self.place, goal.name)
            save_journal.save(self.context.store, goal.name, self.saving.originals, saved, self.place, lock)
            return (
                replace(self.asked, lock_hash=staleness.lock_hash(self.place)) if self.place else self.asked
            )

        outcome = generations.apply(self.context, goal, wanted, accepted)
        return replace(outcome, written=(*saved, *filter(None, [self.place]))) if outcome.moved else outcome


@contextlib.contextmanager
def editing(context: Context, goal: Goal, names: Sequence[str], *, save: bool) -> Iterator[Edit]:
    with context.store.exclusive(goal.name, context.step):
        goal = images.decided(context, goal)
        found = open_environment(context.store.existing(goal.name))
        if save and not staleness.project_path(context, found):
            raise BadInput(f"{goal.name} has no project of yours to save in.", "Leave out --save.")
        yield Edit(context, goal, found, names)


def _path_of(context: Context, found: Environment) -> Path | None:
    """None for one that was built from a lock alone, or taken over from another tool."""
    root, asked = found.record.project, found.record.invocation
    if not root or Path(root) == lock_inputs.no_project(context):
        return None
    if not Path(root).is_dir():
        message = f"The project's folder {root} has moved or is gone."
        raise BadInput(message, f"Run `provision create {found.record.name}` in its new place.")
    return Path(root, asked.file if asked else "")


def _project_from_packages(context: Context, found: Environment) -> Project:
    from provisioner.doctor import foreign

    root, entry = lock_inputs.no_project(context), found.stack.entry
    root.mkdir(parents=True, exist_ok=True)
    project = foreign.project_of(found.prefix, root, context.catalog)
    # What had to import still has to, and what `add` brought goes again with `drop`.
    wanted = {*entry.direct, *entry.listed} - set(map(additions.name_in, found.lock.overrides.with_))
    kept = tuple(
        replace(each, specifier="", firm=True) if each.name in entry.direct else each
        for each in project.requirements
        if each.name in wanted or each.url or context.catalog.framework_of(each.name)
    )
    return replace(project, requirements=kept, variables=tuple(entry.variables.items()))
