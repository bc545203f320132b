"""The one way to change an environment. Every command states what it wants, and calls `reconcile`."""

from pathlib import Path

from provisioner.context import Context
from provisioner.lock.selection import Chosen
from provisioner.reconcile import reuse
from provisioner.reconcile.goal import Goal, Resolution, Result


def reconcile(context: Context, goal: Goal, wanted: Chosen | Resolution, prefix: Path | None) -> Result:
    """Locks, builds in `prefix`, verifies and mends. With no prefix it only locks.

    It moves no name and writes nothing in the project.
    """
    cached = reuse.look_up(context, goal, wanted) if goal.reuse else reuse.nothing(wanted)
    may_mend = isinstance(wanted, Resolution) and goal.mend
    if cached.build and not (may_mend and cached.build.has_new_failure):
        return Result(cached.build.chosen.lock, (cached.build,))

    # The rest takes longer to import than a cached answer takes to give.
    from provisioner.reconcile.passes import Passes

    passes = Passes(context, goal, prefix, cached)
    if cached.chosen and not cached.build:
        build = passes.build_as_locked(cached.chosen)
        if not (may_mend and build.has_new_failure):
            return Result(build.chosen.lock, (build,))
    assert isinstance(wanted, Resolution)
    return passes.resolve(wanted)
