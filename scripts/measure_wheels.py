"""Writes the catalog's records of GPU packages from their real wheels.

    python scripts/measure_wheels.py [PACKAGE ...]

Only the files that gpu_packages.toml names are downloaded, and only for releases that have no record yet.
"""

import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from provisioner.catalog import derive, measured
from provisioner.catalog.catalog import DATA, Catalog
from provisioner.catalog.measured import MeasuredBinary, Measurement
from provisioner.catalog.tables import Tracked, matches
from provisioner.context import Context
from provisioner.core import files, versions
from provisioner.core.settings import load_settings
from provisioner.tools import index
from provisioner.verify import elf

LIBRARY = r"lib(?:cu(?:dart|blas|dnn|fft|rand|solver|sparse)|nv(?:rtc|JitLink|jpeg)|nccl|npp)[\w-]*\.so[.\d]*"
# The header of a fatbin's PTX entry, up to the minor and the major of its version.
PTX_HEADER = re.compile(rb"\x01\0\x01\x01.\0\0\0.{4}\0{4}.{8}([\0-\x09])\0([\x06-\x0c])\0", re.DOTALL)


def binary(path: Path) -> MeasuredBinary | None:
    links = {soname for soname in elf.needed(path) if re.fullmatch(LIBRARY, soname)}
    code = elf.device_code(path)
    nvcc = elf.first_match(path, rb"Cuda compilation tools, release (\d+\.\d)")
    if not (links or code or nvcc):
        return None
    ptx = PTX_HEADER.search(path.read_bytes()) if "compute" in code else None
    return MeasuredBinary(
        file=path.name,
        links=tuple(sorted(links)),
        names=tuple(sorted({*elf.constants(path, rf"{LIBRARY}(?=\0)".encode())} - links)),
        code=code,
        nvcc=nvcc or "",
        ptx=f"{ord(ptx[2])}.{ord(ptx[1])}" if ptx else "",
    )


def binaries(wheel: index.IndexFile, patterns: tuple[str, ...]) -> tuple[MeasuredBinary, ...]:
    found = []
    with (
        index._reading(wheel) as stream,
        zipfile.ZipFile(stream) as archive,
        tempfile.TemporaryDirectory() as folder,
    ):
        for member in sorted(name for name in archive.namelist() if matches(name, patterns)):
            path = Path(folder, Path(member).name)
            with archive.open(member) as source, path.open("wb") as copy:
                shutil.copyfileobj(source, copy, 1 << 25)  # Each read is one request.
            found.append(binary(path))
    return tuple(filter(None, found))


def measure(package: str, url: str, catalog: Catalog) -> None:
    table = catalog.gpu_packages.packages[package]
    known = {each.release.version: each for each in catalog.measured(package)}
    listed = derive.by_version(index.files(url, package), Tracked(versions=table.versions))
    for version, own in reversed(listed.items()):
        wheels = [file for file in own if file.filename.endswith(("x86_64.whl", "-any.whl"))]
        if wheels and version not in known:
            release = derive.release(version, own, catalog.tracking, index.requirements)
            known[version] = Measurement(release, binaries(wheels[-1], table.binaries))
            rows = (known[each] for each in sorted(known, key=versions.parsed))
            files.write_text(DATA / "measured" / f"{package}.toml", measured.to_text(package, rows))
            print(package, version, flush=True)


if __name__ == "__main__":
    context = Context(load_settings())
    for name in sys.argv[1:] or context.catalog.gpu_packages.packages:
        measure(name, context.uv.index_url, context.catalog)
