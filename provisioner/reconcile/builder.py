"""The stages from a locked stack to a verified prefix: install, build from source, probe."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core.errors import ProvisionError
from provisioner.core.failures import Failure, Stage
from provisioner.core.report import Report
from provisioner.envs.store import remove_tree
from provisioner.install import environment
from provisioner.install.pip_layer import PipInstallation
from provisioner.lock.amendments import Action
from provisioner.lock.model import Lock, LockedStack
from provisioner.project.model import Project
from provisioner.reconcile.cache_check import CacheCheck
from provisioner.reconcile.driver import Stages, drive
from provisioner.reconcile.repairs import OF_BUILDS
from provisioner.resolve.attempt import Attempt, starting_from
from provisioner.resolve.facts import Facts, Releases
from provisioner.resolve.source_builds import SourceBuilds

if TYPE_CHECKING:
    from provisioner.verify.verification import Proof

Verifier = Callable[[Path, Lock, LockedStack], "Proof"]


class BuildStages:
    """Builds in `prefix`, again and again as the stack is amended. `rehash` trusts no earlier hashing."""

    def __init__(
        self,
        context: Context,
        name: str,
        prefix: Path,
        project: Project | None,
        verifier: Verifier | None = None,
        *,
        rehash: bool = False,
    ) -> None:
        self.context, self.name, self.prefix, self.project = context, name, prefix, project
        self.verifier = verifier
        self._cache_check = CacheCheck(context.settings.cache, prefix, rehash=rehash)
        self.proof: Proof | None = None
        """Of the latest stack."""
        self._builds = SourceBuilds(context)
        self._installed: tuple[LockedStack, int] | None = None
        self._elsewhere: dict[object, Proof] = {}
        self._built: dict[object, Proof | None] = {}

    @property
    def report(self) -> Report:
        return self.proof.report if self.proof else Report("unverified", str(self.prefix))

    def know(self, stack: LockedStack, proof: "Proof") -> None:
        """Another prefix holds this stack, so nothing is built until it is amended."""
        self._elsewhere = {_packages(stack, 0): proof}

    def run(self, attempt: Attempt, lock: Lock, stack: LockedStack) -> "Proof | None":
        refetch = len(attempt.made(Action.DOWNLOAD_AGAIN))
        packages = _packages(stack, refetch)
        if packages not in self._elsewhere and packages not in self._built:
            whole, self._built = bool(self._built), {}
            with _at(Stage.BUILD):
                self._build(attempt, lock, stack, refetch=refetch, whole=whole)
            self._built[packages] = self.verifier(self.prefix, lock, stack) if self.verifier else None
        self.proof = self._elsewhere.get(packages) or self._built[packages]
        return self.proof

    def _build(self, attempt: Attempt, lock: Lock, stack: LockedStack, *, refetch: int, whole: bool) -> None:
        """`refetch` counts the finds of damage. `whole` is whether the build before came to its end."""
        context, prefix, before = self.context, self.prefix, self._installed
        environment.check_buildable(context, stack)
        pip = PipInstallation(context, prefix, stack, self.project, added=lock.overrides.with_)
        self._installed = None
        if not before or before[1] != refetch or not _only_adds(before[0], stack):
            remove_tree(prefix)
            activation = environment.activation_of(context, self.name, prefix, lock, stack)
            environment.install_packages(context, pip, activation, refetch=bool(refetch))
            self._check_files()
        elif before[0].pip != stack.pip:
            with context.step("Installing the amended packages"):
                pip.install_wheels()
            self._check_files()
            if whole and _from_source(before[0]) == _from_source(stack):
                self._installed = stack, refetch
                return
        self._installed = stack, refetch
        # A stack that only resolving needed would be installed once more for nothing.
        own = starting_from(None, (a for a in attempt.made() if a.action is not Action.BUILD_WITH_STACK))
        amended = partial(self._builds.applied, own, python=stack.entry.plan.python)
        pip.install_sources(amended, [amendment.package for amendment in attempt.made(Action.BUILD_IN_PLACE)])
        if any(_from_source(stack)):
            self._check_files()

    def _check_files(self) -> None:
        with self.context.step("Checking and copying the files"):
            self._cache_check.run()

    def build_as_locked(self, lock: Lock, stack: LockedStack) -> None:
        """Changes no package of the lock, and starts from what its author found out about their builds."""
        from_source = {p.name: p.version for p in stack.pip if not p.file.endswith(".whl")}
        known = (
            each
            for each in stack.entry.amendments
            if each.action in (Action.BUILD_TOOLS, Action.BUILD_IN_PLACE)
            or (each.action is Action.BUILD_AS_OF and each.values[1:] == (from_source.get(each.package),))
        )
        facts = Facts(catalog=self.context.catalog, releases=Releases(self.context), summary=stack.entry.plan)

        def run(attempt: Attempt) -> Iterator[Failure]:
            proof = self.run(attempt, lock, stack)
            yield from proof.failures() if proof else ()

        drive(starting_from(None, known), Stages(run, lambda: facts), OF_BUILDS)


def _packages(stack: LockedStack, refetch: int) -> object:
    return frozenset(stack.conda), stack.pip, stack.entry.local, refetch


def _from_source(stack: LockedStack) -> tuple[object, object]:
    return [package for package in stack.pip if not package.file.endswith(".whl")], stack.entry.local


def _only_adds(old: LockedStack, new: LockedStack) -> bool:
    """Whether installing the new one's wheels over the old one gives the same as a new build."""

    def fixed(stack: LockedStack) -> object:
        cuda = {package for package in stack.pip if package.name.startswith("nvidia-")}
        entry = stack.entry
        return set(stack.conda), cuda, entry.stack.frameworks, entry.compiler, entry.lacks_nvcc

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
