"""Environment markers: joining, negating, and ruling out other systems."""

import functools
import itertools
import re

from packaging.markers import Marker

from provisioner.project.collector import Malformed, quoted

_TOKEN = re.compile(r"\"[^\"]*\"|'[^']*'|not in|[<>=!~]+|[()]|[\w.]+")
_OPPOSITES = {"==": "!=", "<": ">=", ">": "<=", "in": "not in"}
_NEGATED = {
    **_OPPOSITES,
    **{second: first for first, second in _OPPOSITES.items()},
    "and": "or",
    "or": ") and (",
    "(": "((",
    ")": "))",
}


@functools.cache
def checked(marker: str) -> str:
    """The normal form of `marker`, which is safe to write on a requirements line."""
    if not marker.strip():
        return ""
    try:
        parsed = Marker(marker.strip())
        # This rejects markers such as `os_name ~= "x"`, which parse but cannot be evaluated.
        parsed.evaluate()
        normal = str(parsed)
    except (KeyError, RecursionError, SyntaxError, ValueError):
        normal = ""
    if not normal or not normal.isprintable() or re.search(r"\s[-#]|\\", normal):
        raise Malformed(
            f"{quoted(marker)} is not a valid environment marker.", 'Write it like python_version < "3.11".'
        )
    return normal


def all_of(*markers: str) -> str:
    return _joined("and", markers)


def any_of(*markers: str) -> str:
    return _joined("or", markers) if all(markers) else ""


def _joined(word: str, markers: tuple[str, ...]) -> str:
    parts = list(dict.fromkeys(checked(marker) for marker in markers if marker))
    return parts[0] if len(parts) == 1 else checked(f" {word} ".join(f"({part})" for part in parts))


def negated(marker: str) -> str | None:
    """Returns the opposite marker, or None if `marker` is empty or uses `~=` or `===`."""
    tokens = _TOKEN.findall(marker)
    if not tokens or "~=" in tokens or "===" in tokens:
        return None
    return checked(f"({' '.join(_NEGATED.get(token, token) for token in tokens)})")


@functools.cache
def fits_linux(marker: str) -> bool:
    """Whether `marker` holds for some Python on some Linux machine."""
    if not marker:
        return True
    parsed = Marker(marker)
    system = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
    try:
        return any(
            parsed.evaluate(
                system
                | {
                    "platform_machine": machine,
                    "python_version": f"3.{minor}",
                    "python_full_version": f"3.{minor}.99",
                }
            )
            for machine, minor in itertools.product(("x86_64", "aarch64"), range(30))
        )
    except (ValueError, KeyError):
        return True
