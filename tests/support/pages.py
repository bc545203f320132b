"""Stand-ins for PyTorch's index, JAX's pages, the extensions' makers and NVIDIA's channel.

Each writes a folder for `serving`, laid out as the real source's generator or documents show.
"""

import hashlib
import io
import json
import subprocess
import sysconfig
import tarfile
import zipfile
from urllib.parse import quote

from tests.support.index import write_wheel

_MODULE = """
#define Py_LIMITED_API 0x03080000
#include <Python.h>
static PyObject* built_for(PyObject* self, PyObject* args) { return PyUnicode_FromString(BUILT_FOR); }
static PyMethodDef methods[] = {{"built_for", built_for, METH_NOARGS, NULL}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", NULL, -1, methods};
PyMODINIT_FUNC PyInit__C(void) { return PyModule_Create(&module); }
"""


def binary_wheel(folder, name, version, *, python="310", inside=None, requires=(), built_for=None):
    """Its compiled module's `built_for()` tells it from other builds. `inside` is its metadata's version."""
    folder.mkdir(parents=True, exist_ok=True)
    tag, info = f"cp{python}-cp{python}-linux_x86_64", f"{name}-{inside or version}.dist-info"
    path = folder / f"{name}-{version}-{tag}.whl"
    words = ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-xc", "-", "-o", path]
    subprocess.run([*words, f'-DBUILT_FOR="{built_for or version}"'], input=_MODULE, text=True, check=True)
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {inside or version}\n"
    files = {
        f"{name}/__init__.py": "from ._C import built_for\n",
        f"{name}/_C.abi3.so": path.read_bytes(),
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {line}\n" for line in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    return write_wheel(path, files)


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def index_pytorch(root):
    """For the wheels in `root`/whl and its variants' folders, as pytorch/test-infra's manage_v2.py does it.

    A variant's page also lists the wheels of whl/ itself. Links start at the host, and give no size.
    """
    shared = list(root.glob("whl/*.whl"))
    for variant in [path for path in root.glob("whl/*") if path.is_dir()]:
        for wheel in sorted([*shared, *variant.glob("*.whl")]):
            with zipfile.ZipFile(wheel) as archive:
                member = next(name for name in archive.namelist() if name.endswith("/METADATA"))
                (metadata := wheel.with_suffix(".whl.metadata")).write_bytes(archive.read(member))
            link = f"/{quote(str(wheel.relative_to(root)))}#sha256={sha256(wheel)}"
            about = f'data-core-metadata="sha256={sha256(metadata)}"'
            package = wheel.name.partition("-")[0].replace("_", "-")
            _add_link(variant / package / "index.html", link, wheel.name, about)


def index_jax(root, url):
    """Whole URLs, with neither hashes nor sizes, on one page for the CUDA builds and one for the others."""
    for wheel in sorted(root.glob("*/*.whl")):
        page = "jax_releases.html" if wheel.parent.name == "nocuda" else "jax_cuda_releases.html"
        name = wheel.relative_to(root)
        _add_link(root / page, f"{url}/{name}", name)


def index_links(page, folder):
    """As PyG's, OpenMMLab's, detectron2's and PyTorch3D's pages: relative links, with no hashes."""
    for wheel in sorted(folder.glob("*.whl")):
        _add_link(page, quote(str(wheel.relative_to(page.parent))), wheel.name)


def _add_link(page, link, text, attributes=""):
    page.parent.mkdir(parents=True, exist_ok=True)
    with page.open("a") as stream:
        stream.write(f'<a href="{link}" {attributes}>{text}</a><br/>\n')


def nvidia_label(root, label, packages):
    """`packages` maps each name to its version and its files. The old labels give MD5 hashes only."""
    for subdir in ("noarch", "linux-64"):
        (folder := root / "label" / label / subdir).mkdir(parents=True)
        (folder / "repodata.json").write_text('{"packages": {}}')
    records = {}
    for name, (version, files) in packages.items():
        about = {"name": name, "version": version, "build": "0", "build_number": 0, "subdir": "linux-64"}
        about["depends"] = []
        paths = [{"_path": p, "path_type": "hardlink", "size_in_bytes": len(t)} for p, t in files.items()]
        info = {
            "info/index.json": json.dumps(about),
            "info/paths.json": json.dumps({"paths_version": 1, "paths": paths}),
        }
        file = folder / f"{name}-{version}-0.tar.bz2"
        with tarfile.open(file, "w:bz2") as archive:
            for path, text in (info | files).items():
                member = tarfile.TarInfo(path)
                member.size, member.mode = len(text), 0o755
                archive.addfile(member, io.BytesIO(text.encode()))
        records[file.name] = about | {
            "md5": hashlib.md5(file.read_bytes()).hexdigest(),
            "size": file.stat().st_size,
        }
    (folder / "repodata.json").write_text(json.dumps({"packages": records}))
