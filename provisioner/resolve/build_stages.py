"""The stages from a locked stack to a verified prefix: install, build from source, probe."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from provisioner.context import Context
from provisioner.diagnose import integrity
from provisioner.envs.store import remove_tree
from provisioner.errors import ProvisionError
from provisioner.failures import Failure, Stage
from provisioner.install import building
from provisioner.install.pip_layer import PipInstallation
from provisioner.lock.amendments import Action
from provisioner.lock.model import Lock, LockedStack
from provisioner.project.model import Project
from provisioner.report import Report
from provisioner.resolve.attempt import Attempt, starting_from
from provisioner.resolve.driver import Stages, drive
from provisioner.resolve.facts import Facts, Releases
from provisioner.resolve.repairs import OF_BUILDS
from provisioner.resolve.source_builds import SourceBuilds

Probed = tuple[Report, tuple[Failure, ...]]
Verifier = Callable[[Path, Lock, LockedStack], Probed]


class BuildStages:
    """Builds in `prefix`, again and again as the stack is amended. `refetch` distrusts the package cache."""

    def __init__(
        self,
        context: Context,
        name: str,
        prefix: Path,
        project: Project | None,
        verifier: Verifier | None = None,
        *,
        refetch: bool = False,
    ) -> None:
        self.context, self.name, self.prefix, self.project = context, name, prefix, project
        self.verifier, self.refetch = verifier, refetch
        self.report = Report("unverified", str(prefix))
        self._builds = SourceBuilds(context)
        self._installed: object = None
        self._elsewhere: dict[object, Probed] = {}
        self._probed: dict[object, Probed] = {}
        self.failures: tuple[Failure, ...] = ()

    def know(self, stack: LockedStack, probed: Probed) -> None:
        """Another prefix holds this stack and has been probed, so nothing is built until it is amended."""
        self._elsewhere = {self._packages(stack, self.refetch): probed}

    def run(self, attempt: Attempt, lock: Lock, stack: LockedStack) -> Iterator[Failure]:
        refetch = self.refetch or bool(attempt.made(Action.DOWNLOAD_AGAIN))
        packages = self._packages(stack, refetch)
        if not (probed := self._elsewhere.get(packages) or self._probed.get(packages)):
            self._probed = {}
            with _at(Stage.BUILD):
                self._build(attempt, lock, stack, packages, refetch=refetch)
            unverified = Report("unverified", str(self.prefix)), ()
            probed = self._probed[packages] = (
                self.verifier(self.prefix, lock, stack) if self.verifier else unverified
            )
        self.report, self.failures = probed
        yield from self.failures

    @staticmethod
    def _packages(stack: LockedStack, refetch: bool) -> object:
        return frozenset(stack.conda), stack.pip, stack.entry.local, refetch

    def _build(
        self, attempt: Attempt, lock: Lock, stack: LockedStack, packages: object, *, refetch: bool
    ) -> None:
        context, prefix = self.context, self.prefix
        building.check_buildable(context, stack)
        pip = PipInstallation(
            context, prefix, stack, self.project, refetch=refetch, added=lock.overrides.with_
        )
        if packages != self._installed:
            self._installed = None
            remove_tree(prefix)
            activation = building.activation_of(context, self.name, prefix, lock, stack)
            building.install_packages(context, pip, activation, refetch=refetch)
            self._installed = packages
        # A stack that only resolving needed would be installed once more for nothing.
        own = starting_from(None, (a for a in attempt.made() if a.action is not Action.BUILD_WITH_STACK))
        amended = partial(self._builds.applied, own, python=stack.entry.plan.python)
        pip.install_sources(amended, [amendment.package for amendment in attempt.made(Action.BUILD_IN_PLACE)])
        if refetch:
            integrity.accept_as_installed(prefix)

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
        stages = Stages(partial(self.run, lock=lock, stack=stack), lambda: facts)
        drive(starting_from(None, known), stages, OF_BUILDS)


@contextlib.contextmanager
def _at(stage: Stage) -> Iterator[None]:
    try:
        yield
    except ProvisionError as error:
        error.failure = replace(error.failure, stage=stage)
        raise
