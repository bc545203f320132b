"""What each cause of a finding means, and what to do about it. Run as a module, it prints the docs' page."""

import functools
import re

from msgspec import Struct

from provisioner.catalog.catalog import read_table
from provisioner.catalog.signatures import Signature, load_signatures
from provisioner.core.causes import Cause
from provisioner.core.render import render

_MOST_SHOWN = 6


class Advice(Struct, frozen=True, forbid_unknown_fields=True):
    group: str
    means: str
    settle: str
    mend: str
    shows: str = ""
    """Symptoms of the cause, other than the messages that its signatures list."""


@functools.cache
def load_causes() -> dict[Cause, Advice]:
    return read_table("causes", dict[Cause, Advice])


def troubleshooting_page() -> str:
    groups: dict[str, dict[Cause, Advice]] = {}
    for name, cause in load_causes().items():
        groups.setdefault(cause.group, {})[name] = cause
    messages = {name: _messages(name) for name in load_causes()}
    return render("troubleshooting.md", groups=groups, messages=messages)


def _messages(cause: Cause) -> list[tuple[str, str]]:
    """The messages that point most strongly to `cause`, each with its meaning."""

    def weight(signature: Signature) -> int:
        return 100 if signature.harmless == cause else signature.suspects.get(cause, 0)

    telling = sorted(filter(weight, load_signatures().signatures.values()), key=weight, reverse=True)
    shown = [one for rank, one in enumerate(telling) if rank < _MOST_SHOWN or one.harmless]
    return [(_as_printed(one.match[0]), one.means) for one in shown]


def _as_printed(pattern: str) -> str:
    first_choices = re.sub(r"\{([^{}|]*)[^{}]*\}", r"\1", pattern)
    return re.sub(r"<\w+>", "...", first_choices)


if __name__ == "__main__":
    print(troubleshooting_page(), end="")
