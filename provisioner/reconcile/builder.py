"""The stages from a locked stack to a verified prefix: install, build from source, start, verify."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core.causes import Cause
from provisioner.core.errors import ProvisionError
from provisioner.core.failures import MENDABLE, Failure, Stage, Test
from provisioner.core.report import Report
from provisioner.envs import by_hand, missed_imports
from provisioner.envs.environment import Environment, current
from provisioner.envs.store import remove_tree
from provisioner.install import editable, environment
from provisioner.install.bytecode import BytecodeCache
from provisioner.install.pip_layer import PipInstallation
from provisioner.lock.amendments import Action
from provisioner.lock.model import LockedStack
from provisioner.reconcile import proofs
from provisioner.reconcile.cache_check import CacheCheck
from provisioner.reconcile.goal import Goal
from provisioner.resolve.attempt import Attempt, starting_from
from provisioner.resolve.source_builds import SourceBuilds
from provisioner.target.host import Host
from provisioner.verify.verification import Proof


class Built(Struct, frozen=True):
    report: Report
    symptoms: frozenset[str] = frozenset()
    """Of the failures that other packages might mend."""
    missed_imports: frozenset[str] = frozenset()
    reused: Environment | None = None


class Builder:
    """Brings one prefix to each stack that the driver tries, so every trial is a real environment.

    What a stack's checks showed is remembered. Asking again installs nothing.
    """

    def __init__(
        self,
        context: Context,
        goal: Goal,
        hosts: tuple[Host, ...],
        prefix: Path,
        base: Environment | None = None,
    ) -> None:
        self.context, self.goal, self.hosts, self.prefix, self.base = context, goal, hosts, prefix, base
        self._in_use = current(context.store, goal.name) if goal.target.hosts else None
        rehash = goal.deep or bool(self._in_use and self._in_use.record.found(Cause.FILES_DAMAGED))
        self._cache_check = CacheCheck(context.cache, prefix, rehash=rehash)
        self._bytecode = BytecodeCache(context.cache, prefix)
        self._restores = goal.verify and not rehash
        self._builds = SourceBuilds(context)
        self._latest: tuple[Attempt, LockedStack] | None = None
        self._wheels: tuple[LockedStack, int] | None = None
        """The stack whose wheels the prefix holds, and how often damage had been found by then."""
        self._whole: object = None
        """The key of the stack that the prefix holds in full."""
        self._is_checked = False
        """Whether its files have been checked and copied. A trial does without that."""
        self._proofs: dict[object, Proof | None] = {}
        self._failures: dict[tuple[object, Test, bool], list[Failure]] = {}
        self._failed_last: Test | None = None
        self._elsewhere: dict[object, Environment] = {}
        self._missed: set[str] = set()

    def know(self, found: Environment, proof: Proof) -> None:
        """An existing generation holds this stack, so nothing is built until the stack is amended."""
        key = _key(Attempt(None), found.stack)
        self._elsewhere[key], self._proofs[key] = found, proof

    def run(self, attempt: Attempt, stack: LockedStack, until: Stage) -> Iterator[Failure]:
        key, self._latest = _key(attempt, stack), (attempt, stack)
        if key not in self._proofs or key == self._whole:
            self._install(attempt, stack, is_trial=until <= Stage.BUILD)
        if not (proof := self._proofs[key]):
            return
        # The test that failed last is the likeliest to fail again.
        for stage, test in sorted(proof.tests, key=lambda each: each[1] != self._failed_last):
            if stage <= until:
                found = self._test(proof, test, alone=False)
                self._failed_last = (
                    test if any(each.kind in MENDABLE for each in found) else self._failed_last
                )
                yield from found

    def retry(self, test: Test) -> list[Failure]:
        assert self._latest is not None
        proof = self._proofs[_key(*self._latest)]
        return self._test(proof, test, alone=True) if proof else []

    def _test(self, proof: Proof, test: Test, *, alone: bool) -> list[Failure]:
        assert self._latest is not None
        if (key := (_key(*self._latest), test, alone)) not in self._failures:
            self._install(*self._latest, is_trial=alone)
            self._failures[key] = proof.failures(test, alone=alone)
        return self._failures[key]

    def finish(self, attempt: Attempt, stack: LockedStack) -> Built:
        """Leaves the prefix with this stack, whatever was tried last."""
        self._install(attempt, stack)
        key = _key(attempt, stack)
        if not (proof := self._proofs[key]):
            return Built(Report("unverified", str(self.prefix)))
        report, symptoms = proof.report, proof.symptoms
        self._collect()
        return Built(report, symptoms, frozenset(self._missed), self._elsewhere.get(key))

    def _install(self, attempt: Attempt, stack: LockedStack, *, is_trial: bool = False) -> None:
        key, goal = _key(attempt, stack), self.goal
        if key in self._elsewhere:
            return
        if key == self._whole:
            if not self._is_checked:
                self._check_files(is_trial=is_trial)
            return
        proofs.check_gpu(goal, stack)
        for finding in by_hand.lost(self._in_use, stack) if self._in_use and not self._proofs else ():
            self.context.tell(finding)
        if not self._in_use and not self._proofs and (unused := environment.unused_cuda(self.context, stack)):
            self.context.tell(unused)
        self._collect()
        was_whole, self._whole = self._whole is not None, None
        with _at(Stage.BUILD):
            self._build(attempt, stack, was_whole=was_whole, is_trial=is_trial)
            editable.set_root_path(self.prefix, goal.root if stack.entry.root_on_path else None)
        self._whole = key
        if self._restores:
            self._bytecode.restore(stack)
        if goal.verify:
            missed_imports.start(self.prefix)
        if key not in self._proofs:
            self._proofs[key] = (
                proofs.proof_of(
                    self.context, goal, self.hosts, self.prefix, goal.overrides, stack, base=self.base
                )
                if goal.verify
                else None
            )

    def _collect(self) -> None:
        """Keeps what the tests have left in the prefix."""
        self._missed |= missed_imports.stop(self.prefix)
        if self._whole and self._wheels:
            self._bytecode.save(self._wheels[0])

    def _build(self, attempt: Attempt, stack: LockedStack, *, was_whole: bool, is_trial: bool) -> None:
        context, goal, prefix, before = self.context, self.goal, self.prefix, self._wheels
        refetch = len(attempt.made(Action.DOWNLOAD_AGAIN))
        environment.check_buildable(context, stack, prefix)
        pip = PipInstallation(context, prefix, stack, goal.project, added=goal.overrides.with_)
        self._wheels = None
        if not before or before[1] != refetch or not _only_adds(before[0], stack):
            remove_tree(prefix)
            activation = environment.activation_of(
                context, goal.name, prefix, goal.overrides.variables, stack
            )
            environment.install_packages(context, pip, activation, refetch=bool(refetch))
            self._check_files(is_trial=is_trial)
        elif before[0].pip != stack.pip:
            with context.step("Installing the amended packages"):
                pip.install_wheels()
            self._check_files(is_trial=is_trial)
            if was_whole and _from_source(before[0]) == _from_source(stack):
                self._wheels = stack, refetch
                return
        elif not self._is_checked:
            self._check_files(is_trial=is_trial)
        self._wheels = stack, refetch
        # A stack that only resolving needed would be installed once more for nothing.
        own = starting_from(None, (a for a in attempt.made() if a.action is not Action.BUILD_WITH_STACK))
        amended = partial(self._builds.applied, own, python=stack.entry.plan.python)
        pip.install_sources(amended, [amendment.package for amendment in attempt.made(Action.BUILD_IN_PLACE)])
        if any(_from_source(stack)):
            self._check_files(is_trial=is_trial)

    def _check_files(self, *, is_trial: bool) -> None:
        self._is_checked = False
        if not is_trial:
            with _at(Stage.BUILD), self.context.step("Checking and copying the files"):
                self._cache_check.run()
            self._is_checked = True


def _key(attempt: Attempt, stack: LockedStack) -> object:
    own = stack.entry.local, stack.entry.settings
    return frozenset(stack.conda), stack.pip, own, len(attempt.made(Action.DOWNLOAD_AGAIN))


def _from_source(stack: LockedStack) -> tuple[object, object]:
    return [package for package in stack.pip if not package.file.endswith(".whl")], stack.entry.local


def _only_adds(old: LockedStack, new: LockedStack) -> bool:
    """Whether installing the new one's wheels over the old one gives the same as a new build."""

    def fixed(stack: LockedStack) -> object:
        cuda = {package for package in stack.pip if package.name.startswith("nvidia-")}
        entry = stack.entry
        native = set(stack.conda), cuda, entry.libraries_on_path, entry.mending_variables
        return native, entry.stack.frameworks, entry.compiler, entry.lacks_nvcc

    names = [
        {package.name for package in stack.pip} | {local.name for local in stack.entry.local}
        for stack in (old, new)
    ]
    return fixed(old) == fixed(new) and names[0] <= names[1]


@contextlib.contextmanager
def _at(stage: Stage) -> Iterator[None]:
    try:
        yield
    except ProvisionError as error:
        error.failure = replace(error.failure, stage=stage)
        raise
