"""The small changes that turned the request into one that works."""

import re
from enum import Enum

from msgspec import Struct


class Action(str, Enum):
    """The comments say what an amendment's `values` hold."""

    PREFER_PYTHON = "prefer Python"  # The specifier, its origin, and the frameworks that must stay.
    LIMIT_PYTHON = "Python at most"
    DATE = "resolve as of"
    PLAN_FRAMEWORK = "plan"  # Requirements.
    SKIP_PLAN = "skip the plan"  # The plan, and the requirements to prefer instead.
    SKIP_PYTHON = "skip Python"
    LIMIT_RELEASE = "plan within"  # A specifier.
    PREFER_RELEASE = "prefer"  # Requirements.

    ADD = "add"  # A requirement.
    ADD_WHEEL = "add the library"  # Requirements.
    HOLD = "hold at"  # A specifier and, for a later release, its date.
    ADD_NATIVE = "add the conda package"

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
    LEAVE_OUT = "leave out"
    PASS_DATE = "allow releases up to"
    FOLLOW = "let follow the framework:"  # Names.
    FOLLOW_ALL = "let every package follow the framework"
    LATER_WHEEL = "take a later wheel"  # Its version and its date, as for the next.
    OWN_WHEEL = "take the wheel of"
    BOUND = "bound"  # A specifier, as for the next.
    FLOOR = "keep at least"
    SHARE = "share with the other stacks"  # Requirements.

    BUILD_TOOLS = "build with"  # Requirements, as for the next.
    BUILD_WITH_STACK = "build with the stack"
    RECORDED_METADATA = "trust its recorded requirements"  # The version, then the requirements.
    BUILD_AS_OF = "build as of"  # The date and the version.
    BUILD_IN_PLACE = "build inside the environment"
    DOWNLOAD_AGAIN = "download again"

    WITHDRAW = "withdraw"  # The number of an earlier step, as for the next.
    FORGET = "forget"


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
        shown = self.values[:1] if self.action in _WITH_DETAILS else self.values
        return f"{self.action.value} {', '.join(shown)}".strip()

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
    Action.DATE: _DATE,
    Action.HOLD: rf"[<>]=\d[\w.!]*( {_DATE})?",
    Action.ADD: r"[\w.][^\n]*",
    Action.ADD_WHEEL: r"nvidia-[\w-]+(==[\d.]+)?( nvidia-[\w-]+(==[\d.]+)?)*",
    Action.ADD_NATIVE: r"\w[\w.-]*",
    Action.FROM_CONDA: r"\d[\w.]* \w[\w.-]*",
    Action.BUILD_AS_OF: rf"{_DATE} \S+",
    Action.BUILD_TOOLS: r"\w[\w. -]*",
}
_WITH_DETAILS = (
    Action.PREFER_PYTHON,
    Action.SKIP_PLAN,
    Action.HOLD,
    Action.LATER_WHEEL,
    Action.OWN_WHEEL,
    Action.FROM_CONDA,
    Action.RECORDED_METADATA,
    Action.BUILD_AS_OF,
)
