"""Makes the kernel pause chosen system calls of a process, until another process allows or refuses them.

The numbers come from the kernel's `linux/seccomp.h`, `linux/audit.h` and system call tables.
"""

import contextlib
import ctypes
import fcntl
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from provisioner.sandbox import libc

_MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# Each call's number on x86-64 and then on aarch64. Calls with one number do not exist on aarch64.
_NUMBERS = {
    "open": (2,),
    "creat": (85,),
    "mkdir": (83,),
    "mknod": (133,),
    "unlink": (87,),
    "rmdir": (84,),
    "rename": (82,),
    "link": (86,),
    "symlink": (88,),
    "chmod": (90,),
    "chown": (92,),
    "lchown": (94,),
    "utime": (132,),
    "utimes": (235,),
    "openat": (257, 56),
    "mkdirat": (258, 34),
    "mknodat": (259, 33),
    "unlinkat": (263, 35),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "linkat": (265, 37),
    "symlinkat": (266, 36),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "utimensat": (280, 88),
    "truncate": (76, 45),
    "chdir": (80, 49),
    "connect": (42, 203),
    "sendto": (44, 206),
    "kill": (62, 129),
    "openat2": (437, 437),
    "io_uring_setup": (425, 425),
    "seccomp": (317, 277),
}
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _NEW_LISTENER, _UNINTERRUPTED = 1, 8, 32
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTIFICATION = struct.Struct("=QIIiIQ6q")

Condition = tuple[int, int] | None
"""An argument's position and a bit mask. The call is paused only if the argument has one of those bits."""


class Call(NamedTuple):
    pid: int
    name: str
    arguments: list[int]


def intercept(calls: Mapping[str, Condition]) -> int:
    """Pauses `calls` in this process and its descendants. Returns the descriptor to pass to `answer`."""
    if os.uname().machine not in _MACHINES:
        raise OSError("The system calls of this machine are not known.")
    code = b"".join(struct.pack("HBBI", *instruction) for instruction in _filter(calls))
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    libc.give_up_new_privileges()
    with contextlib.suppress(OSError):  # `_UNINTERRUPTED` needs Linux 5.19.
        return libc.call(
            "syscall", _numbers()["seccomp"], _SET_FILTER, _NEW_LISTENER | _UNINTERRUPTED, program
        )
    return libc.call("syscall", _numbers()["seccomp"], _SET_FILTER, _NEW_LISTENER, program)


def answer(listener: int, decide: Callable[[Call], int]) -> None:
    """Answers paused calls for ever. `decide` returns 0 to allow a call, or an errno to refuse it."""
    names = {number: name for name, number in _numbers().items()}
    while True:
        notification = bytearray(_NOTIFICATION.size)
        with contextlib.suppress(FileNotFoundError, InterruptedError):  # The caller was ended meanwhile.
            fcntl.ioctl(listener, _RECEIVE, notification)
            key, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
            error = decide(Call(pid, names[number], arguments))
            fcntl.ioctl(listener, _SEND, struct.pack("=QqiI", key, 0, -error, 0 if error else _CONTINUE))


def _numbers() -> dict[str, int]:
    column = list(_MACHINES).index(os.uname().machine)
    return {name: numbers[column] for name, numbers in _NUMBERS.items() if column < len(numbers)}


def _filter(calls: Mapping[str, Condition]) -> Iterator[tuple[int, int, int, int]]:
    """Yields the filter as classic BPF.

    A jump holds two counts: the instructions to skip if its test is true, and those to skip if it is false.
    """
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    yield from ((_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _MACHINES[os.uname().machine]), allow, (_LOAD, 0, 0, 0))
    for name, number in _numbers().items():
        if name not in calls:
            continue
        body = [notify]
        if condition := calls[name]:
            body = [(_LOAD, 0, 0, 16 + 8 * condition[0]), (_IF_ANY_BIT, 0, 1, condition[1]), notify, allow]
        yield from ((_IF_EQUAL, 0, len(body), number), *body)
    yield allow
