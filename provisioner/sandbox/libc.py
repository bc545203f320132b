"""Calls into the C library, for what the `os` module lacks."""

import ctypes
import os

_SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 36, 38

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: int | str | bytes | None) -> int:
    """Calls a function of the C library, and raises OSError if it fails."""
    converted = (
        ctypes.c_long(each) if isinstance(each, int) else os.fsencode(each) if isinstance(each, str) else each
        for each in arguments
    )
    result = int(getattr(_libc, name)(*converted))
    if result == -1:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant whose own parent ends, even one in another session."""
    call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def give_up_new_privileges() -> None:
    """Sets `no_new_privs`, which the kernel requires before an ordinary user may use Landlock or seccomp."""
    call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
