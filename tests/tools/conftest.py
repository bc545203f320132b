import http.server
import sys
import threading
from pathlib import Path

import pytest

from provisioner.catalog.catalog import DATA
from provisioner.core.sources import Sources
from provisioner.tools.on_demand import Toolbox
from provisioner.tools.uv import Uv


@pytest.fixture
def site():
    """A loopback URL, and its answers by path: (status, headers, body), or a function of the request."""
    answers = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            answer = answers.get(self.path) or answers.get("*", (404, {}, b""))
            status, headers, body = answer(self) if callable(answer) else answer
            self.send_response(status)
            for name, value in {"Content-Type": "text/html", "Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", answers
        server.shutdown()


@pytest.fixture(scope="session")
def cache(new_provision):
    return Path(new_provision().base_env["PROVISION_CACHE"])


@pytest.fixture(scope="session")
def toolbox(cache):
    """Gives a Toolbox that already holds the named tool, for the Python that runs the tests."""

    def holding(tool):
        made = Toolbox(DATA / "tools.toml", cache / "tools", Uv(cache, {}), Sources())
        made.python_with(tool, Path(sys.executable), "{}.{}".format(*sys.version_info))
        return made

    return holding
