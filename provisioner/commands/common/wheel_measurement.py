"""Measures which CUDA a GPU package needs, by reading the binaries in its wheels.

Only the files that gpu_packages.toml names are downloaded. Nothing in them is run.
"""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from provisioner.catalog import derive
from provisioner.catalog.catalog import Catalog
from provisioner.catalog.measured import MeasuredBinary, Measurement
from provisioner.catalog.tables import Tracked, matches
from provisioner.tools import index
from provisioner.verify import elf

_LIBRARY = (
    r"lib(?:cu(?:dart|blas|dnn|fft|rand|solver|sparse)|nv(?:rtc|JitLink|jpeg)|nccl|npp)[\w-]*\.so[.\d]*"
)
# The header of a fatbin's PTX entry, up to the minor and the major of its version.
_PTX_HEADER = re.compile(rb"\x01\0\x01\x01.\0\0\0.{4}\0{4}.{8}([\0-\x09])\0([\x06-\x0c])\0", re.DOTALL)


def new_measurements(package: str, url: str, catalog: Catalog) -> Iterator[Measurement]:
    """Measures each release on the index at `url` that the catalog lacks, newest first."""
    table = catalog.gpu_packages.packages[package]
    known = {each.release.version for each in catalog.measured(package)}
    listed = derive.by_version(index.files(url, package), Tracked(versions=table.versions))
    for version, own in reversed(listed.items()):
        wheels = [file for file in own if file.filename.endswith(("x86_64.whl", "-any.whl"))]
        if wheels and version not in known:
            release = derive.release(version, own, catalog.tracking, index.requirements)
            yield Measurement(release, _binaries(wheels[-1], table.binaries))


def _binary(path: Path) -> MeasuredBinary | None:
    links = {soname for soname in elf.needed(path) if re.fullmatch(_LIBRARY, soname)}
    code = elf.device_code(path)
    nvcc = elf.first_match(path, rb"Cuda compilation tools, release (\d+\.\d)")
    if not (links or code or nvcc):
        return None
    ptx = _PTX_HEADER.search(path.read_bytes()) if "compute" in code else None
    return MeasuredBinary(
        file=path.name,
        links=tuple(sorted(links)),
        names=tuple(sorted({*elf.constants(path, rf"{_LIBRARY}(?=\0)".encode())} - links)),
        code=code,
        nvcc=nvcc or "",
        ptx=f"{ord(ptx[2])}.{ord(ptx[1])}" if ptx else "",
    )


def _binaries(wheel: index.IndexFile, patterns: tuple[str, ...]) -> tuple[MeasuredBinary, ...]:
    found = []
    with (
        index.reading(wheel) as stream,
        zipfile.ZipFile(stream) as archive,
        tempfile.TemporaryDirectory() as folder,
    ):
        for member in sorted(name for name in archive.namelist() if matches(name, patterns)):
            path = Path(folder, Path(member).name)
            with archive.open(member) as source, path.open("wb") as copy:
                shutil.copyfileobj(source, copy, 1 << 25)  # Each read is one request.
            found.append(_binary(path))
    return tuple(filter(None, found))
