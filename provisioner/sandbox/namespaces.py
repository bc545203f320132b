"""The guard of most clusters: a view of the machine in which every file system is read-only.

The command also gets process ids of its own, its own /tmp and /dev/shm and, unless it may download, its own
loopback network.
"""

import contextlib
import errno
import fcntl
import os
import re
import socket
import stat
import struct
from pathlib import Path

from provisioner.sandbox import libc
from provisioner.sandbox.spec import Spec, is_below

SHARED_FOLDERS = sorted(
    {os.path.realpath(each) for each in ("/tmp", "/var/tmp", "/dev/shm") if os.path.isdir(each)}
)
"""Where programs expect to create files by an absolute path."""

_NEW_MOUNTS, _NEW_USER, _NEW_PIDS, _NEW_NETWORK = 0x20000, 0x10000000, 0x20000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE, _SLAVE = 1, 32, 1 << 12, 1 << 14, 1 << 18, 1 << 19
# A remount must repeat these, or the kernel refuses it.
_OPTIONS = {"nosuid": 2, "nodev": 4, "noexec": 8}
# These errors mean that a mount is hidden or out of the user's reach, so the command cannot write there.
_UNREACHABLE = (errno.ENOENT, errno.EACCES, errno.EINVAL, errno.ESTALE, errno.ENOTCONN, errno.ENOTDIR)
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_MOST_SHOWN = 200


def unshare(*, network: bool) -> None:
    """Creates the namespaces. The next child of this process becomes their first process."""
    kinds = _NEW_MOUNTS | _NEW_PIDS | (0 if network else _NEW_NETWORK)
    user, group = os.geteuid(), os.getegid()
    try:
        # Try without a user namespace first: root needs none, and would lose its privileges in one.
        libc.call("unshare", kinds)
    except PermissionError:
        libc.call("unshare", kinds | _NEW_USER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    if not network:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def confine(spec: Spec, *, supervised: bool) -> None:
    # File systems that an automounter adds later are writable. Show them only if the supervisor can guard
    # them.
    _mount(None, "/", _RECURSIVE | (_SLAVE if supervised else _PRIVATE))
    for path in spec.may_write:
        _mount(path, path, _BIND)
    replacements = {folder: f"{spec.scratch}/shared/{n}" for n, folder in enumerate(SHARED_FOLDERS)}
    for folder, replacement in replacements.items():
        os.makedirs(replacement, exist_ok=True)
        if folder.startswith("/dev/"):
            _mount("tmpfs", replacement, 0, kind="tmpfs")
        else:
            _mount(replacement, replacement, _BIND)
    _make_read_only(but={*spec.may_write, *replacements.values()})
    for folder, replacement in replacements.items():
        _show(folder, replacement, [spec.scratch, *spec.may_write, *spec.needed])
        _mount(replacement, folder, _BIND | _RECURSIVE)
    _mount("proc", "/proc", sum(_OPTIONS.values()), kind="proc")


def _make_read_only(but: set[str]) -> None:
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        _, _, _, _, written, options, *_ = line.split(b" ")
        point = os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), written))
        if point in but or is_below(point, "/proc"):
            continue
        kept = sum(_OPTIONS.get(option, 0) for option in options.decode().split(","))
        try:
            _mount(None, point, _REMOUNT | _BIND | _READ_ONLY | kept)
        except OSError as failure:
            if failure.errno not in _UNREACHABLE:
                raise


def _show(folder: str, replacement: str, needed: list[str]) -> None:
    """Makes the entries of `folder` visible in `replacement`.

    If there are too many, the `needed` paths come first, then the user's own.
    """
    found = []
    with contextlib.suppress(PermissionError):
        for entry in os.scandir(folder):
            with contextlib.suppress(OSError):
                about = entry.stat(follow_symlinks=False)
                is_needed = any(is_below(path, entry.path) for path in needed)
                found.append(
                    (is_needed, about.st_uid == os.geteuid(), about.st_mtime, about.st_mode, entry.name)
                )
    for *_, mode, name in sorted(found, reverse=True)[:_MOST_SHOWN]:
        source, target = os.path.join(folder, name), Path(replacement, name)
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if stat.S_ISLNK(mode):
                target.symlink_to(os.readlink(source))
            else:
                target.mkdir() if stat.S_ISDIR(mode) else target.touch()
                _mount(source, str(target), _BIND | _RECURSIVE)


def _mount(source: str | None, target: str, flags: int, kind: str | None = None) -> None:
    libc.call("mount", source, target, kind, flags, None)
