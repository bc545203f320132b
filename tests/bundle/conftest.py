import base64
import functools
import http.server
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support.cli import Provision

_NO_NETWORK = ["unshare", "--map-root-user", "--net"]


class _Private(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:s3cret').decode()}":
            super().do_GET()
        else:
            self.send_error(401)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A folder, and its address on loopback with the password that it demands."""
    root = tmp_path_factory.mktemp("served")
    handler = functools.partial(_Private, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        yield root, f"http://me:s3cret@127.0.0.1:{running.server_port}"
        running.shutdown()


class _Offline(Provision):
    def command(self, *words):
        return [shutil.which("unshare"), *_NO_NETWORK[1:], *super().command(*words)]


@pytest.fixture
def offline(new_provision):
    """A user with no network, an empty home, empty caches, and neither mamba nor git on PATH."""
    if not shutil.which("unshare") or subprocess.run([*_NO_NETWORK, "true"]).returncode:
        pytest.skip("network namespaces are not permitted here")
    made = new_provision("off line")
    programs = made.folder / "programs"
    programs.mkdir()
    for name in set(os.listdir("/usr/bin")) | set(os.listdir("/bin")):
        if not name.startswith(("mamba", "micromamba", "conda", "git", "sinfo")):
            (programs / name).symlink_to(next(filter(os.path.lexists, (f"/usr/bin/{name}", f"/bin/{name}"))))
    own = ("CONDA", "MAMBA", "UV_", "PIP_", "XDG_", "PROVISION_CACHE")
    env = {name: value for name, value in made.base_env.items() if not name.startswith(own)}
    yield _Offline(made.home, made.folder, env | {"HOME": Path(made.folder, "user"), "PATH": programs})
    made.delete_home()
