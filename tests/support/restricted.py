"""Usage: restricted.py GUARDS COMMAND... Runs the command as on a machine that offers only these guards.

The kernel really refuses the others. The command has no privileges, and a network of its own in which
OUTSIDE stands for the rest of the world.
"""

import ctypes
import errno
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

OUTSIDE = "192.0.2.1"
COLUMN = ["x86_64", "aarch64"].index(os.uname().machine)
REFUSALS = {
    "namespaces": ((165, 40)[COLUMN], errno.EACCES),  # mount, as Ubuntu 24.04 refuses it
    "landlock": (444, errno.ENOSYS),
    "supervisor": ((317, 277)[COLUMN], errno.EINVAL),
}
libc = ctypes.CDLL(None, use_errno=True)


def become_a_user():
    user, group = os.geteuid(), os.getegid()
    assert libc.unshare(0x10000000 | 0x40000000) == 0
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"1000 {user} 1")
    Path("/proc/self/gid_map").write_text(f"1000 {group} 1")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 1))
        address = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(OUTSIDE))
        fcntl.ioctl(any_socket, 0x8916, address)


def refuse(calls):
    code = [(0x20, 0, 0, 0)]
    for number, error in calls:
        code += [(0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | error)]
    code.append((0x06, 0, 0, 0x7FFF0000))
    buffer = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(code), ctypes.addressof(buffer)), 0, 0) == 0


if __name__ == "__main__":
    become_a_user()
    refuse(call for guard, call in REFUSALS.items() if guard not in sys.argv[1])
    os.execvp(sys.argv[2], sys.argv[2:])
