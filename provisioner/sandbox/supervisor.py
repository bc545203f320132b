"""Sees each call that would change a file, before the kernel carries it out. Needs Linux 5.5.

The command's copy of the project holds links to the large files. When the command writes through such a link,
the supervisor first replaces it with a copy. It also refuses what Landlock cannot: a change of permissions,
a connection beyond loopback, and a signal to another program.
"""

import contextlib
import ctypes
import errno
import ipaddress
import os
import socket
import sys
from typing import NamedTuple

from provisioner.sandbox import copies, processes
from provisioner.sandbox.namespaces import SHARED_FOLDERS
from provisioner.sandbox.seccomp import Call, Condition
from provisioner.sandbox.spec import Spec, is_below

CREATED_FILE = "work/created"
"""The file that lists what the command has created in shared folders such as /tmp."""

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CURRENT_FOLDER, _NO_FOLLOW, _LONGEST_PATH, _MOST_LINKS = -100, 0x100, 4096, 40


class Operand(NamedTuple):
    """A file that a system call changes. `folder` and `path` are the positions of its arguments."""

    folder: int | None
    path: int | None
    follows: bool = False
    """Whether the call changes the target of a link, as opposed to the link itself."""
    creates: bool = False


_OPERANDS = {
    **dict.fromkeys(("open", "creat"), (Operand(None, 0, follows=True, creates=True),)),
    **dict.fromkeys(("mkdir", "mknod"), (Operand(None, 0, creates=True),)),
    **dict.fromkeys(("mkdirat", "mknodat"), (Operand(0, 1, creates=True),)),
    **dict.fromkeys(("unlink", "rmdir", "lchown"), (Operand(None, 0),)),
    **dict.fromkeys(
        ("chmod", "chown", "truncate", "utime", "utimes", "chdir"), (Operand(None, 0, follows=True),)
    ),
    **dict.fromkeys(("fchmodat", "fchmodat2", "fchownat", "utimensat"), (Operand(0, 1, follows=True),)),
    **dict.fromkeys(("fchmod", "fchown"), (Operand(0, None),)),
    **dict.fromkeys(("renameat", "renameat2", "linkat"), (Operand(0, 1), Operand(2, 3, creates=True))),
    **dict.fromkeys(("rename", "link"), (Operand(None, 0), Operand(None, 1, creates=True))),
    "openat": (Operand(0, 1, follows=True, creates=True),),
    "unlinkat": (Operand(0, 1),),
    "symlink": (Operand(None, 1, creates=True),),
    "symlinkat": (Operand(1, 2, creates=True),),
}
_OPEN_FLAGS = {"open": 1, "openat": 2}
_AT_FLAGS = {"fchmodat2": 3, "fchownat": 4, "utimensat": 3}
_ADDRESSES = {"connect": 1, "sendto": 4}
# The supervisor cannot see the paths of these calls, so it refuses them. Programs then use the older calls.
_HIDDEN = ("openat2", "io_uring_setup")


def calls(*, network: bool) -> dict[str, Condition]:
    """Returns the system calls that must be paused for the supervisor."""
    found: dict[str, Condition] = dict.fromkeys((*_OPERANDS, *_HIDDEN, "kill"))
    found |= {name: (place, _WRITING) for name, place in _OPEN_FLAGS.items()}
    return found if network else found | {"connect": None, "sendto": (5, 0xFFFFFFFF)}


class Supervisor:
    def __init__(self, spec: Spec) -> None:
        self.writable = spec.may_write
        self.created_file = os.path.join(spec.scratch, CREATED_FILE)
        self.created: set[str] = set()
        self.refused = ""

    def decide(self, call: Call) -> int:
        """Returns 0 to allow the call, or an errno to refuse it."""
        try:
            if call.name in _HIDDEN:
                return errno.ENOSYS
            if call.name == "kill":
                return 0 if _may_signal(*map(_as_int, call.arguments[:2])) else errno.EPERM
            if call.name in _ADDRESSES:
                address = _memory(call.pid, call.arguments[_ADDRESSES[call.name]], 24)
                return 0 if _is_loopback(address) else errno.ENETUNREACH
            for operand in _OPERANDS[call.name]:
                self._prepare(call, operand)
        except OSError as failure:
            if failure.errno == errno.EROFS and "__pycache__" not in str(failure.filename):
                self.refused = failure.filename
            return failure.errno or errno.EACCES
        return 0

    def _prepare(self, call: Call, operand: Operand) -> None:
        """Makes the call's file writable if it is in the sandbox.

        Raises OSError if the call must be refused.
        """
        follows, creates, flags = operand.follows, operand.creates, 0
        if call.name in _OPEN_FLAGS:
            flags = call.arguments[_OPEN_FLAGS[call.name]]
            creates = bool(flags & os.O_CREAT)
            follows = not (creates and flags & os.O_EXCL)
        elif call.name in _AT_FLAGS:
            follows = not call.arguments[_AT_FLAGS[call.name]] & _NO_FOLLOW
        empty = call.name == "creat" or bool(flags & os.O_TRUNC)
        path = self._resolve(_path_of(call, operand), follows=follows, empty=empty)
        if not path or call.name == "chdir" or self._may_change(path):
            return
        if os.path.lexists(path):
            if creates and not follows and not call.name.startswith("rename"):
                return  # Let the kernel report that it exists, which `mkdir -p` relies on.
            if flags and not os.path.isfile(path) and not os.path.isdir(path):
                return  # A device or a pipe.
        elif not creates or not os.path.isdir(os.path.dirname(path)):
            return  # Let the kernel report that it does not exist.
        elif os.path.dirname(path) in SHARED_FOLDERS:
            self.created.add(path)
            with open(self.created_file, "ab") as listed:
                listed.write(os.fsencode(path) + b"\0")
            return
        raise OSError(errno.EROFS, "outside the sandbox", path)

    def _resolve(self, path: str, *, follows: bool, empty: bool) -> str | None:
        """Returns the real path, or None if it is not an ordinary file's.

        On the way, each link that leaves the sandbox is replaced with a copy.
        """
        here, parts, links = "/", path.split("/")[::-1], 0
        while parts and path.startswith("/"):
            step = os.path.normpath(os.path.join(here, parts.pop()))
            if step in ("/proc", "/dev/fd"):
                return None
            if os.path.islink(step) and (follows or any(parts)):
                target = os.path.join(here, os.readlink(step))
                if not self._leaves_sandbox(step, target):
                    if (links := links + 1) > _MOST_LINKS:
                        raise OSError(errno.ELOOP, "too many links", path)
                    here, parts = "/", [*parts, *target.split("/")[::-1]]
                    continue
                copies.replace_link(step, empty=empty)
            here = step
        return here if path.startswith("/") else None

    def _leaves_sandbox(self, link: str, target: str) -> bool:
        return (
            is_below(link, *self.writable)
            and not self._may_change(os.path.normpath(target))
            and not is_below(target, "/proc", "/dev/fd", "/dev/stdout", "/dev/stderr")
            and (os.path.isfile(link) or os.path.isdir(link))
        )

    def _may_change(self, path: str) -> bool:
        if is_below(path, *self.writable):
            return True
        while path != "/" and path not in self.created:
            path = os.path.dirname(path)
        return path != "/"


def _path_of(call: Call, operand: Operand) -> str:
    address = 0 if operand.path is None else call.arguments[operand.path]
    path = os.fsdecode(_memory(call.pid, address, _LONGEST_PATH).partition(b"\0")[0]) if address else ""
    if path.startswith("/"):
        return path
    folder = _CURRENT_FOLDER if operand.folder is None else _as_int(call.arguments[operand.folder])
    start = os.readlink(f"/proc/{call.pid}/" + ("cwd" if folder == _CURRENT_FOLDER else f"fd/{folder}"))
    return os.path.join(start, path)


def _memory(pid: int, address: int, size: int) -> bytes:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _as_int(register: int) -> int:
    return ctypes.c_int(register).value


def _is_loopback(address: bytes) -> bool:
    """Whether a socket address is local: loopback, or not an internet address at all."""
    family = int.from_bytes(address[:2], sys.byteorder)
    if family not in (socket.AF_INET, socket.AF_INET6):
        return True
    host = ipaddress.ip_address(address[4:8] if family == socket.AF_INET else address[8:24])
    host = getattr(host, "ipv4_mapped", None) or host
    return host.is_loopback or host.is_unspecified


def _may_signal(pid: int, signal: int) -> bool:
    """Whether the command may send this signal.

    A negative `pid` is a process group, 0 is the caller's own group, and -1 is every process of the user.
    """
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return not signal or not pid or (pid != -1 and processes.is_descendant(abs(pid)))
    return pid < 0 and not processes.has_foreign_member(-pid)
