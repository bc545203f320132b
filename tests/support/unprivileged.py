"""Usage: unprivileged.py WAY COMMAND... Runs the command as a user without root, on a machine of that kind.

It needs root. The command runs as `nobody`, in a mount namespace, so the machine's devices stay as they are.

    fuse       /dev/fuse is open to all, as on most machines
    no-fuse    /dev/fuse cannot be opened
"""

import ctypes
import os
import pwd
import stat
import sys
import tempfile
from pathlib import Path

NOBODY = pwd.getpwnam("nobody")
_NEW_MOUNTS, _BIND, _RECURSIVE, _PRIVATE, _DETACH = 0x20000, 1 << 12, 1 << 14, 1 << 18, 2
libc = ctypes.CDLL(None, use_errno=True)


def mount(source, target, kind=None, flags=0, options=None):
    texts = [each and os.fsencode(each) for each in (source, target, kind, options)]
    assert libc.mount(*texts[:3], ctypes.c_ulong(flags), texts[3]) == 0, os.strerror(ctypes.get_errno())


def provide_fuse(mode):
    with tempfile.TemporaryDirectory() as folder:
        mount("tmpfs", folder, "tmpfs")
        os.mknod(f"{folder}/fuse", stat.S_IFCHR, os.stat("/dev/fuse").st_rdev)
        os.chmod(f"{folder}/fuse", mode)
        mount(f"{folder}/fuse", "/dev/fuse", flags=_BIND)
        libc.umount2(os.fsencode(folder), _DETACH)


def expose(*folders):
    """Python and the checkout may lie in root's home. It is replaced by a folder that holds only them."""
    opened = {folder: os.open(folder, os.O_PATH) for folder in folders}
    for folder, descriptor in opened.items():
        for parent in reversed(folder.parents):
            if parent.exists() and not parent.stat().st_mode & stat.S_IXOTH:
                mount("tmpfs", parent, "tmpfs", options="mode=755")
        if not folder.exists():
            folder.mkdir(parents=True)
            mount(f"/proc/self/fd/{descriptor}", folder, flags=_BIND)


if __name__ == "__main__":
    assert libc.unshare(_NEW_MOUNTS) == 0
    mount(None, "/", flags=_RECURSIVE | _PRIVATE)
    provide_fuse({"fuse": 0o666, "no-fuse": 0o600}[sys.argv[1]])
    expose(Path(sys.base_prefix), Path(__file__).resolve().parents[2], Path(sys.prefix))
    os.setgroups([])
    os.setgid(NOBODY.pw_gid)
    os.setuid(NOBODY.pw_uid)
    os.environ |= {"USER": NOBODY.pw_name, "LOGNAME": NOBODY.pw_name}
    os.execvp(sys.argv[2], sys.argv[2:])
