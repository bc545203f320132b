"""Names that users choose for things that provision stores."""

import re

from provisioner.core.errors import BadInput


def is_name(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name) is not None


def checked_name(name: str, kind: str) -> str:
    """Returns `name` if it is safe as one path component."""
    if not is_name(name):
        raise BadInput(
            f"{name!r} is not a valid {kind} name.",
            "Use up to 64 letters, digits, '.', '_' and '-', starting with a letter or digit.",
        )
    return name
