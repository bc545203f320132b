"""The real pip-tools, on an index on loopback that has upload dates."""

import datetime
import hashlib
import http.server
import io
import json
import os
import sys
import threading
import zipfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from provisioner.catalog.catalog import DATA
from provisioner.core.errors import BadInput, InstallFailed, Unresolvable
from provisioner.core.sources import Sources
from provisioner.tools.on_demand import Toolbox
from provisioner.tools.pip_tools import PipTools
from provisioner.tools.uv import Question, Uv, Where

PYTHON = "{}.{}".format(*sys.version_info)
WHERE = Where(python=Path(sys.executable), as_of=datetime.date(2022, 6, 1))
QUESTION = Question(requirements=("app",), python=PYTHON, arch=os.uname().machine, glibc="2.17")
RELEASES = [
    ("app", "1", 2021, ["lib>=1", "kept", "unwanted"]),
    ("app", "2", 2023, []),
    ("lib", "0.5", 2020, []),
    ("lib", "1", 2021, []),
    ("lib", "2", 2023, []),
    ("kept", "1", 2020, []),
    ("kept", "2", 2021, []),
    ("unwanted", "1", 2021, ["dragged"]),
    ("dragged", "1", 2021, []),
]


def wheel(name, version, needs):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        fields += [f"Requires-Dist: {need}" for need in needs]
        archive.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(fields))
        archive.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    return data.getvalue()


@pytest.fixture(scope="module")
def index():
    bodies, pages = {}, {}
    for name, version, year, needs in RELEASES:
        file = f"{name}-{version}-py3-none-any.whl"
        bodies[f"/{file}"] = data = wheel(name, version, needs)
        entry = {"filename": file, "url": f"/{file}", "hashes": {"sha256": hashlib.sha256(data).hexdigest()}}
        pages.setdefault(name, []).append(entry | {"upload-time": f"{year}-01-01T00:00:00Z"})
    for name, files in pages.items():
        bodies[f"/{name}/"] = json.dumps(
            {"meta": {"api-version": "1.1"}, "name": name, "files": files}
        ).encode()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path in bodies else 404)
            self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
            self.send_header("Content-Length", len(bodies.get(self.path, b"")))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(bodies.get(self.path, b""))

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def uv(index, tmp_path):
    return Uv(tmp_path, {"pypi": index})


@pytest.mark.network
def test_it_keeps_the_date_the_preferences_and_the_sources(toolbox, uv, tmp_path, monkeypatch):
    (tmp_path / "stray").mkdir()
    (tmp_path / "stray" / "dragged-1.0.0-1-py3-none-any.whl").write_text("pip would fail on this")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "stray"))
    question = replace(QUESTION, preferences={"kept": "1"}, excludes=("unwanted",), constraints=("lib[x]<3",))
    resolved = PipTools(toolbox("pip-tools"), uv).resolve(question, WHERE)
    assert {name: package.version for name, package in resolved.items()} == {
        "app": "1",
        "lib": "1",
        "kept": "1",
    }
    assert resolved == uv.resolve(question, WHERE)


@pytest.mark.network
def test_an_override_that_it_cannot_apply_is_no_reason_to_back_off(toolbox, uv):
    with pytest.raises(InstallFailed) as raised:
        PipTools(toolbox("pip-tools"), uv).resolve(replace(QUESTION, overrides=("lib==0.5",)), WHERE)
    assert not isinstance(raised.value, Unresolvable)
    assert "depends on lib>=1" in str(raised.value) and "Traceback" not in str(raised.value)
    assert "override" in raised.value.findings[0].remedy


def test_what_it_cannot_do_is_refused_before_any_download(uv, tmp_path):
    resolver = PipTools(Toolbox(DATA / "tools.toml", tmp_path, uv, Sources(("conda-forge",))), uv)
    with pytest.raises(Unresolvable):
        resolver.resolve(replace(QUESTION, requirements=("app", "lib<1")), WHERE)
    with pytest.raises(BadInput, match="cannot resolve for riscv64"):
        resolver.resolve(replace(QUESTION, arch="riscv64"), WHERE)
    with pytest.raises(BadInput, match="`pypi`, which is not allowed"):
        resolver.resolve(QUESTION, WHERE)


def test_an_unknown_resolver_is_bad_usage(provision):
    assert "pip-tools" in provision("lock", "e", "--pip-resolver", "poetry", status=2).stderr


@pytest.mark.real
@pytest.mark.parametrize("python", ["3.7", "3.9", "3.13"])
def test_a_release_of_it_runs_on_the_target_python(provision, python):
    words = ("--cpu", "--python", python, "--as-of", "2025-01-01", "--project", provision.project("promise"))
    provision("lock", "e", *words, "--pip-resolver", "pip-tools")
    assert "six==" in next(provision.folder.glob("project/lockfiles/e/*/requirements.txt")).read_text()
