"""Joins the stages that the driver runs: plan and resolve, then install and verify."""

from collections.abc import Callable, Iterator

from provisioner.context import Context
from provisioner.core.failures import Failure, Stage, Test
from provisioner.lock.model import LockedStack
from provisioner.reconcile.builder import Builder
from provisioner.resolve.attempt import Attempt
from provisioner.resolve.facts import Facts, Releases
from provisioner.resolve.lock_stages import LockStages


class FixedStack:
    """Stands for the stages that lock, when the lock is given."""

    def __init__(self, context: Context, stack: LockedStack) -> None:
        self.stack, self._releases = stack, Releases(context)
        self._facts = Facts(catalog=context.catalog, summary=stack.entry.plan)

    def run(self, attempt: Attempt, until: Stage) -> Iterator[Failure]:
        return iter(())

    def facts(self, failure: Failure) -> Facts:
        return self._releases.added_to(self._facts, failure)


class Pipeline:
    def __init__(
        self,
        source: LockStages | FixedStack,
        builder: Builder | None,
        guard: Callable[[LockedStack], None] | None = None,
    ) -> None:
        self.source, self.builder, self.guard = source, builder, guard

    @property
    def stack(self) -> LockedStack:
        return self.source.stack

    def run(self, attempt: Attempt, until: Stage) -> Iterator[Failure]:
        yield from self.source.run(attempt, until)
        if until < Stage.BUILD:
            return
        if isinstance(self.source, LockStages):
            yield from self.source.unneeded(
                attempt, is_tested=bool(self.builder and self.builder.goal.verify)
            )
        if self.guard:
            self.guard(self.stack)
        if self.builder:
            yield from self.builder.run(attempt, self.stack, until)

    def facts(self, failure: Failure) -> Facts:
        return self.source.facts(failure)

    def retry(self, test: Test) -> list[Failure]:
        assert self.builder is not None
        return self.builder.retry(test)
