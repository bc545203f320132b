"""The interfaces of the conda and pip resolvers."""

from collections.abc import Sequence
from typing import Protocol

from provisioner.tools.conda.mamba import CondaRecord, Platform
from provisioner.tools.pylock import Resolved
from provisioner.tools.uv import Question, Where


class CondaResolver(Protocol):
    def solve(self, specs: Sequence[str], channels: Sequence[str], platform: Platform) -> list[CondaRecord]:
        """The packages in the order of installation. Raises Unresolvable if there are none."""


class PipResolver(Protocol):
    def resolve(self, question: Question, where: Where) -> dict[str, Resolved]:
        """Returns the packages by canonical name. Raises Unresolvable if there is no solution."""
