"""The guard that most workstations offer: the kernel refuses every write outside the given folders.

The numbers come from the kernel's `linux/landlock.h`.
"""

import contextlib
import os
import struct
from collections.abc import Iterable

from provisioner.sandbox import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_VERSION, _PATH_BENEATH = 1, 1
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_SCOPE_SIGNALS = 1 << 1


def version() -> int:
    """Returns the kernel's Landlock version, or 0 if it has no Landlock."""
    with contextlib.suppress(OSError):
        return libc.call("syscall", _CREATE_RULESET, None, 0, _VERSION)
    return 0


def confine(writable: Iterable[str]) -> None:
    """Forbids this process and its descendants to write anywhere but in `writable`."""
    abi = version()
    of_files = _WRITE_FILE | (_TRUNCATE if abi >= 3 else 0)
    of_folders = of_files | _REMOVE_AND_MAKE | (_REFER if abi >= 2 else 0)
    attributes = struct.pack("QQQ", of_folders, 0, _SCOPE_SIGNALS if abi >= 6 else 0)
    ruleset = libc.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for path in writable:
        rights = of_folders if os.path.isdir(path) else of_files
        rule = struct.pack("=Qi", rights, os.open(path, os.O_PATH))
        libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    libc.give_up_new_privileges()
    libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
