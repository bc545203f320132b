"""What a command asks of `reconcile`, and what it gets back."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from provisioner.core.findings import Finding
from provisioner.core.report import Report
from provisioner.envs.environment import Environment
from provisioner.envs.record import Invocation
from provisioner.lock.amendments import Amendment
from provisioner.lock.model import Lock, LockedStack
from provisioner.lock.selection import Chosen
from provisioner.project.model import Project
from provisioner.request.model import Overrides
from provisioner.target.host import Host
from provisioner.target.resolve import Target

if TYPE_CHECKING:
    from provisioner.verify.start.starter import UsersCommand
    from provisioner.verify.verification import Proof

Unmended = dict[str, Finding | None]
"""The symptoms that a search did not mend, each with any advice."""


class Goal(Struct, frozen=True, kw_only=True):
    """The environment that is wanted, and how to check it."""

    name: str
    project: Project | None = None
    """None only when a lock is built as it is."""
    overrides: Overrides = Overrides()
    target: Target = Target(())
    """With no hosts, each stack is checked for the machines that it was planned for."""
    verify: bool = True
    require_gpu: bool = False
    start: bool = True
    command: "UsersCommand | None" = None
    """If given, it is the run, and only its failures are mended."""
    mend: bool = True
    budget: float = 600.0
    """How many seconds mending may take."""
    reuse: bool = False
    """Whether an existing generation and its lock may be the answer."""
    image: bool | None = None
    """Whether the generation is one file. With None, it is of the same kind as the current one."""
    deep: bool = False
    """Whether to hash files again, even those that have passed before."""
    remedy: str = ""
    """What to suggest for a failure that this command will not try to mend."""
    notes: tuple[Finding, ...] = ()
    invocation: Invocation | None = None

    @property
    def root(self) -> str | None:
        """The project's folder, as a record names it."""
        return str(self.project.root) if self.project else None


class Resolution(Struct, frozen=True, kw_only=True):
    """Asks for the project to be locked. The alternative is a `Chosen` lock, which is built as it is."""

    previous: Lock | None = None
    """Its choices are kept where they fit, except for the packages in `upgrade`."""
    upgrade: tuple[str, ...] = ()
    overrides: Overrides | None = None
    """The options to put in the lock, if the goal's also hold personal ones."""
    groups: tuple[tuple[Host, ...], ...] = ()
    """Each group gets one stack. With none given, the goal's machines must share one."""
    unbuilt: tuple[tuple[Host, ...], ...] = ()
    """The groups whose stacks are only locked."""
    temporary: tuple[Amendment, ...] = ()
    """These hold for this run only, and the lock does not keep them."""
    guard: Callable[[LockedStack], None] | None = None
    """Sees each stack before it is built, and may refuse it."""
    base: Environment | None = None
    """The generation that is being edited. What was found out about it still counts where it can."""
    proof: "Proof | None" = None
    """The verification of `base`, if the command has begun it."""


class Build(Struct, frozen=True):
    chosen: Chosen
    report: Report
    unmended: Unmended = {}
    missed_imports: frozenset[str] = frozenset()
    reused: Environment | None = None
    """The existing generation that has this stack, if nothing was built."""
    symptoms: frozenset[str] = frozenset()
    """Of the failures that are left, whether they were searched or not."""
    is_mended: bool = False
    """Whether a change was kept because a test got further with it."""
    is_stored: bool = False
    """Whether the project's start was taken from that generation's record."""

    @property
    def has_new_failure(self) -> bool:
        return not self.symptoms <= self.unmended.keys()


class Result(Struct, frozen=True):
    lock: Lock
    builds: tuple[Build, ...]
    """One for each stack that was built."""
    notes: tuple[Finding, ...] = ()
    """On how the project was read."""
