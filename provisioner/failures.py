"""What went wrong, as data. Only `tools/` and `diagnose/` make these from other programs' words."""

from enum import Enum, auto

from msgspec import Struct


class Stage(Enum):
    LOCK = auto()
    BUILD = auto()
    PROBE = auto()


class Kind(Enum):
    NETWORK = auto()
    """A source did not answer, so nothing is known about the packages."""
    NO_PLAN = auto()
    PINS = auto()
    """The exact pins, `versions`, which may have no wheels for the planned Python."""
    CONDA_CONFLICT = auto()
    EARLIER_CONDA_PINS = auto()
    """The conda layer solves, but not with the earlier lock's versions of `packages`."""
    CONDA_BRINGS_STACK = auto()
    CONDA_BREAKS_BOUND = auto()
    CONDA_TOO_NEW = auto()
    PIP_CONFLICT = auto()
    BUILD = auto()
    """A source distribution does not build."""
    RESOLVES_ALONE = auto()
    """The project resolves without the planned stack, to `versions`."""
    UNPLANNED_FRAMEWORK = auto()
    KNOWN_BAD_RELEASE = auto()
    DIFFERS_FROM_OTHER_STACKS = auto()
    SLID_BACK = auto()
    NEEDS_COMPILING = auto()
    NEEDS_PROGRAM = auto()
    DAMAGED_FILES = auto()
    IMPORT = auto()
    OTHER = auto()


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
    last_python: str = ""
    """The newest Python on which this is known not to happen."""

    @property
    def package(self) -> str:
        return self.packages[0] if self.packages else ""
