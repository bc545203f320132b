import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import unprivileged
from tests.support.cli import Provision


@dataclass
class User(Provision):
    """Has no root, and the default cache. If the tests do not run as root, this is whoever runs them."""

    way: str = "fuse"

    def wrapped(self, *words):
        prefix = [sys.executable, unprivileged.__file__, self.way] if os.geteuid() == 0 else []
        return [*prefix, *map(str, words)]

    def command(self, *words):
        return self.wrapped(*super().command(*words))


@pytest.fixture(scope="module")
def user(new_provision):
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("needs root, or a /dev/fuse that is open to all")
    # Not under pytest's folders, which only their owner can enter.
    folder = Path(tempfile.mkdtemp(prefix="image-")).resolve()
    for each in (folder, folder / "local", folder / "user"):
        each.mkdir(exist_ok=True)
        each.chmod(0o755)
        if os.geteuid() == 0:
            os.chown(each, unprivileged.NOBODY.pw_uid, unprivileged.NOBODY.pw_gid)
    env = {name: value for name, value in new_provision().base_env.items() if not name.startswith("XDG_")}
    env |= {"HOME": folder / "user", "TMPDIR": folder / "local", "PROVISION_CACHE": None}
    env["PATH"] = os.pathsep.join(filter(_is_open_to_all, env["PATH"].split(os.pathsep)))
    yield User(folder / "user" / "shared disk", folder, env)
    shutil.rmtree(folder)


def _is_open_to_all(folder):
    path = Path(folder)
    return path.is_dir() and all(each.stat().st_mode & 0o001 for each in (path, *path.parents))
