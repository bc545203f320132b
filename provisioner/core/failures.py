"""What went wrong, as data. Only `tools/` and `verify/` make these from other programs' words."""

import hashlib
from collections.abc import Iterable
from enum import Enum, IntEnum, auto
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace


class Stage(IntEnum):
    """In the order in which they run."""

    CONDA = auto()
    """The conda layer is solved."""
    LOCK = auto()
    BUILD = auto()
    START = auto()
    """The project's command is run, its other entry points are started, and its code is read."""
    VERIFY = auto()


class Kind(Enum):
    NETWORK = auto()
    """A source did not answer, so nothing is known about the packages."""
    NO_PLAN = auto()
    PINS = auto()
    """Of the exact pins in `versions`, `packages` have no wheel for the planned Python."""
    CONDA_CONFLICT = auto()
    EARLIER_CONDA_PINS = auto()
    """The conda layer solves, but not with the earlier lock's versions of `packages`."""
    CONDA_BRINGS_STACK = auto()
    CONDA_BREAKS_BOUND = auto()
    CONDA_TOO_NEW = auto()
    PIP_CONFLICT = auto()
    UNDATED = auto()
    """The source of `packages` gives no upload times, so the date hides all their files."""
    BUILD = auto()
    """A source distribution does not build."""
    RESOLVES_ALONE = auto()
    """The project resolves without the planned stack, to `versions`."""
    UNPLANNED_FRAMEWORK = auto()
    KNOWN_BAD_RELEASE = auto()
    DIFFERS_FROM_OTHER_STACKS = auto()
    SLID_BACK = auto()
    UNNEEDED = auto()
    """An earlier lock's amendment of `packages`, with the action `name`, was for a package that is gone."""
    NEEDS_COMPILING = auto()
    NEEDS_PROGRAM = auto()
    DAMAGED_FILES = auto()
    BEHIND_FRAMEWORK = auto()
    """`packages` are built on a framework that is later than the project."""
    MISSING_MODULE = auto()
    """No installed package has the module `name`."""
    MISSING_NAME = auto()
    """The first of `packages` lacks the module or attribute `name`, or does not take that call."""
    RAISED = auto()
    """One of `packages` raised. `versions` has the releases of frameworks that its message names."""
    MISSING_LIBRARY = auto()
    MISSING_PROGRAM = auto()
    MISSING_CUDA_LIBRARY = auto()
    """The first of `packages` links or loads `libraries`, which the environment lacks."""
    OWN_CODE = auto()
    """The traceback shows no installed package."""
    STOPPED = auto()
    """The run lacks its data or another input. That is no fault, but it shows how far the run got."""
    OTHER = auto()


DEAD_ENDS = (Kind.CONDA_CONFLICT, Kind.PIP_CONFLICT, Kind.BUILD)
MENDABLE = (
    Kind.MISSING_MODULE,
    Kind.MISSING_NAME,
    Kind.RAISED,
    Kind.MISSING_LIBRARY,
    Kind.MISSING_PROGRAM,
    Kind.OWN_CODE,
)


class Test(Struct, frozen=True):
    """Something that passes or fails in a built environment. `environment` stands for its other checks."""

    kind: Literal["run", "entry", "command", "reading", "import", "name", "check", "environment"]
    """A `command` is one of the docs' other than the run."""
    target: str = ""

    @property
    def starts_project(self) -> bool:
        return self.kind in ("run", "entry", "command")


class Extra(Struct, frozen=True):
    """An extra of an installed package."""

    package: str
    name: str
    requirements: tuple[str, ...]
    """Those that are not installed."""
    is_named: bool = False
    """Whether the error's message names it."""


class Failure(Struct, frozen=True):
    kind: Kind
    message: str = ""
    """For people. No code reads it."""
    stage: Stage = Stage.LOCK
    packages: tuple[str, ...] = ()
    """Those concerned, the likeliest culprit first."""
    versions: dict[str, str] = {}
    """What the kind says of each: its version, or the bound that it should keep."""
    absent: tuple[str, ...] = ()
    """In a conflict, the packages that have no usable release."""
    late: tuple[str, ...] = ()
    """In a conflict, the packages whose fitting releases all came after the date."""
    modules: tuple[str, ...] = ()
    """The modules that were not found."""
    programs: tuple[str, ...] = ()
    """The programs that a build did not find."""
    extras: tuple[Extra, ...] = ()
    """Those that may hold what is lacking."""
    libraries: tuple[str, ...] = ()
    """The shared libraries that were not found, by soname."""
    last_python: str = ""
    """The newest Python on which this is known not to happen."""
    first_python: str = ""
    """The oldest Python on which it may not happen."""
    test: Test | None = None
    name: str = ""
    """What is missing, or else the type of the exception."""
    real_name: str = ""
    """What a package from a URL calls itself, if it was asked for by another name."""
    in_project: bool = False
    """Whether the missing module is somewhere in the project's tree, or the missing name should be."""
    in_root: bool = False
    """Whether it is directly in the project's root."""
    in_environment: bool = False
    """Whether the missing library is in the environment's `lib`, where the loader did not look."""
    latent: bool = False
    """Whether it was found by reading code that did not run."""
    conditional: bool = False
    """Whether that code is also under a condition, so that only a short search is worth it."""
    following: tuple["Failure", ...] = ()
    """The other modules that are known to be missing, so that one build can add them all."""
    exception: str = ""
    """Its type and message, without the paths and addresses that differ from run to run."""
    frames: tuple[tuple[str, int], ...] = ()
    """The files and lines of the project's own code in the traceback, outermost first."""
    call_ends: tuple[int, ...] = ()
    """For each of those, the last line of the calls that begin there. Their arguments run first."""
    inner_frames: tuple[tuple[str, int], ...] = ()
    """Those of installed packages that follow. Each file is named with its release."""
    steps: int | None = None
    """The optimizer steps that came before it, if they were counted."""
    raised_in_project: bool = False
    """Whether no installed package comes after the last of those frames."""
    crashed: bool = False
    """Whether the process was killed or ran out of time."""
    may_hang: bool = False
    """Whether it had loaded a framework, and was stopped because it neither computed nor printed."""

    @property
    def symptom(self) -> str:
        """Equal for two failures that are the same fault, whichever test met it."""
        details = (self.exception, self.frames[-1:], self.package) if self.exception else ()
        return hashlib.sha256(repr((self.kind.name, self.name, details)).encode()).hexdigest()[:16]

    @property
    def origin(self) -> str:
        """Also equal for one error on one way through installed packages, whichever line led into them."""
        return repr((self.name, self.exception, self.inner_frames)) if self.inner_frames else self.symptom

    @property
    def evidence(self) -> str:
        """The message, with the entry point that it is about."""
        return (
            f"{self.test.target}: {self.message}" if self.test and self.test.starts_project else self.message
        )

    @property
    def package(self) -> str:
        return self.packages[0] if self.packages else ""

    def with_other_modules(self, every: Iterable["Failure"]) -> "Failure":
        """For a missing module, notes the others among these failures."""
        if self.kind is not Kind.MISSING_MODULE:
            return self
        known = (each for one in (self, *every) for each in (one, *one.following) if each.kind is self.kind)
        others = {each.name: each for each in known if each.name != self.name}
        return replace(self, following=tuple(others.values()))
