"""The small changes that turned the request into one that works."""

import re
from enum import Enum

from msgspec import Struct


class Action(str, Enum):
    """Each value is the action's code in stored locks, and never changes. `_WORDING` has what people read.

    The comments say what an amendment's `values` hold.
    """

    PREFER_PYTHON = "prefer Python"  # The specifier and its origin.
    LIMIT_PYTHON = "Python at most"
    LEAST_PYTHON = "Python at least"
    DATE = "resolve as of"
    PLAN_FRAMEWORK = "plan"  # Requirements.
    SKIP_PLAN = "skip the plan"  # The plan, and the requirements to prefer instead.
    SKIP_PYTHON = "skip Python"
    LIMIT_RELEASE = "plan within"  # A specifier.
    PREFER_RELEASE = "prefer"  # Requirements.

    ADD = "add"  # A requirement.
    ADD_EXTRA = "add from an extra"  # A requirement.
    ADD_WHEEL = "add the library"  # Requirements.
    HOLD = "hold at"  # A specifier and, for a later release, its date.
    ADD_NATIVE = "add the conda package"  # Its name, and perhaps a bound.
    ROOT_ON_PATH = "put the root on the path"
    LIBRARY_ON_PATH = "put the library on the path"  # Its soname.
    ONE_THREAD = "use one OpenMP thread"

    UNDATE_CONDA = "let conda packages past the date"
    ALL_TO_PIP = "take every Python package from PyPI"
    FREE_DUMP = "free the dump's versions"
    TO_PIP = "take from PyPI"  # Conda's names.
    FROM_CONDA = "take from conda-forge"  # The version, and conda's name.
    BOUND_CONDA = "bound in conda"  # Specs, as for the next two.
    CAP_CONDA = "cap in conda"
    ADD_PROGRAMS = "add from conda"
    FREE_CONDA = "free the earlier conda pins of"

    WITHOUT_STACK = "resolve without the stack"
    LOOSEN = "drop the preferred version"
    LEAVE_OUT = "leave out"  # For a firm pin, its specifier, and perhaps one to hold in its place.
    BEFORE_BOT = "undo a bot's pin"  # The version that a person had pinned.
    SAME_RELEASE = "take for the pin"  # The version that stands for a pinned release which cannot be had.
    PASS_DATE = "allow releases up to"
    LIFT_DATE = "take undated files of"  # Names.
    FOLLOW = "let follow the framework:"  # Names.
    FOLLOW_ALL = "let every package follow the framework"
    LATER_WHEEL = "take a later wheel"  # Its version and its date, as for the next.
    OWN_WHEEL = "take the wheel of"
    BOUND = "bound"  # A specifier, as for the next.
    FLOOR = "keep at least"
    SHARE = "share with the other stacks"  # Requirements.

    NAME_URL = "name its URL"  # The name to give to the resolver.
    BUILD_TOOLS = "build with"  # Requirements, as for the next.
    BUILD_WITH_STACK = "build with the stack"
    RECORDED_METADATA = "trust its recorded requirements"  # The version, then the requirements.
    BUILD_AS_OF = "build as of"  # The date and the version.
    BUILD_IN_PLACE = "build inside the environment"
    NOT_EDITABLE = "install a copy"
    DOWNLOAD_AGAIN = "download again"

    OUTRANK = "outrank"  # A requirement, as --with gives it. Only trials use it, so no lock holds it.


class Amendment(Struct, frozen=True, omit_defaults=True):
    action: Action
    package: str = ""
    values: tuple[str, ...] = ()
    reason: str = ""
    needed_by: tuple[str, ...] | None = None
    """For one that adds a package: those that missed it. Empty if the project did, and None if not known."""

    @property
    def key(self) -> tuple[Action, str, tuple[str, ...]]:
        """Equal for two that make the same change."""
        return self.action, self.package, self.values

    @property
    def change(self) -> str:
        """For people."""
        first = self.values[0] if self.values else ""
        listed, words = ", ".join(self.values), " ".join(self.values)
        return _WORDING[self.action].format(first=first, all=listed, words=words).strip()

    @property
    def is_well_formed(self) -> bool:
        """For one from a lock, whose values are about to be used."""
        pattern = _FORMS.get(self.action, r"(?s:.*)")
        return all(
            re.fullmatch(*pair) for pair in ((r"[\w.-]*", self.package), (pattern, " ".join(self.values)))
        )


_DATE = r"2\d{3}-(0\d|1[012])-[0-3]\d"
_FORMS = {
    Action.LIMIT_PYTHON: r"3\.\d{1,2}",
    Action.LEAST_PYTHON: r"3\.\d{1,2}",
    Action.DATE: _DATE,
    Action.HOLD: rf"[<>]=\d[\w.!]*( {_DATE})?",
    Action.ADD: r"[\w.][^\n]*",
    Action.ADD_WHEEL: r"nvidia-[\w-]+(==[\d.]+)?( nvidia-[\w-]+(==[\d.]+)?)*",
    Action.ADD_EXTRA: r"[a-z0-9][a-z0-9-]*(\[\w[\w.,-]*\])?([<>=!~]=?\d[\w.*+!]*(,[<>=!~]=?\d[\w.*+!]*)*)?",
    Action.ADD_NATIVE: r"\w[\w.-]*( (<|==)\w[\w.!+]*)?",
    Action.LIBRARY_ON_PATH: r"\w[\w.+-]*\.so[.\d]*",
    Action.FROM_CONDA: r"\d[\w.]* \w[\w.-]*",
    Action.BUILD_AS_OF: rf"{_DATE} \S+",
    Action.NAME_URL: r"[a-z0-9][a-z0-9-]*",
    Action.BUILD_TOOLS: r"\w[\w. -]*",
}
_WORDING = {
    Action.PREFER_PYTHON: "prefer Python {first}",
    Action.LIMIT_PYTHON: "Python at most {all}",
    Action.LEAST_PYTHON: "Python at least {all}",
    Action.DATE: "resolve as of {all}",
    Action.PLAN_FRAMEWORK: "plan {all}",
    Action.SKIP_PLAN: "skip the plan {first}",
    Action.SKIP_PYTHON: "skip Python {all}",
    Action.LIMIT_RELEASE: "plan within {all}",
    Action.PREFER_RELEASE: "prefer {all}",
    Action.ADD: "add {all}",
    Action.ADD_WHEEL: "add the library {all}",
    Action.HOLD: "hold at {first}",
    Action.ADD_NATIVE: "add the conda package {words}",
    Action.ADD_EXTRA: "add {all}",
    Action.ROOT_ON_PATH: "put the project's root on the path",
    Action.LIBRARY_ON_PATH: "put {first} on the library path",
    Action.ONE_THREAD: "use one OpenMP thread",
    Action.UNDATE_CONDA: "let conda packages past the date",
    Action.ALL_TO_PIP: "take every Python package from PyPI",
    Action.FREE_DUMP: "free the dump's versions",
    Action.TO_PIP: "take from PyPI {all}",
    Action.FROM_CONDA: "take from conda-forge {first}",
    Action.BOUND_CONDA: "bound in conda {all}",
    Action.CAP_CONDA: "cap in conda {all}",
    Action.ADD_PROGRAMS: "add from conda {all}",
    Action.FREE_CONDA: "free the earlier conda pins of {all}",
    Action.WITHOUT_STACK: "resolve without the stack",
    Action.LOOSEN: "drop the preferred version",
    Action.LEAVE_OUT: "leave out",
    Action.BEFORE_BOT: "undo a bot's pin, for {first}",
    Action.SAME_RELEASE: "take {first} for the pin",
    Action.PASS_DATE: "allow releases up to {all}",
    Action.LIFT_DATE: "take undated files of {all}",
    Action.FOLLOW: "let follow the framework: {all}",
    Action.FOLLOW_ALL: "let every package follow the framework",
    Action.LATER_WHEEL: "take a later wheel {first}",
    Action.OWN_WHEEL: "take the wheel of {first}",
    Action.BOUND: "bound {all}",
    Action.FLOOR: "keep at least {all}",
    Action.SHARE: "share with the other stacks {all}",
    Action.NAME_URL: "call its package {first}",
    Action.BUILD_TOOLS: "build with {all}",
    Action.BUILD_WITH_STACK: "build with the stack {all}",
    Action.RECORDED_METADATA: "trust its recorded requirements {first}",
    Action.BUILD_AS_OF: "build as of {first}",
    Action.BUILD_IN_PLACE: "build inside the environment",
    Action.NOT_EDITABLE: "install a copy",
    Action.DOWNLOAD_AGAIN: "download again",
    Action.OUTRANK: "use {all}",
}
