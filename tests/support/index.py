"""Tiny packages, and a loopback server for them."""

import base64
import contextlib
import functools
import hashlib
import http.server
import io
import json
import tarfile
import threading
import zipfile

ACCESS_DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


def write_wheel(path, files):
    """Writes these files, and a RECORD for them."""
    info = next(name for name in files if name.endswith(".dist-info/METADATA")).rpartition("/")[0]
    rows = []
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            archive.writestr(name, data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            rows.append(f"{name},sha256={digest},{len(data)}\n")
        archive.writestr(f"{info}/RECORD", "".join(rows) + f"{info}/RECORD,,\n")
    return path


def tiny_wheel(folder, name, version, requires=(), code=""):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        f"{name}/__init__.py": code,
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {line}\n" for line in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    return write_wheel(folder / f"{name}-{version}-py3-none-any.whl", files)


def backend_wheel(folder, name, version, text):
    """A build backend for `tiny_sdist`. The package that it builds holds `text`."""
    code = f"""
import pathlib, zipfile
def build_wheel(folder, *_, **__):
    name = pathlib.Path("NAME").read_text()
    file, info = name + "-1.0-py3-none-any.whl", name + "-1.0.dist-info/"
    with zipfile.ZipFile(folder + "/" + file, "w") as wheel:
        wheel.writestr(name + "/__init__.py", {text!r})
        wheel.writestr(info + "METADATA", "Metadata-Version: 2.1\\nName: " + name + "\\nVersion: 1.0\\n")
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(info + "RECORD", "")
    return file
"""
    return tiny_wheel(folder, name, version, code=code)


def tiny_sdist(folder, name, backend):
    pyproject = f'[build-system]\nrequires = ["{backend}"]\nbuild-backend = "{backend}"\n'
    files = {f"{name}-1.0/pyproject.toml": pyproject, f"{name}-1.0/NAME": name}
    return _write_tar(folder / f"{name}-1.0.tar.gz", "gz", files)


def conda_package(channel, name, version, files):
    """Makes a channel of this one package, whose files are all programs."""
    about = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": []}
    about |= {"subdir": "noarch", "noarch": "generic"}
    paths = [
        {"_path": path, "path_type": "hardlink", "size_in_bytes": len(text)} for path, text in files.items()
    ]
    info = {"info/index.json": about, "info/paths.json": {"paths_version": 1, "paths": paths}}
    members = files | {path: json.dumps(value) for path, value in info.items()}
    file = _write_tar(channel / f"noarch/{name}-{version}-0.tar.bz2", "bz2", members)
    about |= {kind: hashlib.new(kind, file.read_bytes()).hexdigest() for kind in ("md5", "sha256")}
    for subdir in ("noarch", "linux-64", "linux-aarch64"):
        packages = {file.name: about | {"size": file.stat().st_size}} if subdir == "noarch" else {}
        (channel / subdir).mkdir(exist_ok=True)
        (channel / subdir / "repodata.json").write_text(json.dumps({"packages": packages}))
    return f"{file.as_uri()}#{about['sha256']}"


def _write_tar(path, compression, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, f"w:{compression}") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


@contextlib.contextmanager
def serving(folder, asked=None, *, like_s3=False):
    """Yields the URL at which `folder` is listed and served. `asked` gets each GET's path and status.

    With `like_s3`, a missing file gets the answer of a bucket that may not be listed.
    """

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def send_error(self, code, *more):
            if not like_s3 or code != 404:
                return super().send_error(code, *more)
            self.send_response(403)
            self.end_headers()
            return self.wfile.write(ACCESS_DENIED)

        def log_request(self, code="-", size="-"):
            if asked is not None and self.command == "GET":
                asked.append((self.path, code))

    handler = functools.partial(Handler, directory=str(folder))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
