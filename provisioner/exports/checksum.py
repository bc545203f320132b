"""A checksum in each export, by which a later export knows that nobody has edited the file."""

import contextlib
import hashlib
import re
from pathlib import Path

from provisioner.core import files
from provisioner.core.errors import BadInput

_SIGN = "by `provision export`"
_CHECKSUM = re.compile(rf"(?<={_SIGN}) \(checksum [0-9a-f]+\)")


def added_to(text: str) -> str:
    # Hash the text as it will be read back, so that a clone with other line ends has the same checksum.
    read_back = files.decode(text.encode("utf-8", "surrogateescape"))
    return text.replace(_SIGN, f"{_SIGN} (checksum {hashlib.sha256(read_back.encode()).hexdigest()[:12]})", 1)


def is_replaceable(path: Path, new: str) -> bool:
    """Whether the file is an export as it was written, or has the `new` text already."""
    with contextlib.suppress(BadInput):
        text = files.read_text(path)
        return _CHECKSUM.sub("", text, count=1) == new or is_unedited(text)
    return False


def is_unedited(text: str) -> bool:
    plain = _CHECKSUM.sub("", text, count=1)
    return plain != text and added_to(plain) == text
